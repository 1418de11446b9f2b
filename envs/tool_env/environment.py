"""The base class for a task of one's own."""

import json
import math
import random
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from numbers import Real
from pickle import PicklingError
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_jsonable_python

from turngym.envs.awaiting import awaited
from turngym.envs.base import Snapshot, TextEnv
from turngym.envs.digests import digest
from turngym.envs.tool_env.functions import functions_of
from turngym.envs.tool_env.tasks import load_tasks
from turngym.envs.tool_env.worlds import Opaque, spell
from turngym.envs.tools import Call, as_call, find_call, find_tool, write_call

_ATTRIBUTES = ("tasks", "world", "max_turns", "action_tools")


class Past(NamedTuple):
    """What an episode has been through, beside its world."""

    calls: tuple[Call, ...] = ()  # that reached a tool
    seen: frozenset[str] = frozenset()  # digests of their results
    parts: Mapping[str, float] | None = None  # of the grade


class Saved(NamedTuple):
    past: Past
    world: Any
    is_copy: bool  # or else the world is made again from the calls


class ToolEnv(TextEnv):
    """A task is one record of `data`. The agent calls the methods marked with `tool`, and any other text is its answer.

    A subclass writes `setup` and `grade`, and keeps all that an episode changes in `self.world`. Any may be `async`.
    """

    class Refusal(Exception):
        """Raised by a tool, it makes the turn invalid, and its message is the observation."""

    def __init__(
        self, data: Any = None, split: str = "train", max_turns: int = 10, render_mode: str | None = None
    ) -> None:
        super().__init__(max_turns, render_mode)
        if data is None:
            raise ValueError("It needs `data`, a file of tasks: set env.data=FILE.")
        self._functions = functions_of(type(self))
        for name in self._functions:
            if hasattr(ToolEnv, name) or name in _ATTRIBUTES:
                raise ValueError(f"A tool cannot be called {name}, which is one of the environment's own members.")
        self.action_tools = [function.schema for function in self._functions.values()]
        self._tasks, self._split, self._past = load_tasks(data, split), split, Past()
        self.tasks = self._tasks.ids

    @abstractmethod
    def setup(self, task: dict[str, Any]) -> str:
        """Set `self.world` for this record, and return the prompt."""

    @abstractmethod
    def grade(self, task: dict[str, Any], answer: str) -> float | dict[str, float]:
        """The reward, or named parts that are summed. From 1 it is a success, unless a part named `success` decides."""

    @property
    def records(self) -> Mapping[str, dict[str, Any]]:
        return self._tasks.records

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"split": self._split, "records_digest": self._tasks.digest}

    def start(self, task: str) -> str:
        self.world, self._past = None, Past()
        prompt = awaited(self.setup(deepcopy(self.records[task])))
        if not isinstance(prompt, str):
            raise TypeError(f"setup must return the prompt as text, not {type(prompt).__name__}.")
        return prompt

    def check_task(self, task: str) -> None:
        if not (isinstance(task, str) and task in self.records):
            super().check_task(task)

    def parse(self, reply: str) -> str:
        return reply if find_call(reply) else super().parse(reply)

    def act(self, action: str) -> TextEnv.Outcome:
        call = as_call(self.action_tools, action)
        return self._call(call) if call else self._finish(action)

    def state(self) -> str:
        try:
            world = spell(self.world)
        except (Opaque, RecursionError):  # only the same calls are known to give the same world
            world = self._past.calls
        return digest(repr((self._started().task, world, sorted(self._past.seen))))

    def task_type(self) -> str:
        return str(self.records[self._started().task].get("task_type") or super().task_type())

    def extra_info(self) -> dict[str, Any]:
        return {"record": {"reward_parts": dict(self._past.parts)}} if self._past.parts else {}

    def random_action(self, rng: random.Random) -> str:
        """A call with the simplest arguments of each type, or an answer."""
        if not (chosen := rng.choice([None, *self.action_tools])):
            return str(rng.randrange(10))
        shape = chosen["function"]["parameters"]
        arguments = {name: _any_value(shape["properties"][name], rng) for name in shape.get("required", ())}
        return write_call(chosen["function"]["name"], arguments)

    def snapshot(self) -> Snapshot:
        episode = self._started()
        if self.world is not None:  # or else whatever the calls changed is elsewhere
            with suppress(TypeError, NotImplementedError, PicklingError):
                return Snapshot(episode, Saved(self._past, self.copy_world(self.world), True))
        return Snapshot(episode, Saved(self._past, None, False))

    def restore(self, snapshot: Snapshot) -> None:
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore takes what snapshot returned, not {type(snapshot).__name__}.")
        self._episode, saved = snapshot
        # Even for a copy, as `setup` may keep what never changes, such as the task, outside the world.
        self.start(snapshot.episode.task)
        if saved.is_copy:
            self.world = self.copy_world(saved.world)
        else:
            for call in saved.past.calls:
                self._call(call)
        self._past = saved.past

    def _respond(self, reply: str) -> TextEnv.Outcome:
        return awaited(self.act(self.parse(reply)))

    def _call(self, call: Call) -> TextEnv.Outcome:
        try:
            function = find_tool(self._functions, call.name)
        except ValueError as error:
            return self.Outcome(str(error), valid=False)
        try:
            arguments = function.check(call.values())
        except ValueError as error:
            return self.Outcome(f"Wrong arguments for {call.name}. {error}", valid=False)
        self._past = self._past._replace(calls=(*self._past.calls, call))
        try:
            result = _as_text(awaited(getattr(self, call.name)(**arguments)))
        except self.Refusal as refusal:
            return self.Outcome(str(refusal), valid=False)
        self._past = self._past._replace(seen=self._past.seen | {digest(f"{call.name} {result}")})
        return self.Outcome(result)

    def _finish(self, answer: str) -> TextEnv.Outcome:
        self.grading = True
        try:
            grade: Any = awaited(self.grade(deepcopy(self.records[self._started().task]), answer))
        finally:
            self.grading = False
        parts = dict(grade) if isinstance(grade, Mapping) else {"success": grade}
        if not parts or not all(isinstance(each, Real | np.bool_) and math.isfinite(each) for each in parts.values()):
            raise ValueError(f"grade must return a finite number or a dict of them, not {grade!r}.")
        parts = {str(name): float(value) for name, value in parts.items()}
        self._past = self._past._replace(parts=parts if isinstance(grade, Mapping) else None)
        reward = math.fsum(parts.values())
        success = parts.get("success", reward) >= 1 - 1e-9
        return self.Outcome("", success=success, failure=not success, reward=reward)


def _as_text(result: Any) -> str:
    if result is None or isinstance(result, str):
        return "Done." if result is None else result
    if isinstance(result, set | frozenset):  # its order differs from one process to the next
        result = sorted(result, key=repr)
    values = to_jsonable_python(result, bytes_mode="base64", fallback=_as_plain)
    return values if hasattr(result, "iloc") else json.dumps(values, ensure_ascii=False)


def _as_plain(value: Any) -> Any:
    if hasattr(value, "iloc"):  # as a list, a table or a series of pandas would lose its labels
        return value.to_csv(lineterminator="\n")
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if hasattr(value, "keys") else str(value)


def _any_value(shape: Mapping[str, Any], rng: random.Random) -> Any:
    number = rng.randrange(10)
    by_type = {"integer": number, "number": number, "boolean": number < 5, "array": [], "object": {}}
    return rng.choice(shape["enum"]) if "enum" in shape else by_type.get(str(shape.get("type")), str(number))
