"""Each hindsight and selection method on `household-hard`, from one warm start a seed, at one budget of tokens.

    python -m benchmarks.hard --out runs/hard

Runs take one core each. Run it again to resume.

"Mixed" is the share of groups with both a win and a loss, and "Rescored" the share of the budget that rescoring took.
`ar3po`, `spo` and `spo_pp` need tasks to recur, so they train on 256 distinct ones. `opid` needs an analyst, and `igpo`
and `mig` a gold answer, so they do not apply.
"""

import argparse
import json
import os
from pathlib import Path
from statistics import fmean

from benchmarks.measure import finished_sweep, rl_steps

RECURRING = "train.distinct_tasks=256"  # for the methods that remember tasks
SINGLE = ["train.group_size=1", "train.tasks=32", RECURRING]
METHODS = {
    "Plain GRPO": [],
    "r3": ["selection.method=r3"],
    "ctc": ["hindsight.method=ctc"],
    "Progress as a reward": ["hindsight.method=benchmarks.hard:progress_as_reward"],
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


def progress_as_reward(groups, models):
    """The control for `ctc`: the same knowledge, with no credit by turn."""
    return [[episode["infos"][-1]["progress"] for episode in group] for group in groups]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--set", action="append", default=[], dest="settings")
    args = parser.parse_args()

    def sweep(name, cells, seeds, *more):
        out, settings = args.out / name, ["hindsight.method=none", "eval.greedy=false", *args.settings, *more]
        summary = finished_sweep("household-hard", cells, seeds, out, settings, args.jobs)
        return {cell["label"]: [read(out / run["folder"]) for run in cell["runs"]] for cell in summary["cells"]}

    def read(out):
        return json.loads((out / "summary.json").read_text()) | {"lines": rl_steps(out), "folder": out}

    def imitate(seed, warm, r3):
        """On as many expert episodes as r3 drew on: in both, a step takes one for each of 8 tasks."""
        lesson = [f"warm_start.{key}={r3['steps']}" for key in ("steps", "decay_steps")]
        lesson += [f"model.name={warm['folder']}", "warm_start.env.task_types=heat cool", "train.steps=0"]
        return sweep(f"imitation-{seed}", {"Imitation": lesson}, [seed])["Imitation"][0]

    runs = sweep(
        "methods", {"Warm start": ["train.steps=0"]} | {name: METHODS[name] for name in args.methods}, args.seeds
    )
    if "r3" in runs:
        runs["Imitation"] = list(map(imitate, args.seeds, runs["Warm start"], runs["r3"]))
    for name in args.methods:  # the warm start's own have a row of their own
        for run, warm in zip(runs[name], runs["Warm start"], strict=True):
            run["expert_turns"] -= warm["expert_turns"]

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
