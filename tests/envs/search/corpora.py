"""Small corpora for the tests of the retrievers."""

import json
import multiprocessing

from turngym.envs.search.data import Passage

PASSAGES = [
    Passage("bee", "Honey bee", "Bees gather nectar from flowers and store it in the hive.", True),
    Passage("etna", "Mount Etna", "A volcano on Sicily that erupts often, with flows of lava.", True),
    Passage("cello", "Cello", "A bowed instrument with four strings, played seated.", True),
    Passage("zurich", "Zürich", "The largest city of Switzerland lies on a lake.", True),
]
ODD_QUERIES = ['"lava', "title:lava", "[lava TO *]", "lava AND nothing", "-lava", "(lava^", "lava\x00\ud800", "lava\\"]


def document(passage):
    return {"id": passage.id, "contents": f'"{passage.title}"\n{passage.text}'}


def write_corpus(folder, passages=PASSAGES, name="corpus.jsonl"):
    (folder / name).write_text("".join(json.dumps(document(passage)) + "\n" for passage in passages))
    return folder / name


def ids(retriever, query, k=3):
    return [passage.id for passage in retriever.search(query, k)]


def in_fork(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()
