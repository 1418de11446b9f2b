"""A fictional encyclopedia, and questions of one to three hops about it."""

import random
from functools import cache
from itertools import product
from typing import NamedTuple

from turngym.envs.search.data import Passage, Question


class Relation(NamedTuple):
    noun: str  # as a question names it
    kind: str  # of the entity it leads to
    fact: str  # as a passage states it


RELATIONS = {
    "person": (Relation("birthplace", "town", "was born in"), Relation("employer", "firm", "works for")),
    "firm": (Relation("founder", "person", "was started by"), Relation("seat", "town", "has its offices in")),
    "town": (Relation("mayor", "person", "is governed by"), Relation("oldest firm", "firm", "grew up around")),
}
ASK = {"person": "Who is", "firm": "What is", "town": "Where is"}
WORDS = 40  # a name is one of so many first words and one of so many second words of its kind
SHARES = {"train": 0.8, "valid": 0.1, "test": 0.1}

Links = dict[str, dict[Relation, str]]


@cache
def generate() -> tuple[list[Passage], dict[str, list[Question]]]:
    """Links are drawn at random and stay inside a split, so no fact that training shows helps with another split."""
    rng = random.Random(0)
    names = _names(rng)
    passages: list[Passage] = []
    questions = {}
    start = 0
    for split, share in SHARES.items():
        end = start + round(share * WORDS**2)
        island = {kind: all_names[start:end] for kind, all_names in names.items()}
        links = {
            name: {relation: rng.choice(island[relation.kind]) for relation in RELATIONS[kind]}
            for kind in island
            for name in island[kind]
        }
        for name, facts in links.items():
            first, second = rng.sample([f"{relation.fact} {other}" for relation, other in facts.items()], 2)
            passages.append(Passage(str(len(passages)), name, f"{name} {first} and {second}.", quoted=True))
        questions[split] = _questions(split, links, rng)
        start = end
    return passages, questions


def _names(rng: random.Random) -> dict[str, list[str]]:
    starts = ("b", "br", "d", "dr", "f", "g", "k", "l", "m", "n", "p", "qu", "r", "s", "t", "th", "v", "z")
    endings = ("dok", "lin", "mar", "neth", "por", "rik", "tav", "vun", "wix", "zel")
    words = ["".join(parts).capitalize() for parts in product(starts, "aeiou", endings)]
    unused = iter(rng.sample(words, 2 * WORDS * len(RELATIONS)))
    names = {}
    for kind in RELATIONS:
        firsts, seconds = ([next(unused) for _ in range(WORDS)] for _ in range(2))
        names[kind] = rng.sample([f"{first} {second}" for first in firsts for second in seconds], WORDS**2)
    return names


def _questions(split: str, links: Links, rng: random.Random) -> list[Question]:
    found = []
    for name, hops, first in product(links, (1, 2, 3), (0, 1)):
        path, phrase = [name], name
        for hop in range(hops):
            relation = list(links[path[-1]])[rng.randrange(2) if hop else first]
            path.append(links[path[-1]][relation])
            phrase = f"the {relation.noun} of {phrase}"
        if len(set(path)) == len(path):  # a path that returns to a name could be answered with fewer searches
            found.append((f"{ASK[relation.kind]} {phrase}?", path))
    rng.shuffle(found)
    return [
        Question(f"{split}/{number}", text, (path[-1],), kind=f"{len(path) - 1}-hop", evidence=tuple(path[:-1]))
        for number, (text, path) in enumerate(found)
    ]
