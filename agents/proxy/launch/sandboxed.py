"""A harness inside the episode's sandbox. Its requests come out over the sandbox's own shell, and go to the proxy."""

import json
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

from turngym.agents.errors import UsageError
from turngym.agents.proxy.inbox import Exit
from turngym.agents.proxy.launch.base import OUTPUT_BYTES, HarnessRun
from turngym.sandbox import Sandbox, SandboxError, SandboxWrecked

FOLDER, PORT = "/tmp/.turngym-harness", 47811
# The shell serves one command at a time, so it is never held for long while a request waits for its answer.
IDLE_SECONDS, BUSY_SECONDS = 1.0, 0.25
_DROPPED = ("host", "content-length", "transfer-encoding", "connection")


class SandboxedRun(HarnessRun):
    sandbox: Sandbox

    def run(self) -> Exit:
        pool = ThreadPoolExecutor(64)
        try:
            relay = self._start()
            try:
                status = self._serve(relay, pool)
            finally:
                with suppress(SandboxError, SandboxWrecked):  # a submission closes it
                    output = self.sandbox.run(
                        f"kill -9 -- -{relay}; cat {FOLDER}/output", output_bytes=OUTPUT_BYTES - 99
                    )
                    self.output.add(output.output.encode())
        except SandboxWrecked:
            return Exit(crash="its commands wrecked the sandbox", was_killed=True)
        except (OSError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            return Exit(crash=f"its commands broke the relay: {error}", was_killed=True)
        finally:
            pool.shutdown(wait=False)
        return replace(self.crashed(status), was_killed=not 0 < status < 128) if status else Exit()

    def _start(self) -> int:
        """Returns the relay's process id."""
        sandbox, inside = self.sandbox, replace(self.address, port=PORT)
        if sandbox.limits.network:
            raise UsageError("harness.sandbox needs a sandbox with no network, so that it reaches the proxy alone")
        variables = inside.variables() | {"TURNGYM_TASK": f"{FOLDER}/task.json", "PYTHONUNBUFFERED": "1"}
        files = {
            "relay.py": Path(__file__).with_name("relay.py").read_text(),
            "task.json": json.dumps(inside.task(self.prompt, self.inbox)),
            "start.json": json.dumps({"port": PORT, "command": self.source, "variables": variables}),
        }
        for name, text in files.items():
            sandbox.put(f"{FOLDER}/{name}", text.encode())
        # With job control it gets a process group of its own.
        start = f"set -m; python3 -IS {FOLDER}/relay.py {FOLDER} &>{FOLDER}/output & echo $!"
        result = sandbox.run(f"type python3 >/dev/null && mkfifo {FOLDER}/events && {{ {start}; }}")
        if not result.output.strip().isdigit():
            raise UsageError(f"harness.sandbox needs python3 in the image: {result.output.strip()}")
        return int(result.output)

    def _serve(self, relay: int, pool: ThreadPoolExecutor) -> int:
        """Returns the harness's exit status."""
        sandbox, waiting = self.sandbox, dict[Future[bytes], int]()
        while not self.stopping.is_set():
            for future in wait(waiting, BUSY_SECONDS, FIRST_COMPLETED).done:
                sandbox.put(f"{FOLDER}/{(number := waiting.pop(future))}.response", future.result())
                sandbox.run(f": >{FOLDER}/{number}.ready", seconds=5)
            read = f"read -rt {0.01 if waiting else IDLE_SECONDS} _event <>{FOLDER}/events"
            # Without its relay or the relay's files, the harness counts as killed, whatever status it ends with.
            check = f'kill -0 {relay} && [[ -p {FOLDER}/events ]] || _event="exit -9"'
            event = sandbox.run(f'{{ {read} || _event=; {check}; printf %s "$_event"; }} 2>/dev/null')
            if event.output.startswith("exit "):
                return int(event.output.split()[1])
            if event.output:
                number = int(event.output)
                waiting[pool.submit(self._forward, sandbox.get(f"{FOLDER}/{number}.request"))] = number
        return 0

    def _forward(self, request: bytes) -> bytes:
        """Whatever the request says, it goes to this episode's proxy."""
        head, _, body = request.partition(b"\n")
        method, path, headers = json.loads(head)
        if not path.startswith(f"/{self.address.name}/"):
            path = "/none/"
        with closing(HTTPConnection("127.0.0.1", self.address.port)) as connection:
            connection.request(method, path, body, {k: v for k, v in headers.items() if k.lower() not in _DROPPED})
            response = connection.getresponse()
            kept = "".join(f"{name}: {value}\r\n" for name, value in response.getheaders() if name != "Connection")
            return (
                f"HTTP/1.1 {response.status} {response.reason}\r\n{kept}Connection: close\r\n\r\n".encode()
                + response.read()
            )
