"""What every retriever does alike: take any string, and order ties the same way."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from turngym.envs.search.data import Passage

Hit = TypeVar("Hit")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ROUNDING = 1e-6  # scores are float32 sums, so equal passages can differ by this share


class Retriever(Protocol):
    def search(self, query: str, k: int) -> list[Passage]:
        """Up to k passages, the best first. Safe from threads. Any string is a query; a fault raises."""


def encodable(text: str) -> str:
    """The text without lone surrogates, which no library takes."""
    return text if text.isascii() else _SURROGATE.sub(" ", text)


def best(
    fetch: Callable[[int], Sequence[tuple[float, Hit]]],
    positions: Callable[[list[Hit]], list[int]],
    k: int,
) -> list[Hit]:
    """The top k, with ties in corpus order. `fetch(n)` gives the top n, but breaks ties as it likes."""
    limit = k + 8
    scored = fetch(limit)
    while len(scored) == limit and _tied(scored[k - 1][0], scored[-1][0]):
        limit *= 8
        scored = fetch(limit)
    hits: list[Hit] = []
    while len(hits) < min(k, len(scored)):
        start = end = len(hits)
        while end + 1 < len(scored) and _tied(scored[start][0], scored[end + 1][0]):
            end += 1
        tie = [hit for _, hit in scored[start : end + 1]]
        if len(tie) > 1:
            tie = [tie[i] for i in sorted(range(len(tie)), key=positions(tie).__getitem__)]
        hits += tie
    return hits[:k]


def _tied(higher: float, lower: float) -> bool:
    return higher - lower <= _ROUNDING * abs(higher)
