"""Forks, snapshots and pools, and that nothing outlives its owner."""

import gc
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.sandbox.conftest import wait_until
from turngym.cli.commands.sandbox import app
from turngym.sandbox import Limits, SandboxError, SandboxWrecked, leftovers
from turngym.sandbox.pool import WarmPool

OWNER = """
import sys
from turngym.sandbox import leftovers, start

box = start(*sys.argv[1:])
fork = box.fork()
snapshot = fork.snapshot()
box.run("sleep 900 &")
watchers = [process.pid for process, _ in leftovers.Lease._watchers.values()]
print(leftovers.owner(), box.id, *watchers, flush=True)
input()
"""


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


@contextmanager
def nothing_left(backend):
    def census():
        owned = backend.owned()
        backend.api.close()  # the test's own client keeps a connection for each URL
        return owned, len(list(Path("/proc/self/fd").iterdir())), set(threading.enumerate()), children()

    gc.collect()
    before = census()
    yield
    assert census() == before


@contextmanager
def another_owner(backend):
    command = [sys.executable, "-c", OWNER, backend.image, backend.name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        name, box, watcher = process.stdout.readline().split()
        assert len(backend.owned(name)) == 4
        yield process, name, box, int(watcher)


def test_a_fork_that_is_closed_while_it_is_saved_leaves_nothing(backend):
    with nothing_left(backend):
        with backend.start() as box:
            fork = box.fork()
        save = fork._box.save
        fork._box.save = lambda: (save(), fork.close())[0]
        with fork.snapshot() as snapshot, snapshot.start() as again:
            assert again.run("echo here").output == "here\n"


def test_a_fork_copies_files_and_state_and_then_goes_its_own_way(backend):
    with nothing_left(backend), backend.start() as box:
        box.run("mkdir /work; cd /work; export A=1; echo old >file; rm /etc/issue; rm -r /etc/apt; mkdir /etc/apt")
        box.run("mkdir shut; chmod 0 shut; ln -s /etc/hostname link; sleep 900 &")
        with box.fork() as fork:
            shown = fork.run(
                "pwd; echo $A; cat file; ls /etc/apt; test -e /etc/issue || test -L link && pgrep -c sleep"
            )
            assert shown.output == "/work\n1\nold\n0\n"
            fork.run("echo new >file; export A=2")
            assert box.run("cat file; echo $A").output == "old\n1\n"
            with fork.fork() as grandchild:
                fork.close()
                box.close()
                assert grandchild.run("cat file; echo $A").output == "new\n2\n"


@pytest.mark.slow
def test_a_snapshot_outlives_its_sandbox_and_is_freed_after_its_last_use(backend):
    with nothing_left(backend):
        with backend.start() as box:
            box.put("/file", b"saved")
            snapshot, forgotten = box.snapshot(), box.snapshot()
        with pytest.raises(SandboxError, match="closed"):
            box.run("true")
        with ThreadPoolExecutor(2) as pool:
            copies = list(pool.map(lambda _: snapshot.start(), range(2)))
        snapshot.close()
        snapshot.close()
        with pytest.raises(SandboxError, match="closed"):
            snapshot.start()
        assert [copy.get("/file") for copy in copies] == [b"saved", b"saved"]
        del copies, forgotten


def test_a_pool_hands_out_only_fresh_living_sandboxes(backend):
    with nothing_left(backend):
        with closing(WarmPool(backend.image, backend.name, Limits(), 1)) as pool:
            with pool.take() as first:
                first.put("/used", b"")
            backend.kill(pool._waiting[0].result())
            with pool.take() as second:
                assert second.run("test -e /used").exit_code == 1
        with pytest.raises(SandboxError, match="closed"):
            pool.take()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["killed", "exits"])
def test_everything_goes_with_its_owner(backend, ending):
    with backend.start() as mine, another_owner(backend) as (process, name, box, _):
        if ending == "killed":
            process.kill()
            wait_until(lambda: not backend.owned(name))
        else:
            process.communicate("\n")
        assert not backend.owned(name)
        assert backend.name == "docker" or not is_running(box)
        assert mine.run("true").exit_code == 0


def is_running(pid):
    return leftovers._started(int(pid)) not in ("unknown", "ended")


@pytest.mark.slow
def test_prune_removes_only_what_the_dead_left(backend):
    with backend.start() as mine, mine.snapshot(), another_owner(backend) as (process, name, _, watcher):
        kept = backend.owned()
        os.kill(watcher, signal.SIGKILL)
        process.kill()
        process.wait()
        result = CliRunner().invoke(app, ["prune"])
        assert result.exit_code == 0 and "removed" in result.output
        assert (backend.owned(name), backend.owned()) == (set(), kept)


def test_who_counts_as_dead():
    place, pid, started = leftovers.owner().split(".")
    assert leftovers.is_dead(f"{place}.{pid}.{started}0")  # the id has been reused
    for name in [leftovers.owner(), f"elsewhere.{pid}.1", "", f"{place}.x.1"]:
        assert not leftovers.is_dead(name)


@pytest.mark.slow
def test_sandboxes_that_end_in_every_way_at_once_are_told_apart(backend):
    def episode(number):
        with backend.start() as box:
            box.run("true")
            killer = threading.Timer(random.Random(number).random() / 10, backend.kill, [box])
            if number % 2:
                killer.start()
            with pytest.raises(SandboxError if number % 2 else SandboxWrecked):
                while True:
                    box.run("echo busy" if number % 2 else "kill -9 -1")
            if number % 2:
                killer.join()

    with nothing_left(backend), ThreadPoolExecutor(8) as pool:
        list(pool.map(episode, range(8)))
