"""How fast each estimator learns Household-v0, from one warm start and with equal tuning.

    python -m benchmarks.estimators --out runs/estimators --plot docs/learning.svg

Each method tries the same rates on `valid` with one seed. Its best then runs with three other seeds, scored on `test`.
Runs take one core each. Run it again to resume.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import measure

METHODS = {
    "grpo": ["credit.method=grpo"],
    "gigpo": ["credit.method=gigpo", "credit.gamma=0.9"],
    "graph": [],
    "graph-trees": ["tree.branch=unsure"],
}
RATES = [3.5e-4, 7e-4, 1.4e-3]
TUNING_SEED = 100


def train(out, *settings):
    measure.train("household", out, *settings, threads=1)
    return out


def curve(out):
    """Episodes and sampled tokens so far, and held-out success, at each evaluation."""
    points, episodes, tokens = [], 0, 0
    for line in measure.metrics(out):
        if line["phase"] == "train":
            episodes, tokens = episodes + line["episodes"], tokens + line["sampled_tokens"]
        elif line["phase"] == "eval" and line["set"] == "valid":
            points.append((episodes, tokens, line["success_rate"]))
    return np.array(points).T


def first_reach(x, success, level):
    """Where the line through the points first gets to `level`, or infinity."""
    if success.max() < level:
        return np.inf
    n = int(np.argmax(success >= level))
    return np.interp(level, success[n - 1 : n + 1], x[n - 1 : n + 1]) if n else 0.0


def tune(pool, run, methods):
    """Each method's best rate, by its last two evaluations."""
    trials = {name: [pool.submit(run, name, rate, TUNING_SEED) for rate in RATES] for name in methods}
    scores = {name: [trial.result()[2, -2:].mean() for trial in each] for name, each in trials.items()}
    for name, each in scores.items():
        print(name, "on valid:", ", ".join(f"{score:.1%} at {rate:g}" for score, rate in zip(each, RATES, strict=True)))
    return {name: RATES[np.argmax(each)] for name, each in scores.items()}


def report(curves, rates):
    means = {name: np.mean(runs, 0) for name, runs in curves.items()}
    budget = min(run[1, -1] for runs in curves.values() for run in runs)
    spent, level = means["grpo"][0, -1], means["grpo"][2, -1]
    print(f"\nGRPO ends at {level:.1%} after {spent:.0f} episodes. Equal tokens are {budget:.0f}.\n")
    print("| Method | Rate | Final, by seed | At equal tokens | Episodes to GRPO's final | By seed |")
    print("|---|---|---|---|---|---|")
    for name, runs in curves.items():
        finals = ", ".join(f"{run[2, -1]:.1%}" for run in runs)
        equal = np.mean([np.interp(budget, run[1], run[2]) for run in runs])
        share, *shares = (first_reach(run[0], run[2], level) / spent for run in (means[name], *runs))
        by_seed = ", ".join(f"{each:.2f}" for each in shares)
        print(f"| {name} | {rates[name]:g} | {finals} | {equal:.1%} | {share:.2f} | {by_seed} |")
    return budget


def plot(curves, budget, file):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "turngym"}
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    tokens = np.linspace(0, budget, 60)
    for name, runs in curves.items():
        success = 100 * np.array([np.interp(tokens, run[1], run[2]) for run in runs])
        axes.plot(tokens / 1000, success.mean(0), label=name)
        axes.fill_between(tokens / 1000, success.min(0), success.max(0), alpha=0.15)
    axes.set(xlabel="Thousands of sampled tokens", ylabel="Held-out success, %", xlim=(0, budget / 1000))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(file, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--rates", type=float, nargs="+", help="one for each method, in place of tuning")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    # The periodic set draws the curves, so the recipe's own final set can be a token one.
    unused = ["eval.sets.test.split=valid", "eval.sets.test.tasks=1"]
    warm = train(args.out / "warm", "train.steps=0", "eval.every=0", *unused)
    common = [f"model.name={warm / 'model'}", "warm_start.steps=0", *unused]
    common += [f"train.steps={args.steps}", f"train.decay_steps={args.steps}"]

    def run(name, rate, seed):
        split, every = ("valid", args.steps // 4) if seed == TUNING_SEED else ("test", args.steps // 8)
        settings = [f"train.learning_rate={rate}", f"seed={seed}", f"eval.every={every}"]
        settings += [f"eval.sets.valid.split={split}", "eval.sets.valid.tasks=300"]
        return curve(train(args.out / f"{name}-{rate:g}-{seed}", *common, *METHODS[name], *settings))

    with ThreadPoolExecutor(args.jobs) as pool:
        rates = dict(zip(args.methods, args.rates, strict=True)) if args.rates else tune(pool, run, args.methods)
        runs = {name: [pool.submit(run, name, rates[name], seed) for seed in args.seeds] for name in args.methods}
    if args.seeds and "grpo" in runs:
        curves = {name: [each.result() for each in seeds] for name, seeds in runs.items()}
        budget = report(curves, rates)
        if args.plot:
            plot(curves, budget, args.plot)


if __name__ == "__main__":
    main()
