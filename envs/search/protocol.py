"""Search-R1's protocol (Jin et al., 2025): its tags, its layout of passages and its rule for a right answer."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from turngym.envs.search.data import Passage

TAGS = ("search", "answer")
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def read_action(text: str) -> tuple[str, str] | None:
    """The first whole tag and its content. Whatever follows a query is the model's invention, and never counts."""
    before, end, _ = text.partition("</search>")
    text = before + end
    found = []
    for tag in TAGS:
        start = text.find(f"<{tag}>")
        if start >= 0 and (stop := text.find(f"</{tag}>", start)) >= 0:
            found.append((start, tag, text[start + len(tag) + 2 : stop].strip()))
    return min(found)[1:] if found else None


def show_passages(passages: Iterable[Passage], limit: int) -> str:
    """Each passage is cut by itself, so a long one costs neither the others nor the closing tag."""
    docs = []
    for number, passage in enumerate(passages, 1):
        title = f'"{passage.title[:limit]}"' if passage.quoted else passage.title[:limit]
        docs.append(f"Doc {number}(Title: {title}) {passage.text[:limit]}\n")
    return f"\n\n<information>{''.join(docs).strip()}</information>\n\n"


def exact_match(answer: str, golds: Sequence[str]) -> float:
    words = _words(answer)
    return float(bool(words) and any(words == _words(gold) for gold in golds))


def mentions(text: str, golds: Sequence[str]) -> bool:
    words = f" {' '.join(_words(text))} "
    return any(f" {' '.join(_words(gold))} " in words for gold in golds)


def token_f1(answer: str, golds: Sequence[str]) -> float:
    given = Counter(_words(answer))
    scores = [2 * (given & gold).total() / (given + gold).total() for gold in map(Counter, map(_words, golds)) if gold]
    return max(scores, default=0.0)


def _words(text: str) -> list[str]:
    """A text that would normalise to nothing, such as "A" or "!!!", keeps enough to tell it from the others."""
    text = unicodedata.normalize("NFC", text)  # a file may spell an accented letter as two characters
    bare = text.lower().translate(_PUNCTUATION)
    return _ARTICLES.sub(" ", bare).split() or bare.split() or text.split()
