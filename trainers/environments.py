"""The environments of a run: those it trains on, and its evaluation sets."""

from contextlib import ExitStack, closing
from typing import Any

from turngym.agents.agent import Expert, Reply, admissible
from turngym.agents.config import EnvSettings
from turngym.agents.environments import EnvMaker, EnvPool, Info
from turngym.agents.evaluation import evaluation_jobs
from turngym.agents.rollout import Job, play_all
from turngym.agents.tasks import choose_tasks
from turngym.trainers.config import EvalSet, MixedEnv, TrainConfig


class Environments:
    """Making them checks every argument and task id, so it comes before any work."""

    def __init__(self, config: TrainConfig, stack: ExitStack) -> None:
        self._config, self._stack = config, stack
        mixture = {"env": config.env} | config.mix
        self.weights = {name: env.weight for name, env in mixture.items()}
        self.training = {name: self._open(env.model_dump(exclude={"weight"})) for name, env in mixture.items()}
        self.evaluation = {name: self._open_set(chosen) for name, chosen in config.eval.sets.items()}

    def resolved_config(self) -> TrainConfig:
        pools = self.training.items()
        mix = {name: MixedEnv(**pool.settings.model_dump(), weight=self.weights[name]) for name, pool in pools}
        return self._config.model_copy(update={"env": mix.pop("env"), "mix": mix})

    def try_out(self) -> None:
        """Play one turn of each training environment, to see that it has what the settings ask of it."""
        config = self._config

        class Probe(Expert):
            async def act(self, observation: str, info: Info) -> Reply:
                if config.warm_start.steps:
                    await super().act(observation, info)
                for key in ("restricted", "show_admissible"):
                    if getattr(config.agent, key):
                        admissible(info, f"agent.{key}=true")
                if config.warm_start.steps and config.warm_start.noise:
                    admissible(info, "warm_start.noise above 0")
                return Reply("", "")

        jobs = [Job(choose_tasks(pool, 1)[0], 0, 0) for pool in self.training.values()]
        one_turn = config.rollout.model_copy(update={"max_turns": 1})
        play_all(jobs, lambda seat: Probe(seat, noise=0.0), one_turn, lambda index, group: None)

    def _open(self, settings: dict[str, Any]) -> EnvPool:
        return self._stack.enter_context(closing(EnvPool(EnvSettings(**settings), self._config.rollout.timeout)))

    def _open_set(self, chosen: EvalSet) -> list[Job]:
        main = self.training["env"].settings.model_dump()
        settings = (main if chosen.env.get("id", main["id"]) == main["id"] else {}) | chosen.env
        # A recipe's splits must not stand in the way of an environment that has none.
        if chosen.split and "split" in EnvMaker(EnvSettings(**settings)).parameters:
            settings = settings | {"split": chosen.split} | chosen.env
        return evaluation_jobs(choose_tasks(self._open(settings), chosen.tasks), chosen.samples, self._config.seed)
