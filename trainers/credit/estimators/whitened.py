"""Returns normalised over the whole batch, whatever their task."""

from collections.abc import Sequence

import numpy as np

from turngym.trainers.credit.episodes import Fraction, Trajectories, Turns, per_turn, returns, weights
from turngym.trainers.credit.estimators.grpo import dr_grpo
from turngym.trainers.credit.estimators.moments import moments


def reinforce_pp(batch: Sequence[Trajectories], *, gamma: Fraction = 1.0) -> Turns:
    """Each turn's return, whitened. verl discounts by token, and this by turn."""
    return whiten([returns(group, gamma) for group in batch], batch)


def reinforce_pp_baseline(batch: Sequence[Trajectories]) -> Turns:
    """Each episode's total less its group's mean, whitened. Unlike in verl, lone episodes stay out of that."""
    return whiten([dr_grpo(group) for group in batch], batch)


def rebn(batch: Sequence[Trajectories], *, gamma: Fraction = 1.0) -> Turns:
    """Each turn's return, standardised over the batch's turns. Unlike GEM's, the variance is never negative."""
    episodes = [episode for group in batch for episode in group]
    centred, variance = moments(returns(episodes, gamma), per_turn(weights(episodes), episodes), sample=False)
    return centred / (np.sqrt(variance) + 1e-9)


def whiten(scores: Sequence[Turns], batch: Sequence[Trajectories]) -> Turns:
    """To mean 0 and variance 1 over the batch's policy tokens."""
    episodes = [episode for group in batch for episode in group]
    tokens = np.concatenate([episode.tokens or np.ones(len(episode)) for episode in episodes])
    centred, variance = moments(np.concatenate(scores), per_turn(weights(episodes), episodes), copies=tokens)
    return centred / np.sqrt(variance + 1e-8)
