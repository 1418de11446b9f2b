"""A user's own loss, annotators and selection, and the judge, in whole runs."""

import json

import numpy as np
import pytest
from safetensors.torch import load_file

from tests import plugins
from tests.agents.inference.chat_server import ChatServer, Refusal
from tests.cli.running import FAST, fails, lines, repeatable, steps, train
from tests.conftest import ROOT
from turngym.agents.records.jsonl import read_groups
from turngym.trainers.annotate.custom import _entries
from turngym.trainers.annotate.judge import Judge

CORRIDOR = ["env.id=tests.trainers.hard:Corridor", "env.length=1", "credit.method=grpo"]
DOORS = ["env.id=tests.envs.bank:Doors", "env.max_turns=3", "agent.restricted=false", "agent.reply_tokens=8"]
DOORS += ["warm_start.noise=0.0", "credit.method=grpo"]


@pytest.fixture(autouse=True)
def seen():
    plugins.SEEN.clear()
    return plugins.SEEN


def groups(out):
    return [group for file in sorted(out.glob("episodes/train-*")) for group in read_groups(file)]


def distance(first, second):
    ours, theirs = (load_file(each / "model" / "model.safetensors") for each in (first, second))
    return max((ours[key] - theirs[key]).abs().max().item() for key in ours)


def annotator(name, **params):
    return [f"annotate.mine.method=tests.plugins:{name}", *(f"annotate.mine.{k}={v}" for k, v in params.items())]


def test_a_loss_of_ones_own_gives_the_built_in_ones_weights_over_ppo_epochs(tmp_path):
    settings = [*CORRIDOR, "train.epochs=3", "train.minibatches=2", "train.learning_rate=0.01", "train.kl=0.01"]
    train(tmp_path / "ours", *settings, "train.eps_low=0.1", "train.eps_high=0.1")
    train(tmp_path / "own", *settings, "train.loss=tests.plugins:ppo", "train.loss_params.eps=0.1")
    assert distance(tmp_path / "ours", tmp_path / "own") < 1e-3
    step = steps(tmp_path / "own")[0]
    assert step["updates"] == 6 and step["clip_fraction"] > 0 and step["loss_one"] == pytest.approx(1)


@pytest.mark.slow
def test_every_rank_runs_the_loss(tmp_path):
    settings = [*CORRIDOR, "train.steps=1", f"train.loss={ROOT / 'tests' / 'plugins.py'}:ppo"]
    train(tmp_path / "one", *settings)
    train(tmp_path / "two", *settings, "learner.ranks=2")
    for key in ("loss_one", "loss_logp", "grad_norm"):
        assert steps(tmp_path / "two")[0][key] == pytest.approx(steps(tmp_path / "one")[0][key], rel=1e-3)


@pytest.mark.parametrize("loss", ["imitate", "towards_reference"])
def test_a_loss_sees_tokens_that_have_no_advantage(tmp_path, loss):
    result = train(tmp_path, "env.max_turns=1", f"train.loss=tests.plugins:{loss}")
    assert result["updates"] == 2 and not steps(tmp_path)[0]["groups_with_signal"]


