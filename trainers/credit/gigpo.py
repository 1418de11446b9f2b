"""Group-in-group policy optimisation (Feng et al., 2025)."""

from difflib import SequenceMatcher
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from turngym.trainers.credit.episodes import Group, Turns, by_episode, number_states
from turngym.trainers.credit.grpo import BaselineOver, grpo, standardise


def gigpo(
    group: Group,
    *,
    mode: Literal["mean_std_norm", "mean_norm"] = "mean_std_norm",
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.95,
    step_weight: Annotated[float, Field(ge=0)] = 1.0,
    baseline_over: BaselineOver = "episodes",
    similarity: Annotated[float, Field(gt=0, le=1)] | None = None,
) -> list[Turns]:
    """GRPO, plus each turn's return against the returns of the group's turns in the same state."""
    std = mode == "mean_std_norm"
    returns = np.concatenate([episode.returns(gamma) for episode in group])
    clusters = number_states(group) if similarity is None else _cluster(group, similarity)
    step = np.zeros_like(returns)
    for members in np.split(np.argsort(clusters, kind="stable"), np.cumsum(np.bincount(clusters))[:-1]):
        step[members] = standardise(returns[members], returns[members], std)
    episode = np.concatenate(grpo(group, std=std, baseline_over=baseline_over))
    return by_episode(episode + step_weight * step, group)


def _cluster(group: Group, similarity: float) -> NDArray[np.intp]:
    """A state joins the first cluster whose founder is similar enough, or founds its own."""
    founders: list[str] = []
    cluster: dict[str, int] = {}
    states = [str(state) for episode in group for state in episode.states]
    for state in dict.fromkeys(states):
        matches = (i for i, other in enumerate(founders) if SequenceMatcher(None, state, other).ratio() >= similarity)
        cluster[state] = next(matches, len(founders))
        if cluster[state] == len(founders):
            founders.append(state)
    return np.array([cluster[state] for state in states])
