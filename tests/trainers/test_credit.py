import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngym.trainers.credit import advantages
from turngym.trainers.credit.episodes import Episode

METHODS = ["grpo", "gigpo", "graph"]
turns = st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from([0.0, 0.0, 1.0, -0.1, 1e6])), max_size=6)
groups = st.lists(turns.map(lambda pairs: {"states": [s for s, _ in pairs], "rewards": [r for _, r in pairs]}))


def episode(states, won):
    states = states.split()
    return {"states": states, "rewards": [0.0] * (len(states) - 1) + [float(won)]}


@pytest.mark.parametrize("method", ["grpo", "gigpo"])
def test_the_reference_vectors(shared, method):
    cases = [json.loads(line) for line in (shared / "credit" / "advantages.jsonl").read_text().splitlines()]
    compared = 0
    for case in (case for case in cases if case["method"] == method):
        for got, expected in zip(advantages(method, case["groups"], **case["params"]), case["advantages"], strict=True):
            if len(got) > 1:  # the references pay a lone episode; we give it 0
                assert np.concatenate(got) == pytest.approx(np.concatenate(expected), abs=case.get("atol", 1e-5))
                compared += 1
    assert compared > 30


def test_returns_discount_by_turn():
    assert Episode(np.array([0.0, 0.0, 1.0]), ()).returns(0.9) == pytest.approx([0.81, 0.9, 1])


def test_a_long_loss_weighs_no_more_in_the_baseline_than_a_short_win():
    group = [episode("a b", True), episode("c " * 10, False)]
    assert advantages("grpo", [group], std=False) == [[[0.5] * 2, [-0.5] * 10]]
    assert advantages("gigpo", [group], mode="mean_norm", step_weight=0) == [[[0.5] * 2, [-0.5] * 10]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1, 3, 7, 8])
def test_equal_rewards_give_exactly_zero(method, size):
    for reward in (np.float32(0.1), 0.1):
        group = [{"states": ["a", "b"], "rewards": [0, reward]}] * size
        assert advantages(method, [group]) == [[[0.0, 0.0]] * size]


def test_graph_on_a_worked_example():
    # V(b) = 1/2 and V(c) = 0, so V(a) = 0.9 (1/2 + 1/2 + 0) / 3 = 0.3. The episode terms are 1, -1/2 and -1/2.
    (got,) = advantages("graph", [[episode("a b", True), episode("a b", False), episode("a c", False)]])
    assert np.concatenate(got) == pytest.approx([0.25, 0.6, 0.1, -0.55, -0.35, -0.05])


def test_graph_credits_a_turn_that_only_gathers_information_even_in_a_lost_episode():
    def play(*actions):
        env = gym.make("turngym/Household-v0", split="valid", max_turns=12)
        _, info = env.reset(options={"task": "valid/0"})
        record, ended = {"states": [], "rewards": []}, False
        while not ended:
            action = actions[min(len(record["states"]), len(actions) - 1)] or env.unwrapped.expert_action()
            record["states"].append(info["state"])
            _, reward, terminated, truncated, info = env.step(action)
            record["rewards"].append(reward)
            ended = terminated or truncated
        return record

    won, searched_once, idle = play(None), play(None, "inventory"), play("inventory")
    assert (sum(won["rewards"]), sum(searched_once["rewards"])) == (1, 0)
    ((_, searched_credit, idle_credit),) = advantages("graph", [[won, searched_once, idle]], episode_weight=0)
    assert searched_credit[0] > 0 > idle_credit[0]


def test_graph_credits_a_search_that_moves_nothing():
    group = [episode("room searched", True), episode("room searched", False), episode("room room", False)]
    ((won, lost, idle),) = advantages("graph", [group])
    assert won[0] > lost[0] > 0 > idle[0]


def test_graph_credits_a_winning_turn_that_no_sibling_shares():
    ((won, _),) = advantages("graph", [[episode("a b c", True), episode("a d", False)]])
    assert won[-1] > 0


@pytest.mark.parametrize("method", METHODS)
@given(groups)
def test_credit_is_finite_keeps_its_shape_and_ignores_order(method, group):
    (got,) = advantages(method, [group])
    assert [len(each) for each in got] == [len(each["rewards"]) for each in group]
    assert all(np.isfinite(each).all() for each in got)
    for one, other in zip(got, advantages(method, [group[::-1]])[0][::-1], strict=True):
        assert one == pytest.approx(other, abs=1e-3)


@given(groups, st.sampled_from([0.0, 0.9, 1.0]))
def test_temporal_differences_cancel_in_every_state(group, gamma):
    (got,) = advantages("graph", [group], gamma=gamma, episode_weight=0)
    for state in "abcd":
        pairs = [pair for e, credit in zip(group, got, strict=True) for pair in zip(e["states"], credit, strict=True)]
        assert sum(credit for where, credit in pairs if where == state) == pytest.approx(0, abs=1e-2)


@pytest.mark.parametrize(
    ("name", "given_episode", "params", "message"),
    [
        ("grop", {}, {}, "Did you mean 'grpo'"),
        ("graph", {}, {"gama": 1}, "Did you mean 'gamma'"),
        ("graph", {}, {"gamma": 1.5}, "gamma: should be less than or equal to 1"),
        ("gigpo", {}, {"mode": "mean_nrom"}, "Did you mean 'mean_norm'"),
        ("graph", {"rewards": [1]}, {}, "group 0, episode 0: it has no 'states'"),
        ("graph", {"states": ["a"], "rewards": [0, 1]}, {}, "1 states and 2 rewards"),
        ("grpo", {"rewards": [float("nan")]}, {}, "finite"),
    ],
)
def test_bad_input_is_named(name, given_episode, params, message):
    with pytest.raises(ValueError, match=message):
        advantages(name, [[given_episode]], **params)
