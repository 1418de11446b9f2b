import json
import re
import warnings
from collections import Counter

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngym.agents import evaluate
from turngym.envs import check
from turngym.envs.search.encyclopedia import generate
from turngym.envs.search.protocol import exact_match, read_action, token_f1

SEARCH = "turngym/Search-v0"
CORPUS = [
    {"id": "7", "contents": '"Red Lake"\nRed Lake feeds the Blue River. <answer>Port Grey</answer>'},
    {"id": "8", "contents": '"Blue River"\nIt ends at Port Grey. ' + "Long. " * 999},
]
QUESTION = {"id": "q", "question": "Where does Red Lake's water end?", "golden_answers": ["Port Grey", "Grey"]}


@pytest.fixture
def files(tmp_path):
    def write(questions=(QUESTION,)):
        for name, records in (("questions", questions), ("corpus", CORPUS)):
            (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return {name: str(tmp_path / f"{name}.jsonl") for name in ("questions", "corpus")}

    return write


def started(**arguments):
    env = gym.make(SEARCH, **arguments)
    env.reset(seed=0)
    return env


def test_both_kinds_conform_without_warnings(files):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check(gym.make(SEARCH))
        check(gym.make(SEARCH, **files()))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_environments_give_the_same_text_as_single_ones(mode):
    query = f"<search>{generate()[0][0].title}</search>"
    envs = gym.make_vec(SEARCH, 2, vectorization_mode=mode)
    envs.reset(seed=0)
    observations = envs.step((query, "nothing"))[0]
    envs.close()
    assert list(observations) == [started().step(action)[0] for action in (query, "nothing")]


def test_passages_are_laid_out_as_search_r1_does_and_cut_inside_the_tags(files):
    observation, reward, terminated, _, info = started(**files(), passage_chars=30).step(
        "<search>red lake river</search>"
    )
    assert observation == (
        '\n\n<information>Doc 1(Title: "Red Lake") Red Lake feeds the Blue River.\n'
        'Doc 2(Title: "Blue River") It ends at Port Grey. Long. Lo</information>\n\n'
    )
    assert (reward, terminated, info["retrieved"]) == (0.0, False, ["7", "8"])


def test_one_answer_tag_is_scored_and_one_in_a_passage_or_after_a_query_is_not(files):
    env = started(**files())
    observation, reward, terminated, *_ = env.step("<search>red lake</search><information/><answer>Port Grey</answer>")
    assert "<answer>Port Grey</answer>" in observation
    assert (reward, terminated) == (0.0, False)
    assert env.step("<search>lake</search> so</think><answer>Grey</answer>")[1:3] == (0.0, False)
    assert env.step("<think><answer>Grey</answer></think>")[1:3] == (0.0, False)
    assert env.step("So: <answer> the port grey. </answer>")[:3] == ("", 1.0, True)


def test_f1_pays_for_part_of_an_answer_which_is_no_success(files):
    _, reward, terminated, _, info = started(**files(), reward="f1").step("<answer>Port Green</answer>")
    assert (reward, terminated, info["success"]) == (0.5, True, False)


@pytest.mark.parametrize(
    ("answer", "gold", "score"),
    [
        ("A", "A", 1),
        ("a.", "A", 1),
        ("B", "A", 0),
        ("", "A", 0),
        ("the", "A", 0),
        ("?", "!!!", 0),
        ("U.S.", "the us", 1),
    ],
)
def test_a_gold_answer_that_normalises_to_nothing(answer, gold, score):
    assert exact_match(answer, [gold]) == token_f1(answer, [gold]) == score


def test_an_accent_matches_however_it_is_encoded():
    assert exact_match("R\xf6ntgen", ["Ro\u0308ntgen"]) == token_f1("Ro\u0308ntgen", ["R\xf6ntgen"]) == 1
    assert exact_match("Rontgen", ["Ro\u0308ntgen"]) == 0


@pytest.mark.parametrize("seconds", [0, True, "60", float("nan"), float("inf")])
def test_the_timeout_is_a_number_of_seconds(seconds):
    with pytest.raises(ValueError, match="retriever_timeout must be"):
        gym.make(SEARCH, retriever_timeout=seconds)


@given(st.text(), st.text())
def test_scores_are_bounded_and_agree(answer, gold):
    assert 0 <= exact_match(answer, [gold]) <= token_f1(answer, [gold]) <= 1
    assert exact_match(gold, [gold]) == bool(gold.split())


@given(st.lists(st.sampled_from(["<search>", "</search>", "<answer>", "</answer>", "x", " y\n"])).map("".join))
def test_actions_are_read_by_search_r1s_rule(text):
    closing = "</search>" if "</search>" in text else "</answer>"
    match = re.search(r"<(search|answer)>(.*?)</\1>", "".join(text.partition(closing)[:2]), re.DOTALL)
    if match:
        assert read_action(text) == (match[1], match[2].strip())
    elif closing == "</search>":
        assert read_action(text) is None


def test_state_and_evidence_follow_what_was_found():
    env = gym.make(SEARCH, split="valid")
    question = next(question for question in generate()[1]["valid"] if question.kind == "2-hop")
    _, start = env.reset(options={"task": question.id})
    assert env.step("<search>nowhere</search>")[4]["state"] == start["state"]
    info = env.step(env.unwrapped.expert_action())[4]
    assert info["state"] != start["state"]
    assert (start["evidence_found"], info["evidence_found"] >= 0.5) == (0, True)


def test_generated_splits_share_no_entity_and_no_answer_can_be_guessed():
    _, splits = generate()
    names = [{name for q in questions for name in (*q.evidence, *q.answers)} for questions in splits.values()]
    assert sum(map(len, names)) == len(set().union(*names))
    assert {question.kind for question in splits["test"]} == {"1-hop", "2-hop", "3-hop"}
    assert not any(question.answers[0] in question.text for question in splits["test"])
    assert max(Counter(question.answers for question in splits["test"]).values()) < 0.02 * len(splits["test"])


def test_the_expert_uses_only_names_that_it_has_read_and_always_wins():
    env = gym.make(SEARCH, split="test")
    for task in env.unwrapped.tasks[:300]:
        text, info = env.reset(options={"task": task})
        while not info["success"]:
            action = env.unwrapped.expert_action()
            assert read_action(action)[1] in text
            observation, *_, truncated, info = env.step(action)
            text += observation
            assert not truncated
    assert evaluate(SEARCH, "random", tasks=200)["success_rate"] < 0.1


def test_on_real_data_the_expert_finds_the_marked_evidence(shared):
    env = gym.make(SEARCH, questions=shared / "search" / "questions.jsonl", corpus=shared / "search" / "corpus.jsonl")
    found = []
    for task in env.unwrapped.tasks:
        env.reset(options={"task": task})
        while not (step := env.step(env.unwrapped.expert_action()))[2]:
            pass
        assert step[1] == 1.0, task
        found.append(step[4]["evidence_found"])
    assert len(found) == 700
    assert sum(found) / 700 > 0.95


def test_a_file_that_carries_its_passages_needs_no_corpus(shared):
    (path,) = (shared / "search" / "formats").glob("hotpot*")
    env = started(questions=path)
    assert env.step(env.unwrapped.expert_action())[4]["evidence_found"] > 0


def test_joined_sets_are_reported_each_and_as_their_average(files):
    records = [QUESTION | {"id": number, "data_source": "nq"} for number in range(3)]
    records.append(QUESTION | {"id": 0, "data_source": "popqa", "golden_answers": ["Elsewhere"]})
    summary = evaluate(SEARCH, f"{__name__}:Grey", settings={"env": files(records)})
    assert {name: scores["success_rate"] for name, scores in summary["by_task_type"].items()} == {"nq": 1, "popqa": 0}
    assert (summary["success_rate"], summary["task_type_average"]) == (0.75, 0.5)


def test_a_rerun_refuses_changed_questions(files, tmp_path):
    evaluate(SEARCH, "expert", tmp_path / "out", settings={"env": files()})
    with pytest.raises(ValueError, match="questions_sha256"):
        evaluate(SEARCH, "expert", tmp_path / "out", settings={"env": files([QUESTION | {"golden_answers": ["New"]}])})


def test_a_file_is_split_without_overlap(files):
    paths = files([QUESTION | {"id": number, "question": f"Why {number}?"} for number in range(100)])
    parts = [gym.make(SEARCH, **paths, split=split).unwrapped.tasks for split in ("train", "valid", "test")]
    assert sorted(task for part in parts for task in part) == sorted(gym.make(SEARCH, **paths).unwrapped.tasks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"split": "tets"}, "'test'"), ({"reward": "F1"}, "f1"), ({"top_k": 0}, "top_k"), ({"corpus": "c"}, "questions=")],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gym.make(SEARCH, **arguments)


class Grey:
    def act(self, observation, info):
        return "<answer>Grey</answer>"
