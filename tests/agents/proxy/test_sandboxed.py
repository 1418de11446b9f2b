"""A harness inside the episode's sandbox."""

import shlex
from contextlib import closing

import pytest

from tests.agents.inference.chat_server import ChatServer
from tests.agents.proxy.parts import calling, ended, rows, run, scripted
from tests.agents.proxy.test_forks import forked
from tests.agents.proxy.test_runs import PROGRAM
from tests.envs.swe.conftest import FIX, task
from turngym.envs.swe import environment, listing

pytestmark = pytest.mark.slow
INSIDE = f"python3 -c {shlex.quote(PROGRAM.read_text())}"


def shell(*commands):
    return [*(calling("bash", {"command": command}) for command in commands), "Done."]


@pytest.fixture
def swe(docker_image, monkeypatch):
    monkeypatch.setattr(environment, "list_tasks", lambda *_: listing._listing([task()], {}))
    return {"id": "turngym/SWE-v0", "image": docker_image}


@pytest.mark.parametrize("command", [f"{INSIDE} shell", INSIDE], ids=["its own shell", "our tools"])
def test_it_fixes_the_bug_and_the_state_is_read_at_each_call(swe, command):
    group = run(command, shell("true", FIX, "hostname"), swe, sandbox=True)
    assert (ended(group), rows(group), [call.turn for call in group.calls]) == ("success", 1, [0, 1, 2, 3])
    trees = [turn.state.partition("-")[0] for turn in group.turns]
    assert trees[0] == trees[1] != trees[2] == trees[3] and group.turns[1].progress > 0
    assert group.turns[3].observation == "sandbox" and "sandbox" in group.episodes[0].extras["output"]


def test_it_reaches_its_proxy_and_nothing_else(swe):
    with closing(ChatServer()) as other:
        reach = "python3 -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1], b\"{}\")'"
        commands = f"{reach} {other.url}/chat/completions", f"{reach} ${{OPENAI_BASE_URL%/*/*}}/other/v1/models"
        group = run(f"{INSIDE} shell", shell(*commands, "ls /sys/class/net"), swe, sandbox=True)
    assert "Connection refused" in group.turns[1].observation and "404" in group.turns[2].observation
    assert "eth0" not in group.turns[3].observation and not other.bodies


@pytest.mark.parametrize("wait", ["", "sleep 0.6; "], ids=["at once", "while the host listens"])
@pytest.mark.parametrize("command", ["kill -9 $PPID", "kill -9 -1", "rm -r /tmp/.turngym-harness"])
def test_a_model_that_kills_its_harness_loses(swe, wait, command):
    assert ended(run(f"{INSIDE} shell", shell(wait + command), swe, sandbox=True, timeout=15.0)) == "failure"


def test_the_environments_limit_on_turns_holds(swe):
    group = run(f"{INSIDE} shell", shell("true")[:1], swe | {"max_turns": 2}, sandbox=True)
    assert (ended(group), len(group.calls)) == ("turn_limit", 2)


def test_a_fork_runs_its_commands_again_in_a_fresh_sandbox(swe):
    model = scripted([*shell(f"{FIX}; echo x >>notes; cat notes"), "Done."])
    group = forked(f"{INSIDE} shell", model, swe, sandbox=True)
    assert [each.stop for each in group.episodes] == ["success"] * 2 and len(group.calls) == 3
    assert group.episodes[0].info["patch"] == group.episodes[1].info["patch"]
