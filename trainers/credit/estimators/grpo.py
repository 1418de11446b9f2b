"""Trajectory baselines: an episode's total against its siblings'."""

from typing import Literal

import numpy as np

from turngym.trainers.credit.episodes import Trajectories, Turns, label_nodes, per_turn, totals, weights
from turngym.trainers.credit.estimators.moments import standardise, summed

BaselineOver = Literal["episodes", "turns"]


def grpo(group: Trajectories, *, std: bool = True, baseline_over: BaselineOver = "episodes") -> Turns:
    """Each episode's total, standardised within its group."""
    if baseline_over == "turns":
        return standardise(per_turn(totals(group), group), per_turn(weights(group), group), std=std)
    return per_turn(standardise(totals(group), weights(group), std=std), group)


def dr_grpo(group: Trajectories) -> Turns:
    """Each episode's total, less the group's mean. Dr. GRPO's constant divisor belongs to the loss."""
    return grpo(group, std=False)


def rloo(group: Trajectories) -> Turns:
    """Each episode's total, less the mean total of the episodes that do not share the turn."""
    centred, weight, node = dr_grpo(group), per_turn(weights(group), group), label_nodes(group)
    everyone = weights(group).sum()
    others = everyone - summed(weight, node)
    compared = others > 1e-12 * everyone
    # Centred totals sum to 0, so the others' sum is minus the sum of those left out.
    baseline = -summed(weight * centred, node) / np.where(compared, others, 1.0)
    return np.where(compared, centred - baseline, 0.0)
