"""What to roll out next."""

import random
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from turngym.agents.environments import EnvPool
from turngym.agents.records import Group, Stop
from turngym.agents.seeds import derive_seed
from turngym.agents.tasks import HELD_OUT_SEEDS, Task, listed_task


class TaskSource:
    """Draws an environment by weight, then its next task: all of them in a shuffled order, before any repeats."""

    def __init__(self, pools: Mapping[str, EnvPool], weights: Mapping[str, float], seed: int) -> None:
        self._pools, self._weights, self._seed = pools, weights, seed
        self.state: dict[str, Any] = {name: {"tasks": 0, "episodes": 0, "successes": 0, "errors": 0} for name in pools}

    def draw(self) -> Task:
        drawn = sum(counts["tasks"] for counts in self.state.values())
        names = sorted(self._pools)
        (name,) = random.Random(derive_seed(self._seed, drawn)).choices(names, [self._weights[n] for n in names])
        pool, number = self._pools[name], self.state[name]["tasks"]
        self.state[name]["tasks"] += 1
        if pool.tasks is None:
            return Task(pool, None, HELD_OUT_SEEDS + derive_seed(self._seed, name, number) % (2**31 - HELD_OUT_SEEDS))
        epoch, place = divmod(number, len(pool.tasks))
        index = _shuffled(len(pool.tasks), derive_seed(self._seed, name, epoch))[place]
        return listed_task(pool, pool.tasks[int(index)], self._seed, epoch)

    def hear(self, task: Task, group: Group) -> None:
        counts = next(self.state[name] for name, pool in self._pools.items() if pool is task.pool)
        counts["episodes"] += len(group.episodes)
        counts["successes"] += sum(episode.stop == Stop.SUCCESS for episode in group.episodes)
        counts["errors"] += len(group.episodes) - len(group.scored)


@lru_cache(16)
def _shuffled(length: int, seed: int) -> NDArray[np.integer[Any]]:
    return np.random.RandomState(seed % 2**32).permutation(length)
