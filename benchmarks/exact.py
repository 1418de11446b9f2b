"""On a task with known answers: are the forks right, and where does each estimator's expected gradient point?

    python -m benchmarks.exact

The task is a key in one of three boxes, with five turns and three tabular softmax policies. A group of trees has only
four roots, so its batches are noisier.
"""

import argparse
from contextlib import closing
from functools import partial

import numpy as np

from benchmarks.boxes import ACTIONS, Boxes, Player, enumerate_task, exact_gradient, histories, probabilities
from turngym.agents.config.tables import EnvSettings, RolloutSettings
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.tasks import listed_task
from turngym.agents.rollout.branching import TreeSettings
from turngym.trainers.audit.config import AuditSettings
from turngym.trainers.audit.critic import fit_values
from turngym.trainers.audit.truth import audit_task
from turngym.trainers.collect.scheduler import GroupSpec, Scheduler
from turngym.trainers.collect.tasks import TaskSource
from turngym.trainers.credit.records import turn_credit

VARIANTS = {"graph, prior=0": ("graph", {"prior": 0})}
BATCH = 6  # groups in one update
TREES = TreeSettings(branch="random", roots=4, chance=0.5)


def open_pool():
    return closing(EnvPool(EnvSettings(id="benchmarks.boxes:Boxes"), timeout=60))


def forked_against_exact(pool, policy, settings, seed=0):
    """For each audited turn: the forked advantage, its standard error and the exact one; discounted, then not."""
    rows = []
    for task in Boxes.tasks:
        group, _ = audit_task(
            listed_task(pool, task), partial(Player, policy=policy), RolloutSettings(), settings, seed, []
        )
        exact = [enumerate_task(policy, task, gamma) for gamma in (settings.gamma, 1.0)]
        for turn, history in zip(group.turns, histories(group), strict=True):
            if truth := turn.extras.get("truth"):
                both = zip((truth["discounted"], truth["undiscounted"]), exact, strict=True)
                rows.append(
                    [(e["value"], e["error"], known[history][1][ACTIONS.index(turn.action)]) for e, known in both]
                )
    return np.array(rows)


def play_groups(pool, policy, count, plan):
    source = TaskSource({"env": pool}, {"env": 1.0}, policy)
    return Scheduler(source, partial(Player, policy=policy), RolloutSettings(), plan).next_batch(count, policy)


def batch_gradients(policy, groups, method, params, order):
    """One row for each batch, scaled to a single root episode."""
    place, rows = {history: n for n, history in enumerate(order)}, []
    for start in range(0, len(groups), BATCH):
        batch, gradient = groups[start : start + BATCH], np.zeros((len(order), len(ACTIONS)))
        for group, credit in zip(batch, turn_credit(batch, method, params), strict=True):
            for turn, history, number in zip(group.turns, histories(group), credit, strict=True):
                gradient[place[history]] -= turn.weight * number * probabilities(policy, history)
                gradient[place[history], ACTIONS.index(turn.action)] += turn.weight * number
        rows.append(gradient.ravel() / sum(turn.parent is None for group in batch for turn in group.turns))
    return np.array(rows)


def expected_cosine(rows, exact):
    """Sampling noise lengthens a mean, so its length is taken from products of different batches alone."""
    total, count = rows.sum(0), len(rows)
    length = np.sqrt((total @ total - (rows * rows).sum()) / (count * (count - 1)))
    return total @ exact / count / length / np.linalg.norm(exact)


def agreement(policy, groups, method, params, gamma):
    discounted, undiscounted = exact_gradient(policy, gamma), exact_gradient(policy, 1.0)
    rows = batch_gradients(policy, groups, method, params, list(discounted))
    exact = [np.concatenate(list(each.values())) for each in (discounted, undiscounted)]
    direction = (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)).mean(0)
    return [
        *(expected_cosine(rows, each) for each in exact),
        *(direction @ each / np.linalg.norm(each) for each in exact),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--groups", type=int, default=1800)
    parser.add_argument("--policies", type=int, default=3)
    args = parser.parse_args()
    settings, results, forked = AuditSettings(episodes=8, forks=256), {}, []
    with open_pool() as pool:
        for policy in range(args.policies):
            forked.append(forked_against_exact(pool, policy, settings))
            flat, trees = (play_groups(pool, policy, args.groups, plan) for plan in (GroupSpec(8), GroupSpec(8, TREES)))
            fit_values(flat, settings.gamma)
            for label, (method, params) in (settings.estimators() | VARIANTS).items():
                results.setdefault(label, []).append(agreement(policy, flat, method, params, settings.gamma))
                if label in ("graph", "lstd", "rloo", "tree_grpo", "treeps"):
                    scores = agreement(policy, trees, method, params, settings.gamma)
                    results.setdefault(f"{label}, on trees", []).append(scores)

    for name, (value, error, exact) in zip(
        ("Discounted", "Undiscounted"), np.concatenate(forked).transpose(1, 2, 0), strict=True
    ):
        print(
            f"{name}, {len(value)} turns, {settings.forks} forks: correlation {np.corrcoef(value, exact)[0, 1]:.3f}, "
            f"mean error {np.mean(value - exact):+.4f}, RMS error {np.sqrt(np.mean((value - exact) ** 2)):.4f}, "
            f"RMS stated error {np.sqrt(np.mean(error**2)):.4f}"
        )
    print("\n| Estimator | Expected, discounted | Undiscounted | One batch, discounted | Undiscounted |")
    print("|---|---|---|---|---|")
    for label, scores in sorted(results.items(), key=lambda item: -np.mean(item[1], 0)[2]):
        print(f"| {label} |", " | ".join(f"{mean:.3f}" for mean in np.mean(scores, 0)), "|")


if __name__ == "__main__":
    main()
