"""Lay turns out as rows of ids, each turn after exactly the context it was sampled from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from turngym.agents.records import Group, Tokens, Turn


@dataclass(slots=True)
class Target:
    """One token of a row that the loss covers."""

    position: int
    allowed: list[int] | None
    temperature: float
    logprob: float  # when it was sampled
    advantage: float
    weight: float
    reference: float = 0.0  # its log-probability under the reference weights, once annotated


@dataclass(slots=True)
class Row:
    ids: list[int] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)


def pack(groups: Iterable[Group]) -> list[Row]:
    """A row for each stretch of an episode whose context only grows. Episodes that ended in a fault give none."""
    rows = []
    for group in groups:
        for episode in group.scored:
            row = Row()
            rows.append(row)
            for turn in group.path(episode):
                if turn.tokens is None:
                    continue
                if turn.tokens.kept < len(row.ids):
                    row = Row(row.ids[: turn.tokens.kept])
                    rows.append(row)
                _add(row, turn, turn.tokens)
    return [row for row in rows if row.targets]


def _add(row: Row, turn: Turn, tokens: Tokens) -> None:
    row.ids += tokens.added
    advantage = 1.0 if turn.credit is None else turn.credit
    for index, logprob in enumerate(tokens.logprobs):
        allowed = tokens.allowed[index] if tokens.allowed else None
        if allowed is None or len(allowed) > 1:  # a forced token was no decision
            position = len(row.ids) + index
            row.targets.append(Target(position, allowed, tokens.temperature, logprob, advantage, turn.weight))
    row.ids += tokens.sampled
