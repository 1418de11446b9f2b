"""Opening a retriever. All environments of a process that ask for the same one share it."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from turngym.envs.search import indexes
from turngym.envs.search.bm25 import BM25, open_bm25, write_bm25
from turngym.envs.search.data import Passage
from turngym.envs.search.ranking import Retriever
from turngym.envs.search.store import PassageStore

_opened: dict[tuple[object, ...], tuple[list[list[int] | None], Retriever]] = {}
_lock = threading.Lock()


def open_retriever(
    retriever: str = "bm25",
    corpus: str | os.PathLike[str] | None = None,
    index: str | os.PathLike[str] | None = None,
    encoder: str | None = None,
    timeout: float = 60.0,
) -> Retriever:
    """`retriever` is "bm25", "dense" or a server's URL. `index` is a folder from `turngym index`, or a faiss file."""
    corpus_path, index_path = (Path(path).expanduser().absolute() if path else None for path in (corpus, index))
    encoder = indexes.encoder_name(os.fspath(encoder)) if encoder else None
    key = (retriever, corpus_path, index_path, encoder, timeout)
    with _lock:
        stamps = [_stamp(corpus_path), _stamp(index_path)]
        if key not in _opened or _opened[key][0] != stamps:
            _opened[key] = stamps, _open(retriever, corpus_path, index_path, encoder, timeout)
        return _opened[key][1]


def fingerprint(path: str | os.PathLike[str]) -> str:
    """Tells one content of a file, or of an index folder, from another."""
    path = Path(path).expanduser().absolute()
    return (indexes.read_manifest(path).sha256 if path.is_dir() else indexes.digest(path))[:16]


def memory_index(passages: Iterable[Passage]) -> Retriever:
    """The same BM25, with nothing on disk."""
    return BM25(write_bm25(passages, None))


def _open(retriever: str, corpus: Path | None, index: Path | None, encoder: str | None, timeout: float) -> Retriever:
    if isinstance(retriever, str) and retriever.lower().startswith(("http://", "https://")):
        if index or encoder:
            raise ValueError("a retrieval server has its own index and encoder: leave out `index` and `encoder`")
        from turngym.envs.search.remote import Remote

        return Remote(retriever, timeout)
    if retriever not in ("bm25", "dense"):
        raise ValueError(f"the retriever must be 'bm25', 'dense' or a server's http(s) URL, not {retriever!r}")
    if encoder and retriever != "dense":
        raise ValueError("an encoder is for dense retrieval: set the retriever to 'dense', or leave the encoder out")
    if index is None:
        if corpus is None:
            raise ValueError(f"the {retriever} retriever needs a `corpus` or an `index`")
        return _open_folder(indexes.build_index(corpus, None, retriever, encoder), retriever, None, encoder)
    if not index.exists():
        raise FileNotFoundError(f"the index {index} does not exist. Make one with `turngym index CORPUS --out DIR`")
    if index.is_dir():
        return _open_folder(index, retriever, corpus, encoder)
    if retriever != "dense":
        raise ValueError(f"{index} is a file, and a BM25 index is a folder. For faiss, set the retriever to 'dense'")
    if corpus is None:
        raise ValueError(f"a faiss file holds no text: give the `corpus` that {index} was made from")
    return _open_faiss(index, corpus, encoder or indexes.DEFAULT_ENCODER)


def _open_folder(folder: Path, retriever: str, corpus: Path | None, encoder: str | None) -> Retriever:
    while True:
        before = _stamp(folder)
        try:
            return _open_data(folder, retriever, corpus, encoder)
        except (ValueError, OSError):
            if _stamp(folder) == before:  # otherwise a build replaced the index just now
                raise


def _open_data(folder: Path, retriever: str, corpus: Path | None, encoder: str | None) -> Retriever:
    manifest = indexes.read_manifest(folder)
    data = folder / manifest.data
    if manifest.kind != retriever:
        raise ValueError(f"{folder} is a {manifest.kind} index, but the retriever is {retriever!r}")
    if encoder and encoder != manifest.encoder:
        raise ValueError(f"{folder} was built with the encoder {manifest.encoder}, not {encoder}")
    if corpus and indexes.digest(corpus) != manifest.sha256:
        raise ValueError(
            f"{folder} was not built from {corpus} as it is now. Run `turngym index` again, or leave the corpus out"
        )
    if manifest.encoder is None:
        try:
            return open_bm25(data)
        except ValueError as error:
            raise ValueError(f"cannot open the index in {folder}: {error}. Remove it and build it again") from None
    from turngym.envs.search import dense

    vectors = dense.read_vectors(data / dense.VECTORS)
    return dense.Dense(vectors, PassageStore(data), dense.encoder_for(vectors, manifest.encoder))


def _open_faiss(index: Path, corpus: Path, encoder: str) -> Retriever:
    from turngym.envs.search import dense

    vectors = dense.read_vectors(index)
    model = dense.encoder_for(vectors, encoder)  # a mistake here shows before a long reading of the corpus
    folder = indexes.build_index(corpus, kind="passages")
    passages = PassageStore(folder / indexes.read_manifest(folder).data)
    if len(passages) != vectors.ntotal:
        raise ValueError(f"{index} has {vectors.ntotal} vectors, but {corpus} has {len(passages)} passages")
    return dense.Dense(vectors, passages, model)


def _stamp(path: Path | None) -> list[int] | None:
    try:
        return indexes.stamp(path / indexes.MANIFEST if path.is_dir() else path) if path else None
    except OSError:
        return None


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()  # the thread that held it did not come along


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
