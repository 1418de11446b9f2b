"""What RL adds to a recipe's warm start, beside the random agent and beside imitation continued for as long.

    python -m benchmarks.learning household --out runs/learning --seeds 0 1 2

The timed runs come first and need an idle machine. Run it again to resume.
"""

import argparse
import math
from pathlib import Path

from benchmarks.measure import metrics, train
from turngym.agents import evaluate
from turngym.cli.recipe import load_recipe


def warm_steps_in(seconds, out):
    """How many steps of imitation fit in that time, at the pace of this run's own warm start."""
    first, *_, last = (line for line in metrics(out) if line["phase"] == "warm_start")
    return math.ceil(seconds * (last["step"] - first["step"]) / (last["seconds"] - first["seconds"]))


def both_temperatures(out, summary):
    tasks = summary["after"]["tasks"]
    greedy = evaluate(None, str(out), f"{out}-greedy", tasks=tasks, settings={"agent": {"temperature": 0}})
    return f"{summary['success_after']:.1%} / {greedy['success_rate']:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--timed-only", action="store_true", help="stop after the timed runs")
    args = parser.parse_args()
    load_recipe(args.recipe, args.settings)

    def run(name, seed, *settings):
        out = args.out / f"{name}-{seed}"
        return out, train(args.recipe, out, *args.settings, f"seed={seed}", *settings)

    runs = {seed: (run("rl", seed), run("warm", seed, "train.steps=0", "eval.every=0")) for seed in args.seeds}
    if args.timed_only:
        return
    rows = []
    for seed, ((out, summary), warm) in runs.items():
        steps = warm_steps_in(summary["seconds"], out)
        longer = [f"warm_start.steps={steps}", f"warm_start.decay_steps={steps}", "train.steps=0", "eval.every=0"]
        settings = {"env": summary["final_env"], "seed": seed}
        random = evaluate(summary["final_env"]["id"], "random", tasks=summary["after"]["tasks"], settings=settings)
        scores = [both_temperatures(*each) for each in (warm, run("imitation", seed, *longer), (out, summary))]
        cost = [f"{summary['wall']:.0f} s", f"{summary['gigabytes']:.1f} GB", str(steps)]
        rows.append(" | ".join([str(seed), f"{random['success_rate']:.1%}", *scores, *cost]))
    print("Success on the final set: at the recipe's temperature / greedy")
    print("Seed | Random | Warm start | Imitation for as long | After RL | Time | Memory | Steps of that imitation")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
