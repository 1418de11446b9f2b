"""Trees, audits and training, on a harness."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.agents.proxy.parts import BANK, TAKE, WIN, chat, open_harness, scripted, user, with_tools
from tests.cli.running import FAST, fails, lines, summary, train, turngym
from tests.cli.test_chats import SHOWN_DOORS, TOOLS
from tests.parts import context_of, contexts
from turngym.agents.config.tables import EnvSettings, RolloutSettings
from turngym.agents.errors import UsageError
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.tasks import choose_tasks
from turngym.agents.proxy import agent
from turngym.agents.records.jsonl import read_groups
from turngym.agents.rollout.episode import Job
from turngym.agents.rollout.runner import run_episodes

COMMANDS, WITH_TOOLS = (f"harness.function=tests.agents.proxy.parts:with_{name}" for name in ("commands", "tools"))


def forked(harness, model, env=BANK, turn=1, fork=None, **options):
    async def fork_once(runner):
        if runner.at.turns == turn and not runner.job.start:
            await runner.branch(Job(runner.job.task, 1, 7))

    played = {}
    with open_harness(harness, **options) as opened, closing(EnvPool(EnvSettings(**env), 60)) as pool:
        jobs = [Job(choose_tasks(pool, 1)[0], 0, 0, before_turn=fork or fork_once)]
        run_episodes(jobs, opened.agents(model), RolloutSettings(), played.__setitem__)
    return played[0]


def test_a_fork_samples_nothing_again_and_goes_on_from_the_same_ids():
    model = scripted([TAKE])
    group = forked(with_tools, model, BANK | {"max_turns": 3}, turn=2)
    assert [len(group.nodes(each)) for each in group.episodes] == [3, 3] and len(group.turns) == 4
    assert len(model.policy.requests) == 4 and context_of(group, group.calls[3]) == contexts(group)[2]
    assert group.calls[3].parent == 1 and group.turns[3].state == group.turns[2].state


def test_parallel_sub_agents_are_replayed_in_whatever_order_they_ask():
    orders = itertools.cycle(["abc", "cba"])

    def harness(episode):
        main = [user("Main")]
        main.append(chat(episode, main))
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: chat(episode, [user(name)]), next(orders)))
        episode.call("withdraw", {"amount": 2})
        return chat(episode, [*main, user("So?")])["content"]

    model = scripted(["Yes"])
    group = forked(harness, model)
    assert [each.stop for each in group.episodes] == ["success"] * 2 and len(group.calls) == 6
    assert sorted(contexts(group)) == sorted(request.context for request in model.policy.requests)


def test_forks_of_forks_with_parallel_calls_record_the_contexts_that_were_sampled_from():
    def harness(episode):
        chats = [[user("a")], [user("b")]]
        while not episode.done:
            with ThreadPoolExecutor() as pool:
                replies = list(pool.map(lambda messages: chat(episode, messages), chats))
            seen = user(episode.call("withdraw", {"amount": 1}))
            chats = [[*messages, reply, seen] for messages, reply in zip(chats, replies, strict=True)]

    async def fork(runner):
        if runner.at.turns > (runner.job.start.position.turns if runner.job.start else 0):
            await runner.branch(Job(runner.job.task, 1, runner.job.seed + 1, before_turn=fork))

    model = scripted([f"<think>Hm.</think>{number}" for number in range(30)])
    group = forked(harness, model, BANK | {"max_turns": 4}, fork=fork)
    assert [each.stop for each in group.episodes] == ["turn_limit"] * 8 and len(group.calls) == 30
    assert sorted(contexts(group)) == sorted(request.context for request in model.policy.requests)
    for call in group.calls:
        assert group.turns[call.turn].parent == (None if call.turn == 0 else group.calls[call.parent].turn)


def test_a_harness_that_does_not_repeat_itself_is_refused_with_the_difference(monkeypatch):
    monkeypatch.setattr(agent, "REPEAT_SECONDS", 0.2)
    clock = itertools.count(100)
    with pytest.raises(
        UsageError, match=r"(?s)message 1 of a request.*first: 'user: It is 100'.*again: 'user: It is 101'"
    ):
        forked(lambda episode: with_tools(episode, f"It is {next(clock)}"), scripted(WIN))


def test_a_replay_waits_for_a_sub_agent_that_was_as_slow_the_first_time(monkeypatch):
    monkeypatch.setattr(agent, "REPEAT_SECONDS", 0.1)
    delays = iter([(0, 2), (0.4, 0)])

    def harness(episode):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name, delay: time.sleep(delay) or chat(episode, [user(name)]), "ab", next(delays)))
        episode.call("withdraw", {"amount": 2})

    assert [each.stop for each in forked(harness, scripted(["Yes"])).episodes] == ["success"] * 2


def test_a_crash_in_a_replay_is_that_forks_error():
    runs = itertools.count()

    def harness(episode):
        if next(runs):
            raise MemoryError
        return with_tools(episode)

    first, fork = forked(harness, scripted(WIN)).episodes
    assert (first.stop, fork.stop) == ("success", "error") and "MemoryError" in fork.error


def test_an_audit_through_a_harness_finds_what_it_finds_without(tmp_path):
    settings = ["agent.noise=0.4", "env.max_turns=5", "env.size=tiny", "audit.forks=4", "audit.episodes=1"]
    for name, more in {"own": [], "harness": [COMMANDS]}.items():
        turngym("audit", "--agent", "expert", "--tasks", 4, "--out", tmp_path / name, settings=settings + more)
    assert summary(tmp_path / "harness")["methods"] == summary(tmp_path / "own")["methods"]


@pytest.mark.parametrize("harness", [COMMANDS, WITH_TOOLS])
def test_a_run_warm_starts_grows_trees_and_resumes(tmp_path, harness):
    settings = [harness, "tree.branch=random", "tree.roots=2", "tree.chance=0.5"]
    settings += ["annotate.signal.method=tests.plugins:first_word"]
    train(tmp_path, *settings, "train.steps=1")
    result = train(tmp_path, *settings)
    assert (result["steps"], result["errors"]) == (2, 0) and result["max_logprob_gap"] < 1e-4
    groups = list(read_groups(tmp_path / "episodes" / "train-000002.jsonl.gz"))
    assert max(len(group.episodes) for group in groups) > 2 and all(turn.valid for turn in groups[0].turns)
    assert "harness.function=" in fails("eval", "--agent", tmp_path, "--tasks", 1)
    assert "success" in turngym("eval", "--agent", tmp_path, "--tasks", 1, settings=[harness])
    assert "other settings" in fails("train", "--out", tmp_path, settings=[*FAST, *settings[1:]])


def test_a_noisy_expert_takes_no_command_that_the_harness_has_no_tool_for(tmp_path):
    train(tmp_path, WITH_TOOLS, "warm_start.noise=1.0", "env.size=tiny", "train.steps=0")
    assert [line["errors"] for line in lines(tmp_path / "metrics.jsonl") if line["phase"] == "warm_start"] == [0] * 3


@pytest.mark.slow
def test_the_tiny_model_learns_through_a_harness(tmp_path):
    settings = ["train.steps=40", "train.tasks=12", "train.learning_rate=1e-3", "train.gain_rate_scale=1.0"]
    free = [each for each in TOOLS if each != "agent.tools=true"]
    result = train(tmp_path, WITH_TOOLS, *free, *SHOWN_DOORS, *settings, "eval.sets.test.tasks=50")
    assert result["success_before"] < 0.7 and result["success_after"] > 0.85 and result["max_logprob_gap"] < 1e-3
    assert lines(tmp_path / "metrics.jsonl")[-2]["mean_branches"] == 0
