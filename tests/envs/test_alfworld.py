import gc
import gzip
import json
import os
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.envs.play import alfworld, finish, random_command, solve, won
from turngym.envs.household.gamefile import read_game, read_version


@pytest.fixture(scope="module")
def game_text(alfworld_games):
    return min(alfworld_games.glob("move/valid_seen/pick_clean*/*/game.tw-pddl")).read_text()


def write_game(folder, text, task="task/trial"):
    path = folder / "valid_seen" / task / "game.tw-pddl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_every_transcript_of_the_official_engine(shared, alfworld_games):
    with gzip.open(shared / "alfworld" / "transcripts.jsonl.gz") as lines:
        episodes = [json.loads(line) for line in lines]
    assert len(episodes) == 415
    for episode in episodes:
        split, *task, _ = episode["game"].split("/")
        env = alfworld(alfworld_games / episode["dialect"], split, max_turns=1000)
        observation, info = env.reset(options={"task": "/".join(task)})
        assert {"observation": observation, "admissible": info["admissible"]} == episode["reset"]
        for step in episode["steps"]:
            observation, reward, terminated, _, info = env.step(step["action"])
            assert (observation, info["admissible"]) == (step["observation"], step["admissible"]), episode["game"]
            assert reward == terminated == info["success"] == step["won"]


@pytest.mark.parametrize("dialect", ["move", "put"])
def test_the_expert_wins_valid_unseen(alfworld_games, dialect):
    env = alfworld(alfworld_games / dialect, "valid_unseen")
    assert len(set(env.tasks)) == len(env.tasks) == 134
    assert sum(won(solve(env, task)) for task in env.tasks) >= 0.97 * 134


def test_the_expert_recovers_from_random_play(alfworld_games):
    env, rng = alfworld(alfworld_games / "move", max_turns=200), random.Random(0)
    for task in env.tasks:
        _, info = env.reset(options={"task": task})
        for _ in range(40):
            info = env.step(env.expert_action() if rng.random() < 0.3 else random_command(rng, info))[4]
        scene, held = env.world.scene, env.world.held
        # The real games let you pick up some things that no receptacle takes back.
        trapped = held and not any((scene.kinds[place], scene.kinds[held]) in scene.fits for place in scene.locations)
        assert won(finish(env)) or trapped, task


@pytest.mark.parametrize(("files", "dialect"), [("move", "put"), ("put", "move")])
def test_any_game_plays_in_either_wording(alfworld_games, files, dialect):
    env, native = alfworld(alfworld_games / files, dialect=dialect), alfworld(alfworld_games / dialect)
    assert env.settings["dialect"] == native.settings["dialect"] == dialect
    for task in env.tasks[::10]:
        assert solve(env, task) == solve(native, task)


