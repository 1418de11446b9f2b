import json
import pickle

import pytest
from gymnasium.error import ResetNeeded
from hypothesis import given
from hypothesis import strategies as st

from tests.envs.play import finish, household, solve, won
from turngym.envs import TextEnv


def test_only_the_winning_turn_pays():
    env = household()
    turns = solve(env, "train/2")
    assert [turn[2] for turn in turns] == [0.0] * (len(turns) - 1) + [1.0]
    assert set(turns[-1][5]) == {"task", "task_type", "success", "valid", "state", "progress", "admissible"}
    for action in (turns[-1][0], "look"):
        _, *ending, info = env.step(action)
        assert (ending, info["success"], info["valid"]) == ([0.0, True, False], True, False)


def test_fifty_looks_are_truncated_not_terminated():
    env = household()
    env.reset(seed=0)
    steps = [env.step("look") for _ in range(51)]
    assert [step[1:4] for step in steps] == [(0.0, False, False)] * 49 + [(0.0, False, True)] * 2
    assert not steps[-1][4]["success"]


def test_a_win_counts_on_the_last_turn_but_not_after_it():
    actions = [turn[0] for turn in solve(household(), "train/0")]
    for max_turns, ending in [(len(actions), (1.0, True, False)), (len(actions) - 1, (0.0, False, True))]:
        env = household(max_turns=max_turns)
        env.reset(options={"task": "train/0"})
        assert [env.step(action) for action in actions][-1][1:4] == ending


def test_a_whole_reply_acts_like_its_action():
    env = household()
    turns = solve(env, "train/3")
    env.reset(options={"task": "train/3"})
    for action, *result in turns:
        assert list(env.step(f"<think>Not <action>look</action>.</think>\n<action> {action} </action>")) == result


@given(st.text(st.characters()))
def test_no_string_makes_step_raise(text):
    env = household()
    _, before = env.reset(seed=0)
    observation, reward, *_, info = env.step(f"{text}?")
    assert (observation, reward, info["valid"], info["state"]) == ("Nothing happens.", 0, False, before["state"])


def test_a_snapshot_restores_anywhere_any_number_of_times():
    env = household()
    env.reset(options={"task": "train/5"})
    env.step(env.expert_action())
    saved = env.snapshot()
    future = finish(env)
    assert won(future)
    for other in (env, env, household(), household(split="test", size="full", dialect="put")):
        other.restore(pickle.loads(pickle.dumps(saved)))
        assert finish(other) == future
        other.restore(saved)
        assert finish(other) == future


def test_a_snapshot_includes_the_turn_count():
    env, other = household(max_turns=3), household(max_turns=3)
    env.reset(seed=0)
    env.step("look")
    other.restore(env.snapshot())
    assert [other.step("look")[3] for _ in range(2)] == [False, True]


def test_the_seed_draws_the_task_and_the_task_fixes_the_world():
    env = household()
    assert env.reset(seed=1) == household().reset(seed=1) != env.reset(seed=2)
    assert env.reset(seed=1, options={"task": "train/7"}) == env.reset(seed=2, options={"task": "train/7"})


def test_changing_info_leaves_the_environment_alone():
    env = household()
    env.reset(seed=0)[1]["admissible"].clear()
    assert "look" in env.step("look")[4]["admissible"]


def test_settings_are_json():
    settings = household(dialect="put", task_types="two,heat").settings
    assert json.loads(json.dumps(settings)) == {
        "max_turns": 50,
        "dialect": "put",
        "split": "train",
        "size": "small",
        "task_types": ["heat", "two"],
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"size": "smal"}, "Did you mean 'small'"),
        ({"size": ["small"]}, "Unknown size"),
        ({"dialect": "mv"}, "Did you mean 'move'"),
        ({"task_types": ["hot"]}, "Did you mean 'heat'"),
        ({"task_types": []}, "at least one"),
        ({"task_types": 3}, "at least one"),
        ({"max_turns": 0}, "max_turns"),
        ({"max_turns": "9"}, "max_turns"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        household(**arguments)


@pytest.mark.parametrize("task", ["test/1", "train/-1", "train/01", "train/", "train/1\n", 1, ""])
def test_bad_task_ids_are_refused(task):
    with pytest.raises(ValueError, match=r"Unknown task.*'train/0'"):
        household().reset(options={"task": task})


def test_misuse_is_explained():
    env = household()
    for call in (lambda: env.step("look"), env.snapshot, env.expert_action):
        with pytest.raises(ResetNeeded):
            call()
    with pytest.raises(ValueError, match="Did you mean 'task'"):
        env.reset(options={"taks": "train/0"})
    with pytest.raises(TypeError, match="snapshot"):
        env.restore({})
    with pytest.raises(TypeError, match="string"):
        env.step(3)


def test_a_task_that_is_taken_off_the_list_is_unknown():
    env = household()
    env.tasks = ["a", "b"]
    TextEnv.check_task(env, "a")
    env.tasks.remove("a")
    TextEnv.check_task(env, "b")
    with pytest.raises(ValueError, match="Unknown task 'a'"):
        TextEnv.check_task(env, "a")
