"""Make a solvable scene from a size, a split and a number."""

import random
from collections import Counter
from functools import cache, lru_cache
from typing import NamedTuple
from zlib import crc32

from turngym.envs.household.catalog import HOMES, LAMP, ROOMS, TRAITS, Room
from turngym.envs.household.scene import TASK_TYPES, TREATMENTS, Goal, Scene

SPLITS = ("train", "valid", "test", "unseen")
TEMPLATES = {
    "place": ("put a {} in {}.", "put some {} on {}."),
    "look": ("examine the {} with the {}.", "look at {} under the {}."),
    "clean": ("clean some {} and put it in {}.", "put a clean {} in {}."),
    "heat": ("heat some {} and put it in {}.", "put a hot {} in {}."),
    "cool": ("cool some {} and put it in {}.", "put a cool {} in {}."),
    "two": ("find two {} and put them in {}.", "put two {} in {}."),
}
FITS = frozenset((home, kind) for kind, homes in HOMES.items() for home in homes)
TRAITS_OF = {
    kind: [trait for trait, kinds in TRAITS.items() if kind in kinds]
    + ["pickupable"] * (kind in HOMES and kind != LAMP)
    for kind in [*HOMES, *(kind for room in ROOMS for kind in room.furniture)]
}


class Size(NamedTuple):
    receptacles: tuple[int, int, int]
    """The fewest, the commonest and the most."""
    rooms: tuple[Room, ...]
    hiding_places: int
    """Kinds of receptacle that could hold the target, at least, where the room has so many."""
    spare_targets: int
    objects_per_receptacle: float
    capacity: int


def _cut(room: Room, furniture: int, objects: int) -> Room:
    return room._replace(furniture=room.furniture[:furniture], objects=room.objects[:objects])


PLAIN_ROOMS = (_cut(ROOMS[0], 9, 11), _cut(ROOMS[1], 9, 9))
SIZES = {
    "tiny": Size((3, 4, 5), PLAIN_ROOMS, 2, 0, 1.3, 3),
    "small": Size((6, 8, 10), PLAIN_ROOMS, 3, 1, 1.2, 3),
    "medium": Size((11, 15, 20), ROOMS, 3, 1, 1.6, 6),
    "full": Size((6, 8, 54), ROOMS, 3, 2, 2.0, 15),
}

Layout = list[tuple[str, list[str]]]
"""Each receptacle's kind, with the kinds of the objects in it."""


@lru_cache(256)  # a group's episodes share one
def generate(size: str, split: str, number: int) -> Scene:
    """Task types take turns, so any run of consecutive numbers is balanced."""
    rng = random.Random(f"{size}/{split}/{number}")
    task_type = TASK_TYPES[number % len(TASK_TYPES)]
    room, goals = rng.choice(_goals(size, task_type, split == "unseen"))
    goal = rng.choice(goals)
    while True:
        layout = _fill(rng, SIZES[size], room, goal, _furnish(rng, SIZES[size], room, goal))
        # Content alone decides which split a game is in, so no two splits can share one.
        if split == "unseen" or SPLITS[crc32(repr((tuple(goal), layout)).encode()) % 3] == split:
            return _scene(rng.choice(TEMPLATES[task_type]).format(goal.target, goal.destination), goal, layout)


@cache
def _goals(size: str, task_type: str, unseen: bool) -> list[tuple[Room, list[Goal]]]:
    """The goals that each room offers. One in five is kept for the unseen split, whatever the size."""
    offers = []
    for room in SIZES[size].rooms:
        goals = [
            goal
            for goal in (_possible_goals(room, task_type) if task_type in room.task_types else [])
            if (crc32(" ".join(goal).encode()) % 5 == 0) == unseen
        ]
        if goals:
            offers.append((room, goals))
    return offers


def _possible_goals(room: Room, task_type: str) -> list[Goal]:
    if task_type == "look":
        return [Goal(task_type, target, LAMP) for target in room.objects]
    treatment = TREATMENTS.get(task_type)
    return [
        Goal(task_type, target, destination)
        for target in room.objects
        if treatment is None or target in TRAITS[treatment.needs]
        for destination in _homes(room, target)
        if len(_homes(room, target)) > 2 and not (treatment and destination in treatment.appliances)
    ]


def _homes(room: Room, kind: str) -> list[str]:
    return [home for home in room.furniture if (home, kind) in FITS]


def _furnish(rng: random.Random, size: Size, room: Room, goal: Goal) -> list[str]:
    """What the task needs, then other furniture, then more of the kinds that come in numbers."""
    fewest, commonest, most = size.receptacles
    count = int(rng.triangular(fewest, most + 1, commonest + 0.5))
    kinds = [rng.choice(_homes(room, LAMP)) if goal.type == "look" else goal.destination]
    if goal.type in TREATMENTS:
        kinds.append(TREATMENTS[goal.type].appliances[0])
    hiding_places = [home for home in _homes(room, goal.target) if home != goal.destination]
    kinds += rng.sample(hiding_places, min(size.hiding_places, len(hiding_places)))
    needed = len(set(kinds))
    kinds += rng.sample(room.furniture, len(room.furniture))
    kinds = list(dict.fromkeys(kinds))[: max(needed, count - rng.randint(1, 2))]
    return sorted(kinds + rng.choices(room.repeated, k=max(0, count - len(kinds))))


def _fill(rng: random.Random, size: Size, room: Room, goal: Goal, furniture: list[str]) -> Layout:
    layout: Layout = [(kind, []) for kind in furniture]
    by_kind: dict[str, list[list[str]]] = {}
    for kind, items in layout:
        by_kind.setdefault(kind, []).append(items)

    def scatter(item: str, avoid: str | None = None) -> None:
        # By kind first, or a room's many drawers would get nearly everything.
        homes = [home for home in HOMES[item] if home in by_kind and home != avoid]
        if homes and len(items := rng.choice(by_kind[rng.choice(homes)])) < size.capacity:
            items.append(item)

    # The lamp and the targets go first and never outnumber one receptacle's capacity, so all find room.
    if goal.type == "look":
        scatter(LAMP)
    for _ in range(goal.wanted + rng.randint(0, size.spare_targets)):
        scatter(goal.target, avoid=goal.destination)
    others = [kind for kind in room.objects if kind != goal.target]
    for item in rng.choices(others, k=round(size.objects_per_receptacle * len(layout))):
        scatter(item)
    return [(kind, sorted(items)) for kind, items in layout]


def _scene(task_text: str, goal: Goal, layout: Layout) -> Scene:
    """Name things as ALFWorld does: lists run in alphabetical order, with numbers counting down."""
    left = Counter(kind for kind, _ in layout) + Counter(item for _, items in layout for item in items)
    kinds = {f"{kind} {number}": kind for kind in sorted(left) for number in range(left[kind], 0, -1)}

    def name(kind: str) -> str:
        left[kind] -= 1
        return f"{kind} {left[kind] + 1}"

    contents = {name(kind): tuple(map(name, items)) for kind, items in layout}
    locations = {place: f"loc {number}" for number, place in enumerate(contents, 1)}
    return Scene(
        task_text=task_text,
        goal=goal,
        kinds=kinds,
        locations=locations,
        contents=contents,
        spots=frozenset((item, locations[place]) for place, items in contents.items() for item in items),
        traits=frozenset((trait, thing) for thing, kind in kinds.items() for trait in TRAITS_OF[kind]),
        fits=FITS,
        nested={},
    )
