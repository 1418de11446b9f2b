"""From the words that name an environment and an agent to settings."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from turngym.agents.config.base import merge, validate
from turngym.agents.config.plugins import import_object
from turngym.agents.errors import UsageError, suggest
from turngym.agents.evaluation.config import EvalConfig
from turngym.agents.records.folder import read_config, read_json
from turngym.agents.records.models import model_folder, run_of_checkpoint
from turngym.agents.records.steps import resolve_step
from turngym.agents.scaffolds.model import ModelAgent


def eval_config(
    env: str | None, agent: str, tasks: int | Sequence[str | int] | None, samples: int, settings: Mapping[str, Any]
) -> EvalConfig:
    if "kind" in settings:
        raise UsageError("'kind' is not a setting: it follows from the agent")
    base = _describe_agent(agent, settings)
    if base["kind"] not in ("model", "endpoint") and "model" in settings:
        raise UsageError(f"the agent {agent} uses no model; to evaluate a model, name it as the agent")
    if base["kind"] != "model" and "policy" in settings:
        raise UsageError("the policy settings are for an agent that is a model's name or folder, or a run folder")
    if base["kind"] != "endpoint" and "endpoint" in settings:
        raise UsageError("the endpoint settings are for an agent that is a URL")
    if env and env != base.get("env", {}).get("id"):
        base["env"] = {"id": env}
    elif not env and ":" in base.get("env", {}).get("id", ""):
        raise UsageError(f"{agent} was trained on an environment of its own. To run it, add --env {base['env']['id']}")
    for key, value in base.get("env", {}).items():  # a server would be sent the user's key
        if str(value).lower().startswith(("http://", "https://")) and key not in _table(settings, "env"):
            raise UsageError(f"{agent} was trained with a server. To use it, add --set env.{key}={value}")
    if tasks is not None:
        base["tasks"] = tasks if isinstance(tasks, int | str) else [str(task) for task in tasks]
    config = validate(EvalConfig, merge(base | {"samples": samples}, settings))
    if config.kind != "model":
        return config
    model = config.model.model_copy(update={"name": model_folder(config.model.name)})
    return config.model_copy(update={"model": model})


def _describe_agent(agent: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if agent in ("expert", "random"):
        return {"kind": agent}
    if agent.strip().lower().startswith(("http://", "https://")):
        if not _table(settings, "model").get("name"):
            raise UsageError("an endpoint needs the name of its model: add --model NAME (the setting model.name)")
        return {"kind": "endpoint", "endpoint": {"url": agent.strip()}}
    folder = Path(agent := resolve_step(agent)).expanduser()
    if (run := run_of_checkpoint(agent)) or (folder / "config.toml").is_file():
        try:
            return _describe_run(run or folder.resolve(), folder.resolve() if run else None, settings)
        except (KeyError, TypeError) as error:
            raise UsageError(f"config.toml or summary.json in {folder} is damaged: {error!r}") from None
    if folder.is_dir():
        return {"kind": "model", "model": {"name": str(folder.resolve())}}
    if re.search(r"://|:\d+(/|$)", agent):
        raise UsageError("an endpoint's URL starts with http:// or https://")
    if ":" in agent:
        return _describe_class(agent, settings)
    if agent.count("/") > 1 or agent[:1] in "./~" or (folder.parent.name and folder.parent.is_dir()):
        raise UsageError(f"there is no folder {agent}")
    if (hint := suggest(agent, ["expert", "random"])).startswith("Did") and "/" not in agent:
        raise UsageError(f"unknown agent {agent!r}. {hint}")
    return {"kind": "model", "model": {"name": agent}}


def _describe_class(path: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    cls = import_object(path)
    if not isinstance(cls, type) or not callable(getattr(cls, "act", None)):
        raise UsageError(f"{path} must be a class with a method act(observation, info)")
    if issubclass(cls, ModelAgent) and "name" not in _table(settings, "model"):
        raise UsageError(f"{path} needs a model: add --model NAME (the setting model.name)")
    return {"kind": "model" if issubclass(cls, ModelAgent) else "own", "agent": {"cls": path}}


def _describe_run(folder: Path, checkpoint: Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's model, with the agent settings and the environment of its final evaluation."""
    run = read_config(folder, "train")
    if (folder / "summary.json").is_file():
        env = read_json(folder / "summary.json")["final_env"]
    elif checkpoint:
        env = env_of_set(run, run["eval"]["final"])
    else:
        remedy = f"run its `turngym train` command again, or name one of its checkpoints, as {folder}@STEP"
        raise UsageError(f"{folder} has not finished training; {remedy}")
    agent = run["agent"] | {"temperature": run["eval"]["temperature"]}
    # The folder may be someone else's, so code that it names runs only if the user names it too.
    for key in ("cls", "parser"):
        if agent[key] and key not in _table(settings, "agent"):
            raise UsageError(f"{folder} was trained with custom code. To run it, add --set agent.{key}={agent[key]}")
    harness = run.get("harness", {})
    for key in ("function", "command"):
        if harness.get(key) and not {"function", "command"} & _table(settings, "harness").keys():
            flag = shlex.quote(f"harness.{key}={harness[key]}")
            raise UsageError(f"{folder} was trained with a harness. To run it, add --set {flag}")
    harness = harness | {"function": "", "command": "", "sandbox": False}
    if _table(settings, "harness").get("command"):
        harness["sandbox"] = run.get("harness", {}).get("sandbox", False)
    if agent["prompt"]:
        agent["prompt"] = str(folder / "prompt.jinja")
    model = {"name": str(checkpoint or folder / "model")}
    rollout = {key: value for key, value in run["rollout"].items() if key not in ("workers", "cluster")}
    described = {"kind": "model", "model": model, "agent": agent, "rollout": rollout, "seed": run["seed"]}
    return described | {"env": env, "harness": harness}


def env_of_set(run: Mapping[str, Any], name: str) -> dict[str, Any]:
    env, chosen = run["env"], run["eval"]["sets"][name]
    same = chosen["env"].get("id", env["id"]) == env["id"]
    kept = {key: value for key, value in env.items() if same and key != "mix_weight"}
    split = {"split": chosen["split"]} if chosen["split"] and ("split" in env or not same) else {}
    return kept | split | dict(chosen["env"])


def _table(settings: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    table = settings.get(name)
    return table if isinstance(table, Mapping) else {}
