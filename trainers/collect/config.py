"""The `[selection]` table, and the keys of `[train]` that say what is rolled out."""

from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from turngym.agents.config.base import Settings, setting
from turngym.agents.config.plugins import MethodSettings
from turngym.trainers.collect.custom import OwnSelection, check_selection
from turngym.trainers.collect.selection import SELECTIONS, Selection


class CollectSettings(Settings):
    tasks: PositiveInt = setting(8, "Tasks in a step")
    group_size: PositiveInt = setting(8, "Rollouts of each task")
    distinct_tasks: NonNegativeInt = setting(0, "Draw only this many tasks of each environment, repeatedly; 0 is all")
    staleness: NonNegativeInt = setting(0, "Roll out this many steps ahead. Older turns count in baselines alone")


class SelectionSettings(MethodSettings):
    table, methods = "selection", SELECTIONS
    method: str = setting("none", "A built-in one, or your own as `file.py:Class`")

    @classmethod
    def resolve(cls, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return check_selection(method, params) if ":" in method else super().resolve(method, params)

    def build(self) -> Selection:
        if ":" in self.method:
            return OwnSelection(path=self.method, params=self.params)
        return SELECTIONS[self.method](**self.params)
