"""Index folders: building them safely, checking them, and the cache.

A folder holds a manifest that names one data folder beside it. A build fills a new data folder and then renames a
new manifest over the old, so a reader finds either the old index or the new one, whole.
"""

import hashlib
import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from turngym.envs.search.bm25 import write_bm25
from turngym.envs.search.corpus import read_passages
from turngym.envs.search.data import Passage
from turngym.envs.search.store import storing
from turngym.sandbox.base import cache_folder

VERSION = 1  # raise it when the same corpus would give another index
MANIFEST = "turngym-index.json"
DEFAULT_ENCODER = "intfloat/e5-small-v2"
LOG_SECONDS = 15
_LOCK = "turngym-index.lock"
_DATA = "turngym-index-data-"

Progress = Callable[[int], None]  # hears how many passages have been read


class Manifest(BaseModel, frozen=True):
    version: int
    kind: str  # "bm25", "dense", or "passages" for those of a user's own faiss file
    encoder: str | None
    corpus: str
    sha256: str
    passages: int
    data: str
    sizes: dict[str, int]


def build_index(
    corpus: Path,
    out: Path | None = None,
    kind: str = "bm25",
    encoder: str | None = None,
    progress: Progress | None = None,
) -> Path:
    """Make `out`, or else a folder in the cache, an index of the corpus, unless it is one already."""
    encoder = encoder_name(encoder or DEFAULT_ENCODER) if kind == "dense" else None
    sha256 = digest(corpus)
    folder = out or cache_folder() / "indexes" / f"{kind}-{_key(VERSION, corpus.resolve(), encoder)}"
    if _is_current(folder, kind, encoder, sha256):
        return folder
    _claim(folder)
    with FileLock(folder / _LOCK):
        if not _is_current(folder, kind, encoder, sha256):  # another process may have built it meanwhile
            _build(corpus, folder, kind, encoder, sha256, progress or _log_progress(corpus))
    return folder


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        cause = "its build has not finished" if (folder / _LOCK).exists() else f"it has no {MANIFEST}"
        raise ValueError(f"{folder} is not an index: {cause}. Make one with `turngym index CORPUS --out DIR`")
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields["version"])
    except (ValueError, KeyError, TypeError):
        raise damaged(folder, f"{MANIFEST} cannot be read") from None
    if version > VERSION:
        raise NewerFormat(f"{folder} has index format {version}, and this turngym reads {VERSION}. Upgrade turngym")
    if version < VERSION:
        raise ValueError(f"{folder} has the old index format {version}. Run `turngym index` again")
    try:
        manifest = Manifest.model_validate(fields)
    except ValidationError:
        raise damaged(folder, f"{MANIFEST} is incomplete") from None
    for name, size in manifest.sizes.items():
        file = folder / manifest.data / name
        if not file.is_file() or file.stat().st_size != size:
            raise damaged(folder, f"{name} is missing or has changed size")
    return manifest


class NewerFormat(ValueError):
    """An index that a later turngym made. It is neither read nor overwritten."""


def damaged(folder: Path, cause: str) -> ValueError:
    return ValueError(f"the index in {folder} is damaged: {cause}. Run `turngym index` again")


def encoder_name(encoder: str) -> str:
    """A model's name as it is, and a folder's full path, which holds from any working directory."""
    path = Path(encoder).expanduser()
    return str(path.absolute()) if path.is_dir() else encoder


def stamp(path: Path) -> list[int]:
    """Changes whenever the file is written or replaced, even by a tool that keeps its date."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def digest(corpus: Path) -> str:
    """The file's SHA-256, remembered for as long as its stamp stays the same."""
    if not corpus.is_file():
        raise FileNotFoundError(f"the corpus {corpus} {'is not a file' if corpus.exists() else 'does not exist'}")
    now = stamp(corpus)
    note = cache_folder() / "digests" / f"{_key(corpus.resolve())}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        known = json.loads(note.read_bytes())
        if known["stamp"] == now:
            return str(known["sha256"])
    with corpus.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):  # a lost or torn note only costs another reading
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps({"stamp": now, "sha256": sha256}))
    return sha256


def _is_current(folder: Path, kind: str, encoder: str | None, sha256: str) -> bool:
    try:
        manifest = read_manifest(folder)
    except NewerFormat:
        raise
    except (ValueError, FileNotFoundError):
        return False
    return (manifest.kind, manifest.encoder, manifest.sha256) == (kind, encoder, sha256)


def _claim(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. An index needs a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    if names and not any(name in (MANIFEST, _LOCK) or name.startswith(_DATA) for name in names):
        raise ValueError(f"{folder} has other files in it. An index needs a new or empty folder")


def _build(corpus: Path, folder: Path, kind: str, encoder: str | None, sha256: str, progress: Progress) -> None:
    _sweep(folder)
    data = folder / f"{_DATA}{uuid.uuid4().hex[:12]}"
    count = 0

    def passages() -> Iterator[Passage]:
        nonlocal count
        for passage in read_passages(corpus):
            yield passage
            count += 1
            if count % 256 == 0:
                progress(count)

    try:
        data.mkdir()
        _write(passages(), data, kind, encoder)
        if digest(corpus) != sha256:
            raise OSError(f"{corpus} changed while it was being indexed. Try again")
        progress(count)
        manifest = Manifest(
            version=VERSION,
            kind=kind,
            encoder=encoder,
            corpus=corpus.name,
            sha256=sha256,
            passages=count,
            data=data.name,
            sizes={file.name: file.stat().st_size for file in sorted(data.glob("[!.]*"))},
        )
        (data / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        for file in data.iterdir():
            shutil.copymode(data / MANIFEST, file)  # tantivy makes some files private, whatever the umask
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        (data / MANIFEST).replace(folder / MANIFEST)
    finally:
        _sweep(folder)


def _write(passages: Iterator[Passage], data: Path, kind: str, encoder: str | None) -> None:
    if kind == "bm25":
        write_bm25(passages, data)
    elif encoder:
        from turngym.envs.search.dense import write_vectors

        write_vectors(storing(passages, data), data, encoder)
    else:
        for _ in storing(passages, data):
            pass


def _sweep(folder: Path) -> None:
    """Remove the data of earlier and killed builds. A process that has it open keeps its mapped files."""
    try:
        live = json.loads((folder / MANIFEST).read_bytes())["data"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        live = None
    for data in folder.glob(f"{_DATA}*"):
        if data.name != live:
            shutil.rmtree(data, ignore_errors=True)


def _log_progress(corpus: Path) -> Progress:
    """Silent for a quick build. A long one must not look like a hang."""
    logged = time.monotonic()

    def log(count: int) -> None:
        nonlocal logged
        if time.monotonic() > logged + LOG_SECONDS:
            logged = time.monotonic()
            logging.getLogger(__name__).warning("Indexing %s for its first use: %d passages so far", corpus, count)

    return log


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii([str(part) for part in parts]).encode()).hexdigest()[:20]
