"""A Gymnasium space of any text. The stock `Text` space lists its characters, and so rejects prose."""

import multiprocessing
import string
from collections.abc import Sequence
from typing import Any, overload

from gymnasium import Space
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

SAMPLE_ALPHABET = string.ascii_letters + string.digits + " .,<>/\néß中🙂"
HEADER_BYTES = 8


class UnicodeText(Space[str]):
    """Any string of at most `max_length` characters."""

    def __init__(self, max_length: int = 100_000, seed: int | None = None) -> None:
        if max_length < 1:
            raise ValueError(f"max_length must be at least 1, not {max_length}.")
        self.max_length = max_length
        super().__init__(seed=seed)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is not None or probability is not None:
            raise ValueError("UnicodeText cannot sample with a mask or probabilities.")
        length = self.np_random.integers(min(self.max_length, 32)) + 1
        return "".join(SAMPLE_ALPHABET[index] for index in self.np_random.integers(len(SAMPLE_ALPHABET), size=length))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnicodeText) and other.max_length == self.max_length

    def __repr__(self) -> str:
        return f"UnicodeText({self.max_length})"


class SharedTexts(Sequence[str]):
    """A live view of the texts in an async vector environment's shared memory: each a byte count, then UTF-8."""

    def __init__(self, space: UnicodeText, memory: Any) -> None:
        self.memory = memory
        self.slot_bytes = slot_bytes(space)

    def __len__(self) -> int:
        return len(self.memory) // self.slot_bytes

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return tuple(self)[index]
        start = range(len(self))[index] * self.slot_bytes + HEADER_BYTES
        size = int.from_bytes(self.memory[start - HEADER_BYTES : start])
        return bytes(self.memory[start : start + size]).decode(errors="surrogatepass")

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[str, ...]:
        """The vector environment copies its view before returning it: give what a synchronous one gives."""
        return tuple(self)


def slot_bytes(space: UnicodeText) -> int:
    return HEADER_BYTES + 4 * space.max_length


@create_shared_memory.register(UnicodeText)
def _create(space: UnicodeText, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return ctx.RawArray("c", n * slot_bytes(space))


@read_from_shared_memory.register(UnicodeText)
def _read(space: UnicodeText, shared_memory: Any, n: int = 1) -> SharedTexts:
    return SharedTexts(space, shared_memory)


@write_to_shared_memory.register(UnicodeText)
def _write(space: UnicodeText, index: int, value: str, shared_memory: Any) -> None:
    if len(value) > space.max_length:
        raise ValueError(f"An observation of {len(value)} characters does not fit {space}: raise its max_length.")
    text = value.encode(errors="surrogatepass")
    start = index * slot_bytes(space)
    shared_memory[start : start + HEADER_BYTES + len(text)] = len(text).to_bytes(HEADER_BYTES) + text