def test_games_in_threads_equal_games_in_series(alfworld_games):
    def play(index):
        env = alfworld(alfworld_games / "move")
        return solve(env, env.tasks[8 * index])

    read_version.cache_clear()
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(play, range(16))) == list(map(play, range(16)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_thousand_resets_leak_nothing(alfworld_games):
    env = alfworld(alfworld_games / "move")

    def usage_after(resets):
        for index in range(resets):
            env.reset(options={"task": env.tasks[index % len(env.tasks)]})
        gc.collect()
        return sys.getallocatedblocks(), len(list(Path("/proc/self/fd").iterdir())), os.times().children_user

    read_version.cache_clear()
    before, after = usage_after(len(env.tasks)), usage_after(1000)
    assert after[0] - before[0] < 500
    assert after[1] <= before[1] and after[2] == before[2]


def test_unplayable_games_are_left_out_and_counted(alfworld_games, game_text, tmp_path):
    with pytest.raises(ValueError, match="no playable games: all 8"):
        alfworld(alfworld_games / "unplayable", "valid_unseen")
    for path in alfworld_games.glob("unplayable/*/*/*/game.tw-pddl"):
        write_game(tmp_path, path.read_text(), "/".join(path.parts[-3:-1]))
    write_game(tmp_path, game_text)
    write_game(tmp_path, game_text, "pick-AppleSliced/trial")
    env = alfworld(tmp_path)
    assert (list(env.tasks), env.settings["left_out"]) == (["task/trial"], 9)
    assert json.loads(json.dumps(env.settings))["data_dir"] == str(tmp_path)


def test_data_is_found_where_users_keep_it(game_text, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("ALFWORLD_DATA", raising=False)
    write_game(tmp_path / ".cache/alfworld/json_2.1.1", game_text, "cached/trial")
    assert alfworld(None).tasks == ("cached/trial",)

    folder = tmp_path / "my [movable] data"
    write_game(folder / "json_2.1.1", game_text, "named/trial")
    (folder / "json_2.1.2/valid_seen/no_game/trial").mkdir(parents=True)
    monkeypatch.setenv("ALFWORLD_DATA", str(folder))
    for data_dir in (None, "~/my [movable] data", folder / "json_2.1.1", folder / "json_2.1.1/valid_seen"):
        assert alfworld(data_dir).tasks == ("named/trial",)


def test_missing_data_is_explained(game_text, tmp_path):
    with pytest.raises(FileNotFoundError, match=f"{tmp_path} has no ALFWorld games.*turngym data alfworld"):
        alfworld(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        alfworld(tmp_path / "nowhere")
    write_game(tmp_path, game_text)
    with pytest.raises(FileNotFoundError, match="'train', only for: valid_seen"):
        alfworld(tmp_path, "train")
    with pytest.raises(ValueError, match="Did you mean 'valid_seen'"):
        alfworld(tmp_path, "valid-seen")
    with pytest.raises(ValueError, match="Did you mean 'task/trial'"):
        alfworld(tmp_path).reset(options={"task": "task/trail"})


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: "", "not valid JSON"),
        (lambda text: text[:5000], "not valid JSON"),
        (lambda text: b"\x80\x81PK", "not valid JSON"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: "[]", "no 'pddl_domain'"),
        (lambda text: '{"solvable": true}', "no 'pddl_domain'"),
        (lambda text: text.replace("(pickupable ?o)", ""), "domain differs"),
        (lambda text: text.replace("Your task is to", "Do"), "Your task is to"),
        (lambda text: text.replace("move {o} to {r}", "drop {o}"), "wordings"),
        (lambda text: text.replace("(:goal", "(:metric"), "incomplete"),
        (lambda text: text.replace("(:init", "(:init (holdsAny agent1)"), "holdsany agent1"),
        (lambda text: text.replace("(:init", "(:init (inReceptacle a_bar_1 b_bar_1)"), "a_bar_1"),
        (lambda text: re.sub(r"\(atLocation agent1[^)]*\)", "", text), "does not start"),
        (lambda text: "isSliced".join(text.rsplit("isClean", 1)), "six types"),
        (lambda text: "(not (isClean ?o))".join(text.rsplit("(isClean ?o)", 1)), "six types"),
    ],
)
def test_a_broken_file_is_named(game_text, tmp_path, damage, reason):
    path = write_game(tmp_path, damage(game_text))
    with pytest.raises(ValueError, match=f"{re.escape(str(path))} .*{reason}"):
        alfworld(tmp_path).reset()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_again_plays_the_same(game_text, tmp_path, encoding):
    data = {
        key: value.replace("\n", "\r\n") if isinstance(value, str) else value
        for key, value in json.loads(game_text).items()
    }
    write_game(tmp_path / "original", game_text)
    write_game(tmp_path / "saved", json.dumps(data, indent="\t", sort_keys=True).encode(encoding))
    assert solve(alfworld(tmp_path / "saved"), "task/trial") == solve(alfworld(tmp_path / "original"), "task/trial")


def test_a_changed_file_is_read_again(game_text, tmp_path):
    write_game(tmp_path, game_text)
    env = alfworld(tmp_path)
    write_game(tmp_path, game_text.replace("Your task is to: ", "Your task is to: please "))
    assert "please" in env.reset()[0]


@given(st.randoms(use_true_random=False))
def test_a_damaged_problem_is_refused_by_name_or_still_plays(game_text, tmp_path_factory, rng):
    data = json.loads(game_text)
    head, start, body = data["pddl_problem"].partition("(:init")
    words = re.findall(r"[()]|[^\s()]+", body)
    for _ in range(rng.randint(1, 3)):
        words[rng.randrange(len(words))] = rng.choice(["", rng.choice(words)])
    data["pddl_problem"] = f"{head}{start} {' '.join(words)}"
    folder = tmp_path_factory.mktemp("damaged")
    path = write_game(folder, json.dumps(data))
    try:
        read_game(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert all(turn[5]["valid"] for turn in solve(alfworld(folder), "task/trial"))
