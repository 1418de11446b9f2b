"""Passages and questions, whatever file they came from."""

from typing import NamedTuple


class Passage(NamedTuple):
    id: str
    title: str  # without the quotes that Search-R1's corpus puts around it; may be empty
    text: str
    quoted: bool = False  # whether the source had those quotes, which Search-R1's layout shows

    @classmethod
    def from_contents(cls, id: str, contents: str) -> "Passage":
        """Search-R1's form: the first line is the title, unless it is the only line."""
        line, newline, text = contents.partition("\n")
        if not newline:
            return cls(id, "", contents)
        line = line.strip()
        quoted = len(line) > 1 and line[0] == line[-1] == '"'
        return cls(id, line[1:-1] if quoted else line, text, quoted)

    @property
    def heading(self) -> str:
        """The title as the source wrote it."""
        return f'"{self.title}"' if self.quoted else self.title


class Question(NamedTuple):
    id: str  # after "<source>/" if it has a source
    text: str
    answers: tuple[str, ...]
    source: str = ""  # the file's `data_source`
    kind: str = ""  # the file's own type of question, such as "bridge"
    evidence: tuple[str, ...] = ()  # the titles of its supporting passages, in the order of the hops where known
