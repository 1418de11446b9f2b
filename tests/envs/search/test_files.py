import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngym.envs.search.corpus import read_passages
from turngym.envs.search.data import Passage, Question
from turngym.envs.search.questions import read_questions

SUFFIXES = [".jsonl", ".json", ".csv", ".tsv", ".parquet"]


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return path


def load(path):
    text = path.read_text(encoding="utf-8")
    return json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.split("\n") if line]


def test_the_real_questions_point_into_the_real_corpus(shared):
    questions = read_questions(shared / "search/questions.jsonl")
    passages = list(read_passages(shared / "search/corpus.jsonl"))
    titles = {passage.title for passage in passages}
    assert len(questions) == 700
    assert [passage.id for passage in passages] == [str(number) for number in range(7826)]
    assert all(question.kind and question.evidence and titles.issuperset(question.evidence) for question in questions)


def test_search_r1s_corpus_loses_nothing(shared):
    path = shared / "search/formats/searchr1_corpus.jsonl"
    passages = list(read_passages(path))
    assert all(passage.quoted for passage in passages)
    assert [{"id": p.id, "contents": f'"{p.title}"\n{p.text}'} for p in passages] == load(path)


@pytest.mark.parametrize(("name", "field"), [("flashrag_nq_test", "golden_answers"), ("nq_open_dev_50", "answer")])
def test_real_questions_without_passages(shared, name, field):
    path = shared / f"search/formats/{name}.jsonl"
    expected = [(row["question"], tuple(row[field])) for row in load(path)]
    assert [(question.text, question.answers) for question in read_questions(path)] == expected
    with pytest.raises(ValueError, match="corpus="):
        list(read_passages(path))


@pytest.mark.parametrize(
    ("name", "questions", "passages", "kind"),
    [
        ("hotpotqa_train_20.json", 20, 200, "bridge"),
        ("2wiki_sample.json", 2, 20, "compositional"),
        ("musique_ans_train_20.jsonl", 20, 394, "2hop"),
    ],
)
def test_real_questions_with_their_own_passages(shared, tmp_path, name, questions, passages, kind):
    path = shared / "search/formats" / name
    asked, carried = read_questions(path), list(read_passages(path))
    assert (len(asked), len(carried), asked[0].kind) == (questions, passages, kind)
    assert len({passage.id for passage in carried}) == passages
    titles = {passage.title for passage in carried}
    assert all(question.evidence and titles.issuperset(question.evidence) for question in asked)

    table = save(tmp_path / "reversed.csv", load(path)[::-1])
    assert read_questions(table) == asked[::-1]
    assert set(read_passages(table)) == set(carried)


TITLES, SENTENCES = ["Bo", "Ann"], [["Bo is a cat.", " Bo naps."], ["Ann owns Bo.", "Ann sings."]]
BO = {"idx": 0, "title": "Bo", "paragraph_text": "Bo is a cat. Bo naps.", "is_supporting": True}
ANN = {"idx": 1, "title": "Ann", "paragraph_text": "Ann owns Bo. Ann sings.", "is_supporting": True}
FACTS = {"title": ["Ann", "Ann", "Bo"], "sent_id": [0, 1, 0]}
ANNOTATIONS = {
    "hotpotqa": {"supporting_facts": FACTS, "context": {"title": TITLES, "sentences": SENTENCES}},
    "2wiki": {"supporting_facts": FACTS, "context": {"title": TITLES, "content": SENTENCES}},
    "musique": {"paragraphs": [BO, ANN], "question_decomposition": [{"paragraph_support_idx": n} for n in (1, 0)]},
    "flashrag-musique": {"question_decomposition": [{"support_paragraph": ANN}, {"support_paragraph": BO}]},
}


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize("in_metadata", [False, True])
@pytest.mark.parametrize("layout", ANNOTATIONS)
def test_passages_and_evidence_in_every_layout(tmp_path, layout, in_metadata, suffix):
    fields = ANNOTATIONS[layout] | {"type": "bridge"}
    row = {"question": "What does Ann own?", "answer": "a cat"} | ({"metadata": fields} if in_metadata else fields)
    path = save(tmp_path / f"q{suffix}", [row | {"id": "a"}, row | {"id": "b"}])
    assert read_questions(path)[0] == Question("a", "What does Ann own?", ("a cat",), "", "bridge", ("Ann", "Bo"))
    found = sorted((passage.title, passage.text) for passage in read_passages(path))
    assert found == [("Ann", ANN["paragraph_text"]), ("Bo", BO["paragraph_text"])]


