"""How fast each estimator learns `quickstart`, with equal tuning.

    python -m benchmarks.estimators --out runs/estimators --plot docs/learning.svg

Each method tries two rates on `valid` with one seed, and then more until its best lies inside the grid. That rate then
runs with five other seeds, whose curves are of `test`. Runs take one core each. Run it again to resume.
"""

import argparse
import os
from pathlib import Path

import numpy as np

from benchmarks.measure import finished_sweep
from turngym.agents.records.stats import student
from turngym.cli.sweep.picture import draw
from turngym.cli.sweep.results import aligned, curves_of, first_reach

METHODS = ["grpo", "gigpo", "graphgpo", "graph"]
RATES = [7e-4, 1.4e-3]
TUNING_SEED = 100


def sweep(args, name, rates, seeds, split):
    """`rates` are (method, rate) by label."""
    settings = [f"train.steps={args.steps}", f"train.decay_steps={args.steps}", f"eval.every={args.steps // 10}"]
    # The periodic set draws the curves, so the recipe's own final set can be a token one.
    settings += [f"eval.sets.valid.split={split}", "eval.sets.valid.tasks=300"]
    settings += ["eval.sets.test.split=unseen", "eval.sets.test.tasks=1"]
    cells = {
        label: [f"credit.method={method}", f"train.learning_rate={rate:g}"] for label, (method, rate) in rates.items()
    }
    return finished_sweep("quickstart", cells, seeds, args.out / name, settings, args.jobs)


def tune(args):
    """Each method's best rate, by the mean of its last three evaluations."""
    scores = {method: {} for method in METHODS}
    untried = [(method, rate) for method in METHODS for rate in RATES]
    while untried:
        cells = {f"{method}-{rate:g}": (method, rate) for method, rate in untried}
        summary = sweep(args, "tuning", cells, [TUNING_SEED], "valid")
        for (method, rate), cell in zip(untried, summary["cells"], strict=True):
            scores[method][rate] = np.mean(curves_of(cell)[0]["value"][-3:])
        best = {method: max(tried, key=tried.get) for method, tried in scores.items()}
        untried = [(method, rate / 2) for method, rate in best.items() if rate == min(scores[method])]
        untried += [(method, rate * 2) for method, rate in best.items() if rate == max(scores[method])]
    for method, tried in scores.items():
        print(method, "on valid:", ", ".join(f"{tried[rate]:.1%} at {rate:g}" for rate in sorted(tried)))
    return best


def report(summary, rates):
    curves = {cell["label"]: aligned(curves_of(cell), "episodes") for cell in summary["cells"]}
    finals = {method: values[:, -1] for method, (_, values) in curves.items()}
    rival = max(METHODS[:-1], key=lambda method: finals[method].mean())

    def share(method, other):
        """Of the episodes, until the mean curve reaches the other's end."""
        places, values = curves[method]
        needed = first_reach(places.tolist(), values.mean(0).tolist(), finals[other].mean())
        return "never" if needed is None else f"{needed / places[-1]:.2f}"

    def mean(values):
        low, high = student(values.tolist()) or (np.nan, np.nan)
        return f"{100 * values.mean():.1f} ({100 * low:.1f} to {100 * high:.1f})"

    print(f"\n| Method | Rate | Final, % | `graph`'s lead | Episodes to reach `grpo`'s final | `{rival}`'s |")
    print("|---" * 6 + "|")
    for method, rate in rates.items():
        lead = "" if method == "graph" else mean(finals["graph"] - finals[method])
        cells = [f"`{method}`", f"{rate:g}", mean(finals[method]), lead, share(method, "grpo"), share(method, rival)]
        print("|", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    rates = tune(args)
    summary = sweep(args, "final", {method: (method, rate) for method, rate in rates.items()}, args.seeds, "test")
    report(summary, rates)
    if args.plot:
        args.plot.write_text(draw(summary | {"curve_set": "test"}, "episodes"))


if __name__ == "__main__":
    main()
