"""`warm_start.distinct_tasks`."""

from itertools import chain

import pytest

from tests.cli.running import FAST, fails, repeatable, train
from tests.conftest import ROOT
from turngym.agents.records.jsonl import read_groups
from turngym.cli.recipe import load_recipe
from turngym.envs.household.generated import Household
from turngym.trainers.run import loop

FEW = ["warm_start.distinct_tasks=5", "warm_start.episodes=2", "warm_start.steps=7", "warm_start.wins_only=false"]
FEW += ["train.steps=0"]


@pytest.fixture
def imitated(monkeypatch):
    """The episodes of each step, as their task and actions."""
    steps, imitate = [], loop.imitate

    def noting(learner, groups, *rest):
        steps.append([(group.task, *(turn.action for turn in group.turns)) for group in groups])
        return imitate(learner, groups, *rest)

    monkeypatch.setattr(loop, "imitate", noting)
    return steps


def test_the_expert_plays_only_those_tasks_and_each_is_imitated_once_an_epoch(tmp_path, imitated, monkeypatch):
    asked, expert_action = set(), Household.expert_action
    monkeypatch.setattr(Household, "expert_action", lambda env: asked.add(env._started().task) or expert_action(env))
    result = train(tmp_path, *FEW, "warm_start.noise=0.3")
    first, second = list(chain(*imitated[:3])), list(chain(*imitated[3:6]))
    assert len(set(first)) == 5 and sorted(first) == sorted(second) and first != second
    assert len(asked - {task for task, *_ in first}) <= 1  # which shows at the start that there is an expert
    assert result["expert_turns"] == sum(len(actions) for _, *actions in first)


def test_an_environment_with_fewer_tasks_gives_each_once(tmp_path, imitated):
    lock = f"env.id={ROOT / 'examples' / 'own_env.py'}:Lock-v0"
    train(tmp_path, *FEW, lock, "warm_start.distinct_tasks=100000", "warm_start.episodes=100", "warm_start.steps=1")
    assert len(imitated[0]) == len({task for task, *_ in imitated[0]}) == 9


def test_a_resumed_run_has_the_same_demonstrations(tmp_path, monkeypatch):
    whole, imitate = train(tmp_path / "whole", *FEW), loop.Run.demonstrations

    def stopping(run):
        if run.state.warm_steps == 4:
            raise RuntimeError("stopped")
        return imitate(run)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(loop.Run, "demonstrations", stopping)
        train(tmp_path / "broken", *FEW)
    assert train(tmp_path / "broken", *FEW)["expert_turns"] == whole["expert_turns"]
    assert repeatable(tmp_path / "broken") == repeatable(tmp_path / "whole")


def test_it_cannot_go_with_chats(tmp_path):
    assert "replaces" in fails("train", "--out", tmp_path, settings=[*FEW, "warm_start.data=chats.jsonl"])


def test_quickstart_asks_the_expert_about_150_tasks_and_never_during_rl(tmp_path, monkeypatch):
    asked, expert_action, begin_rl = set(), Household.expert_action, loop.Run.begin_rl

    def without_the_expert(run):
        monkeypatch.setattr(Household, "expert_action", lambda env: pytest.fail("RL asked the expert"))
        begin_rl(run)

    monkeypatch.setattr(Household, "expert_action", lambda env: asked.add(env._started().task) or expert_action(env))
    monkeypatch.setattr(loop.Run, "begin_rl", without_the_expert)
    result = train(tmp_path, recipe="quickstart")
    assert 150 <= len(asked) <= 151  # one turn shows at the start that there is an expert
    assert result["steps"] == 2 and result["errors"] == 0
    assert result["final_env"]["max_turns"] == 50 and result["greedy_after"] == result["success_after"]
    config = load_recipe("quickstart")
    assert not config.warm_start.noise and not config.hindsights() and config.selection.method == "none"


def test_alfworld_few_imitates_300_real_games_and_mixes_generated_ones_into_rl(
    tmp_path, imitated, monkeypatch, alfworld_games
):
    monkeypatch.setenv("ALFWORLD_DATA", str(alfworld_games / "put"))
    monkeypatch.setattr(Household, "expert_action", lambda env: pytest.fail("a generated task was imitated"))
    train(tmp_path, "train.tasks=8", "mix.generated.max_turns=4", recipe="alfworld-few")
    groups = [group for file in (tmp_path / "episodes").glob("train-*") for group in read_groups(file)]
    assert imitated and {group.env for group in groups} == {"turngym/ALFWorld-v0", "turngym/Household-v0"}
    config = load_recipe("alfworld-few")
    assert (config.warm_start.distinct_tasks, config.warm_start.noise) == (300, 0) and not config.hindsights()


def test_a_mixed_environment_that_is_not_imitated_needs_no_expert(tmp_path, imitated):
    mixed = ["mix.taxi.id=Taxi-v4", "rollout.max_turns=6", "train.tasks=6"]
    assert "expert" in fails("train", "household", "--out", tmp_path / "refused", settings=[*FAST, *mixed])
    assert train(tmp_path / "run", *mixed, "warm_start.mix=false")["errors"] == 0
    assert all(task.startswith("train/") for task, *_ in chain(*imitated))
