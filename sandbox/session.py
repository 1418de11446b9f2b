"""A sandbox and its snapshots, on either back end."""

import base64
import os
import shlex
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Self

from turngym.sandbox import shell
from turngym.sandbox.base import Box, Image, Limits, Result, SandboxError, SandboxWrecked

BACKENDS = ("docker", "bubblewrap")
FILE_BYTES = 64 << 20  # the most that `get` returns
PIECE_BYTES = 1 << 19  # `put` sends a file in pieces, since the shell holds several copies of each
FILE_SECONDS = 60.0


def start(image: str, backend: str = "docker", limits: Limits = Limits()) -> "Sandbox":  # noqa: B008 (frozen)
    """Start a sandbox. `image` names a Docker image or, for bubblewrap, a folder or the tar of an image."""
    box: Box
    if backend == "docker":
        from turngym.sandbox.docker import start_container

        box = start_container(image, limits)
    elif backend == "bubblewrap":
        from turngym.sandbox.bubblewrap import start_bubble

        box = start_bubble(image, limits)
    else:
        raise ValueError(f"the sandbox must be {' or '.join(BACKENDS)}, not {backend!r}")
    try:
        sandbox = Sandbox(box, limits)
        if backend == "bubblewrap" and limits.network and (names := Path("/etc/resolv.conf")).is_file():
            sandbox.run(f"rm -f {names}")
            sandbox.put(str(names), names.read_bytes())
    except SandboxWrecked:
        raise SandboxError(f"no shell started in {image}: an image needs bash and coreutils") from None
    return sandbox


class _Shared:
    """Frees a resource, and then its hold on what that is built on, when its last user leaves."""

    def __init__(self, free: Callable[[], None], parent: "_Shared | None") -> None:
        self._free, self._parent = free, parent
        self._users = 1
        self._process = os.getpid()
        self._lock = threading.RLock()  # a finalizer can run at any point

    def join(self, name: str) -> Self:
        with self._lock:
            if not self._users:
                raise SandboxError(f"the {name} is closed")
            self._users += 1
        return self

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users or os.getpid() != self._process:  # a forked process owns nothing
                return
        try:
            self._free()
        finally:
            if self._parent:
                self._parent.leave()


