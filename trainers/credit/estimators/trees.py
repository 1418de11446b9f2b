"""Credit from where episodes part ways: TEMPO, TreePS-RAG and Tree-GRPO.

TEMPO's own prefixes are of tokens, and stop at the first observation; ours are of whole actions. `treeps` is our
reading of an abstract, and prunes no similar siblings. In `tree_grpo`, a tree's only leaf gets 0 in the first term.
"""

from collections.abc import Hashable

import numpy as np

from turngym.trainers.credit.episodes import (
    Labels,
    Trajectories,
    Turns,
    label,
    label_nodes,
    per_turn,
    positions,
    totals,
    weights,
)
from turngym.trainers.credit.estimators.grpo import dr_grpo, grpo
from turngym.trainers.credit.estimators.moments import EPSILON, mean, moments, standardise


def tempo(group: Trajectories, *, std: bool = True) -> Turns:
    """GRPO, plus what each action adds to the mean total of the episodes that have acted alike so far."""
    credit = dr_grpo(group) + _gains(group, _label_prefixes(group))
    _, variance = moments(totals(group), weights(group))
    return credit / (float(np.sqrt(variance[0])) + EPSILON) if std else credit


def treeps(group: Trajectories) -> Turns:
    """The mean total of the episodes through a turn, less that of the episodes through its parent."""
    return _gains(group, label_nodes(group) if group[0].nodes else _label_prefixes(group))


def tree_grpo(group: Trajectories) -> Turns:
    """GRPO within the episode's tree, plus GRPO across the group."""
    within_tree = standardise(totals(group), weights(group), label(episode.tree for episode in group))
    return per_turn(within_tree, group) + grpo(group)


def _gains(group: Trajectories, node: Labels) -> Turns:
    value = mean(dr_grpo(group), per_turn(weights(group), group), node)
    # Totals are centred, so the root is worth 0, and so is a turn that every episode shares, rounding aside.
    value[np.bincount(node)[node] == len(group)] = 0.0
    return value - np.where(positions(group) == 0, 0.0, np.roll(value, 1))


def _label_prefixes(group: Trajectories) -> Labels:
    trie: dict[tuple[int, Hashable], int] = {}
    labels = []
    for episode in group:
        node = -1
        for action in episode.actions:
            node = trie.setdefault((node, action), len(trie))
            labels.append(node)
    return np.array(labels)
