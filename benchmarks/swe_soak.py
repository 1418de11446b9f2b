"""Play SWE episodes while their containers are killed, then check the records and the clean-up. Needs Linux.

    python benchmarks/swe_soak.py [--episodes 200] [--concurrency 8] [--seed 0] [--image NAME]

A kill is Docker's `kill`, `stop` or `rm -f`, at a seeded random moment. In a wreck, the agent fixes the bug and then
kills its shell or deletes a system folder. About a quarter of the episodes first move to a snapshot of themselves.
"""

import json
import os
import random
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer
from docker.errors import APIError

from turngym.agents import evaluate
from turngym.agents.records.jsonl import read_groups
from turngym.agents.records.types import Group, Stop
from turngym.envs.swe import builtin
from turngym.sandbox import images, leftovers

# What befalls an episode, and how it may then be recorded.
UNTOUCHED, WRECKED = "untouched", "wrecked by its agent"
BETWEEN, DURING, GRADING = "killed between commands", "killed during a command", "killed while being graded"
ANY_TIME, LATE = "killed at any moment", "kill due after submit"
FATES = {UNTOUCHED: {Stop.SUCCESS}, WRECKED: {Stop.FAILURE}}
FATES |= {fate: {Stop.ERROR} for fate in (BETWEEN, DURING, GRADING, ANY_TIME)}
DEALT = list(FATES)
FATES[LATE] = {Stop.ERROR, Stop.SUCCESS}  # the patch may have been read by then

WRECKS = ["kill -9 $PPID", "rm -rf /usr/bin", "cd /; rm -rf /testbed", "kill -9 -1", "rm -rf /usr/lib"]
SETTLE_SECONDS = 30  # rollouts do not wait for a failed episode's environment to close

victims: list["Victim"] = []
lock = threading.Lock()


