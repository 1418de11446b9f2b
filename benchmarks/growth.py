"""How a training step's time and memory grow with ten times the turns, and with ten times the episodes.

    python -m benchmarks.growth

Episodes all last as long, and are paid at random. Attention pairs are half the square of each episode's length, and
memory is the whole process's.
"""

import random

import gymnasium as gym

from benchmarks.measure import PAIRS, column, ratios, spread
from benchmarks.steps import Side, take_turns
from turngym.agents.records.jsonl import read_groups
from turngym.trainers.batch.build import build_batch

SIZES = [(20, 4), (200, 4), (20, 40)]  # turns, and tasks of eight episodes
WORDS = [f"word{letter}" for letter in "abcdefghij"]


class Corridor(gym.Env):
    """Every episode lasts as long, and is paid at random, so that none is skipped."""

    blocking = False

    def __init__(self, turns, split="train"):
        self.turns = turns

    def reset(self, *, seed=None, options=None):
        self.turn, self.random = 0, random.Random(seed)
        return self.observe(), {"admissible": WORDS}

    def step(self, action):
        self.turn, self.random = self.turn + 1, random.Random(f"{self.random.random()} {action}")
        ended = self.turn == self.turns
        return self.observe(), ended * self.random.random(), ended, False, {"admissible": WORDS}

    def observe(self):
        return " ".join(self.random.choices(WORDS, k=5))


def start(turns, tasks):
    settings = ["env.id=benchmarks.growth:Corridor", f"env.turns={turns}", f"train.tasks={tasks}"]
    return Side("benchmarks.steps", "train", "household", [*settings, "scratch.episodes=20"])


def main():
    sides = {size: start(*size) for size in SIZES}
    results = take_turns(sides, PAIRS)
    print("| Turns | Episodes | Tokens | Attention pairs | Seconds a step | Against the first | Peak memory, MB |")
    print("|---" * 7 + "|")
    for (turns, tasks), steps in results.items():
        groups = read_groups(sides[turns, tasks].out / "episodes" / "train-000001.jsonl.gz")
        lengths = build_batch(list(groups)).rows.sizes
        cells = [f"{turns}", f"{8 * tasks}", f"{lengths.sum():,}", f"{lengths @ lengths // 2:,}"]
        cells += [column("seconds", ".2f")(steps), spread(ratios(steps, results[SIZES[0]]), ".1f")]
        print("|", " | ".join(cells), f"| {steps[-1]['megabytes']:,.0f} |")


if __name__ == "__main__":
    main()
