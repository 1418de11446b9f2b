"""What every estimator reads and returns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Turns = NDArray[np.float64]  # one number per turn


@dataclass(frozen=True)
class Episode:
    rewards: Turns
    states: Sequence[Hashable]  # before each action; empty unless the estimator needs them

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def total(self) -> float:
        return float(self.rewards.sum())

    def returns(self, gamma: float) -> Turns:
        """The discounted reward from each turn on. Discounting counts turns, never tokens."""
        returns = self.rewards.copy()
        for turn in reversed(range(len(self) - 1)):
            returns[turn] += gamma * returns[turn + 1]
        return returns


Group = Sequence[Episode]


def read_episode(raw: Mapping[str, Any], needs_states: bool) -> Episode:
    if not isinstance(raw, Mapping):
        raise ValueError(f"expected a dict with 'rewards', got {type(raw).__name__}; nest groups > episodes > dict")
    for key in ("rewards", "states") if needs_states else ("rewards",):
        if key not in raw:
            raise ValueError(f"it has no {key!r}")
    rewards = np.array(raw["rewards"], dtype=np.float64)
    if rewards.ndim != 1 or not np.isfinite(rewards).all():
        raise ValueError("'rewards' must be a list of finite numbers")
    if not needs_states:
        return Episode(rewards, ())
    states = list(raw["states"])
    if len(states) != len(rewards):
        raise ValueError(f"it has {len(states)} states and {len(rewards)} rewards; give one of each per turn")
    if not all(isinstance(state, Hashable) for state in states):
        raise ValueError("'states' must be strings or other hashable values")
    return Episode(rewards, states)


def by_episode(turns: Turns, group: Group) -> list[Turns]:
    """Cut one number per turn of the group into one array per episode."""
    return np.split(turns, np.cumsum([len(episode) for episode in group])[:-1])


def number_states(group: Group) -> NDArray[np.intp]:
    """For each turn of the group, a number that it shares with the turns in an equal state."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(state, len(numbers)) for episode in group for state in episode.states])
