from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.conftest import missing
from tests.envs.search.corpora import ODD_QUERIES, PASSAGES, document, ids, in_fork, write_corpus
from turngym.envs.search import dense
from turngym.envs.search.indexes import DEFAULT_ENCODER, build_index, read_manifest
from turngym.envs.search.retrievers import open_retriever

# None shares a word with its passage.
QUERIES = {"insects making something sweet": "bee", "Italian magma": "etna", "orchestra music": "cello"}


@pytest.fixture(scope="module")
def loaded():
    try:
        return dense.Encoder(DEFAULT_ENCODER)
    except ValueError as error:
        missing(str(error))


@pytest.fixture
def e5(loaded, monkeypatch):
    """The real model, loaded once for all tests."""
    monkeypatch.setattr(dense, "Encoder", lambda name, device="cpu": loaded)
    return loaded


def write_faiss(folder, vectors, layout="Flat", metric=faiss.METRIC_INNER_PRODUCT):
    index = faiss.index_factory(vectors.shape[1], layout, metric)
    index.train(vectors)
    index.add(vectors)
    faiss.write_index(index, str(folder / "own.index"))
    return folder / "own.index"


def test_it_finds_by_meaning_from_any_thread(e5, tmp_path):
    retriever = open_retriever("dense", write_corpus(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda query: ids(retriever, query)[0], QUERIES)) == list(QUERIES.values())
    assert sorted(retriever.search("lava", 99)) == sorted(PASSAGES)
    assert [ids(retriever, query, 1) for query in [*ODD_QUERIES, "lava " * 100_000]] == [["etna"]] * 9
    assert retriever.search(" ", 3) == []


def test_vectors_follow_e5s_recipe(e5):
    tokenizer, model = AutoTokenizer.from_pretrained(DEFAULT_ENCODER), AutoModel.from_pretrained(DEFAULT_ENCODER)
    texts = ["query: lava", *(f"passage: {document(passage)['contents']}" for passage in PASSAGES)]
    with torch.no_grad():
        means = np.array([model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).numpy() for text in texts])
    ours = np.concatenate([e5.query("lava"), e5.passages(PASSAGES)])
    np.testing.assert_allclose(ours, means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)


def test_prefixes_go_by_the_name():
    assert all(map(dense.is_e5, ["intfloat/multilingual-e5-base", "/m/E5_base", "/models--a--e5-v2/snapshots/0f"]))
    assert not any(map(dense.is_e5, ["sentence-transformers/all-MiniLM-L6-v2", "/models/snapshots/0fe5a"]))


def test_an_index_folder_knows_its_encoder(e5, tmp_path):
    corpus = write_corpus(tmp_path)
    out = build_index(corpus, tmp_path / "index", "dense", "own/e5")
    corpus.unlink()
    assert read_manifest(out).encoder == "own/e5"
    assert ids(open_retriever("dense", index=out), "Italian magma", 1) == ["etna"]
    with pytest.raises(ValueError, match="built with the encoder own/e5, not other"):
        open_retriever("dense", index=out, encoder="other")


@pytest.mark.parametrize(
    ("layout", "metric"),
    [
        ("Flat", faiss.METRIC_INNER_PRODUCT),
        ("Flat", faiss.METRIC_L2),
        ("HNSW8", faiss.METRIC_L2),
        ("IVF1,Flat", faiss.METRIC_L2),
    ],
)
def test_a_users_own_faiss_file(e5, tmp_path, layout, metric):
    own = write_faiss(tmp_path, e5.passages(PASSAGES), layout, metric)
    retriever = open_retriever("dense", write_corpus(tmp_path), own)
    assert [ids(retriever, query)[0] for query in QUERIES] == list(QUERIES.values())


def test_an_approximate_index_may_find_fewer(e5, tmp_path):
    own = write_faiss(tmp_path, e5.passages(PASSAGES), "IVF4,Flat")
    assert ids(open_retriever("dense", write_corpus(tmp_path), own), "Italian magma") == ["etna"]


def test_ties_go_by_corpus_order(e5, tmp_path):
    copies = [PASSAGES[1]._replace(id=str(n)) for n in range(200)]
    own = write_faiss(tmp_path, e5.passages(copies[:1]).repeat(200, axis=0))
    assert ids(open_retriever("dense", write_corpus(tmp_path, copies), own), "lava") == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("shape", "cause"), [((5, 384), "has 5 vectors, but .* has 4 passages"), ((4, 768), "768 dimensions, .* gives 384")]
)
def test_a_faiss_file_must_fit(e5, tmp_path, shape, cause):
    with pytest.raises(ValueError, match=cause):
        open_retriever("dense", write_corpus(tmp_path), write_faiss(tmp_path, np.ones(shape, dtype=np.float32)))


def test_not_a_faiss_file_and_not_a_model(tmp_path):
    corpus = write_corpus(tmp_path)
    with pytest.raises(ValueError, match="as a faiss index"):
        open_retriever("dense", corpus, corpus)
    with pytest.raises(ValueError, match="cannot load the encoder"):
        open_retriever("dense", corpus, encoder=str(tmp_path))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_after_torch_has_used_threads(e5, tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        retriever = open_retriever("dense", write_corpus(tmp_path))
        assert in_fork(lambda: ids(retriever, "Italian magma", 1)) == ["etna"]
    finally:
        torch.set_num_threads(threads)
