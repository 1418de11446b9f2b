"""A room and a goal: the part of a game that never changes. Things go by the names a player sees ("mug 2")."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# ALFWorld calls these pick_and_place_simple, look_at_obj_in_light, pick_clean_then_place_in_recep,
# pick_heat_then_place_in_recep, pick_cool_then_place_in_recep and pick_two_obj_and_place.
TASK_TYPES = ("place", "look", "clean", "heat", "cool", "two")


class Treatment(NamedTuple):
    needs: str
    leaves: str
    appliances: tuple[str, ...]


# Keyed by the verb, which is also the task type.
TREATMENTS = {
    "clean": Treatment("cleanable", "clean", ("sinkbasin", "sink")),
    "heat": Treatment("heatable", "hot", ("microwave",)),
    "cool": Treatment("coolable", "cool", ("fridge",)),
}


class Goal(NamedTuple):
    type: str
    target: str
    """A kind of object."""
    destination: str
    """A kind of receptacle or, for "look", of lamp."""

    @property
    def wanted(self) -> int:
        """How many of the target it takes."""
        return 2 if self.type == "two" else 1


@dataclass(frozen=True)
class Scene:
    task_text: str
    goal: Goal
    kinds: Mapping[str, str]
    """The kind of every object and receptacle, in the order in which text lists them."""
    locations: Mapping[str, str]
    """Where each receptacle stands, in the same order. Several may share a location."""
    contents: Mapping[str, tuple[str, ...]]
    """What each receptacle holds at the start. An object may be in several."""
    spots: frozenset[tuple[str, str]]
    """(object, location) at the start, which real games keep apart from contents."""
    traits: frozenset[tuple[str, str]]
    """(trait, thing), such as ("openable", "drawer 1")."""
    fits: frozenset[tuple[str, str]]
    """(kind of receptacle, kind of object) that may be put in it."""
    nested: Mapping[str, tuple[str, ...]]
    """What bowls, boxes and the like show when examined."""

    @cached_property
    def rank(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.kinds)}

    @cached_property
    def receptacles_at(self) -> dict[str | None, list[str]]:
        found: dict[str | None, list[str]] = {None: []}
        for receptacle, location in self.locations.items():
            found.setdefault(location, []).append(receptacle)
        return found
