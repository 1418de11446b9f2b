"""An update on packed turns, beside the same update on one row per turn and on one row per episode.

    python -m benchmarks.packing [--model NAME] [--repeats N]

The ids are random, which costs a model the same. Both sides run the same learner, with logits at trained positions
alone, and differ only in their rows. It needs an idle machine.

A turn has 20 tokens of observation and 5 of reply. Where merging would save under 15% of the tokens, both sides run the
same plain rows, and differ by noise alone.
"""

import argparse
import random
import time
from dataclasses import replace

import torch

from benchmarks.measure import PAIRS, spread
from turngym.agents.records.types import Episode, Group, ModelCall, Stop, Turn
from turngym.trainers.batch.build import batch_of_calls, build_batch
from turngym.trainers.learner.distributed.driver import open_learner
from turngym.trainers.learner.packing.layout import Unmerged
from turngym.trainers.losses.objective import Objective
from turngym.trainers.run.config import TrainConfig

OBSERVATION, REPLY = 20, 5  # tokens


def play(episodes, turns, prompt, shared=True):
    rng, group = random.Random(0), Group("random", "")

    def ids(count):
        return [rng.randrange(10, 250) for _ in range(count)]

    opening = ids(prompt)
    for sample in range(episodes):
        parent, kept, added = None, 0, opening if shared else ids(prompt)
        for _ in range(turns):
            group.calls.append(
                ModelCall(kept, added, ids(REPLY), [0.0] * REPLY, None, 1.0, 0, parent, len(group.turns))
            )
            group.turns.append(Turn(parent, "", "", "", ""))
            parent, kept, added = len(group.turns) - 1, kept + len(added) + REPLY, ids(OBSERVATION)
        group.episodes.append(Episode(sample, parent, Stop.FAILURE, ""))
    return group


def row_per_turn(group):
    return batch_of_calls(replace(call, kept=0, added=group.context(call)) for call in group.calls)


def row_per_episode(group):
    return build_batch([group])


# Each case's name, its group, and the rows that it is measured against.
CASES = [
    ("One row per turn; an episode of 12 turns", play(1, 12, 150), row_per_turn),
    ("One row per episode; 4 of 6 turns, half of each shared", play(4, 6, 130), row_per_episode),
    ("One row per episode; 4 of 6 turns, nothing shared", play(4, 6, 32, shared=False), row_per_episode),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=PAIRS)
    parser.add_argument("--micro-batch-tokens", type=int, default=2100)
    args = parser.parse_args()
    # So small a rate leaves the weights as they are, and the two sides' gradients comparable.
    config = TrainConfig(train={"micro_batch_tokens": args.micro_batch_tokens, "learning_rate": 1e-30})
    learner = open_learner(config.model_spec(args.model), [0] if torch.cuda.is_available() else [])
    learner.begin(config.train)
    packed, unmerged = learner.layout, Unmerged()

    def update(rows, layout):
        learner.layout, started = layout, time.perf_counter()
        result = learner.update(rows, Objective(), 0)
        return time.perf_counter() - started, result["computed_tokens"], result["grad_norm"]

    update(build_batch([play(2, 2, 20)]), packed)  # the first one allocates the optimiser's state
    print("| Against | Tokens, theirs / packed | Seconds, packed | Speed-up | Gradient norms differ by |")
    print("|---" * 5 + "|")
    for name, group, plain in CASES:
        runs = [(update(plain(group), unmerged), update(build_batch([group]), packed)) for _ in range(args.repeats)]
        (_, many, expected), (_, few, norm) = runs[0]
        seconds, gain = spread((fast[0] for _, fast in runs), ".1f"), spread((a[0] / b[0] for a, b in runs), ".2f")
        figures = f"{many:,} / {few:,} | {seconds} | {gain} | {abs(norm / expected - 1):.0e}"
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
