"""The `[credit]` table."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import model_validator

from turngym.agents.config.base import setting
from turngym.agents.config.plugins import MethodSettings
from turngym.trainers.credit import custom
from turngym.trainers.credit.methods import METHODS, needs, resolve_params


class CreditSettings(MethodSettings):
    table = "credit"
    method: str = setting("graph", "A built-in one, or your `file.py:function`. With no state, `lstd` by default")

    @classmethod
    def resolve(cls, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return resolve_params(method, params, "credit.")

    @property
    def needs_values(self) -> bool:
        return "values" in needs(self.method)

    @model_validator(mode="wrap")
    @classmethod
    def _prior_names_graph(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """Of the two defaults, only `graph` has it."""
        return validate({"method": "graph"} | data if isinstance(data, dict) and "prior" in data else data)

    def without_states(self) -> "CreditSettings":
        """`lstd`, unless a method was named."""
        if "method" in self.model_fields_set:
            return self
        return CreditSettings(method="lstd", **{key: value for key, value in self.params.items() if key != "prior"})

    def number(self, name: str) -> float:
        """A parameter that the critic shares: as it is set, or else the estimator's own default, or else 1."""
        value = self.params.get(name, None if self.method in METHODS else custom.default(self.method, name))
        return 1.0 if value is None else float(value)
