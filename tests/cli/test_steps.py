"""RUN@STEP and RUN@best, greedy figures, and `turngym compare`."""

import json
import random
import shutil
from contextlib import closing

import pytest
import torch

from tests.agents.inference.vllm.tiny import TinyVllm
from tests.cli.running import FAST, fails, lines, summary, train, turngym
from tests.cli.test_sweep import CORRIDOR
from turngym.agents import evaluate
from turngym.agents.config.tables import ModelSettings
from turngym.agents.evaluation.compare import paired_interval
from turngym.agents.inference.local.loading import load_model
from turngym.agents.inference.servable import servable
from turngym.agents.records.models import model_folder
from turngym.agents.records.steps import choosing_set
from turngym.trainers.run import kept

ENV = "tests.trainers.hard:Corridor"
SETTINGS = [*CORRIDOR, "train.checkpoint_every=1", "train.learning_rate=1e-2"]


def weights(name):
    return load_model(ModelSettings(name=model_folder(str(name)), device="cpu")).lm_head.weight


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Step 1 is made to look best."""
    with pytest.MonkeyPatch.context() as patch:
        merits = iter([0.2, 0.9, 0.5, 0.5, 0.5, 0.5, 0.5])
        patch.setattr(kept, "merit", lambda scores: next(merits))
        train(out := tmp_path_factory.mktemp("run"), *SETTINGS, "train.steps=6", "train.keep_every=3")
    metrics = [each | {"mean_reward": float(each["step"] == 1)} for each in lines(out / "metrics.jsonl")]
    (out / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in metrics))
    return out


def test_the_best_step_and_every_nth_outlive_their_checkpoints(run, tmp_path):
    assert sorted(path.name[-1] for path in (run / "kept").iterdir()) == list("0136") and summary(run)["best_step"] == 1
    train(tmp_path, *SETTINGS, "train.steps=1")
    assert torch.equal(weights(f"{run}@best"), weights(tmp_path)) and torch.equal(weights(f"{run}@6"), weights(run))
    assert not torch.equal(weights(f"{run}@3"), weights(run))
    assert "It has the steps 0, 1, 3, 5, 6" in " ".join(fails("eval", "--agent", f"{run}@2").split())
    assert "or `best`" in fails("eval", "--agent", f"{run}@bset")


def test_a_step_works_wherever_a_model_is_named(run, tmp_path):
    settings = {"agent": {"temperature": 0}}
    assert evaluate(ENV, f"{run}@0", tasks=4, settings=settings)["success_rate"] == summary(run)["greedy_before"]
    assert evaluate(ENV, f"{run}@6", tasks=4, settings=settings)["success_rate"] == summary(run)["greedy_after"]
    turngym("audit", "--agent", f"{run}@best", "--env", ENV, "--tasks", 2, settings=["audit.forks=4"])
    assert "fits" in turngym("plan", "household", "--json", settings=[f"model.name={run}@best"])
    train(tmp_path / "next", *CORRIDOR, f"model.name={run}@3", "warm_start.steps=0", "train.steps=0")
    assert torch.equal(weights(tmp_path / "next"), weights(f"{run}@3"))
    with closing(TinyVllm(servable(model_folder(f"{run}@3")))) as server:
        assert torch.equal(server.weights.lm_head.weight, weights(f"{run}@3"))
        served = {"policy": {"url": server.url}, "agent": {"restricted": False, "reply_tokens": 2}}
        assert evaluate(ENV, f"{run}@3", tasks=1, settings=served)["mean_sampled_tokens"] > 0


def test_the_final_set_never_chooses(tmp_path):
    assert "never chooses" in fails("train", "--out", tmp_path, settings=[*FAST, "eval.best_on=test"])
    assert train(tmp_path, "train.steps=1")["best_step"] is None
    assert "no best step" in fails("eval", "--agent", f"{tmp_path}@best")
    assert choosing_set({"final": "test", "sets": {"test": {"split": "test"}, "peek": {"split": "test"}}}) is None


def test_the_test_set_does_not_choose_while_another_is_final():
    settings = {"final": "valid", "sets": {"valid": {"split": "valid"}, "test": {"split": "test"}}}
    assert choosing_set(settings) is None and choosing_set(settings | {"best_on": "test"}) == "test"


def test_the_best_step_is_still_there_when_a_run_goes_on_without_its_last_evaluation(tmp_path, monkeypatch):
    merits = iter([0.2, 0.9, 1.0])
    monkeypatch.setattr(kept, "merit", lambda scores: next(merits))
    output = turngym("train", "--out", tmp_path, settings=[*FAST, *SETTINGS])
    assert summary(tmp_path)["best_step"] == 2 and "shares tasks with the final set" in " ".join(output.split())
    monkeypatch.setattr(kept, "merits", lambda run, name: {0: 0.2, 1: 0.9})  # step 2's came after its checkpoint
    best = train(tmp_path, *SETTINGS, "eval.every=0", "train.steps=3")["best_step"]
    assert best == 1 and model_folder(f"{tmp_path}@{best}")


@pytest.mark.parametrize("env", ["turngym/Household-v0", "turngym/FrozenLake-v0"])
def test_files_of_different_splits_are_not_paired(tmp_path, env):
    sets = [f"eval.sets.{name}.env.id={env}" for name in ("valid", "test")]
    train(tmp_path, "train.steps=0", "eval.every=1", *sets)
    files = [tmp_path / "episodes" / f"{name}-eval-000000.jsonl" for name in ("valid", "test+greedy")]
    assert "env.split is valid and test" in " ".join(fails("compare", *files).split())
    turngym("compare", files[1], tmp_path)


def test_two_evaluations_are_compared_task_by_task(tmp_path):
    for name, noise, tasks in [("good", 0.0, 12), ("poor", 0.7, 10)]:
        settings = {"agent": {"noise": noise}, "env": {"max_turns": 20}}
        won = evaluate(None, "expert", tmp_path / name, tasks=tasks, settings=settings)["successes"]
    result = json.loads(turngym("compare", tmp_path / "good", tmp_path / "poor", "--json"))
    assert (result["tasks"], result["only_in_one"], result["better"], len(result["worse"])) == (10, 2, [], 10 - won)
    assert result["success"]["difference"] == pytest.approx(won / 10 - 1) and result["success"]["interval"][1] < 0
    assert f"Worse on {10 - won}: {result['worse'][0]}" in turngym("compare", tmp_path / "good", tmp_path / "poor")
    evaluate(None, "expert", tmp_path / "other", tasks=1, settings={"env": {"split": "test"}})
    assert "not the same tasks" in fails("compare", tmp_path / "good", tmp_path / "other")
    shutil.rmtree(tmp_path / "other" / "episodes")
    assert "no file" in fails("compare", tmp_path / "good", tmp_path / "other")


def test_a_run_is_compared_with_its_own_start(run):
    result = json.loads(turngym("compare", run / "episodes" / "test-eval-000000.jsonl", run, "--json"))["success"]
    assert (result["first"], result["second"]) == (summary(run)["success_before"], summary(run)["success_after"])


@pytest.mark.parametrize(("tasks", "up", "down"), [(30, 0.1, 0.02), (100, 0.02, 0.0), (100, 0.3, 0.2)])
def test_the_paired_interval_covers_the_truth(tasks, up, down):
    rng = random.Random(0)
    bounds = [paired_interval(rng.choices([1, -1, 0], [up, down, 1 - up - down], k=tasks)) for _ in range(1000)]
    assert sum(low <= up - down <= high for low, high in bounds) >= 930
