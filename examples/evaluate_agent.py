"""Evaluate an agent of your own beside the random one and the expert: python examples/evaluate_agent.py [TASKS]"""

import random
import sys

from turngym.agents import evaluate


class Greedy:
    """Prefers actions that it has not tried, and among those the ones that share words with the task."""

    def __init__(self, seed):
        self.random, self.tried, self.words = random.Random(seed), set(), None

    def act(self, observation, info):
        self.words = self.words or set(observation.rpartition("Your task is to:")[2].replace(".", "").split())
        actions = self.random.sample(info["admissible"], len(info["admissible"]))
        action = max(actions, key=lambda each: (each not in self.tried, len(self.words & set(each.split()))))
        self.tried.add(action)
        return action


if __name__ == "__main__":
    tasks = int(sys.argv[1]) if sys.argv[1:] else 100
    for name, agent in {"random": "random", "greedy": f"{__file__}:Greedy", "expert": "expert"}.items():
        result = evaluate("turngym/Household-v0", agent, tasks=tasks, settings={"env": {"split": "test"}})
        low, high = result["interval"]
        print(f"{name}: {result['success_rate']:.0%} ({low:.0%} to {high:.0%})")
