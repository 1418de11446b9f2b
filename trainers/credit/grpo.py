"""Episode baselines: every turn of an episode gets the same credit."""

from typing import Literal

import numpy as np

from turngym.trainers.credit.episodes import Group, Turns

BaselineOver = Literal["episodes", "turns"]


def grpo(group: Group, *, std: bool = True, baseline_over: BaselineOver = "episodes") -> list[Turns]:
    """Each episode's total, standardised within its group."""
    totals = np.array([episode.total for episode in group])
    lengths = [len(episode) for episode in group]
    peers = totals if baseline_over == "episodes" else np.repeat(totals, lengths)
    return [np.full(length, score) for length, score in zip(lengths, standardise(totals, peers, std), strict=True)]


def leave_one_out(group: Group) -> list[Turns]:
    """Each episode's total, less the mean total of its siblings."""
    return [turns * len(group) / (len(group) - 1) for turns in grpo(group, std=False)]


def standardise(values: Turns, peers: Turns, std: bool) -> Turns:
    # The mean of equal numbers can leave a rounding residue, which the division would blow up.
    if np.ptp(peers) == 0:
        return np.zeros_like(values)
    centred: Turns = values - peers.mean()
    return centred / (peers.std(ddof=1) + 1e-6) if std else centred
