"""A person plays an episode in the terminal."""

import secrets
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

from turngym.agents.config.base import Settings, merge, parse_overrides, validate
from turngym.agents.config.tables import EnvSettings, RolloutSettings
from turngym.agents.errors import UsageError
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.session import EnvMaker, close_env, env_attribute
from turngym.agents.pool.tasks import choose_tasks
from turngym.agents.rollout.episode import stop_reason
from turngym.cli.display import say
from turngym.envs.awaiting import awaited

HELP = "Type a command, or: /actions lists the admissible ones, /hint asks the expert, /quit leaves."


class PlayConfig(Settings):
    env: EnvSettings


def play_episode(env_id: str, task: str | None, seed: int | None, overrides: Iterable[str]) -> None:
    settings = validate(PlayConfig, merge({"env": {"id": env_id}}, parse_overrides(overrides))).env
    start: dict[str, Any] = {"seed": secrets.randbelow(2**31) if seed is None else seed}
    if task is not None:
        (chosen,) = choose_tasks(EnvPool(settings, RolloutSettings().timeout), [task])
        start = {"seed": chosen.seed} | ({} if chosen.id is None else {"options": {"task": chosen.id}})
    env = EnvMaker(settings)()
    with ExitStack() as stack:
        stack.callback(close_env, env)
        try:
            observation, info = awaited(env.reset(**start))
        except ValueError as error:
            raise UsageError(str(error)) from None
        say(f"Task {info.get('task', start['seed'])}\n{HELP}\n\n{observation}")
        turns, total = 0, 0.0
        while (action := _ask(env, info)) is not None:
            observation, reward, terminated, truncated, info = awaited(env.step(action))
            turns, total = turns + 1, total + reward
            say(observation)
            if stop := stop_reason(reward, terminated, truncated, info):
                say(f"\n{stop.replace('_', ' ').capitalize()} at turn {turns}, with a reward of {total:g}.")
                return


def _ask(env: Any, info: dict[str, Any]) -> str | None:
    while True:
        try:
            line = input("> ").strip()
        except EOFError:
            return None
        if line == "/quit":
            return None
        if line == "/actions":
            say("\n".join(info.get("admissible", ["This environment does not list them."])))
        elif line == "/hint":
            say(_hint(env))
        else:
            return line


def _hint(env: Any) -> str:
    with suppress(NotImplementedError):
        if expert := env_attribute(env, "expert_action"):
            return str(awaited(expert()))
    return "This environment has no expert."
