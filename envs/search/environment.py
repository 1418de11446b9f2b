"""Answer a question by searching."""

import os
import random
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from turngym.envs.base import TextEnv
from turngym.envs.data.splits import SPLITS, in_split
from turngym.envs.digests import digest
from turngym.envs.search import encyclopedia, protocol
from turngym.envs.search.data import Passage, Question
from turngym.envs.search.questions import read_questions
from turngym.envs.search.ranking import Retriever
from turngym.envs.search.retrievers import fingerprint, memory_index, open_retriever
from turngym.envs.tools import Tool
from turngym.envs.validation import require_count, require_known, require_seconds

INSTRUCTIONS = (
    "Answer the question below. To look something up, write <search>your query</search>, and passages come back "
    "between <information> and </information>. You may search several times, and think between <think> and </think>. "
    "When you know, give the answer alone, in a few words, as <answer>your answer</answer>.\n\nQuestion:"
)
INVALID = "That was neither a search nor an answer. Write <search>your query</search> or <answer>your answer</answer>."
TOOLS = (
    Tool(
        name="search",
        description="Look up passages.",
        arguments={"query": "What to look for."},
        action="<search>{query}</search>",
    ),
    Tool(
        name="answer",
        description="Give the final answer, which ends the episode.",
        arguments={"answer": "The answer alone, in a few words."},
        action="<answer>{answer}</answer>",
    ),
)
REWARDS = {"em": protocol.exact_match, "f1": protocol.token_f1}
_NAME = re.compile(r"\b[A-Z]\w+(?: [A-Z]\w+)+")

File = str | os.PathLike[str] | None


class Research(NamedTuple):
    question: Question
    queries: frozenset[str] = frozenset()
    seen: frozenset[str] = frozenset()  # passage ids
    found: frozenset[str] = frozenset()  # titles of the evidence
    latest: tuple[Passage, ...] = ()  # of this turn
    sighted: bool = False  # a passage held the answer; kept only where no evidence is marked
    answered: bool = False


