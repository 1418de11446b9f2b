"""Play households through Gymnasium, and fork an episode to try every action that it offers."""

import gymnasium as gym

import turngym.envs  # noqa: F401  (it registers the ids)

env = gym.make("turngym/Household-v0", split="test")
observation, info = env.reset(seed=0)
print(observation)

done = False
while not done:
    saved, ahead = env.unwrapped.snapshot(), {}
    for action in info["admissible"]:
        ahead[action] = env.step(action)[-1]["progress"]
        env.unwrapped.restore(saved)
    action = env.unwrapped.expert_action()
    observation, reward, terminated, truncated, info = env.step(action)
    print(f"> {action}  (progress {info['progress']:.2f}; the best on offer was {max(ahead.values()):.2f})")
    print(observation)
    done = terminated or truncated
print("Reward:", reward)
