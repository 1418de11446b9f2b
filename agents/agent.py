"""What the rollout engine asks of an agent, and the agents that need no model."""

import asyncio
import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from turngym.agents.environments import EnvHandle, Info
from turngym.agents.policy import Sample
from turngym.agents.threads import Worker, within


@dataclass(slots=True)
class Reply:
    action: str
    text: str
    sample: Sample | None = None


@dataclass(frozen=True)
class Seat:
    """What an agent is given for one episode."""

    env: EnvHandle
    seed: int
    key: int  # the episode's place among those played together


class Agent(Protocol):
    """Plays one episode."""

    async def act(self, observation: str, info: Info) -> Reply: ...

    def close(self) -> None: ...


MakeAgent = Callable[[Seat], Agent]


class OutOfTokens(Exception):
    """The next reply would not fit a token budget."""


class Expert:
    """The environment's expert, which takes a random action with probability `noise`."""

    def __init__(self, seat: Seat, noise: float) -> None:
        self._env, self._noise, self._random = seat.env, noise, random.Random(seat.seed)

    async def act(self, observation: str, info: Info) -> Reply:
        if self._random.random() < self._noise:
            action = await self._env.random_action(self._random, info)
        else:
            action = await self._env.expert_action()
        return Reply(action, action)

    def close(self) -> None:
        pass


class OwnAgent:
    """A user's class with `act(observation, info) -> str`. It gets `env` and `seed` if its constructor names them."""

    def __init__(self, seat: Seat, cls: type, timeout: float) -> None:
        self._seat, self._cls, self._timeout = seat, cls, timeout
        self._agent: Any = None
        self._worker = None if inspect.iscoroutinefunction(getattr(cls, "act", None)) else Worker()

    async def act(self, observation: str, info: Info) -> Reply:
        if self._worker:
            action = await self._worker.call(lambda: self._act(observation, info), self._timeout)
        else:
            action = await within(self._timeout, asyncio.ensure_future(self._act(observation, info)))
        if not isinstance(action, str):
            raise TypeError(f"{self._cls.__name__}.act must return text, got {type(action).__name__}")
        return Reply(action, action)

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _act(self, observation: str, info: Info) -> Any:
        if self._agent is None:
            offered = {"env": self._seat.env.env, "seed": self._seat.seed % 2**32}
            wanted = inspect.signature(self._cls).parameters
            self._agent = self._cls(**{name: value for name, value in offered.items() if name in wanted})
        return self._agent.act(observation, info)
