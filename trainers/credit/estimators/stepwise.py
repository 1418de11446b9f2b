"""Turns against the group's other turns, with no need for states: SPADER's and SIOP's advantages.

SPADER's discovery reward and SIOP's progress reward are no part of them.
"""

import numpy as np

from turngym.trainers.credit.episodes import (
    Fraction,
    Trajectories,
    Turns,
    by_episode,
    discounted,
    per_turn,
    positions,
    returns,
    weights,
)
from turngym.trainers.credit.estimators.moments import EPSILON, moments


def spa(group: Trajectories, *, gamma: Fraction = 0.9) -> Turns:
    """Each turn's return against its siblings' returns at the same index; a finished sibling's is 0."""
    position, weight = positions(group), per_turn(weights(group), group)
    playing = np.bincount(position, weight)
    # One stand-in per index carries all the finished episodes, so one long episode does not pad the rest.
    centred, variance = moments(
        np.append(np.zeros(len(playing)), returns(group, gamma)),
        np.append(playing[0] - playing, weight),
        np.append(np.arange(len(playing)), position),
        sample=False,
    )
    return (centred / np.sqrt(variance + EPSILON))[len(playing) :]


def siop_advantage(group: Trajectories, *, gamma: Fraction = 1.0) -> Turns:
    """Rewards standardised over all the group's turns, then summed to the end."""
    rewards = np.concatenate([episode.rewards for episode in group])
    centred, variance = moments(rewards, per_turn(weights(group), group))
    scores = centred / (np.where(variance < EPSILON**2, 1.0, np.sqrt(variance)) + EPSILON)
    return np.concatenate([discounted(turns, gamma) for turns in by_episode(scores, group)])
