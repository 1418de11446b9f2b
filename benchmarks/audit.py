"""Audit every estimator in four environments, with the noisy expert and with a half-trained model.

    python -m benchmarks.audit --out runs/audits

ALFWorld's and WebShop's data must be in place. Tasks are from splits that nothing was tuned on, and each seed has its
own. Runs take one core each. Run it again to resume.

The model is the recipe's warm start, the same for all seeds. For ALFWorld it has two layers and half the steps.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks.measure import train, turngym
from turngym.agents.config.tables import EnvSettings
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.tasks import choose_tasks
from turngym.trainers.credit import advantages

# The half-trained model is a recipe's warm start. It samples far slower than the expert, so it gets fewer forks.
EXPERT = ["agent.noise=0.4", "audit.forks=32"]
MODEL = ["audit.episodes=1", "audit.forks=12", "rollout.concurrency=256"]
SMALLER = {"alfworld": ["scratch.layers=2", "warm_start.steps=1200", "warm_start.decay_steps=1200"]}
CASES = {  # environment, split, recipe of the model, tasks for each seed, settings
    "Household, expert": ("Household-v0", "test", None, 40, EXPERT),
    "Household, expert, 15 turns": ("Household-v0", "test", None, 60, [*EXPERT, "env.max_turns=15"]),
    "Household, model": ("Household-v0", "test", "household", 30, MODEL),
    "ALFWorld, expert": ("ALFWorld-v0", "valid_unseen", None, 30, EXPERT),
    "ALFWorld, expert, 20 turns": ("ALFWorld-v0", "valid_unseen", None, 40, [*EXPERT, "env.max_turns=20"]),
    "ALFWorld, model": ("ALFWorld-v0", "valid_unseen", "alfworld", 20, MODEL),
    "Search, expert": ("Search-v0", "test", None, 100, EXPERT),
    "Search, model": ("Search-v0", "test", "search", 60, ["audit.forks=16", "rollout.concurrency=256"]),
    "WebShop, expert": ("WebShop-v0", "test", None, 40, EXPERT),
}
VARIANTS = {
    "graph_without_prior": {"method": "graph", "prior": 0},
    "graph_by_history": {"method": f"{Path(__file__).resolve()}:stateless", "by": "history"},
    "graph_by_observation": {"method": f"{Path(__file__).resolve()}:stateless", "by": "observation"},
    "graphgpo_by_observation": {"method": f"{Path(__file__).resolve()}:stateless", "of": "graphgpo"},
    "lstd_in_eights": {"method": f"{Path(__file__).resolve()}:in_eights"},
    "gigpo_by_observation": {"method": "gigpo", "match": "observation"},
    "gigpo_unscaled": {"method": "gigpo", "mode": "mean_norm"},
    "gae_one_step": {"method": "gae", "lam": 0},
    "grpo_discounted": {"method": f"{Path(__file__).resolve()}:discounted_grpo"},
}


def discounted_grpo(groups, gamma: float = 0.9):
    """GRPO on the discounted total, which tells wins apart by their length."""

    def discounted(episode):
        return {"rewards": [reward * gamma**turn for turn, reward in enumerate(episode["rewards"])]}

    return advantages("grpo", [list(map(discounted, group)) for group in groups])


def stateless(groups, of: str = "graph", by: str = "observation"):
    """With what stands in where an environment names no state."""

    def hidden(episode):
        states = episode["observations"]
        if by == "history":
            states = list(accumulate(zip(states, ["", *episode["actions"]], strict=False), lambda *past: hash(past)))
        return episode | {"states": states, "last_state": None}

    return advantages(of, [list(map(hidden, group)) for group in groups])


def in_eights(groups):
    """`lstd` learns from its whole batch, and a training step has fewer tasks than an audit."""
    return [credit for start in range(0, len(groups), 8) for credit in advantages("lstd", groups[start : start + 8])]


def audit(folder, case, seeds):
    name, split, recipe, count, settings = CASES[case]
    env, agent = f"turngym/{name}", folder / f"warm-{recipe}" if recipe else "expert"
    if recipe:
        train(recipe, agent, "train.steps=0", "eval.every=0", "eval.final=valid", *SMALLER.get(recipe, []), threads=1)
    with closing(EnvPool(EnvSettings(id=env, split=split), 600)) as pool:
        tasks = [task.name for task in choose_tasks(pool, count * (max(seeds) + 1))]
    variants = [f"audit.methods.{name}.{key}={value}" for name in VARIANTS for key, value in VARIANTS[name].items()]
    summaries = []
    for seed in seeds:
        out = folder / f"{case.lower().replace(', ', '-').replace(' ', '-')}-{seed}"
        chosen = [part for task in tasks[seed * count : (seed + 1) * count] for part in ("--task", task)]
        arguments = ["--env", env, "--agent", agent, "--split", split, "--out", out, *chosen]
        turngym("audit", *arguments, settings=[*settings, *variants, f"seed={seed}"], threads=1)
        summaries.append(json.loads((out / "summary.json").read_text()))
    return summaries


def report(results):
    def row(label, cell):
        print(f"| {label} |", " | ".join(cell(summaries) for summaries in results.values()), "|")

    def figure(label, read, form="{:.2f}", spread=False):
        def cell(summaries):
            values = [read(summary) or 0 for summary in summaries]
            return form.format(np.mean(values)) + (f" ± {np.std(values, ddof=1):.2f}" if spread else "")

        row(label, cell)

    print("| |", " | ".join(results), "|\n|---|" + "---|" * len(results))
    summaries = [summary for each in results.values() for summary in each]
    for name in sorted(summaries[0]["methods"], key=lambda n: -sum(s["methods"][n]["correlation"] for s in summaries)):
        figure(f"`{name}`", lambda s, name=name: s["methods"][name]["correlation"], spread=True)
    figure("Ceiling", lambda s: s["truth"]["ceiling"])
    figure("Episodes won", lambda s: s["success_rate"], "{:.0%}")
    row("Turns audited", lambda summaries: str(sum(s["turns"] for s in summaries)))
    for name in ("graph", "gigpo", "grpo"):
        figure(f"`{name}`, undiscounted", lambda s, name=name: s["methods"][name]["undiscounted"]["correlation"])
        figure(f"`{name}`, signs", lambda s, name=name: s["methods"][name]["sign_agreement"], "{:.0%}")
        figure(f"`{name}`, no signal", lambda s, name=name: s["methods"][name]["no_signal"], "{:.0%}")
    figure("Ceiling, undiscounted", lambda s: s["truth"]["undiscounted"]["ceiling"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda case: audit(args.out, case, args.seeds), args.cases)
        report(dict(zip(args.cases, results, strict=True)))


if __name__ == "__main__":
    main()
