"""Credit by the distance to the goal in a group's graph of states: GraphGPO (Cheng et al., arXiv 2605.26684)."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from turngym.trainers.credit.episodes import Fraction, Trajectories, Trajectory, Turns, label_states, per_turn, weights
from turngym.trainers.credit.estimators.gigpo import Mode
from turngym.trainers.credit.estimators.grpo import BaselineOver, grpo
from turngym.trainers.credit.estimators.moments import standardise

GOAL, UNKNOWN = object(), object()


def graphgpo(
    group: Trajectories,
    *,
    mode: Mode = "mean_std_norm",
    omega: Fraction = 0.1,
    step_weight: Annotated[float, Field(ge=0)] = 1.0,
    baseline_over: BaselineOver = "episodes",
    reward_scale: Annotated[float, Field(gt=0)] = 10.0,
) -> Turns:
    """GRPO, plus how near the goal each turn led, against the group's other turns from the same state.

    A state with no path is one turn beyond the furthest, and a fatal move that leaves the state as it was counts as a
    wasted turn. The source's baseline is `baseline_over="turns"`.
    """
    std = mode == "mean_std_norm"
    sources = [state for episode in group for state in episode.states]
    targets = [state for episode in group for state in (*episode.states[1:], _end(episode))]
    distances = _distances(sources, targets)
    beyond = max(distances.values()) + 1
    gain = reward_scale * omega ** np.array([distances.get(target, beyond) for target in targets])
    step = standardise(gain, per_turn(weights(group), group), label_states(group), std=std)
    return (1 if std else reward_scale) * grpo(group, std=std, baseline_over=baseline_over) + step_weight * step


def _end(episode: Trajectory) -> Hashable:
    won = episode.stop == "success" if episode.stop else episode.rewards[-1] > 0
    if won:
        return GOAL
    return UNKNOWN if episode.last_state is None else episode.last_state


def _distances(sources: Sequence[Hashable], targets: Sequence[Hashable]) -> dict[Hashable, int]:
    """The fewest turns to the goal, for each state that has a path to it."""
    leading_to = defaultdict[Hashable, list[Hashable]](list)
    for source, target in zip(sources, targets, strict=True):
        leading_to[target].append(source)
    distances: dict[Hashable, int] = {GOAL: 0}
    waiting = deque(distances)
    while waiting:
        state = waiting.popleft()
        for source in leading_to[state]:
            if source not in distances:
                distances[source] = distances[state] + 1
                waiting.append(source)
    return distances