def test_search_r1s_parquet_joins_sets_whose_ids_collide(tmp_path):
    rows = [
        {
            "id": "test_0",
            "question": "who?",
            "golden_answers": ["Ann"],
            "data_source": source,
            "prompt": [{"role": "user", "content": "Answer this: who?"}],
            "reward_model": {"ground_truth": {"target": ["Ann"]}, "style": "rule"},
            "metadata": metadata,
        }
        for source, metadata in [("hotpotqa", ANNOTATIONS["hotpotqa"]), ("nq", None), ("popqa", {"subj": "Ann"})]
    ]
    path = save(tmp_path / "test.parquet", rows)
    assert [(question.id, question.source, question.evidence) for question in read_questions(path)] == [
        ("hotpotqa/test_0", "hotpotqa", ("Ann", "Bo")),
        ("nq/test_0", "nq", ()),
        ("popqa/test_0", "popqa", ()),
    ]
    with pytest.raises(ValueError, match=r"row 2: .*corpus="):
        list(read_passages(path))


@pytest.mark.parametrize(
    ("fields", "answers"),
    [
        ({"answer": 0}, ("0",)),
        ({"Answers": [1969, 2.5, " x ", "", None, "x"]}, ("1969", "2.5", "x")),
        ({"golden_answers": "Paris, France"}, ("Paris, France",)),
        ({"answer": "None"}, ("None",)),
        ({"answer": "Ann", "answer_aliases": ["Annie"]}, ("Ann", "Annie")),
        ({"answers": {"text": ["Ann"], "answer_start": [3]}}, ("Ann",)),
        ({"answer": {"value": "Ann", "aliases": ["Annie", "Ann"]}}, ("Ann", "Annie")),
        ({"reward_model": {"ground_truth": {"target": ["Ann"]}}}, ("Ann",)),
    ],
)
def test_forms_of_an_answer(tmp_path, fields, answers):
    path = save(tmp_path / "q.jsonl", [{"ID": 0, "Question": " who? "} | fields])
    assert read_questions(path) == [Question("0", "who?", answers)]


WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")).map(str.strip).filter(bool)


@given(st.lists(st.tuples(WORDS, st.lists(WORDS, min_size=1, max_size=3, unique=True)), min_size=1, max_size=3))
def test_every_format_gives_the_same_questions(tmp_path_factory, pairs):
    rows = [{"id": n, "question": text, "golden_answers": answers} for n, (text, answers) in enumerate(pairs)]
    expected = [Question(str(n), text, tuple(answers)) for n, (text, answers) in enumerate(pairs)]
    for suffix in SUFFIXES:
        assert read_questions(save(tmp_path_factory.getbasetemp() / f"same{suffix}", rows)) == expected


