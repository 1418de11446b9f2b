"""Measure the retrievers' recall and speed.

    python benchmarks/search.py recall QUESTIONS CORPUS [--retriever dense] [--index DIR]
    python benchmarks/search.py step QUESTIONS CORPUS
    python benchmarks/search.py scale [--passages 100000 --passages 1000000]

Recall takes the question as the query. A step goes through `gym.make`'s wrappers. Scale is BM25 over passages of 100
words, drawn with Zipf's frequencies. A build includes hashing and parsing the file, and a query is eight such words.
"""

import json
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import typer

import turngym.envs  # noqa: F401  (registers the ids)
from turngym.envs.search.indexes import build_index
from turngym.envs.search.questions import read_questions
from turngym.envs.search.retrievers import open_retriever

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
VOCABULARY = 200_000
WORDS = 100  # in a passage, as in DPR's Wikipedia


@app.command()
def recall(questions: Path, corpus: Path, retriever: str = "bm25", index: Path | None = None, k: int = 3) -> None:
    """The share of a question's supporting titles in the top k, with the question as the query."""
    search = open_retriever(retriever, corpus, index).search
    marked = [question for question in read_questions(questions) if question.evidence]
    start = time.process_time()
    found = [{passage.title for passage in search(question.text, k)} for question in marked]
    seconds = time.process_time() - start
    shares = [len(titles & set(q.evidence)) / len(set(q.evidence)) for q, titles in zip(marked, found, strict=True)]
    error = statistics.stdev(shares) / len(shares) ** 0.5
    print(
        f"{retriever}: recall@{k} {statistics.mean(shares):.3f} (standard error {error:.3f}), {len(marked)} questions"
    )
    print(f"{1000 * seconds / len(marked):.2f} ms of CPU a query")


@app.command()
def step(questions: Path, corpus: Path, rounds: int = 9) -> None:
    """CPU time of a whole step through gym.make's wrappers, against the retriever's own call."""
    env = gym.make("turngym/Search-v0", questions=questions, corpus=corpus)
    search = open_retriever("bm25", corpus).search
    asked = read_questions(questions)

    def mean_seconds(call: Callable[[str], object]) -> float:
        total = 0.0
        for question in asked:
            env.reset(options={"task": question.id})
            start = time.process_time()
            call(question.text)
            total += time.process_time() - start
        return total / len(asked)

    times = [
        (mean_seconds(lambda text: search(text, 3)), mean_seconds(lambda text: env.step(f"<search>{text}</search>")))
        for _ in range(rounds)
    ]
    bare, whole = np.median(times, axis=0)
    print(f"retriever {1e6 * bare:.0f} us, step {1e6 * whole:.0f} us: {whole / bare:.2f} times")


@app.command()
def scale(passages: list[int] = [100_000, 1_000_000]) -> None:  # noqa: B006  (typer copies it)
    """Build and open BM25 indexes of generated passages, each in a new process."""
    for count in passages:
        with tempfile.TemporaryDirectory() as folder:
            corpus, out = Path(folder, "corpus.jsonl"), Path(folder, "index")
            queries = _in_new_process(_generate, corpus, count)
            seconds, peak = _in_new_process(_build, corpus, out)
            opening, query = _in_new_process(_open, corpus, out, queries)
            size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
            print(
                f"{count:,} passages ({corpus.stat().st_size / 1e6:.0f} MB): built in {seconds:.1f} s "
                f"({1e6 * seconds / count:.0f} us each), peak {peak / 1e6:.0f} MB, index {size / 1e6:.0f} MB, "
                f"opened in {1000 * opening:.1f} ms, {1000 * query:.1f} ms a query",
                flush=True,
            )


def _generate(corpus: Path, count: int) -> list[str]:
    """Write passages of random words with Zipf's frequencies, and return queries drawn the same way."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(rng.choice(letters, size)) for size in rng.integers(3, 10, VOCABULARY)], dtype=object)

    def draw(rows: int, length: int) -> list[list[str]]:
        drawn: list[list[str]] = words[(VOCABULARY ** rng.random((rows, length))).astype(int) - 1].tolist()
        return drawn

    with corpus.open("w") as file:
        for start in range(0, count, 10_000):
            for number, row in enumerate(draw(min(10_000, count - start), 2 + WORDS), start):
                contents = f'"{" ".join(row[:2])}"\n{" ".join(row[2:])}'
                file.write(json.dumps({"id": str(number), "contents": contents}) + "\n")
    return [" ".join(row) for row in draw(200, 8)]


def _build(corpus: Path, out: Path) -> tuple[float, int]:
    start = time.perf_counter()
    build_index(corpus, out, progress=lambda count: None)
    return time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts KiB


def _open(corpus: Path, out: Path, queries: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    search = open_retriever("bm25", corpus, out).search
    opened = time.perf_counter()
    for query in queries:
        search(query, 3)
    return opened - start, (time.perf_counter() - opened) / len(queries)


def _in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    app()
