"""Environments that live on workers. When a worker is lost, an episode's calls are played again on another."""

import random
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count
from typing import Any, NamedTuple

from turngym.agents.config.tables import EnvSettings, RolloutSettings
from turngym.agents.errors import UsageError
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.ray.cluster import Cluster, Worker, WorkerLost, shared_cluster
from turngym.agents.pool.ray.host import EnvFault, Recipe, contents
from turngym.agents.pool.session import EnvHandle, EnvMaker, Info, StepResult
from turngym.agents.threads import Hung
from turngym.envs.tools import Tools

TRIES = 2  # for one call among other episodes, and then as many by itself
_numbers = count()


class Done(NamedTuple):
    """A call that an episode has made."""

    method: str
    arguments: tuple[Any, ...]
    digest: bytes


@dataclass(frozen=True, eq=False)
class Saved:
    """Stands for a snapshot that stays on its worker, until nothing refers to this."""

    worker: Worker
    number: int
    log: tuple[Done, ...]


class RemoteEnv(EnvHandle):
    def __init__(self, make: EnvMaker, recipe: Recipe, cluster: Cluster, worker: Worker) -> None:
        super().__init__(make, False, recipe.timeout)
        self._recipe, self._cluster = recipe, cluster
        self._log: list[Done] = []
        self._actions: tuple[Sequence[str], Tools] = (super().action_tags, ())
        self._settle(worker)

    @property
    def action_tags(self) -> Sequence[str]:
        return self._actions[0]

    @property
    def action_tools(self) -> Tools:
        return self._actions[1]

    async def reset(self, seed: int, task: Any) -> tuple[str, Info]:
        self._log = []
        result: tuple[str, Info] = await self._logged("reset", seed, task)
        self._actions, _ = await self._insist("actions")
        return result

    async def step(self, action: str) -> StepResult:
        result: StepResult = await self._logged("step", action)
        return result

    async def snapshot(self) -> Saved:
        number = next(_numbers)
        _, worker = await self._insist("snapshot", number)
        saved = Saved(worker, number, tuple(self._log))
        weakref.finalize(saved, worker.dropped.append, number)
        return saved

    async def restore(self, seed: int, task: Any, saved: Saved) -> None:
        self._log, self._behind = list(saved.log), True
        if self.worker is saved.worker and not self.worker.lost:
            with suppress(WorkerLost):
                await self._send("restore", (seed, task, saved.number))
                self._behind = False
        self._actions, _ = await self._insist("actions")

    async def expert_action(self) -> str:
        return str(await self._logged("expert_action"))  # an expert may keep a plan of its own

    async def gold_action(self) -> str:
        return str(await self._logged("gold_action"))

    async def random_action(self, rng: random.Random, info: Info) -> str:
        if "admissible" in info:
            return await super().random_action(rng, info)
        (action, state), _ = await self._insist("random_action", rng, info)
        rng.setstate(state)
        return str(action)

    def close(self) -> None:
        self.worker.envs.discard(self._number)
        self.worker.dropped.append(self._number)
        self.worker.flush()

    def _settle(self, worker: Worker) -> None:
        self.worker, self._number = worker, next(_numbers)
        self._behind = True  # the environment there has yet to play the log
        worker.envs.add(self._number)

    def _move(self, worker: Worker) -> None:
        self.close()
        self._settle(worker)

    async def _logged(self, method: str, *arguments: Any) -> Any:
        result, _ = await self._insist(method, *arguments)
        self._log.append(Done(method, arguments, _digest(result)))
        return result

    async def _insist(self, method: str, *arguments: Any) -> tuple[Any, Worker]:
        """The result of a call, and the worker that gave it."""
        for _ in range(TRIES):
            if self.worker.lost:
                self._move(self._cluster.least_busy())
            with suppress(WorkerLost):
                return await self._attempt(method, arguments)
        # It may be this episode that kills workers, or one beside it.
        for _ in range(TRIES):
            async with self._cluster.isolated() as worker:
                self._move(worker)
                try:
                    return await self._attempt(method, arguments)
                except WorkerLost as error:
                    cause = error
                finally:
                    self._move(self._cluster.least_busy())
        raise WorkerLost(f"{method}() lost its worker {2 * TRIES} times, even with one to itself: {cause}")

    async def _attempt(self, method: str, arguments: tuple[Any, ...]) -> tuple[Any, Worker]:
        for done in self._log if self._behind else ():
            try:
                again = await self._send(done.method, done.arguments)
            except Hung as hang:  # it did not hang the first time, so the agent is not to blame
                raise EnvFault(f"in a replay on another worker: {hang}") from None
            if _digest(again) != done.digest:
                raise EnvFault(f"{self.id} is not repeatable: {done.method}() gave something else on another worker")
        self._behind = False
        return await self._send(method, arguments), self.worker

    async def _send(self, method: str, arguments: tuple[Any, ...]) -> Any:
        return await self._cluster.call(self.worker, self._number, self._recipe, method, arguments)


class RemotePool(EnvPool):
    def __init__(self, settings: EnvSettings, rollout: RolloutSettings) -> None:
        super().__init__(settings, rollout.timeout)
        self._recipe = Recipe(self.settings.model_dump() | settings.arguments, self._blocking, rollout.timeout)
        with ExitStack() as stack:
            self.cluster = stack.enter_context(shared_cluster(rollout.cluster, rollout.workers))
            for machine, found in self.cluster.survey(self._recipe):
                if found != contents(self):
                    cause = found if isinstance(found, EnvFault) else f"it finds {found}, and we {contents(self)}"
                    remedy = "Every machine needs the environment's code and data at the same paths."
                    raise UsageError(f"the worker on {machine} cannot run {settings.id}: {cause}. {remedy}")
            self._stack = stack.pop_all()

    def take(self, saved: Saved | None = None) -> EnvHandle:
        wanted = saved.worker if saved and saved.worker in self.cluster.workers and not saved.worker.lost else None
        for env in reversed(self._idle):
            if isinstance(env, RemoteEnv) and wanted in (None, env.worker):
                self._idle.remove(env)
                return env
        return RemoteEnv(self._make, self._recipe, self.cluster, wanted or self.cluster.least_busy())

    def close(self) -> None:
        with self._stack:
            super().close()


def _digest(result: Any) -> bytes:
    """Of all that is stored of a turn. The rest of `info` may hold timings, in an environment that is not ours."""
    if isinstance(result, tuple):
        *seen, info = result
        result = seen, [str(info.get(key)) for key in ("state", "valid", "success")]
    return blake2b(ascii(result).encode(), digest_size=8).digest()
