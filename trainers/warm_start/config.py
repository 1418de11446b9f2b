"""The `[warm_start]` and `[scratch]` tables."""

import re
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from turngym.agents.config.base import Settings, setting
from turngym.trainers.learner.config import OptimiserSettings


class WarmStartSettings(OptimiserSettings):
    """Imitation of the environment's expert, or of a file of chats, before RL."""

    data: str = setting("", "A file of chats, to imitate in place of the expert")
    epochs: NonNegativeInt = setting(0, "Passes over `data`, which then set `steps`. With neither, there is one")
    held_out: float = setting(0.05, "The share of `data` that is kept for a held-out loss", ge=0, lt=1)
    episodes: PositiveInt = setting(16, "Expert episodes in a step, or chats")
    distinct_tasks: NonNegativeInt = setting(0, "Reuse one expert episode for each of so many tasks; 0 is always fresh")
    noise: float = setting(0.0, "The chance that the expert acts at random, which is imitated too", ge=0, le=1)
    wins_only: bool = setting(False, "Leave out the episodes that it did not win")
    reuse: PositiveInt = setting(1, "Updates on each step's episodes. `steps` and the rate's schedule count batches")
    env: dict[str, Any] = setting({}, "Changes to `[env]` for the warm start alone, such as easier tasks")
    mix: bool = setting(True, "Imitate in the `mix` environments too")

    @property
    def uses_expert(self) -> bool:
        return bool(self.steps and not self.data)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.epochs and not self.data:
            raise ValueError(
                "warm_start.epochs counts passes over warm_start.data; for the expert, set warm_start.steps"
            )
        if self.distinct_tasks and self.data:
            raise ValueError("warm_start.distinct_tasks limits the expert's episodes, which warm_start.data replaces")
        return self


class ScratchSettings(Settings):
    """The Llama-shaped model and the tokenizer that are built when no model is named."""

    layers: PositiveInt = setting(2, "Transformer layers")
    width: PositiveInt = setting(64, "The hidden size")
    heads: PositiveInt = setting(4, "Attention heads")
    episodes: PositiveInt = setting(1000, "How many are run to collect the tokenizer's text")
    vocabulary: PositiveInt = setting(4096, "The most words and phrases that get a token. The rest is spelled in bytes")
    phrases: list[str] = setting([], "Regular expressions; each text that one matches becomes a token")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("scratch.width must be a multiple of twice scratch.heads")
        for phrase in self.phrases:
            try:
                re.compile(phrase)
            except re.error as error:
                raise ValueError(f"scratch.phrases: {phrase!r} is not a regular expression: {error}") from None
        return self