def test_made_up_ids_are_distinct_and_survive_reordering(tmp_path):
    rows = [{"question": text, "answer": "x"} for text in ["who?", "when?", "who?"]]
    who, when, again = (question.id for question in read_questions(save(tmp_path / "q.jsonl", rows)))
    assert len({who, when, again}) == 3
    assert [question.id for question in read_questions(save(tmp_path / "q.csv", rows[1:]))] == [when, who]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"id": "1", "question": "b", "answer": "y"}, "the id '1' is already used at line 1"),
        ({"question": "b", "answer": []}, "'answer' is empty"),
        ({"question": "b", "answer": [" "]}, "'answer' is empty"),
        ({"question": "b", "reply": "y"}, "no field named 'golden_answers' .* 'question', 'reply'"),
        ({"question": " ", "answer": "y"}, "'question' is empty"),
        ({"question": "b", "answer": [["y"]]}, "should be text or a number"),
        ({"question": "b", "answer": "y", "supporting_facts": [["Ann"]]}, "each entry of 'supporting_facts'"),
    ],
)
def test_no_question_is_dropped_in_silence(tmp_path, second, message):
    path = save(tmp_path / "q.jsonl", [{"id": 1, "question": "a", "answer": "x"}, second])
    with pytest.raises(ValueError, match=f"q.jsonl, line 2: .*{message}"):
        read_questions(path)


def test_empty_files(tmp_path):
    path = save(tmp_path / "q.json", [])
    with pytest.raises(ValueError, match="holds no questions"):
        read_questions(path)
    with pytest.raises(ValueError, match="corpus="):
        list(read_passages(path))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_corpus_keeps_every_position(tmp_path, suffix):
    rows = [{"id": 7, "text": 'The "priest"', "title": "Aaron"}] * 2 + [{"id": 8, "text": None, "title": None}]
    path = save(tmp_path / f"c{suffix}", rows)
    expected = [Passage("7", "Aaron", 'The "priest"')] * 2 + [Passage("8", "", "")]
    assert list(read_passages(path)) == expected
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert list(read_passages(path)) == expected


@pytest.mark.parametrize(
    ("row", "passage"),
    [
        ({"contents": '"Bo"\r\nA cat.\r\nIt naps.'}, Passage("0", "Bo", "A cat.\nIt naps.", True)),
        ({"contents": "Bo\nA cat."}, Passage("0", "Bo", "A cat.")),
        ({"contents": "A cat."}, Passage("0", "", "A cat.")),
        ({"title": "Bo", "contents": '"Bo"\nA cat.'}, Passage("0", "Bo", "A cat.", True)),
        ({"title": "Bo", "contents": "A cat.\nIt naps."}, Passage("0", "Bo", "A cat.\nIt naps.")),
        ({"_id": "d1", "Title": 1984, "Text": "A book."}, Passage("d1", "1984", "A book.")),
    ],
)
def test_forms_of_a_passage(tmp_path, row, passage):
    assert list(read_passages(save(tmp_path / "c.jsonl", [row]))) == [passage]


def test_a_record_that_is_not_a_passage(tmp_path):
    path = save(tmp_path / "c.jsonl", [{"text": "A cat."}, {"words": "A dog."}])
    with pytest.raises(ValueError, match=r"c.jsonl, line 2: no field named 'contents' or 'text'.*'words'"):
        list(read_passages(path))


def test_a_corpus_with_no_text_at_all(tmp_path):
    with pytest.raises(ValueError, match="every passage is empty"):
        list(read_passages(save(tmp_path / "c.csv", [{"title": "Bo", "text": ""}])))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", "Who?,Me\nquestion,answer\nWhy?,So\n", "line 1: this looks like a record"),
        ("q.tsv", 'question\tanswer\n"Weird Al?\t1959\nWho?\tx\nThriller"\tMJ\n', "line 2: a double quote here joins"),
        ("q.jsonl", '{"question": "Which?", "choices": ["x", "y"], "golden_answers": [1]}', "position in 'choices'"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_questions(tmp_path / name)


@pytest.mark.parametrize(("given", "answers"), [("[0, 1]", ("[0, 1]",)), ([{"text": "a"}, {"text": "b"}], ("a", "b"))])
def test_an_interval_is_one_answer_and_squads_list_is_several(tmp_path, given, answers):
    assert read_questions(save(tmp_path / "q.jsonl", [{"question": "Q?", "answers": given}]))[0].answers == answers
