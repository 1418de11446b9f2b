"""Fix a bug in a repository, from a shell."""

import os
import random
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from turngym.envs.base import Snapshot, TextEnv
from turngym.envs.digests import digest
from turngym.envs.swe import repository
from turngym.envs.swe.actions import SUBMIT, describe, read_command
from turngym.envs.swe.expert import Plan
from turngym.envs.swe.findings import Findings
from turngym.envs.swe.grading import Grader
from turngym.envs.swe.instances import Instance
from turngym.envs.swe.listing import list_tasks
from turngym.envs.swe.progress import progress
from turngym.envs.swe.repository import Tree
from turngym.envs.swe.sandboxes import Sandboxes
from turngym.envs.swe.verdicts import Verdict
from turngym.envs.tools import SHELL_TOOLS
from turngym.envs.validation import require_count, require_known, require_seconds
from turngym.sandbox import Limits, Sandbox, SandboxWrecked

INSTRUCTIONS = "Fix this issue in the repository at /testbed. Give one shell command a turn, then submit."
INVALID = "Give a shell command, or submit."
WRECKED = "The sandbox is wrecked."
PROCESSES = 1024
READ_SECONDS = 120  # to hash the working tree

File = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Work:
    instance: Instance
    sandbox: Any  # a Sandbox; in a snapshot, the sandbox's own. None if it was wrecked or the episode had ended
    tree: Tree
    plan: Plan
    patch: bytes | None = b""  # None if it is too large
    verdict: str = ""  # once the episode has ended
    findings: Findings = Findings()  # noqa: RUF009 (immutable)


