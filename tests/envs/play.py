"""Ways to play an episode, shared by these tests."""

import gymnasium as gym

import turngym.envs  # noqa: F401 - registers the ids


def household(**arguments):
    return gym.make("turngym/Household-v0", **arguments).unwrapped


def alfworld(data_dir, split="valid_seen", **arguments):
    return gym.make("turngym/ALFWorld-v0", data_dir=data_dir, split=split, **arguments).unwrapped


def finish(env):
    """Let the expert play to the end. Returns (action, observation, reward, terminated, truncated, info) a turn."""
    turns = []
    while not turns or not (turns[-1][3] or turns[-1][4]):
        action = env.expert_action()
        turns.append((action, *env.step(action)))
    return turns


def solve(env, task):
    env.reset(options={"task": task})
    return finish(env)


def won(turns):
    return turns[-1][5]["success"]


def random_command(rng, info):
    """Verb first, or nearly every choice would be "go to"."""
    verb = rng.choice(sorted({command.split()[0] for command in info["admissible"]}))
    return rng.choice([command for command in info["admissible"] if command.split()[0] == verb])
