"""Check a run's settings, claim its folder and open its parts."""

import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from turngym.agents.chat.loading import load_renderer
from turngym.agents.chat.renderer import Renderer
from turngym.agents.inference.servable import servable
from turngym.agents.inference.token_model import TokenModel
from turngym.agents.inference.vllm.policy import refuse_restricted
from turngym.agents.progress import Progress
from turngym.agents.records.folder import draft_folder, read_config
from turngym.agents.records.steps import choosing_set
from turngym.agents.seeds import derive_seed
from turngym.trainers.annotate.analyst import require_endpoint
from turngym.trainers.annotate.endpoints import NamedEndpoint
from turngym.trainers.collect.scheduler import GroupSpec, Scheduler
from turngym.trainers.collect.tasks import TaskSource
from turngym.trainers.learner.base import Learner
from turngym.trainers.learner.distributed.driver import open_learner
from turngym.trainers.losses.custom import try_own_loss
from turngym.trainers.run import checkpoints, few
from turngym.trainers.run.agents import Agents
from turngym.trainers.run.config import TrainConfig
from turngym.trainers.run.envs import Environments
from turngym.trainers.run.folder import claim_run_folder, finished_summary, take_warm_start
from turngym.trainers.run.journal import Journal
from turngym.trainers.run.loop import Run
from turngym.trainers.run.preflight import check_plan, resolve_model
from turngym.trainers.run.trackers import open_trackers, require_trackers
from turngym.trainers.sync.base import InProcessSync, WeightSync
from turngym.trainers.sync.colocated import ColocatedSync
from turngym.trainers.sync.disk import DiskSync
from turngym.trainers.warm_start.chats import Chats
from turngym.trainers.warm_start.config import WarmStartSettings
from turngym.trainers.warm_start.tiny_model import TextCollector, save_tiny_model, texts_of

HARNESS_EPISODES = 8
REWRITES = (
    "The chat template rewrites earlier turns, so training computes a long episode many times over. "
    "agent.append_only=true keeps them as they were sampled."
)


def run_training(
    config: TrainConfig, out: Path, progress: Progress, warm_start: Path | None = None, only_warm_start: bool = False
) -> dict[str, Any]:
    """`warm_start` is the folder of a run with `only_warm_start`, and the same settings as far as that goes."""
    started = time.monotonic()
    with ExitStack() as stack:
        # Whatever can be refused is tried before the folder is claimed.
        chats = Chats(config.warm_start, derive_seed(config.seed, "chats")) if config.warm_start.data else None
        if chats:
            config = config.model_copy(
                update={"warm_start": config.warm_start.model_copy(update={"steps": chats.steps})}
            )
        envs = Environments(config, stack)
        config = envs.resolved_config()
        agents = Agents(config, stack)
        config = resolve_model(config)
        plan = check_plan(config, out, progress)
        envs.try_out()
        config = _with_default_credit(config, envs, out, progress)
        require_trackers(config.log)
        _require_endpoints(config)
        if config.train.has_own_loss:
            try_own_loss(config.train)
        if config.policy.served:
            refuse_restricted(config.agent)
        if config.selection.build().remembers_tasks and not envs.tasks_recur():
            progress.note("This selection.method remembers tasks, and none will come twice: set train.distinct_tasks.")
        if _final_tasks_choose(config, envs):
            progress.note("The set that chooses the best step shares tasks with the final set, which flatters @best.")

        if chats and chats.use_tools and not (config.agent.tools or agents.harness):
            progress.note("warm_start.data has native tool calls, which the agent makes only with agent.tools=true.")

        def open_model(base: str) -> tuple[Learner, Renderer, int]:
            renderer, max_context = load_renderer(config.model.model_copy(update={"name": base}), config.agent)
            if not (config.agent.append_only or config.agent.window or agents.harness) and renderer.rewrites_past():
                progress.note(REWRITES)
            if chats:
                chats.check(renderer, min(max_context, config.agent.context_tokens or max_context))
            learner = open_learner(config.model_spec(base), plan.placement.learner)
            return stack.enter_context(closing(learner)), renderer, max_context

        base = servable(config.model.name) if config.policy.served else config.model.name
        opened = open_model(base) if base else None
        stack.enter_context(claim_run_folder(out, config, envs, only_warm_start))
        if summary := finished_summary(out, config):
            progress.note(f"{out} has finished. To go on, raise train.steps, and train.token_budget if it is set.")
            return summary
        if warm_start and not checkpoints.latest(out / "checkpoints"):
            take_warm_start(warm_start, out)
        base = base or str(_tiny_model(config, envs, agents, chats, out / "base"))
        learner, renderer, max_context = opened or open_model(base)
        sync: WeightSync
        if config.policy.served:
            kind = ColocatedSync if plan.placement.colocated else DiskSync
            flags = ["--gpu-memory-utilization", str(plan.server_share)] if plan.server_share else []
            sync = served = kind(config.policy, config.model_spec(base), learner, out, plan.placement.servers, flags)
            stack.callback(served.close)
            learner = served.learner
            served.policy.check(config.agent)
            served.policy.check_temperature(config.eval.temperature, "eval.temperature")
            max_context = min(max_context, served.policy.max_context)
        else:
            sync = InProcessSync(learner)
        journal = Journal(out, learner, progress, open_trackers(config, out, stack), started)
        model = TokenModel(sync.policy, renderer, max_context)
        return Run(config, envs, agents, model, sync, journal, progress, chats).finish(only_warm_start)