class SWE(TextEnv):
    action_tools = SHELL_TOOLS
    idle_action = ":"  # a turn that only reads the tree, after a harness in the sandbox has run a command itself
    world: Work

    def __init__(
        self,
        instances: File = None,
        *,
        sandbox: str = "docker",
        image: File = None,
        split: str = "all",
        max_turns: int = 50,
        command_seconds: float = 60.0,
        grading_seconds: float = 500.0,
        output_bytes: int = 8000,
        memory_mb: int = 4096,
        render_mode: str | None = None,
        grading_cpus: float = 1.0,
        grading_network: bool = False,
    ) -> None:
        super().__init__(max_turns, render_mode)
        require_count("output_bytes", output_bytes)
        require_seconds("command_seconds", command_seconds)
        require_seconds("grading_seconds", grading_seconds)
        self._resources = Limits(memory_mb=memory_mb, processes=PROCESSES)
        try:
            for_grading = replace(self._resources, cpus=grading_cpus, network=grading_network)
        except ValueError as error:
            raise ValueError(f"grading_{error}") from None
        self.split = split
        self._listing = list_tasks(instances, split)
        self.tasks = self._listing.tasks
        self._limits: dict[str, Any] = {"seconds": command_seconds, "output_bytes": output_bytes}
        self._sandboxes = Sandboxes(sandbox, image)
        if sandbox != "docker":
            self._sandboxes.image_of(self._listing.instances[self.tasks[0]])  # say now if image= is needed
        self._grader = Grader(partial(self._sandboxes.start, limits=for_grading), grading_seconds, self._listing.gold)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"split": self.split} | self._listing.fingerprint

    @property
    def sandbox(self) -> Sandbox | None:
        """For a harness that runs inside it."""
        return self.world.sandbox if self._episode else None

    def check_task(self, task: str) -> None:
        require_known("task", task, self._listing.instances)

    def start(self, task: str) -> str:
        self._leave()
        instance = self._listing.instances[task]
        sandbox = self._sandboxes.start(instance, self._resources)
        try:
            tree = repository.prepare(sandbox, instance, with_tests=False)
        except BaseException:
            sandbox.close()
            raise
        self.world = Work(instance, sandbox, tree, Plan(instance, tree.id, tree.id))
        return f"{INSTRUCTIONS}\n\n{instance.problem}"

    def parse(self, reply: str) -> str:
        return read_command(reply)

    def act(self, action: str) -> TextEnv.Outcome:
        if not action:
            return self.Outcome(INVALID, valid=False)
        try:
            if (before := self.world).sandbox is None:
                raise SandboxWrecked
            result = None if action == SUBMIT else before.sandbox.run(action, **self._limits)
            self._look(before.sandbox)
        except SandboxWrecked:
            self.world = replace(self.world, tree=Tree("wrecked"), patch=b"")
            return self._end(Verdict(False, WRECKED))
        if result is None:
            return self._submit()
        plan = before.plan.after(action, before.tree, self.world.tree, None if result.timed_out else result.exit_code)
        findings = before.findings.after(action, result, before.tree, self.world.tree)
        self.world = replace(self.world, plan=plan, findings=findings)
        return self.Outcome(describe(result))

    def state(self) -> str:
        return f"{digest(self.world.instance.id, self.world.tree.id)}-{self.world.findings.id}"

    def progress(self) -> float:
        return progress(self.world.instance, self.world.patch or b"")

    def task_type(self) -> str:
        return self.world.instance.task_type

    def extra_info(self) -> dict[str, Any]:
        """The patch is there at every turn, since a rollout may be stopped at any."""
        record = {"patch": (self.world.patch or b"").decode(errors="replace")}
        return {"record": record | ({"feedback": self.world.verdict} if self.world.verdict else {})}

    def expert_action(self) -> str:
        turns_left = self.max_turns - self._started().turns
        if not self.world.instance.patch:
            raise NotImplementedError(f"{self.world.instance.id} has no gold patch.")
        return self.world.plan.action(self.world.tree, turns_left)

    def random_action(self, rng: random.Random) -> str:
        """Look around, and change nothing."""
        instance = self.world.instance
        word = rng.choice(re.findall(r"[A-Za-z_]{4,}", instance.problem) or ["def"])
        commands = ["ls", "git status --short", "git diff", f"git grep -l {word} | head"]
        if instance.files:
            file = shlex.quote(rng.choice(sorted(instance.files)))
            commands += [f"head {file}", f"wc -l {file}"]
        return rng.choice(commands)

    def check_gold(self, task: str) -> list[str]:
        """What is wrong with a task: its gold patch must pass, and an empty one must not."""
        instance = self._listing.instances[task]
        gold = self._grader.grade(instance, instance.patch.encode(), reverse=instance.patch_is_bug)
        faults = [] if gold.resolved else [f"The gold patch fails. {gold.reason}"]
        return faults + ["The empty patch passes."] * self._grader.grade(instance, b"").resolved

    def image_of(self, task: str) -> str:
        return self._sandboxes.image_of(self._listing.instances[task])

    def snapshot(self) -> Snapshot:
        episode, saved = self._started(), None
        if self.world.sandbox and not self.world.verdict:
            with suppress(SandboxWrecked):  # the copy then fails at its next turn
                saved = self.world.sandbox.snapshot()
        return Snapshot(episode, replace(self.world, sandbox=saved))

    def restore(self, snapshot: Snapshot) -> None:
        if not (isinstance(snapshot, Snapshot) and isinstance(snapshot.world, Work)):
            raise TypeError(f"restore takes what snapshot returned, not {type(snapshot).__name__}.")
        self._leave()
        sandbox = None
        if snapshot.world.sandbox:
            with suppress(SandboxWrecked):
                sandbox = snapshot.world.sandbox.start()
        self._episode, self.world = snapshot.episode, replace(snapshot.world, sandbox=sandbox)

    def close(self) -> None:
        self._leave()
        self._sandboxes.close()

    def _look(self, sandbox: Sandbox) -> None:
        tree, patch = repository.read_tree(sandbox, READ_SECONDS), self.world.patch
        if tree.id != self.world.tree.id:
            patch = repository.read_patch(sandbox, READ_SECONDS)
        self.world = replace(self.world, tree=tree, patch=patch)

    def _submit(self) -> TextEnv.Outcome:
        self.world.sandbox.close()  # nothing of the agent's runs while the tests do
        if not self.world.patch:
            return self._end(Verdict(False, "The patch is too large." if self.world.patch is None else "No changes."))
        self.grading = True
        try:
            verdict = self._grader.grade(self.world.instance, self.world.patch)
        finally:
            self.grading = False
        return self._end(verdict)

    def _end(self, verdict: Verdict) -> TextEnv.Outcome:
        if self.world.sandbox:
            self.world.sandbox.close()
        self.world = replace(self.world, verdict=verdict.reason)
        observation = WRECKED if verdict.reason == WRECKED else "Resolved." if verdict.resolved else "Not resolved."
        return self.Outcome(observation, success=verdict.resolved, failure=not verdict.resolved)

    def _leave(self) -> None:
        if self._episode and self.world.sandbox:
            self.world.sandbox.close()
        self._episode, self.grading = None, False
