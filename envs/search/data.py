"""Passages and questions, whatever file they came from."""

from typing import NamedTuple


class Passage(NamedTuple):
    id: str
    title: str  # without the quotes that Search-R1's corpus puts around it; may be empty
    text: str
    quoted: bool = False  # whether the source had those quotes, which Search-R1's layout shows


class Question(NamedTuple):
    id: str  # after "<source>/" if it has a source
    text: str
    answers: tuple[str, ...]
    source: str = ""  # the file's `data_source`
    kind: str = ""  # the file's own type of question, such as "bridge"
    evidence: tuple[str, ...] = ()  # the titles of its supporting passages, in the order of the hops where known