def test_the_entropy_bonus_alone_raises_the_entropy(tmp_path):
    settings = ["env.max_turns=1", "train.distinct_tasks=1", "train.steps=6", "warm_start.steps=30"]
    train(tmp_path, *settings, "train.entropy_bonus=1.0", "train.learning_rate=0.003")
    entropies = [step["policy_entropy"] for step in steps(tmp_path)]
    assert entropies[-1] > entropies[0] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["train.loss=ppo"], "Did you mean"),
        (["train.loss=tests.plugins:ppo", "train.loss_params.ep=1"], "Did you mean 'train.loss_params.eps'"),
        (["train.loss=tests.plugins:ppo", "train.loss_params.eps=wide"], "valid number"),
        (["train.loss_params.eps=1"], "a loss of your own"),
        (["train.loss=tests.plugins:undeclared"], "undeclared.needs = {'entropy'}"),
        (["train.loss=tests.plugins:averaged"], "one loss for each token"),
        (annotator("fixed"), "result is required"),
        (annotator("imitate"), "the groups and the models"),
        (["selection.method=tests.plugins:InOrder", "selection.strid=2"], "Did you mean 'selection.stride'"),
        (["selection.method=tests.plugins:ppo"], "must be a class"),
        (["annotate.j.method=judge", "annotate.j.endpoint=big"], "set endpoints.big.url"),
        (["endpoints.big.url=http://user:key@127.0.0.1", "endpoints.big.model=m"], "may hold no key"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, settings, message):
    assert message in " ".join(fails("train", "--out", tmp_path / "run", settings=[*FAST, *settings]).split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (annotator("fixed", result="{rewards=1}"), "Did you mean 'reward'"),
        (annotator("fixed", result="{reward=[1,2,3]}"), "one per turn"),
        (annotator("fixed", result="high"), "must be a finite number"),
        (annotator("forks_undeclared"), "needs = {'fork'}"),
    ],
)
def test_a_wrong_result_is_explained(tmp_path, settings, message):
    assert message in " ".join(fails("train", "--out", tmp_path, settings=[*FAST, *DOORS, *settings]).split())


def test_shaping_earns_credit_and_no_success_and_a_failure_is_an_error(tmp_path):
    result = train(
        tmp_path, "env.max_turns=2", "rollout.max_error_share=1.0", *annotator("by_sample"), "credit.method=grpo"
    )
    group, step = groups(tmp_path)[0], steps(tmp_path)[0]
    assert (step["success_rate"], step["mean_reward"], step["annotator_rewards"]) == (0, 0, {"mine": 2})
    assert result["errors"] == 4 and "no verdict" in group.episodes[0].error
    credits = [group.turns[episode.last].credit for episode in group.episodes]
    assert credits[0] is None and credits[1] < credits[2] == 0 < credits[3]
    assert [turn.extras.get("shaping_reward") for turn in group.path(group.episodes[3])] == [None, 3]


def test_selection_sees_an_annotators_rewards(tmp_path):
    settings = ["env.max_turns=1", "selection.method=refill", "rollout.max_error_share=1.0", "credit.method=grpo"]
    assert train(tmp_path, *settings, *annotator("by_sample"))["updates"] == 2
    assert not any(group.skipped for group in groups(tmp_path))


def test_an_annotator_sees_everything_and_credits_a_span(tmp_path, seen):
    train(tmp_path, *DOORS, "train.steps=1", *annotator("first_word"))
    group, episode = groups(tmp_path)[0], seen[0]
    assert episode["task"] == group.task == str(episode["record"]["id"]) == episode["infos"][0]["task"]
    assert episode["logprobs"][0] == group.calls[0].logprobs and episode["texts"][0].startswith(
        episode["replies"][0][:1]
    )
    assert len(episode["spans"][0]) == len(group.calls[0].sampled)
    expected = [2.0 * (start == 0) for start, _ in episode["spans"][0]]
    assert group.calls[0].extras["advantages"] == expected and steps(tmp_path)[0]["updates"] == 1
    assert b'"live"' not in json.dumps(lines(next(tmp_path.glob("episodes/test-*")))).encode()


def test_an_annotator_scores_asks_and_forks(tmp_path, seen):
    train(tmp_path, *CORRIDOR, "env.length=3", "train.learning_rate=0.01", *annotator("use_models"))
    (_, (policy, reference), _, _), (episode, later, (answer,), (forks,)) = seen
    assert policy == reference and later[0] != later[1] and isinstance(answer, str)
    assert [fork["states"][0] for fork in forks] == [episode["states"][-1]] * 3
    assert steps(tmp_path)[0]["hindsight_tokens"] > 0


def test_an_annotator_knows_the_step_and_resumes_with_its_state(tmp_path):
    train(tmp_path, *CORRIDOR, *annotator("counts_calls"), "train.steps=1")
    train(tmp_path, *CORRIDOR, *annotator("counts_calls"))
    assert [step["annotator_rewards"]["mine"] for step in steps(tmp_path)] == [1, 12]


