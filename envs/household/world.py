"""The state of a game, and the rules that change it. A world is immutable, so a fork costs nothing."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from turngym.envs.household.scene import TREATMENTS, Scene

KNIVES = ("knife", "butterknife")
OPPOSITES = {"hot": "cool", "cool": "hot"}


class Action(NamedTuple):
    verb: str
    item: str = ""
    place: str = ""
    """A receptacle or, for "slice", the knife."""


class World(NamedTuple):
    scene: Scene
    dialect: str
    contents: Mapping[str, tuple[str, ...]]
    spots: frozenset[tuple[str, str]]
    location: str | None = None
    held: str | None = None
    opened: frozenset[str] = frozenset()
    marks: frozenset[tuple[str, str]] = frozenset()
    """(mark, object) that the player caused: clean, hot, cool, sliced or lit."""
    taken: frozenset[tuple[str, str]] = frozenset()
    """(object, receptacle) that the player took out and has not put back."""
    placed: frozenset[tuple[str, str]] = frozenset()
    """(object, receptacle) that the player put in and has not taken out."""
    searched: frozenset[str] = frozenset()
    """Receptacles whose contents an observation has listed."""

    @property
    def here(self) -> list[str]:
        return self.scene.receptacles_at[self.location]

    def is_closed(self, receptacle: str) -> bool:
        return ("openable", receptacle) in self.scene.traits and receptacle not in self.opened

    def has_mark(self, mark: str, item: str) -> bool:
        if mark == "cool" and ("iscool", item) in self.scene.traits:
            return ("hot", item) not in self.marks
        return (mark, item) in self.marks


def local_actions(world: World) -> Iterator[Action]:
    """All that can be done to the things at the player's location or in their hands."""
    scene, held = world.scene, world.held
    for place in world.here:
        closed = world.is_closed(place)
        yield Action("examine", place=place)
        if ("openable", place) in scene.traits:
            yield Action("open" if closed else "close", place=place)
        for item in world.contents[place]:
            if held is None and not closed and ("pickupable", item) in scene.traits:
                yield Action("take", item, place)
            if ("toggleable", item) in scene.traits:
                yield Action("use", item)
        if held is not None:
            if not closed and (scene.kinds[place], scene.kinds[held]) in scene.fits:
                yield Action("put", held, place)
            for verb, treatment in TREATMENTS.items():
                if scene.kinds[place] in treatment.appliances and (treatment.needs, held) in scene.traits:
                    yield Action(verb, held, place)
    if held is not None:
        yield Action("inspect", held)
        if scene.kinds[held] in KNIVES:
            for item, location in world.spots:
                if location == world.location and ("sliceable", item) in scene.traits:
                    yield Action("slice", item, held)


def apply(world: World, action: Action) -> World:
    """The world after an admissible action."""
    verb, item, place = action
    match verb:
        case "go":
            return _search(world._replace(location=world.scene.locations[place]), place)
        case "examine":
            return _search(world, place)
        case "open":
            return _search(world._replace(opened=world.opened | {place}), place)
        case "close":
            return world._replace(opened=world.opened - {place})
        case "take":
            return world._replace(
                held=item,
                contents={**world.contents, place: tuple(other for other in world.contents[place] if other != item)},
                spots=world.spots - {(item, world.scene.locations[place])},
                taken=world.taken | {(item, place)},
                placed=world.placed - {(item, place)},
            )
        case "put":
            inside = sorted({*world.contents[place], item}, key=world.scene.rank.__getitem__)
            return world._replace(
                held=None,
                contents={**world.contents, place: tuple(inside)},
                spots=world.spots | {(item, world.scene.locations[place])},
                taken=world.taken - {(item, place)},
                placed=world.placed | {(item, place)},
            )
        case "clean" | "heat" | "cool":
            return _mark(world, TREATMENTS[verb].leaves, item)
        case "use":
            return _mark(world, "lit", item)
        case "slice":
            return _mark(world, "sliced", item)
    return world


def is_won(world: World) -> bool:
    kinds = world.scene.kinds
    task_type, target, destination = world.scene.goal
    if task_type == "look":
        return (
            world.held is not None
            and kinds[world.held] == target
            and any(
                kinds[item] == destination and ("lit", item) in world.marks
                for place in world.here
                for item in world.contents[place]
            )
        )
    treatment = TREATMENTS.get(task_type)
    for place, items in world.contents.items():
        if items and kinds[place] == destination:
            ready = [item for item in items if kinds[item] == target]
            if treatment:
                able = [item for item in ready if (treatment.needs, item) in world.scene.traits]
                ready = [item for item in able if world.has_mark(treatment.leaves, item)]
            if len(ready) >= world.scene.goal.wanted:
                return True
    return False


def _search(world: World, place: str) -> World:
    if place in world.searched or world.is_closed(place):
        return world
    return world._replace(searched=world.searched | {place})


def _mark(world: World, mark: str, item: str) -> World:
    return world._replace(marks=world.marks - {(OPPOSITES.get(mark), item)} | {(mark, item)})