def _with_default_credit(config: TrainConfig, envs: Environments, out: Path, progress: Progress) -> TrainConfig:
    credit = config.credit.without_states()
    stateless = [pool.settings.id for pool in envs.training.values() if pool.settings.id in envs.stateless]
    if not stateless or credit == config.credit:
        return config
    if checkpoints.latest(out / "checkpoints") and read_config(out, "train")["credit"]["method"] != credit.method:
        return config  # a run that began with `graph` goes on with it
    progress.note(f"{stateless[0]} gives no info['state'], so credit.method is {credit.method}.")
    return config.model_copy(update={"credit": credit})


def _final_tasks_choose(config: TrainConfig, envs: Environments) -> bool:
    """As in an environment without splits, where every set starts with the same tasks."""
    if not (config.eval.every and (name := choosing_set(config.eval.model_dump()))):
        return False
    choosing, final = ([job.task for job in envs.evaluation[each]] for each in (name, config.eval.final))
    names = {task.name for task in final}
    return choosing[0].pool.settings == final[0].pool.settings and any(task.name in names for task in choosing)


def _require_endpoints(config: TrainConfig) -> None:
    for name, endpoint in config.endpoints.items():
        require_endpoint(endpoint, f"endpoints.{name}")
    for url, model in filter(None, (each.analyst_at() for each in config.hindsights())):
        if url:
            require_endpoint(NamedEndpoint(url=url, model=model), "hindsight.analyst")


def _tiny_model(config: TrainConfig, envs: Environments, agents: Agents, chats: Chats | None, folder: Path) -> Path:
    if not folder.exists():
        texts = [config.agent.system, agents.parts.prompt_source, "<think></think><action></action>"]
        texts += [
            text for chat in (chats.training if chats else ()) for each in chat.messages for text in texts_of(each)
        ]
        seed, tools = derive_seed(config.seed, "text"), config.agent.tools or bool(chats and chats.use_tools)
        collectors = partial(TextCollector, settings=config.warm_start, texts=texts, tools=config.agent.tools)
        if agents.harness:  # a few of its episodes show its own words, and whether it uses tools
            source = TaskSource(envs.training if config.warm_start.mix else envs.warm, envs.weights, seed)
            scheduler = Scheduler(source, agents.harness.agents(None, collectors), config.rollout, GroupSpec(1))
            groups = scheduler.next_batch(min(config.scratch.episodes, HARNESS_EPISODES), seed)
            calls = [call for group in groups for turn in group.turns for call in turn.extras.get("exchanges", ())]
            texts += [text for call in calls for message in call["messages"] for text in texts_of(message)]
            if any(call.get("tools") for call in calls):
                tools, collectors = True, partial(collectors, tools=True)
        at_random = partial(collectors, settings=WarmStartSettings(steps=0))
        if config.warm_start.uses_expert and config.warm_start.distinct_tasks:
            few.demonstrate(config, envs, collectors)
            collectors = at_random
        for pools in [envs.training] if envs.warm == envs.training else [envs.training, envs.warm]:
            players = collectors if config.warm_start.mix or pools == envs.warm else at_random
            scheduler = Scheduler(TaskSource(pools, envs.weights, seed), players, config.rollout, GroupSpec(1))
            scheduler.next_batch(config.scratch.episodes, seed)
        with draft_folder(folder) as draft:
            save_tiny_model(texts, config.scratch, derive_seed(config.seed, "model"), draft, tools)
    return folder
