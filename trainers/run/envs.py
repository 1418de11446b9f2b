"""The environments of a run: those it trains on, and its evaluation sets."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from turngym.agents.config.base import validate
from turngym.agents.config.tables import EnvSettings
from turngym.agents.errors import UsageError
from turngym.agents.evaluation.run import evaluation_jobs
from turngym.agents.pool.factory import open_pool
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.session import EnvMaker, Info, admissible
from turngym.agents.pool.tasks import Task, choose_tasks
from turngym.agents.rollout.episode import Job, Keep
from turngym.agents.rollout.runner import run_episodes
from turngym.agents.scaffolds.base import EpisodeContext, Reply
from turngym.agents.scaffolds.scripted import Expert
from turngym.agents.scaffolds.tool_calls import tool_schemas
from turngym.trainers.run.config import EvalSet, MixedEnv, TrainConfig


class Environments:
    """Making them checks every argument and task id, so it comes before any work."""

    def __init__(self, config: TrainConfig, stack: ExitStack) -> None:
        self._config, self._stack = config, stack
        self.pools: list[EnvPool] = []  # all of them
        mixture = {"env": config.env} | config.mix
        self.stateless: set[str] = set()  # the ids of those in which `try_out` found no info["state"]
        self.weights = {name: env.mix_weight for name, env in mixture.items()}
        self.training = {name: self._open(env.model_dump(exclude={"mix_weight"})) for name, env in mixture.items()}
        for number, (name, pool) in enumerate(self.training.items()):
            pool.mix = name if pool.settings.id in [each.settings.id for each in self.pools[:number]] else ""
        self.consult = sorted({name for each in config.hindsights() for name in each.consult})
        self.keep: list[Keep] = [name for name in ("info", "fork") if name in config.needs()]
        changes = config.warm_start.env
        imitated = self.training if config.warm_start.mix else {"env": self.training["env"]}
        self.warm = imitated | ({"env": self._open(self._changed(changes))} if changes else {})
        self.evaluation = {name: self._open_set(chosen) for name, chosen in config.eval.sets.items()}

    def resolved_config(self) -> TrainConfig:
        pools = self.training.items()
        mix = {name: MixedEnv(**pool.settings.model_dump(), mix_weight=self.weights[name]) for name, pool in pools}
        return self._config.model_copy(update={"env": mix.pop("env"), "mix": mix})

    def data(self) -> dict[str, Any]:
        sets = {name: jobs[0].task.pool.data for name, jobs in self.evaluation.items()}
        return {"train": {name: pool.data for name, pool in self.training.items()}, "eval": sets}

    def defaults(self) -> dict[str, Any]:
        mix = {name: pool.defaults for name, pool in self.training.items()}
        return {"env": mix.pop("env"), "mix": mix}

    def is_held_out(self, name: str) -> bool:
        """False if a task of this set is one that training can draw, or its environment's settings say so."""
        tasks = [job.task for job in self.evaluation[name][:100]]
        if tasks[0].pool.data.get("held_out") is False:
            return False
        pools = [pool for pool in self._all_training() if pool.settings.id == tasks[0].pool.settings.id]
        return not any(_same_task(task, pool) for task in tasks for pool in pools)

    def tasks_recur(self) -> bool:
        train = self._config.train
        sizes = [train.distinct_tasks or len(pool.tasks or ()) for pool in self.training.values()]
        return any(0 < size < train.steps * train.tasks for size in sizes)

    def try_out(self) -> None:
        """Take one turn of each training environment, to see that it has what the settings ask of it."""
        config, stateless = self._config, self.stateless

        class Probe(Expert):
            def __init__(self, context: EpisodeContext, is_imitated: bool) -> None:
                super().__init__(context, noise=0.0)
                self._is_imitated = is_imitated and config.warm_start.uses_expert

            async def act(self, observation: str, info: Info) -> Reply:
                if self._is_imitated or config.selection.build().uses_expert:
                    await super().act(observation, info)
                for key in ("restricted", "show_admissible"):
                    if getattr(config.agent, key):
                        admissible(info, f"agent.{key}=true")
                if self._is_imitated and config.warm_start.noise:
                    await self._env.random_action(self._random, info)
                if any(each.uses_progress for each in config.hindsights()) and "progress" not in info:
                    raise UsageError(f"{self._env.id} has no info['progress'], which this hindsight.method follows")
                if (config.tree.branch != "never" or "fork" in config.needs()) and not config.harness.sandbox:
                    await self._env.snapshot()
                if info.get("state") is None:
                    stateless.add(self._env.id)
                if config.agent.tools:
                    tool_schemas(self._env)
                return Reply("", "")

        one_turn = config.rollout.model_copy(update={"max_turns": 1})
        for pool in self._all_training():
            job = Job(choose_tasks(pool, 1)[0], 0, 0, consult=self.consult)
            probe = partial(Probe, is_imitated=pool in self.warm.values())
            run_episodes([job], probe, one_turn, lambda index, group: None)

    def _all_training(self) -> list[EnvPool]:
        return list(dict.fromkeys([*self.training.values(), *self.warm.values()]))

    def _open(self, settings: dict[str, Any]) -> EnvPool:
        pool = open_pool(validate(EnvSettings, settings, "env."), self._config.rollout)
        self.pools.append(self._stack.enter_context(closing(pool)))
        return pool

    def _changed(self, changes: dict[str, Any]) -> dict[str, Any]:
        main = self.training["env"].settings.model_dump()
        return (main if changes.get("id", main["id"]) == main["id"] else {}) | changes

    def _open_set(self, chosen: EvalSet) -> list[Job]:
        settings = self._changed(chosen.env)
        if chosen.split and _takes_split(settings, chosen.split):
            settings = settings | {"split": chosen.split} | chosen.env
        return evaluation_jobs(choose_tasks(self._open(settings), chosen.tasks), chosen.samples, self._config.seed)


def _takes_split(settings: dict[str, Any], split: str) -> bool:
    """A recipe's splits must not stand in the way of an environment that has none."""
    if "split" in settings or "split" in EnvMaker(validate(EnvSettings, settings, "env.")).parameters:
        return True
    try:  # it may pass on **kwargs
        EnvPool(validate(EnvSettings, settings | {"split": split}), timeout=1).close()
    except UsageError:
        return False
    return True


def _same_task(task: Task, pool: EnvPool) -> bool:
    if pool.tasks is None or task.id not in pool.tasks:
        return False
    # Ids alone do not tell: files and splits may each number their tasks from 0.
    splits = {each.settings.arguments.get("split") for each in (task.pool, pool)}
    if task.pool.data != pool.data or (len(splits) > 1 and "all" not in splits):
        return False
    return bool(pool.data) or "all" in splits or task.pool.settings == pool.settings
