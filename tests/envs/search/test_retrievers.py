import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.envs.search.corpora import ODD_QUERIES, PASSAGES, ids, in_fork, write_corpus
from turngym.envs.search import bm25, retrievers
from turngym.envs.search.data import Passage
from turngym.envs.search.questions import read_questions
from turngym.envs.search.retrievers import memory_index, open_retriever


@pytest.fixture(scope="module")
def small():
    return memory_index(PASSAGES)


def test_words_match_whatever_their_case_accents_and_endings(small):
    assert small.search("ERUPTING volcanoes", 3) == [PASSAGES[1]]
    assert ids(small, "zurich") == ["zurich"]


@pytest.mark.parametrize("query", ODD_QUERIES, ids=ascii)
def test_syntax_is_searched_as_plain_words(small, query):
    assert ids(small, query) == ["etna"]


def test_empty_and_long_queries(small):
    assert [ids(small, query) for query in ("", " \n", "?!", "the", "x" * 100_000)] == [[]] * 5
    assert ids(small, "word " * 100_000 + "lava") == ["etna"]
    assert ids(small, "lava " + " ".join(f"w{n}" for n in range(100_000))) == ["etna"]


@given(st.text(st.characters(exclude_categories=())))
def test_any_string_is_a_query(small, query):
    assert "etna" in ids(small, f"{query} lava", 4)


def test_the_count(small):
    assert len(ids(small, "lava bees cello", 2)) == 2
    assert len(ids(small, "lava bees cello", 10**12)) == 3
    assert ids(memory_index([]), "lava") == []
    with pytest.raises(ValueError, match="at least 1"):
        small.search("lava", 0)


def test_a_passage_comes_back_as_it_went_in():
    odd = Passage("a\udc00", "", 'lava \ud800 "é"\r\n\x00 火山')
    assert memory_index([odd]).search("lava", 1) == [odd]


def test_a_title_finds_its_own_passage_first():
    passages = [
        Passage("river", "Velmora River", "Velmora, Velmora and again Velmora."),
        Passage("town", "Velmora", "A town. " + "It has many streets. " * 100),
        Passage("band", "The The", "A band."),
    ]
    index = memory_index(passages)
    assert [ids(index, passage.title.lower(), 1) for passage in passages] == [["river"], ["town"], ["band"]]


def test_ties_go_by_corpus_order_across_segments(monkeypatch):
    monkeypatch.setattr(bm25, "WRITER_BYTES", 15_000_000)
    # Unique words fill the writer's memory, and the later passages make the larger segments.
    texts = (" ".join(f"w{n}x{i}" if n < 2000 else f"w{i}" for i in range(60)) for n in range(6000))
    index = bm25.write_bm25((Passage(str(n), "", f"red green blue {text}") for n, text in enumerate(texts)), None)
    assert index.searcher().num_segments > 1
    assert ids(bm25.BM25(index), "blue red green") == ["0", "1", "2"]
    assert ids(bm25.BM25(index), "blue w1999x0") == ["1999", "0", "1"]


def test_threads_share_one_retriever(tmp_path):
    corpus = write_corpus(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        opened = list(pool.map(lambda path: open_retriever(corpus=path), [corpus, str(corpus)] * 20))
        found = list(pool.map(lambda passage: opened[0].search(passage.text, 1)[0], PASSAGES * 50))
    assert len(set(opened)) == 1
    assert found == PASSAGES * 50


def test_a_changed_corpus_is_noticed_even_with_the_same_size_and_date(tmp_path):
    corpus = write_corpus(tmp_path)
    old, status = open_retriever(corpus=corpus), corpus.stat()
    corpus.write_text(corpus.read_text().replace("lava", "rock"))
    os.utime(corpus, ns=(status.st_atime_ns, status.st_mtime_ns))
    new = open_retriever(corpus=corpus)
    assert (ids(new, "rock"), ids(new, "lava")) == (["etna"], [])
    assert ids(old, "lava") == ["etna"]  # episodes under way keep their index


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_another_thread_is_opening(tmp_path):
    corpus = write_corpus(tmp_path)
    inherited = open_retriever(corpus=corpus)
    with retrievers._lock:
        found = in_fork(lambda: (ids(inherited, "lava"), ids(open_retriever(corpus=corpus), "hive")))
    assert found == (["etna"], ["bee"])


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({}, ValueError, "needs a `corpus` or an `index`"),
        ({"retriever": "localhost:8000"}, ValueError, "'bm25', 'dense' or a server's"),
        ({"retriever": "http://"}, ValueError, "no host"),
        ({"retriever": "http://127.0.0.1:port"}, ValueError, "not valid"),
        ({"retriever": "http://127.0.0.1", "index": "."}, ValueError, "its own index"),
        ({"corpus": "corpus.jsonl", "encoder": "e5"}, ValueError, "for dense"),
        ({"corpus": "absent.jsonl"}, OSError, "absent.jsonl does not exist"),
        ({"corpus": "."}, OSError, "is not a file"),
        ({"index": "absent"}, OSError, "absent does not exist"),
        ({"index": "."}, ValueError, "is not an index"),
        ({"index": "corpus.jsonl"}, ValueError, "a BM25 index is a folder"),
        ({"retriever": "dense", "index": "corpus.jsonl"}, ValueError, "holds no text"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, arguments, error, cause):
    write_corpus(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=cause):
        open_retriever(**arguments)


def test_only_dense_needs_its_extra(tmp_path):
    script = f"""
import sys
sys.modules.update(faiss=None, torch=None, transformers=None)
from turngym.envs.search.retrievers import open_retriever
corpus = {str(write_corpus(tmp_path))!r}
print(open_retriever("bm25", corpus).search("lava", 1)[0].id)
open_retriever("dense", corpus)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert result.stdout == "etna\n"
    assert "pip install '.[dense]'" in result.stderr


def test_recall_on_real_questions(shared):
    index = open_retriever(corpus=shared / "search" / "corpus.jsonl")
    shares = []
    for question in read_questions(shared / "search" / "questions.jsonl"):
        titles = {passage.title for passage in index.search(question.text, 3)}
        shares.append(len(titles & set(question.evidence)) / len(set(question.evidence)))
    assert sum(shares) / len(shares) >= 0.63
