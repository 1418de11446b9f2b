"""Progress rises on the way to the goal, falls when that is undone, and is 1 for a win alone."""

import random
from itertools import pairwise

import gymnasium as gym
import pytest

from tests.envs.play import alfworld, finish, household, random_command, won


def test_the_milestones_of_a_household_task():
    env = household(task_types="heat", size="tiny")
    for seed in range(20):
        assert env.reset(seed=seed)[1]["progress"] == 0
        turns = finish(env)
        after = {action.split()[0]: info["progress"] for action, *_, info in turns}
        assert after["take"] in (2 / 6, 3 / 6) and after["heat"] in (4 / 6, 5 / 6) and after["move"] == 1
        assert all(before[-1]["progress"] <= later[-1]["progress"] for before, later in pairwise(turns))


def test_putting_the_object_down_takes_its_progress_back():
    env = household(task_types="clean")
    _, info = env.reset(seed=0)
    while not (action := env.expert_action()).startswith("take"):
        info = env.step(action)[-1]
    held = env.step(action)[-1]
    dropped = env.step(next(command for command in held["admissible"] if command.startswith("move")))[-1]
    assert info["progress"] == dropped["progress"] < held["progress"]


@pytest.mark.parametrize("real", [False, True])
def test_household_progress_follows_the_state_under_noisy_play(request, real):
    env = alfworld(request.getfixturevalue("alfworld_games") / "move") if real else household()
    rng = random.Random(0)
    for seed in range(40):
        info, known, done = env.reset(seed=seed)[1], {}, False
        while not done:
            *_, terminated, truncated, info = env.step(
                random_command(rng, info) if rng.random() < 0.5 else env.expert_action()
            )
            assert 0 <= info["progress"] <= 1 and (info["progress"] == 1) == info["success"]
            assert known.setdefault(info["state"], info["progress"]) == info["progress"]
            done = terminated or truncated


def test_search_counts_evidence_once_and_keeps_the_last_step_for_the_answer():
    env = gym.make("turngym/Search-v0").unwrapped
    for seed in range(20):
        assert env.reset(seed=seed)[1]["progress"] == 0
        saved, search = env.snapshot(), env.expert_action()
        assert 0 < env.step(search)[-1]["progress"] == env.step(search)[-1]["progress"] < 1
        assert env.step("<answer>nobody</answer>")[-1]["progress"] < 1
        env.restore(saved)
        turns = finish(env)
        assert won(turns) and (turns[-1][0], turns[-1][-1]["progress"]) == (env.gold_action(), 1)
