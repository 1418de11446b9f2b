"""Turns against the group's other turns in the same situation: GiGPO (Feng et al., 2025) and HGPO."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from turngym.trainers.credit.episodes import (
    Fraction,
    Labels,
    Trajectories,
    Turns,
    label,
    label_states,
    per_turn,
    positions,
    returns,
    totals,
    weights,
)
from turngym.trainers.credit.estimators.grpo import BaselineOver, grpo
from turngym.trainers.credit.estimators.moments import EPSILON, standardise

Mode = Literal["mean_std_norm", "mean_norm"]


def gigpo(
    group: Trajectories,
    *,
    mode: Mode = "mean_std_norm",
    gamma: Fraction = 0.95,
    step_weight: Annotated[float, Field(ge=0)] = 1.0,
    baseline_over: BaselineOver = "episodes",
    match: Literal["state", "observation"] = "state",
    similarity: Annotated[float, Field(gt=0, le=1)] | None = None,
    reward_scale: Annotated[float, Field(gt=0)] = 1.0,
    invalid_penalty: Annotated[float, Field(ge=0)] = 0.0,
) -> Turns:
    """GRPO, plus each turn's return against the returns of the group's turns in the same state.

    `match="observation"` compares turns with equal `observations`, in place of `states`.
    `similarity` joins those whose texts have at least that `difflib` ratio. It is quadratic in distinct texts.
    `baseline_over="turns"` counts each total once per turn, so long episodes, mostly failures, dominate the baseline.
    `reward_scale` multiplies every reward.
    `invalid_penalty` comes off a malformed turn's own total and return, after scaling and discounting.
    """
    std, weight = mode == "mean_std_norm", per_turn(weights(group), group)
    penalty = invalid_penalty * ~np.concatenate([episode.valid for episode in group]) if invalid_penalty else 0.0
    group = [replace(episode, rewards=reward_scale * episode.rewards) for episode in group]
    if invalid_penalty:
        # Totals now differ within an episode. To count each episode once, its turns share one draw between them.
        copies = 1.0 if baseline_over == "turns" else per_turn(1 / np.array([len(each) for each in group]), group)
        outcome = standardise(per_turn(totals(group), group) - penalty, weight, std=std, copies=copies)
    else:
        outcome = grpo(group, std=std, baseline_over=baseline_over)

    keys = [key for episode in group for key in (episode.states if match == "state" else episode.observations)]
    clusters = label(keys) if similarity is None else _cluster(keys, similarity)
    return outcome + step_weight * standardise(returns(group, gamma) - penalty, weight, clusters, std=std)


def hgpo(
    group: Trajectories,
    *,
    mode: Mode = "mean_std_norm",
    gamma: Fraction = 0.95,
    history: Annotated[int, Field(ge=0)] = 2,
    alpha: Annotated[float, Field(ge=0)] = 1.0,
    drop_zero: bool = False,
) -> Turns:
    """Each turn's return against the turns with the same last k states, averaged over k with weight (k + 1)^alpha.

    Some published copies skip the levels that score 0, as `drop_zero` does.
    """
    gain, weight = returns(group, gamma), per_turn(weights(group), group)
    state, position = label_states(group), positions(group)
    credit, shares = np.zeros_like(gain), np.zeros_like(gain)
    window, turns = state, np.arange(len(state))
    for k in range(1, history + 2):
        score = standardise(gain[turns], weight[turns], window, std=mode == "mean_std_norm", sample=False)
        matched = np.bincount(window)[window] > 1
        share = np.float64(k + 1) ** alpha * (score != 0 if drop_zero else matched)
        credit[turns] += share * score
        shares[turns] += share
        # Only a window that matched can match when it is one state longer.
        longer = matched & (position[turns] >= k)
        if not longer.any():
            break
        turns = turns[longer]
        window = label(zip(window[longer].tolist(), state[turns - k].tolist(), strict=True))
    return credit / (shares + EPSILON)


def _cluster(keys: Sequence[Hashable], similarity: float) -> Labels:
    """A text joins the first cluster whose founder is similar enough, or founds its own."""
    founders: list[SequenceMatcher[str]] = []
    cluster: dict[str, int] = {}
    for text in dict.fromkeys(map(str, keys)):
        matches = (i for i, founder in enumerate(founders) if _similar(text, founder, similarity))
        cluster[text] = next(matches, len(founders))
        if cluster[text] == len(founders):
            founders.append(SequenceMatcher(None, "", text))
    return np.array([cluster[str(key)] for key in keys])


def _similar(text: str, founder: "SequenceMatcher[str]", similarity: float) -> bool:
    founder.set_seq1(text)
    # The first two are cheap upper bounds on the third.
    return all(ratio() >= similarity for ratio in (founder.real_quick_ratio, founder.quick_ratio, founder.ratio))
