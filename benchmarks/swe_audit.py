"""Audit the estimators on the built-in software tasks, beside the same ones on a state that is only the working tree.

    python -m benchmarks.swe_audit --out runs/swe-audits --set env.sandbox=bubblewrap --set env.image=ROOT

Docker works too, but its forks are far slower. Run it again to resume.

Each task has a group of 8, of which 2 are audited with 12 forks a turn. Each distinct patch is graded once.
"""

import argparse
import json
from pathlib import Path

from benchmarks.audit import VARIANTS
from benchmarks.measure import turngym
from turngym.envs.swe import builtin
from turngym.envs.swe.environment import SWE
from turngym.trainers.credit import advantages

HERE = Path(__file__).resolve()
CASES = {"50 turns": ["env.max_turns=50"], "4 turns": ["env.max_turns=4"]}
SETTINGS = ["agent.noise=0.4", "audit.forks=12", "rollout.concurrency=4"]
METHODS = VARIANTS | {
    "graph_tree_only": {"method": f"{HERE}:tree_only", "of": "graph"},
    "gigpo_tree_only": {"method": f"{HERE}:tree_only", "of": "gigpo"},
}
VERDICTS = {}


class GradedOnce(SWE):
    """Thousands of forks submit the same few patches."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        grade = self._grader.grade

        def remembered(instance, patch):
            if (instance.id, patch) not in VERDICTS:
                VERDICTS[instance.id, patch] = grade(instance, patch)
            return VERDICTS[instance.id, patch]

        self._grader.grade = remembered


def tree_only(groups, of: str = "graph", gamma: float = 0.9):
    def without_findings(episode):
        return {**episode, "states": [state.partition("-")[0] for state in episode["states"]]}

    return advantages(of, [list(map(without_findings, group)) for group in groups], gamma=gamma)


def audit(out, count, settings):
    tasks = [task.id for split in ("test", "valid") for task in builtin.load(split)][:count]
    methods = [f"audit.methods.{name}.{key}={value}" for name in METHODS for key, value in METHODS[name].items()]
    arguments = [
        "--env",
        f"{HERE}:GradedOnce",
        "--agent",
        "expert",
        "--out",
        out,
        *(f"--task={task}" for task in tasks),
    ]
    turngym("audit", *arguments, settings=[*SETTINGS, *methods, *settings], threads=1)
    return json.loads((out / "summary.json").read_text())


def report(results):
    def row(label, cell):
        print(f"| {label} |", " | ".join(map(cell, results.values())), "|")

    def correlation(figures):
        low, high = figures["correlation_interval"] or (0, 0)
        return f"{figures['correlation']:.2f} ({low:.2f} to {high:.2f})"

    print("| |", " | ".join(results), "|\n|---|" + "---|" * len(results))
    for name in next(iter(results.values()))["methods"]:
        row(f"`{name}`", lambda s, name=name: correlation(s["methods"][name]))
    row("Ceiling", lambda s: f"{s['truth']['ceiling']:.2f}")
    row("Episodes won", lambda s: f"{s['success_rate']:.0%}")
    row("Turns audited", lambda s: str(s["turns"]))
    for name in ("graph", "graph_tree_only", "gigpo", "grpo"):
        row(f"`{name}`, undiscounted", lambda s, name=name: correlation(s["methods"][name]["undiscounted"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=30, help="of the test tasks, and then the validation ones")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    report({case: audit(args.out / case.replace(" ", "-"), args.tasks, CASES[case] + args.set) for case in CASES})


if __name__ == "__main__":
    main()
