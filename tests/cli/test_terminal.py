"""Text from environments, models and files is shown as it is, and never obeyed."""

import io
import subprocess
import sys
import warnings

import gymnasium as gym
import pytest

from tests.cli.running import fails, turngym
from tests.conftest import ROOT
from turngym.cli.display import LiveProgress, say

LOUD = "[/bold][link=x]:smile:\x1b]0;title\x07\x9b2J\r\u202e"
SHOWN = "[/bold][link=x]:smile:\ufffd]0;title\ufffd\ufffd2J\ufffd\ufffd"
ENV = "tests.cli.test_terminal:Loud"


class Loud(gym.Env):
    def reset(self, *, seed=None, options=None):
        return LOUD, {"task": LOUD, "task_type": LOUD, "admissible": [LOUD]}

    def step(self, action):
        if action == "raise":
            warnings.warn(LOUD, stacklevel=1)
            raise RuntimeError(LOUD)
        return LOUD, 1.0, True, False, {"task_type": LOUD}

    def expert_action(self):
        return LOUD


class Failing(Loud):
    def step(self, action):
        raise RuntimeError(LOUD)


def is_plain(output, times=1):
    return output.count(SHOWN) >= times and not set(output) & set("\x1b\x07\x9b\r\u202e")


def test_play():
    assert is_plain(turngym("play", "--env", ENV, typed="/actions\n/hint\ngo\n"), times=5)


def test_an_evaluations_table_and_first_error(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert is_plain(turngym("eval", "--env", ENV, "--agent", "expert", "--tasks", 1))
    assert is_plain(fails("eval", "--env", ENV.replace("Loud", "Failing"), "--agent", "expert", "--tasks", 1, code=1))


def test_an_error_that_quotes_a_path(tmp_path):
    assert is_plain(fails("view", tmp_path / LOUD))


def test_progress_on_a_terminal(monkeypatch, capsys):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200", "TTY_INTERACTIVE": "1"}.items():
        monkeypatch.setenv(name, value)
    with LiveProgress() as progress:
        progress.update(f"evaluate {LOUD}", 1, 2)
        progress.note(f"Step 1: {LOUD}")
    output = capsys.readouterr().err
    assert f"evaluate {SHOWN}" in output and f"Step 1: {SHOWN}" in output and "\x1b]" not in output


def test_a_traceback_and_a_warning():
    command = [sys.executable, "-m", "turngym.cli", "play", "--env", ENV]
    done = subprocess.run(command, input=b"raise\n", cwd=ROOT, capture_output=True, check=False)
    assert done.returncode == 1 and b"Traceback" in done.stderr and is_plain(done.stderr.decode(), times=2)


@pytest.mark.parametrize(("encoding", "shown"), [("ascii", "\\xe9\\ud800\n.\n"), ("utf-8", "é\\ud800\n.\n")])
def test_what_the_terminal_cannot_encode_is_escaped(monkeypatch, encoding, shown):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    say("é\ud800\r\n.")
    assert sys.stdout.buffer.getvalue().decode() == shown
