"""Passages on disk, read by their position in the corpus."""

import json
import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from turngym.envs.search.data import Passage


def pack(passage: Passage) -> bytes:
    return json.dumps(passage, ensure_ascii=False).encode(errors="surrogatepass")


def unpack(data: bytes) -> Passage:
    return Passage(*json.loads(data))


def storing(passages: Iterable[Passage], folder: Path) -> Iterator[Passage]:
    """Pass the passages on, and write each to the folder on its way."""
    with (folder / "passages.jsonl").open("wb") as records, (folder / "offsets").open("wb") as offsets:
        end = 0
        offsets.write(struct.pack("<Q", end))
        for passage in passages:
            end += records.write(pack(passage) + b"\n")
            offsets.write(struct.pack("<Q", end))
            yield passage


class PassageStore:
    def __init__(self, folder: Path) -> None:
        self._records = _mapped(folder / "passages.jsonl")
        self._offsets = _mapped(folder / "offsets")

    def __len__(self) -> int:
        return len(self._offsets) // 8 - 1

    def __getitem__(self, position: int) -> Passage:
        if not 0 <= position < len(self):
            raise IndexError(f"there is no passage at position {position} of {len(self)}")
        start, end = struct.unpack_from("<QQ", self._offsets, 8 * position)
        return unpack(self._records[start:end])


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
