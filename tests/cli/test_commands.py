import re
import subprocess
import sys

import pytest

from tests.cli.running import fails, summary, turngym
from tests.conftest import ROOT
from tests.envs.test_download import GAME, serve, zipped  # noqa: F401
from tests.trainers.batches import save_model
from turngym.agents.records.jsonl import read_groups

WITHOUT_TORCH = """
import sys
for name in ("torch", "transformers", "peft", "tokenizers", "safetensors"):
    sys.modules[name] = None
import turngym.sandbox, turngym.trainers.credit
from turngym.cli import main
main()
"""


def test_eval_prints_and_stores_its_figures(tmp_path):
    output = turngym("eval", "--agent", "expert", "--split", "test", "--tasks", 12, "--samples", 2, "--out", tmp_path)
    assert re.search(r"all +24 +100.0% \(76%-100%\)", output)
    assert all(part in output for part in ("split test", "pass@2 100.0%", "error 0.0%", str(tmp_path)))
    assert (summary(tmp_path)["episodes"], summary(tmp_path)["errors"]) == (24, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_eval_takes_task_ids_from_flags_and_files(tmp_path, encoding):
    (tmp_path / "ids.txt").write_bytes('train/1\r\n\r\n "train/2" \r\n'.encode(encoding))
    turngym(
        "eval", "--agent", "random", "--task", "train/3", "--task-file", tmp_path / "ids.txt", "--out", tmp_path / "o"
    )
    played = {group.task for group in read_groups(tmp_path / "o" / "episodes" / "episodes.jsonl")}
    assert played == {"train/1", "train/2", "train/3"}


def test_eval_of_a_model_folder_and_of_an_agent_class_on_it(tmp_path):
    save_model(tmp_path / "model")
    react, settings = f"{ROOT / 'examples' / 'react.py'}:ReAct", ["env.max_turns=2", "agent.reply_tokens=3"]
    turngym("eval", "--agent", tmp_path / "model", "--tasks", 2, "--out", tmp_path / "a", settings=settings)
    turngym(
        "eval",
        "--agent",
        react,
        "--model",
        tmp_path / "model",
        "--tasks",
        2,
        "--out",
        tmp_path / "b",
        settings=settings,
    )
    assert 0 < summary(tmp_path / "a")["mean_context_tokens"] < summary(tmp_path / "b")["mean_context_tokens"]
    assert "--model" in fails("eval", "--agent", react)


def test_eval_fails_if_every_episode_does():
    output = fails("eval", "--env", "tests.parts:Echo", "--agent", "expert", settings=["env.fault=reset"], code=1)
    assert "no world" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--agent exprt", "Did you mean 'expert'"),
        ("--agent expert --env turngym/Houshold-v0", "Did you mean 'turngym/Household-v0'"),
        ("--agent expert --split tset", "'test'"),
        ("--agent expert --set agent.nois=1", "Did you mean 'agent.noise'"),
        ("--agent expert --tasks 3 --task train/1", "not both"),
        ("--agent ./no/such/folder", "no folder"),
        ("--agent tests.parts:Ecko", "Did you mean 'Echo'"),
        ("--agent tests.parts:Echo", "act(observation, info)"),
        ("--agent nowhere.py:Agent", "no file"),
    ],
)
def test_eval_names_a_mistake_before_any_work(tmp_path, arguments, message):
    assert message in fails("eval", *arguments.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_person_plays_to_a_win():
    lock = f"{ROOT / 'examples' / 'own_env.py'}:Lock-v0"
    output = turngym("play", "--env", lock, "--task", "7", typed="/actions\n/hint\n[red]x\ntry 5\ntry 7\n")
    assert all(part in output for part in ("try 9", "Say 'try'", "Higher.", "Success at turn 3"))


class Bare:
    def reset(self, *, seed=None):
        return "Go.", {}

    def step(self, action):
        return "Done.", 1.0, True, False, {}


class Waiting:
    closed = False

    async def reset(self, *, seed=None):
        return "Go.", {}

    async def step(self, action):
        return "Done.", 1.0, True, False, {}

    async def expert_action(self):
        return "onwards"

    async def close(self):
        Waiting.closed = True


def test_play_awaits_an_async_environment():
    output = turngym("play", "--env", f"{__name__}:Waiting", typed="/hint\ngo\n")
    assert "> onwards" in output and "Success at turn 1" in output and Waiting.closed


def test_play_needs_only_reset_and_step():
    assert "Success at turn 1" in turngym("play", "--env", f"{__name__}:Bare", typed="go\n")


def test_a_hint_comes_from_a_wrappers_expert_too():
    assert "> win" in turngym("play", "--env", "tests.agents.evaluation.test_run:Coached", typed="/hint\n")
    assert "no expert" in turngym("play", "--env", "tests.parts:Echo", typed="/hint\n")


def test_play_shows_control_codes_as_text_and_ends_with_its_input():
    output = turngym("play", "--env", "tests.parts:Echo", typed="[bold]\x1b[2J\n")
    assert "You said [bold]\ufffd[2J." in output


def test_data_fetches_from_a_mirror(serve, tmp_path):  # noqa: F811
    assert str(tmp_path) in turngym("data", "alfworld", "--out", tmp_path, "--url", serve(zipped({GAME: "{}"})))
    assert (tmp_path / GAME).read_text() == "{}"
    assert "not an intact zip" in fails("data", "alfworld", "--out", tmp_path, "--url", serve(b"junk"), code=1)


def test_without_torch_evaluation_works_and_training_gives_the_install_line(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", WITHOUT_TORCH, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert "100.0%" in run("eval", "--agent", "expert", "--tasks", "2").stdout
    assert "pip install '.[train]'" in run("train").stderr
