import os
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import ROOT
from tests.envs.play import finish, household, random_command, solve, won
from turngym.envs.household.generator import generate
from turngym.envs.household.scene import TASK_TYPES
from turngym.envs.household.world import is_won

RECEPTACLES = {"tiny": (3, 5), "small": (6, 10), "medium": (11, 20), "full": (6, 54)}
SIZES = st.sampled_from(list(RECEPTACLES))


@pytest.mark.parametrize("split", ["train", "unseen"])
@pytest.mark.parametrize("size", RECEPTACLES)
def test_tasks_are_solvable_balanced_and_of_their_size(size, split):
    env = household(size=size, split=split, max_turns=200)
    types, counts = Counter(), []
    for task in env.tasks[:300]:
        _, info = env.reset(options={"task": task})
        assert not is_won(env.world)
        types[info["task_type"]] += 1
        counts.append(sum(command.startswith("go to") for command in info["admissible"]))
        turns = finish(env)
        assert won(turns) and all(turn[5]["valid"] for turn in turns)
    assert types == dict.fromkeys(TASK_TYPES, 50)
    fewest, most = RECEPTACLES[size]
    assert fewest <= min(counts) <= fewest * 1.2 and most * 0.85 <= max(counts) <= most


def test_the_default_size_hides_the_target():
    places, kinds, templates = defaultdict(Counter), set(), set()
    for number in range(3000):
        scene = generate("small", "train", number)
        assert max(map(len, scene.contents.values())) <= 3
        kinds.update(scene.kinds[item] for items in scene.contents.values() for item in items)
        templates.add(re.sub(rf"\b({scene.goal.target}|{scene.goal.destination})\b", "_", scene.task_text))
        for place, items in scene.contents.items():
            places[scene.goal.target][place] += any(scene.kinds[item] == scene.goal.target for item in items)
    assert all(max(counts.values()) < 0.4 * counts.total() for counts in places.values())
    assert (len(kinds), len(templates)) == (21, 12)


def test_splits_share_no_game_even_when_rooms_are_tiny():
    def games(split):
        scenes = (generate("tiny", split, number) for number in range(3000))
        return {(scene.goal, tuple(scene.contents.items())) for scene in scenes}

    splits = [games(split) for split in ("train", "valid", "test", "unseen")]
    assert len(set.union(*splits)) == sum(map(len, splits)) > 11_000


def test_unseen_goals_occur_in_no_other_split_of_any_size():
    def goals(*splits):
        return {generate(size, split, n).goal for size in RECEPTACLES for split in splits for n in range(400)}

    assert not goals("unseen") & goals("train", "valid", "test")


def test_task_list():
    tasks = household().tasks
    assert (len(tasks), tasks[-1], tasks[1:3]) == (1_000_000, "train/999999", ["train/1", "train/2"])
    assert "train/999999" in tasks and "train/1000000" not in tasks
    assert len(set(household(split="test").tasks)) == 1000
    assert won(solve(household(split="test"), "test/123456789012"))


def test_task_types_select_from_the_same_tasks():
    env = household(task_types=["two", "heat"])
    resets = [env.reset(options={"task": task}) for task in env.tasks[:4]]
    assert [info["task_type"] for _, info in resets] == ["heat", "two", "heat", "two"]
    assert resets[2] == household().reset(options={"task": env.tasks[2]})
    with pytest.raises(ValueError, match="task_types"):
        env.reset(options={"task": "train/0"})


def test_the_old_wording():
    turns = solve(household(dialect="put"), "train/0")
    assert turns[0][1].startswith("You arrive at loc ")
    assert re.fullmatch(r"put \w+ \d in/on \w+ \d", turns[-1][0]) and won(turns)


def test_nothing_depends_on_the_hash_seed():
    code = "from tests.envs.play import *; print([solve(household(size='full'), f'train/{n}') for n in range(24)])"
    environment = os.environ | {"PYTHONHASHSEED": "12345", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert output.stdout.strip() == str([solve(household(size="full"), f"train/{n}") for n in range(24)])


def state_after(task, *actions):
    env = household()
    _, info = env.reset(options={"task": task})
    for action in actions:
        info = env.step(action)[4]
        assert info["valid"], action
    return info["state"]


def test_state_counts_discoveries_but_not_their_order():
    dresser, shelf, bed = (f"go to {place} 1" for place in ("dresser", "shelf", "bed"))
    assert state_after("train/0", dresser, shelf, bed) == state_after("train/0", shelf, dresser, shelf, bed)
    assert state_after("train/0", shelf, bed) != state_after("train/0", bed)
    assert state_after("train/0", bed) == state_after("train/0", bed, "look", "inventory", "help", "examine bed 1")
    assert state_after("train/0", "go to drawer 1", bed) == state_after("train/0", bed)


def test_state_forgets_the_search_once_the_target_is_in_hand():
    find = ["go to dresser 1", "take pen 1 from dresser 1"]
    assert state_after("train/0", "go to bed 1", *find) == state_after("train/0", *find)
    assert state_after("train/0", *find, "move pen 1 to dresser 1") == state_after("train/0", find[0])


@given(SIZES, st.integers(0, 10**9), st.integers(0, 10**9))
def test_random_play_keeps_the_rules_and_the_expert_recovers(size, number, seed):
    env, rng = household(size=size, max_turns=300), random.Random(seed)
    _, info = env.reset(options={"task": f"train/{number}"})
    objects = sorted(item for items in env.world.contents.values() for item in items)
    offered = {}
    for _ in range(60):
        assert offered.setdefault(info["state"], info["admissible"]) == info["admissible"] == sorted(info["admissible"])
        info = env.step(env.expert_action() if rng.random() < 0.2 else random_command(rng, info))[4]
        assert info["valid"]
        lying = [item for items in env.world.contents.values() for item in items]
        assert sorted(filter(None, [*lying, env.world.held])) == objects
        if info["success"]:
            return
    assert won(finish(env))


@given(SIZES, st.integers(0, 10**9))
def test_the_expert_ignores_what_has_not_been_shown(size, number):
    env = household(size=size)
    env.reset(options={"task": f"train/{number}"})
    ended = False
    while not ended:
        action, real = env.expert_action(), env.world
        shown = {place: items if place in real.searched else () for place, items in real.contents.items()}
        env.world = real._replace(contents=shown, spots=frozenset(), scene=replace(real.scene, contents=shown))
        assert env.expert_action() == action
        env.world = real
        ended = any(env.step(action)[2:4])


def test_the_manuals_first_example_runs():
    code = (ROOT / "docs" / "environments.md").read_text().split("```python\n")[1].split("```")[0]
    names = {}
    exec(code, names)
    assert names["info"]["valid"] and names["env"].unwrapped.snapshot() == names["saved"]
