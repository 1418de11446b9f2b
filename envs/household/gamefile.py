"""Read ALFWorld's game.tw-pddl files. The rules are not interpreted, only checked to be the ones the engine has."""

import json
import re
from collections import Counter, defaultdict
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from turngym.envs.household.scene import Goal, Scene

PARTS = ("pddl_domain", "grammar", "pddl_problem")
# ALFWorld's domain without comments and white space, before and after version 0.4 added `help`.
DOMAIN_DIGESTS = ("4c70787d391c88d2", "abd977daed3ce87d")
PUT_TEMPLATES = {"move": '"move {o} to {r}"', "put": '"put {o} in/on {r}"'}
TRAITS = (
    *("openable", "pickupable", "toggleable", "cleanable", "heatable", "coolable", "sliceable"),
    *("isreceptacleobject", "iscool"),
)
RELATIONS = (
    *("objecttype", "receptacletype", "cancontain", "inreceptacle", "inreceptacleobject"),
    *("atlocation", "objectatlocation", "receptacleatlocation"),
)
# Each task type by the predicates that its goal uses.
PLACED = frozenset({"objecttype", "receptacletype", "inreceptacle"})
GOAL_SHAPES = {
    PLACED: "place",
    PLACED | {"="}: "two",
    PLACED | {"cleanable", "isclean"}: "clean",
    PLACED | {"heatable", "ishot"}: "heat",
    PLACED | {"coolable", "iscool"}: "cool",
    PLACED - {"receptacletype"} | {"toggleable", "istoggled", "receptacleatlocation", "atlocation", "holds"}: "look",
}
ATOM = re.compile(r"\(([^()]*)\)")
COMMENT = re.compile(r";.*")
TAIL_BYTES = 8192


class Game(NamedTuple):
    scene: Scene
    dialect: str


def read_game(path: Path) -> Game:
    """Parse a game, or raise a ValueError that names the file."""
    status = path.stat()
    return read_version(path, status.st_mtime_ns, status.st_size)


