"""Credit read off the graph of states that a group of rollouts passed through."""

from typing import Annotated

import numpy as np
from pydantic import Field

from turngym.trainers.credit.episodes import Group, Turns, by_episode, number_states
from turngym.trainers.credit.grpo import leave_one_out


def graph(
    group: Group,
    *,
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.9,
    episode_weight: Annotated[float, Field(ge=0)] = 0.1,
) -> list[Turns]:
    """Each turn's temporal difference under the group's own state values, plus a leave-one-out episode term."""
    state = number_states(group)
    end = state.max() + 1  # one more state, worth 0, follows each episode's last turn
    following = np.append(state[1:], end)
    following[np.cumsum([len(episode) for episode in group]) - 1] = end
    rewards = np.concatenate([episode.rewards for episode in group])
    visits = np.bincount(state, minlength=end + 1).clip(min=1)
    scale = np.abs(rewards).max()

    # V(s) is the mean of r + gamma V(s') over the turns taken from s. Every state leads to the end, so this converges.
    value, change = np.zeros(end + 1), np.inf
    while change > 1e-13 * max(scale, np.abs(value).max()):
        updated = np.bincount(state, rewards + gamma * value[following], minlength=end + 1) / visits
        value, change = updated, np.abs(updated - value).max()

    difference = rewards + gamma * value[following] - value[state]
    difference[np.abs(difference) < 1e-10 * scale] = 0.0  # what is left of the iteration is not a signal
    return by_episode(difference + episode_weight * np.concatenate(leave_one_out(group)), group)
