"""A harness that is a program on this machine."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

from turngym.agents.inference.vllm import watchdog
from turngym.agents.proxy.inbox import Exit
from turngym.agents.proxy.launch.base import HarnessRun

KILL_SECONDS = 2  # after SIGTERM


class ProgramRun(HarnessRun):
    """Under a watchdog, which ends all that it started once a pipe from this process closes."""

    _pipe: IO[bytes] | None = None

    def run(self) -> Exit:
        with tempfile.TemporaryDirectory(prefix="turngym-harness-") as folder:
            (task := Path(folder, "task.json")).write_text(json.dumps(self.address.task(self.prompt, self.inbox)))
            command = [sys.executable, "-IS", watchdog.__file__, str(KILL_SECONDS), "sh", "-c", self.source]
            with subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=self._variables(task),
                start_new_session=True,
            ) as process:
                assert process.stdin and process.stdout
                self._pipe = process.stdin
                if self.stopping.is_set():
                    self.stop()
                while data := process.stdout.read(1 << 16):
                    self.output.add(data)
                status = process.wait()
        return self.crashed(status) if status else Exit()

    def stop(self) -> None:
        super().stop()
        if self._pipe:
            self._pipe.close()

    def _variables(self, task: Path) -> dict[str, str]:
        variables = (
            {"PYTHONUNBUFFERED": "1"} | dict(os.environ) | self.address.variables() | {"TURNGYM_TASK": str(task)}
        )
        variables.pop("ANTHROPIC_AUTH_TOKEN", None)
        direct = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), "127.0.0.1"]))
        return variables | {"no_proxy": direct, "NO_PROXY": direct}
