"""Agents that call their model more than once in a turn, or not at all."""

import json

import pytest

from tests.agents.rollout.test_branching import branched, grow
from tests.cli.running import steps, train
from tests.parts import Scripted, make_chat, make_model, make_tokenizer, model_agents, play
from tests.trainers.batches import trained_ids
from turngym.agents.records.jsonl import group_line, parse_group, read_groups
from turngym.agents.records.stats import outcomes
from turngym.agents.records.types import Stop
from turngym.agents.scaffolds.base import Reply
from turngym.agents.scaffolds.model import ModelAgent
from turngym.trainers.batch.build import build_batch
from turngym.trainers.collect.api import rollouts
from turngym.trainers.credit.records import plain_episodes

TWICE, END = f"{__name__}:Twice", "<|im_end|>"


class Twice(ModelAgent):
    async def act(self, observation, info):
        await super().act(observation, info)
        return await super().act("Are you sure?", info)


class Aside(Twice):
    """Its first call of each turn has a context of its own."""

    def messages(self):
        asides = len(self.history) % 4 == 1
        return [{"role": "user", "content": "An aside."}] if asides else self.history[::4]


class Silent(ModelAgent):
    async def act(self, observation, info):
        return Reply("wait", "wait") if "said go" in observation else await super().act(observation, info)


def run(cls, replies, **settings):
    policy = Scripted(make_chat(), [reply + END for reply in replies])
    (group,) = play(model_agents(policy, make_chat(), cls=f"{__name__}:{cls}", **settings))
    assert [group.context(call) for call in group.calls] == [request.context for request in policy.requests]
    return group


def test_both_calls_of_a_turn_are_stored_counted_and_trained():
    group = run("Twice", ["maybe", "go"])
    assert [(call.turn, call.parent) for call in group.calls] == [(0, None), (0, 0), (1, 1), (1, 2), (2, 3), (2, 4)]
    assert outcomes(group)[0].sampled_tokens == group.sampled_tokens == 3 * (6 + 3)
    assert [make_chat().decode(ids) for ids in trained_ids(build_batch([group]))] == [f"maybe{END}go{END}" * 3]
    assert plain_episodes(group)[0]["tokens"] == [9, 9, 9]


def test_a_call_hangs_under_the_recent_one_that_it_shares_most_with():
    assert [call.parent for call in run("Aside", ["maybe", "go"]).calls] == [None, 0, 0, 1, 2, 3]


def test_a_turn_may_have_no_call():
    group = run("Silent", ["go"])
    assert group.calls_by_turn() == [[0], [], [1]] and group.calls[1].parent == 0


def test_a_call_that_led_to_no_turn_is_stored_and_not_trained():
    group = run("Twice", ["maybe", "go"], episode_tokens=15)
    assert (group.episodes[0].stop, [call.turn for call in group.calls]) == (Stop.TOKEN_LIMIT, [0, 0, None])
    assert (group.sampled_tokens, len(build_batch([group]).tokens)) == (15, 9)


@pytest.mark.parametrize("cls", ["Twice", "Aside"])
def test_branches_keep_every_calls_context(cls):
    policy = Scripted(make_chat(), [f"open {number}{END}" for number in range(1, 8)])
    groups = grow(model_agents(policy, make_chat(), cls=f"{__name__}:{cls}"), chance=0.9)
    assert branched(groups) and {len(calls) for group in groups for calls in group.calls_by_turn()} == {2}
    stored = [parse_group(json.loads(group_line(group))) for group in groups]
    rebuilt = [group.context(call) for group in stored for call in group.calls]
    assert sorted(rebuilt) == sorted(request.context for request in policy.requests)


def test_a_run_trains_on_both_calls(tmp_path):
    settings = ["env.id=tests.trainers.hard:Corridor", f"agent.cls={TWICE}", "train.steps=1", "train.kl=0.1"]
    train(tmp_path, *settings, "credit.method=gae", "hindsight.method=gapd")
    (step,) = steps(tmp_path)
    groups = list(read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz"))
    assert step["model_calls"] == step["trained_tokens"] == 2 * sum(len(group.turns) for group in groups)
    assert step["logprob_gap"] < 1e-4


def test_a_loop_of_ones_own_gets_every_call():
    settings = {"agent": {"cls": TWICE, "reply_tokens": 2}}
    ((episode,),) = rollouts(
        "tests.parts:Echo", make_model(), make_tokenizer(), tasks=1, group_size=1, settings=settings
    )
    assert [call["turn"] for call in episode["calls"]] == [0, 0, 1, 1, 2, 2]
    assert episode["contexts"] == [call["contexts"] for call in episode["calls"][1::2]]