class Search(TextEnv):
    action_tags = protocol.TAGS
    action_tools = TOOLS
    world: Research

    def __init__(
        self,
        questions: File = None,
        corpus: File = None,
        *,
        split: str | None = None,
        retriever: str = "bm25",
        index: File = None,
        encoder: str | None = None,
        retriever_timeout: float = 60.0,
        top_k: int = 3,
        passage_chars: int = 2000,
        reward: str = "em",
        max_turns: int = 6,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(max_turns, render_mode)
        self.split = split or ("train" if questions is None else "all")
        require_known("split", self.split, SPLITS)
        require_known("reward", reward, REWARDS)
        require_count("top_k", top_k)
        require_count("passage_chars", passage_chars)
        require_seconds("retriever_timeout", retriever_timeout)
        self._top_k, self._passage_chars, self._reward = top_k, passage_chars, REWARDS[reward]
        if re.search("[@?]", str(retriever)):
            raise ValueError("Runs record the retriever's URL, so it may hold no secret: set TURNGYM_RETRIEVER_KEY.")
        self._fingerprints: dict[str, str] = {}
        if questions is None:
            if corpus or index or encoder or retriever != "bm25":
                raise ValueError("A corpus, an index or a retriever of your own needs questions= as well.")
            self._questions, self.tasks = _generated_questions(self.split)
            self._retriever = _generated_index()
            self.blocking = False
            return
        path = Path(questions).expanduser().resolve()
        status = path.stat()
        self._questions, self.tasks = _file_questions(path, self.split, (status.st_mtime_ns, status.st_size))
        if corpus is None and retriever in ("bm25", "dense") and (index is None or Path(index).expanduser().is_file()):
            corpus = path  # it may carry its own passages
        self._retriever = open_retriever(retriever, corpus, index, encoder, retriever_timeout)
        # A faiss file is too large to hash, and its corpus stands for it. A server's corpus is not ours to read.
        passages = index if index and Path(index).expanduser().is_dir() else corpus
        files = {"questions_sha256": path, "passages_sha256": passages if retriever in ("bm25", "dense") else None}
        self._fingerprints = {name: fingerprint(file) for name, file in files.items() if file}

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"split": self.split} | self._fingerprints

    def check_task(self, task: str) -> None:
        require_known("task", task, self._questions)

    def start(self, task: str) -> str:
        self.world = Research(self._questions[task])
        return f"{INSTRUCTIONS} {self.world.question.text}"

    def parse(self, reply: str) -> str:
        return protocol.without_reasoning(reply)

    def act(self, action: str) -> TextEnv.Outcome:
        world = self.world
        match protocol.read_action(action):
            case ("search", query):
                passages = tuple(self._retriever.search(query, self._top_k))
                titles = {passage.title.casefold() for passage in passages}
                found = world.found.union(title for title in world.question.evidence if title.casefold() in titles)
                seen = world.seen.union(passage.id for passage in passages)
                texts = (f"{passage.title} {passage.text}" for passage in passages if not world.question.evidence)
                sighted = world.sighted or any(protocol.mentions(text, world.question.answers) for text in texts)
                self.world = Research(world.question, world.queries | {query}, seen, found, passages, sighted)
                return self.Outcome(protocol.show_passages(passages, self._passage_chars))
            case ("answer", answer):
                self.world = world._replace(latest=(), answered=True)
                right = bool(protocol.exact_match(answer, world.question.answers))
                reward = self._reward(answer, world.question.answers)
                return self.Outcome("", success=right, failure=not right, reward=reward)
        self.world = world._replace(latest=())
        return self.Outcome(INVALID, valid=False)

    def state(self) -> str:
        world = self.world
        # Where the evidence is marked, other passages do not bear on the task, so searches that differ in them merge.
        facts = (world.question.id, sorted(world.found if world.question.evidence else world.seen), world.answered)
        return digest(ascii(facts))

    def progress(self) -> float:
        """Each piece of evidence is one step, and the right answer is the last."""
        world = self.world
        return (len(world.found) + world.sighted) / (len(set(world.question.evidence) or {""}) + 1)

    def gold_action(self) -> str:
        return f"<answer>{protocol.as_content(self.world.question.answers[0])}</answer>"

    def task_type(self) -> str:
        return self.world.question.source or self.world.question.kind or "default"

    def extra_info(self) -> dict[str, Any]:
        world = self.world
        info: dict[str, Any] = {"retrieved": [passage.id for passage in world.latest]}
        if world.question.evidence:
            info["evidence_found"] = len(world.found) / len(set(world.question.evidence))
        return info

    def expert_action(self) -> str:
        """Search for each piece of evidence that is still missing, and keep a turn for the answer."""
        turns_left, world = self.max_turns - self._started().turns, self.world
        wanted = [title for title in world.question.evidence or [world.question.text] if title not in world.found]
        query = next((query for query in map(protocol.as_content, wanted) if query not in world.queries), None)
        if query is None or turns_left <= 1:
            return self.gold_action()
        return f"<search>{query}</search>"

    def random_action(self, rng: random.Random) -> str:
        """Search for, or answer with, a name from the latest passages, or else from the question."""
        question = self.world.question.text
        text = " . ".join(f"{passage.title} . {passage.text}" for passage in self.world.latest) or question
        tag = rng.choice(protocol.TAGS)
        return f"<{tag}>{protocol.as_content(rng.choice(_NAME.findall(text) or question.split() or ['']))}</{tag}>"

    def copy_world(self, world: Research) -> Research:
        return world


Listing = tuple[dict[str, Question], Sequence[str]]


def _listing(questions: Sequence[Question]) -> Listing:
    return {question.id: question for question in questions}, tuple(question.id for question in questions)


@cache
def _generated_questions(split: str) -> Listing:
    _, splits = encyclopedia.generate()
    return _listing([question for name in splits if split in (name, "all") for question in splits[name]])


@cache
def _generated_index() -> Retriever:
    return memory_index(encyclopedia.generate()[0])


@lru_cache(8)
def _file_questions(path: Path, split: str, version: tuple[int, int]) -> Listing:
    """Shared by all instances. `version` makes a changed file be read again."""
    # By its text, so that a question that is there twice cannot be on both sides.
    questions = [question for question in read_questions(path) if in_split(split, ascii(question.text))]
    if not questions:
        raise ValueError(f"{path} has no question in the split {split!r}; split='all' takes the whole file.")
    return _listing(questions)