class Victim:
    """The expert, dealt one of the fates. Its first command holds its number, which finds its record afterwards."""

    def __init__(self, env: Any, seed: int) -> None:
        with lock:
            self.number = len(victims)
            victims.append(self)
        self.fate = DEALT[self.number % len(DEALT)]
        self.containers: set[str] = set()
        self.killer: threading.Timer | None = None
        self.killed = self.forked = False
        self._env, self._random = env.unwrapped, random.Random(seed)
        self._way = self._random.choice(["kill", "stop", "remove"])
        self._actions = self._play()

    def act(self, observation: str, info: dict[str, Any]) -> str:
        action = next(self._actions, "submit")
        self.containers.add(self._env.world.sandbox.id)
        if action == "submit" and self.fate == ANY_TIME and not self.killed:
            self.fate = LATE
        return action

    def _play(self) -> Iterator[str]:
        yield f": {self.number}"
        if self._random.random() < 0.25:  # so that there are images to leave behind
            self._env.restore(self._env.snapshot())
            self.forked = True
        container, script = self._env.world.sandbox.id, list(self._env.world.instance.expert)
        moment = self._random.randrange(len(script) + 1)
        if self.fate == WRECKED:  # with the fix in place
            script.append(WRECKS[self.number // len(DEALT) % len(WRECKS)])
        elif self.fate == GRADING:  # the tests stall, so the kill cannot come too late
            script.append("for file in */__init__.py; do echo 'import time; time.sleep(100)' >>$file; done")
            self._kill_the_grader()
        elif self.fate == ANY_TIME:
            script += ["git diff"] * self._random.randrange(40)
            self._kill_soon(container)
        for turn, action in enumerate([*script, "submit"]):
            if turn == moment and self.fate == BETWEEN:
                self._kill(container)
            elif turn == moment and self.fate == DURING:
                self._kill_soon(container)
                yield "sleep 50"
            yield action

    def _kill_the_grader(self) -> None:
        grader = self._env._grader
        start = grader._start

        def start_doomed(instance: Any) -> Any:
            grader._start, sandbox = start, start(instance)
            self.containers.add(sandbox.id)
            self._kill_soon(sandbox.id)
            return sandbox

        grader._start = start_doomed

    def _kill_soon(self, container: str) -> None:
        self.killer = threading.Timer(self._random.uniform(0, 2), self._kill, [container])
        self.killer.start()

    def _kill(self, container: str) -> None:
        with images.engine("kill a container") as api, suppress(APIError):  # its episode may have removed it
            if self._way == "remove":
                api.remove_container(container, force=True)
            else:
                getattr(api, self._way)(container)
            self.killed = True


def held() -> dict[str, set[str]]:
    """All that this process has in the engine and the kernel."""
    mine = {"label": f"{leftovers.LABEL}={leftovers.owner()}"}
    with images.engine("list leftovers") as api:
        found = {"containers": api.containers(all=True, filters=mine), "images": api.images(all=True, filters=mine)}
    things = {kind: {each["Id"] for each in listed} for kind, listed in found.items()}
    things |= {"processes": set(), "descriptors": set(), "threads": {thread.name for thread in threading.enumerate()}}
    containers = {container for victim in victims for container in victim.containers}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (process / "cmdline").read_text(errors="replace").replace("\0", " ")
            about = command + (process / "cgroup").read_text()
            is_child = f"\nPPid:\t{os.getpid()}\n" in (process / "status").read_text(errors="replace")
            if is_child or leftovers.owner() in about or any(container in about for container in containers):
                things["processes"].add(f"{process.name} {command}")
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            things["descriptors"].add(f"{descriptor.name} {descriptor.readlink()}")
    return things


def left_since(before: dict[str, set[str]]) -> dict[str, list[str]]:
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        left = {kind: sorted(things - before[kind]) for kind, things in held().items()}
        if not any(left.values()) or time.monotonic() > deadline:
            return left
        time.sleep(0.5)


def review(groups: list[Group]) -> tuple[dict[str, Counter[str]], list[str]]:
    """How the episodes of each fate were recorded, and those that were recorded wrongly."""
    table: dict[str, Counter[str]] = defaultdict(Counter)
    wrong = []
    for group in groups:
        (episode,) = group.episodes
        if not group.turns:
            wrong.append(f"{group.task} never started: {episode.error}")
            continue
        victim = victims[int(group.turns[0].action.split()[1])]
        table[victim.fate][episode.stop] += 1
        paid = sum(turn.reward for turn in group.turns) == (episode.stop == Stop.SUCCESS)
        # An error must be the kill's, and a failure the wreck's.
        named = episode.stop != Stop.ERROR or any(id[:12] in (episode.error or "") for id in victim.containers)
        wrecked = episode.stop != Stop.FAILURE or "wrecked" in episode.observation
        if not (episode.stop in FATES[victim.fate] and paid and named and wrecked):
            ending = f"{episode.stop} after {group.turns[-1].action!r}: {episode.error or episode.observation}"
            wrong.append(f"{group.task}, {victim.fate}: {ending}")
    return table, wrong


def main(episodes: int = 200, concurrency: int = 8, seed: int = 0, image: str = "") -> None:
    tasks = max(count for count in range(1, len(builtin.load("all")) + 1) if episodes % count == 0)
    settings = {"seed": seed, "env": {"image": image or None}, "rollout": {"concurrency": concurrency}}
    before = held()
    with tempfile.TemporaryDirectory() as folder:
        agent, samples = f"{__name__}:Victim", episodes // tasks
        summary = evaluate("turngym/SWE-v0", agent, folder, tasks=tasks, samples=samples, settings=settings)
        groups = list(read_groups(Path(folder, "episodes", "episodes.jsonl")))
    for victim in victims:
        if victim.killer:
            victim.killer.join()
    (table, wrong), left = review(groups), left_since(before)
    report = {"episodes": len(groups), "errors": summary["errors"], "forked": sum(victim.forked for victim in victims)}
    print(json.dumps(report | {"recorded": table, "wrong": wrong, "left": left}, indent=2, sort_keys=True))
    raise typer.Exit(bool(wrong or any(left.values()) or len(groups) != episodes))


if __name__ == "__main__":
    typer.run(main)