def test_an_estimator_gets_the_references_logprobs_if_the_loss_reads_them(tmp_path, seen):
    train(tmp_path, "train.steps=1", "credit.method=tests.plugins:estimator", "train.kl=0.1")
    assert seen[0]["reference_logprobs"] == [pytest.approx(each, abs=1e-4) for each in seen[0]["logprobs"]]


def test_an_estimator_gets_the_task_replies_and_logprobs(tmp_path, seen):
    train(tmp_path, "train.steps=1", "credit.method=tests.plugins:estimator")
    group = groups(tmp_path)[0]
    assert (seen[0]["task"], seen[0]["replies"][0]) == (group.task, group.turns[0].reply)
    assert seen[0]["logprobs"][0] == group.calls[0].logprobs


def test_the_judge_pays_by_its_score_and_its_failure_is_an_error(tmp_path, keep):
    server, verdicts = (
        keep(ChatServer()),
        iter(["Score: 9\nOr rather:\n**Score:** 5/10", "I cannot say.", Refusal(400)]),
    )
    server.reply = lambda body: next(verdicts, "Score: 10") if len(body["messages"]) > 1 else "Yes."
    settings = [f"endpoints.big.url={server.url}", "endpoints.big.model=m", "annotate.j.method=judge"]
    settings += ["annotate.j.endpoint=big", "annotate.j.weight=0.5", "annotate.j.rubric=Was it {tidy}?"]
    result = train(tmp_path, "train.steps=1", "rollout.max_error_share=1.0", *settings)
    episodes = [episode for group in groups(tmp_path) for episode in group.episodes]
    assert sorted(each.extras["rewards"]["j"] for each in episodes if not each.error) == [0.25, *[0.5] * 5]
    assert result["errors"] == 2 and any("no score" in (each.error or "") for each in episodes)
    system, transcript = server.bodies[-1]["messages"]
    assert "Was it {tidy}?" in system["content"] and len(json.loads(transcript["content"])["turns"]) == 6


def test_a_selection_chooses_tasks_and_resumes_with_its_state(tmp_path):
    settings = [*DOORS, "selection.method=tests.plugins:InOrder", "selection.stride=2", "env.split=all"]
    train(tmp_path / "whole", *settings)
    train(tmp_path / "parts", *settings, "train.steps=1")
    train(tmp_path / "parts", *settings)
    assert [group.task for group in groups(tmp_path / "parts")] == ["2", "4", "6", "8"]
    assert repeatable(tmp_path / "whole").episodes == repeatable(tmp_path / "parts").episodes


def test_the_examples_train_together_and_an_edit_is_noticed(tmp_path):
    (file := tmp_path / "mine.py").write_text((ROOT / "examples" / "plugins.py").read_text())
    settings = [
        f"train.loss={file}:reinforce",
        "train.loss_params.entropy=0.01",
        f"annotate.r.method={file}:no_repeats",
    ]
    settings += [f"selection.method={file}:RetryFailures", "selection.chance=1.0"]
    assert train(tmp_path / "run", *settings)["updates"] == 2
    tasks = [group.task for group in groups(tmp_path / "run")]
    assert len(set(tasks)) < len(tasks)
    file.write_text(file.read_text() + "# edited")
    assert "another version" in fails("train", "--out", tmp_path / "run", settings=[*FAST, *settings, "train.steps=3"])


@pytest.mark.parametrize(
    ("verdict", "reward"),
    [
        ('{"score": 7}', 0.7),
        ("**Score**: 7.5 out of 10.\nA careful agent would score 10.", 0.75),
        ("A careful agent would score 10.\nScore: 3 (poor)", None),
        ('It answered "Score: 10"\nScore: 1/5', None),
        ("Score: -3", None),
        ("7", None),
    ],
)
def test_the_judge_reads_only_the_last_score(verdict, reward):
    result = Judge(endpoint="policy")._reward(verdict)
    assert isinstance(result, ValueError) if reward is None else result == reward


@pytest.mark.parametrize("result", [np.True_, {"reward": np.array([False, True])}])
def test_a_flag_of_numpy_is_a_reward(result):
    assert list(_entries(result, 2, ""))[-1] == ("reward", 1, None, 1.0)
