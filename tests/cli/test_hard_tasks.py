"""Every hindsight and selection method through `turngym train`."""

import pytest

from tests.agents.inference.chat_server import ChatServer, Refusal
from tests.cli.running import FAST, fails, repeatable, steps, train
from tests.trainers.batches import save_model
from turngym.agents.records.jsonl import read_groups
from turngym.trainers.annotate.config import HINDSIGHTS
from turngym.trainers.collect.selection import SELECTIONS


@pytest.fixture(scope="module")
def corridor(tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("model"), initializer_range=0.02)
    return [
        *["env.id=tests.trainers.hard:Corridor", "env.max_turns=4", f"model.name={folder}", "warm_start.steps=0"],
        *["credit.method=grpo", "train.distinct_tasks=2", "eval.sets.test.tasks=2"],
    ]


@pytest.mark.parametrize("method", sorted(HINDSIGHTS.keys() - {"none", "judge"}))
def test_hindsight_teaches_where_every_rollout_fails(tmp_path, corridor, keep, method):
    settings = [*corridor, "env.max_turns=6", "env.length=7", "train.steps=1", f"hindsight.method={method}"]
    if method == "opid":
        settings += [f"hindsight.analyst={keep(ChatServer()).url}", "hindsight.analyst_model=m"]
    result = train(tmp_path, *settings)
    (step,) = steps(tmp_path)
    assert (step["success_rate"], step["groups_mixed"], step["updates"]) == (0, 0, 1)
    assert step["groups_with_signal"] > 0 and step["logprob_gap"] < 1e-4
    played = sum(group.tokens for group in read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz"))
    assert result["tokens"] == played + step["hindsight_tokens"] and bool(step["hindsight_tokens"]) == (method != "ctc")
    evaluated = [
        turn for group in read_groups(tmp_path / "episodes" / "test-eval-000001.jsonl") for turn in group.turns
    ]
    assert evaluated and not any(turn.extras for turn in evaluated)


@pytest.mark.parametrize("method", sorted(SELECTIONS.keys() - {"none"}))
def test_a_selection_resumes_with_its_memory(tmp_path, corridor, method):
    settings = [*corridor, f"selection.method={method}", "warm_start.steps=3"]
    settings += {"r3": ["selection.window=4", "selection.threshold=0.1"]}.get(method, [])
    settings += [f"credit.method={method}", "train.group_size=1", "train.tasks=6"] if "spo" in method else []
    assert train(tmp_path / "whole", *settings, "train.steps=3")["updates"] > 0
    train(tmp_path / "halves", *settings, "train.steps=1")
    train(tmp_path / "halves", *settings, "train.steps=3")
    whole, halves = repeatable(tmp_path / "whole"), repeatable(tmp_path / "halves")
    assert (whole.weights, whole.episodes) == (halves.weights, halves.episodes)
    evaluated = read_groups(tmp_path / "whole" / "episodes" / "test-eval-000003.jsonl")
    assert {group.turns[0].observation[:-3] for group in evaluated} == {"Corridor"}  # true starts, with no note


def test_a_budget_of_tokens_ends_the_run_and_can_be_raised(tmp_path, corridor):
    for budget in (3000, 6000):
        result = train(tmp_path, *corridor, "train.steps=99", f"train.token_budget={budget}")
        assert result["tokens"] - steps(tmp_path)[-1]["tokens"] < budget <= result["tokens"]


def test_the_budget_does_not_depend_on_the_learners_layout(tmp_path, corridor):
    settings = [*corridor, "hindsight.method=gapd", "train.steps=1"]
    assert len({train(tmp_path / way, *settings, f"learner.packing={way}")["tokens"] for way in ("tree", "rows")}) == 1


def test_an_analyst_that_fails_costs_no_finished_step(tmp_path, corridor, keep):
    server = keep(ChatServer())
    settings = [
        *FAST,
        *corridor,
        "hindsight.method=opid",
        f"hindsight.analyst={server.url}",
        "hindsight.analyst_model=m",
    ]
    server.script.append(Refusal(404))
    assert "Check the URL" in fails("train", "--out", tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()
    server.reply = lambda body: Refusal(402) if list(tmp_path.glob("run/episodes/train-*")) else "Go on."
    assert "no credit" in fails("train", "--out", tmp_path / "run", settings=settings)
    assert (tmp_path / "run" / "checkpoints" / "train-000001").exists()


def test_the_hard_recipe_warms_up_on_easier_tasks(tmp_path):
    result = train(tmp_path, "env.max_turns=12", recipe="household-hard")
    assert result["after"]["by_task_type"].keys() <= {"heat", "cool"}
    assert result["expert_turns"] > 0 and steps(tmp_path)[0]["groups_mixed"] == 0
    (group, *_) = read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz")
    assert all("shaping_advantage" in turn.extras for turn in group.turns)


def test_hindsight_methods_the_critic_and_the_reference_are_on_at_once(tmp_path, corridor):
    methods = ["hindsight.method=ctc", "annotate.hints.method=gapd", "annotate.gain.method=igpo"]
    train(tmp_path, *corridor, *methods, "credit.method=gae", "train.kl=0.1", "train.steps=1")
    (group, _), (step,) = read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz"), steps(tmp_path)
    assert {"shaping_advantage", "hint", "value", "expert_action", "gold_action"} <= group.turns[0].extras.keys()
    assert any("shaping_reward" in turn.extras for turn in group.turns)
    assert group.calls[0].extras.keys() == {"advantages", "old_logprobs", "reference_logprobs"}
    assert step["updates"] == 1 and {"kl", "value_loss"} <= step.keys()
    assert "as trained: gae + ctc + gapd + igpo" in (tmp_path / "report.html").read_text()


def test_igpo_on_search(tmp_path):
    train(tmp_path, "hindsight.method=igpo", "train.steps=1", recipe="search")
    (group, _) = read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz")
    assert group.turns[0].extras["gold_action"].startswith("<answer>") and group.turns[0].extras["shaping_reward"] != 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["hindsight.method=gapdd"], "Did you mean 'gapd'"),
        (["hindsight.method=ctc", "hindsight.wieght=1"], "hindsight.weight"),
        (["hindsight.method=opid"], "hindsight.analyst"),
        (["hindsight.method=igpo"], "gold_action"),
        (["hindsight.method=ctc", "env.id=examples/own_env.py:Lock-v0"], "info['progress']"),
        (["selection.method=spo"], "credit.method=spo"),
        (["credit.method=spo"], "selection.method=spo"),
        (["selection.method=refill", "hindsight.method=gapd"], "skips the groups"),
        (["selection.method=fc_swe", "tree.branch=unsure", "tree.roots=2"], "tree.branch=never"),
        (["train.group_size=1"], "at least 2"),
    ],
)
def test_a_method_that_cannot_work_is_refused_before_any_work(tmp_path, settings, message):
    assert message in fails("train", "--out", tmp_path / "run", settings=[*FAST, *settings])
    assert not (tmp_path / "run").exists()