class Sandbox:
    """A shell in an isolated filesystem. Made by `start`, `fork` or a snapshot."""

    def __init__(self, box: Box, limits: Limits, origin: _Shared | None = None) -> None:
        self.id = box.id
        self.limits = limits
        self._box, self._origin = box, origin
        self._lock = threading.RLock()
        self._failure: tuple[type[Exception], str] | None = None
        self._finalizer = weakref.finalize(self, _Shared(box.close, origin).leave)
        self._ask(b":", boot=True)

    def run(self, command: str, *, seconds: float | None = None, output_bytes: int | None = None) -> Result:
        """Run a bash command. The working directory and exported variables carry over to the next.

        They do so even past `exit`, but a command that is killed or ends in `exec` leaves them as they were. Its stdin
        is at end of file. A timeout gives the output so far, with code 137.
        """
        limits = replace(
            self.limits,
            seconds=self.limits.seconds if seconds is None else seconds,
            output_bytes=self.limits.output_bytes if output_bytes is None else output_bytes,
        )
        if "\0" in command:
            return Result("bash: a command cannot contain a NUL character\n", 2)
        data = command.encode(errors="replace")
        output, code, timed_out = self._ask(data, limits.seconds, limits.output_bytes, aside=False)
        return Result(output.text(), code, timed_out)

    def put(self, path: str, data: bytes) -> None:
        """Write a file, and any folders above it. Raises OSError if the sandbox's filesystem refuses."""
        with self._lock:
            for offset in range(0, len(data) or 1, PIECE_BYTES):
                first = b'[[ -f $f || ! -e $f ]] && mkdir -p -- "${f%/*}/" && : >"$f" && ' if offset == 0 else b""
                piece = base64.b64encode(data[offset : offset + PIECE_BYTES])
                output, code = self._transfer(path, first + b'base64 -d >>"$f" <<<"%s"' % piece, 1000)
                if code:
                    raise OSError(f"cannot write {path} in the sandbox: {output.text().strip() or 'not a file'}")

    def get(self, path: str) -> bytes:
        """Read a regular file. Raises FileNotFoundError if there is none, and OSError if it is unreadable or huge."""
        script = b'[[ -f $f ]] || exit 44; head -c %d -- "$f"' % (FILE_BYTES + 1)
        output, code = self._transfer(path, script, FILE_BYTES + 1)
        if code == 44:
            raise FileNotFoundError(f"there is no file {path} in the sandbox")
        if code or output.size > FILE_BYTES:
            cause = output.text()[-200:].strip() if code else f"it is larger than {FILE_BYTES >> 20} MiB"
            raise OSError(f"cannot read {path} in the sandbox: {cause}")
        return bytes(output.kept)

    def snapshot(self) -> "Snapshot":
        """Save the files, the working directory and the exported variables. Processes and /dev/shm are not saved."""
        with self._lock:
            try:
                state = self.get(shell.STATE)
            except OSError as error:
                raise SandboxWrecked(f"the commands destroyed the shell's state: {error}") from None
            origin = self._origin and self._origin.join("sandbox")  # first, as another thread may close the sandbox
            try:
                return Snapshot(self._box.save(), state, self.limits, origin)
            except BaseException:
                if origin:
                    origin.leave()
                raise

    def fork(self) -> "Sandbox":
        """An independent copy."""
        with self.snapshot() as snapshot:
            return snapshot.start()

    def close(self) -> None:
        self._failure = self._failure or (SandboxError, "the sandbox is closed")
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _transfer(self, path: str, script: bytes, limit: int) -> tuple[shell.Clipped, int]:
        output, code, _ = self._ask(_locate(path) + script, limit=limit)
        if code in (126, 127):
            raise SandboxWrecked(f"the commands broke the programs that copy files: {output.text().strip()}")
        return output, code

    def _ask(
        self, command: bytes, seconds: float = FILE_SECONDS, limit: int = 1000, aside: bool = True, boot: bool = False
    ) -> tuple[shell.Clipped, int, bool]:
        with self._lock:
            if self._failure is None:
                try:
                    if boot:
                        shell.install(self._box)
                    return shell.ask(self._box, command, seconds, limit, aside)
                except (EOFError, OSError):
                    failure = self._failure or self._blame()
                    self._failure = self._failure or failure  # another thread may have closed it meanwhile
                    self.close()
                except BaseException:  # interrupted halfway through an answer
                    self.close()
                    raise
            kind, message = self._failure
            raise kind(message)

    def _blame(self) -> tuple[type[Exception], str]:
        if fault := self._box.fault():
            return SandboxError, fault
        return SandboxWrecked, "the commands wrecked the sandbox: its shell no longer answers"


class Snapshot:
    """A saved sandbox. Its storage is freed once it is closed or forgotten, and nothing started from it remains."""

    def __init__(self, image: Image, state: bytes, limits: Limits, origin: _Shared | None) -> None:
        self._image, self._state, self._limits = image, state, limits
        self._shared = _Shared(image.close, origin)
        self._finalizer = weakref.finalize(self, self._shared.leave)

    def start(self) -> Sandbox:
        if not self._finalizer.alive:
            raise SandboxError("the snapshot is closed")
        origin = self._shared.join("snapshot")
        try:
            box = self._image.start()
        except BaseException:
            origin.leave()
            raise
        sandbox = Sandbox(box, self._limits, origin)
        try:
            sandbox.put(shell.STATE, self._state)
        except (OSError, SandboxWrecked) as error:
            sandbox.close()
            raise SandboxWrecked(f"the commands left a filesystem in which no shell works: {error}") from None
        return sandbox

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _locate(path: str) -> bytes:
    """Bash that sets $f to the path, taking a relative one from the working directory."""
    name = os.fspath(path)
    if not name or "\0" in name:
        raise ValueError(f"{name!r} is not a path")
    folder = "" if name.startswith("/") else f'"$(. {shell.STATE} &>/dev/null; echo "$PWD")"/'
    return os.fsencode(f"f={folder}{shlex.quote(name)}; ")
