"""Each hindsight and selection method on `household-hard`, from one warm start a seed, at one budget of tokens.

    python -m benchmarks.hard --out runs/hard

Runs take one core each. Run it again to resume.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks.measure import rl_steps, train

RECURRING = "train.distinct_tasks=256"  # for the methods that remember tasks
SINGLE = ["train.group_size=1", "train.tasks=32", RECURRING]
METHODS = {
    "Plain GRPO": [],
    "r3": ["selection.method=r3"],
    "ctc": ["hindsight.method=ctc"],
    "gapd": ["hindsight.method=gapd"],
    "ahead": ["hindsight.method=ahead"],
    "seed": ["hindsight.method=seed"],
    "refill": ["selection.method=refill"],
    "canopy": ["selection.method=canopy"],
    "ar3po": ["selection.method=ar3po", RECURRING],
    "fc_swe": ["selection.method=fc_swe"],
    "spo": ["selection.method=spo", "credit.method=spo", *SINGLE],
    "spo_pp": ["selection.method=spo_pp", "credit.method=spo_pp", *SINGLE],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    def run(name, seed, *settings):
        out = args.out / f"{name.replace(' ', '-').lower()}-{seed}"
        summary = train("household-hard", out, f"seed={seed}", "hindsight.method=none", *settings, threads=1)
        return summary | {"lines": rl_steps(out)}

    def after_warm_start(name, seed, *settings):
        return run(name, seed, f"model.name={args.out / f'warm-{seed}' / 'model'}", "warm_start.steps=0", *settings)

    def imitate(seed, r3):
        """On as many expert episodes as r3 drew on: in both, a step takes one for each of 8 tasks."""
        lesson = [f"warm_start.{key}={r3['steps']}" for key in ("steps", "decay_steps")]
        return after_warm_start("imitation", seed, *lesson, "warm_start.env.task_types=heat cool", "train.steps=0")

    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {"Warm start": list(pool.map(lambda seed: run("warm", seed, "train.steps=0"), args.seeds))}
        jobs = {
            name: [pool.submit(after_warm_start, name, n, *own) for n in args.seeds] for name, own in METHODS.items()
        }
        runs |= {name: [job.result() for job in seeds] for name, seeds in jobs.items()}
        runs["Imitation"] = list(pool.map(imitate, args.seeds, runs["r3"]))

    print("| Method | Success, by seed | Mean | Steps | Groups with signal | Mixed | Rescored | Expert turns |")
    print("|---|---|---|---|---|---|---|---|")
    for name, seeds in runs.items():
        lines = [line for each in seeds for line in each["lines"]]
        success = [each["success_after"] for each in seeds]
        cells = [name, ", ".join(f"{each:.1%}" for each in success), f"{fmean(success):.1%}", "", "", "", ""]
        if lines:
            hindsight = sum(line["hindsight_tokens"] for line in lines) / sum(line["tokens"] for line in lines)
            signal, mixed = (fmean(line[key] for line in lines) for key in ("groups_with_signal", "groups_mixed"))
            cells[3:] = f"{len(lines) / len(seeds):.0f}", f"{signal:.1%}", f"{mixed:.1%}", f"{hindsight:.0%}"
        print("|", " | ".join(cells), f"| {fmean(each['expert_turns'] for each in seeds):,.0f} |")


if __name__ == "__main__":
    main()