def is_solvable(path: Path) -> bool:
    """Whether ALFWorld's planner solved the game. The flag is near the end, which spares parsing thousands of files."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        if b'"solvable": true' in file.read():
            return True
    return _load(path).get("solvable") is True


@lru_cache(maxsize=512)
def read_version(path: Path, modified: int, size: int) -> Game:
    data = _load(path)
    try:
        if _digest(data["pddl_domain"]) not in DOMAIN_DIGESTS:
            raise ValueError("its PDDL domain differs from ALFWorld's")
        return Game(_scene(data["pddl_problem"], _task_text(data["grammar"])), _dialect(data["grammar"]))
    except ValueError as error:
        raise _refusal(path, str(error)) from error


def _refusal(path: Path, reason: str) -> ValueError:
    return ValueError(f"{path} is not a playable ALFWorld game: {reason}.")


def _load(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _refusal(path, f"it is not valid JSON ({error})") from error
    for part in PARTS:
        if not isinstance(data, dict) or not isinstance(data.get(part), str):
            raise _refusal(path, f"it has no {part!r} text")
    return dict(data)


@lru_cache(maxsize=4)
def _digest(domain: str) -> str:
    return sha256("".join(COMMENT.sub("", domain).lower().split()).encode(errors="replace")).hexdigest()[:16]


def _dialect(grammar: str) -> str:
    for dialect, template in PUT_TEMPLATES.items():
        if template in grammar:
            return dialect
    raise ValueError("its grammar has neither of ALFWorld's wordings")


def _task_text(grammar: str) -> str:
    match = re.search(r'"Your task is to: ((?:[^"\\]|\\.)+)"', grammar)
    if match is None:
        raise ValueError("its grammar has no line 'Your task is to: …'")
    return str(json.loads(f'"{match[1]}"'))


def _scene(problem: str, task_text: str) -> Scene:
    problem = COMMENT.sub("", problem).lower()
    init, _, goal = problem.partition("(:init")[2].partition("(:goal")
    if not goal or problem.count("(") != problem.count(")"):
        raise ValueError("its PDDL problem is incomplete")
    facts = _facts(init)
    names = _names({word for rows in facts.values() for row in rows for word in row if "_bar_" in word})
    types = dict(facts["objecttype"] + facts["receptacletype"])
    standing = dict(facts["receptacleatlocation"])
    if not standing or len(facts["atlocation"]) != 1 or facts["atlocation"][0][1] in standing.values():
        raise ValueError("the player does not start in the middle of a furnished room")
    try:
        return Scene(
            task_text=task_text,
            goal=_goal(goal),
            kinds={names[thing]: _kind(types[thing]) for thing in sorted({*types, *standing})},
            locations={names[place]: names[standing[place]] for place in sorted(standing)},
            contents=_grouped(facts["inreceptacle"], sorted(standing), names, types),
            spots=frozenset((names[item], names[location]) for item, location in facts["objectatlocation"]),
            traits=frozenset((trait, names[thing]) for trait in TRAITS for (thing,) in facts[trait]),
            fits=frozenset((_kind(place), _kind(item)) for place, item in facts["cancontain"]),
            nested=_grouped(
                facts["inreceptacleobject"], [outer for _, outer in facts["inreceptacleobject"]], names, types
            ),
        )
    except KeyError as error:
        raise ValueError(f"{error} lacks a type, a location or an id of ALFWorld's form") from error


def _facts(init: str) -> dict[str, list[Any]]:
    """The arguments of each predicate's facts, without duplicates."""
    facts: dict[str, list[Any]] = defaultdict(list)
    for atom in dict.fromkeys(ATOM.findall(init)):
        predicate, *arguments = atom.split() or [""]
        if predicate not in (TRAITS if len(arguments) == 1 else RELATIONS if len(arguments) == 2 else ()):
            raise ValueError(f"it starts with the fact ({atom}), which ALFWorld's games never do")
        facts[predicate].append(arguments)
    return facts


def _names(ids: set[str]) -> dict[str, str]:
    """What the player calls each id. Numbers count down through the sorted ids."""
    counts: Counter[str] = Counter()
    names = {}
    for raw in sorted(ids, reverse=True):
        base = raw.partition("_bar_")[0] + ("basin" if "basin" in raw else "")
        counts[base] += 1
        names[raw] = f"{base} {counts[base]}"
    return names


def _grouped(
    pairs: list[Any], holders: list[str], names: dict[str, str], types: dict[str, str]
) -> dict[str, tuple[str, ...]]:
    inside: dict[str, list[str]] = {holder: [] for holder in holders}
    for item, holder in sorted(pairs):
        if item not in types:
            raise KeyError(item)
        inside[holder].append(names[item])
    return {names[holder]: tuple(dict.fromkeys(items)) for holder, items in inside.items()}


def _kind(pddl_type: str) -> str:
    return pddl_type.removesuffix("type")


def _goal(text: str) -> Goal:
    atoms = [words for words in map(str.split, ATOM.findall(text)) if words and not words[0].startswith("?")]
    task_type = GOAL_SHAPES.get(frozenset(atom[0] for atom in atoms))
    objects = {atom[1]: _kind(atom[2]) for atom in atoms if atom[0] == "objecttype" and len(atom) == 3}
    others = {_kind(atom[-1]) for atom in atoms if atom[0] == "receptacletype"}
    others |= {objects.pop(atom[-1]) for atom in atoms if atom[0] == "istoggled" and atom[-1] in objects}
    targets = set(objects.values())
    connectives = re.findall(r"\(\s*(not|or|forall|imply)\b", text)
    if task_type is None or len(targets) != 1 or len(others) != 1 or connectives != ["not"] * (task_type == "two"):
        raise ValueError("its goal is none of ALFWorld's six types")
    return Goal(task_type, targets.pop(), others.pop())
