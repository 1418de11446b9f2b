"""ALFWorld's commands and feedback, to the letter, in its two wordings."""

from collections.abc import Iterable
from functools import lru_cache

from turngym.envs.household.scene import Scene
from turngym.envs.household.world import Action, World, local_actions

DIALECTS = ("move", "put")
INVALID = "Nothing happens."
HELP = """\
Available commands:
  look:                             look around your current location
  inventory:                        check your current inventory
  go to (receptacle):               move to a receptacle
  open (receptacle):                open a receptacle
  close (receptacle):               close a receptacle
  take (object) from (receptacle):  take an object from a receptacle
  move (object) to (receptacle):  place an object in or on a receptacle
  examine (something):              examine a receptacle or an object
  use (object):                     use an object
  heat (object) with (receptacle):  heat an object using a receptacle
  clean (object) with (receptacle): clean an object using a receptacle
  cool (object) with (receptacle):  cool an object using a receptacle
  slice (object) with (object):     slice an object using a sharp object
"""
ALWAYS = {
    "move": {verb: Action(verb) for verb in ("help", "inventory", "look")},
    "put": {verb: Action(verb) for verb in ("inventory", "look")},
}


def command(action: Action, dialect: str) -> str:
    verb, item, place = action
    match verb:
        case "go":
            return f"go to {place}"
        case "take":
            return f"take {item} from {place}"
        case "put":
            return f"move {item} to {place}" if dialect == "move" else f"put {item} in/on {place}"
        case "inspect":
            return f"examine {item}"
        case "clean" | "heat" | "cool" | "slice":
            return f"{verb} {item} with {place}"
    return f"{verb} {item or place}".rstrip()


def commands(world: World) -> dict[str, Action]:
    """Every admissible action, by its text."""
    found = _journeys(tuple(world.scene.locations)) | ALWAYS[world.dialect]
    for place in world.here:
        del found[f"go to {place}"]
    for action in local_actions(world):
        found[command(action, world.dialect)] = action
    return found


def introduction(scene: Scene) -> str:
    return (
        "-= Welcome to TextWorld, ALFRED! =-\n\n"
        f"You are in the middle of a room. Looking quickly around you, you see {_some(scene.locations)}.\n\n"
        f"Your task is to: {scene.task_text}"
    )


def feedback(world: World, action: Action) -> str:
    """What the player reads, given the world after the action."""
    verb, item, place = action
    match verb:
        case "go":
            return f"You arrive at {place if world.dialect == 'move' else world.location}. {_view(world, place)}"
        case "examine":
            return _view(world, place)
        case "open":
            return f"You open the {place}. {_view(world, place)}"
        case "close":
            return f"You close the {place}."
        case "take":
            return f"You pick up the {item} from the {place}."
        case "put" if world.dialect == "move":
            return f"You move the {item} to the {place}."
        case "put":
            return f"You put the {item} in/on the {place}."
        case "clean" | "heat" | "cool":
            return f"You {verb} the {item} using the {place}."
        case "use":
            return f"You turn on the {item}."
        case "slice":
            return f"You sliced the {item} with the {place}."
        case "inspect":
            return _inspect(world, item)
        case "inventory":
            return f"You are carrying: a {world.held}." if world.held else "You are not carrying anything."
        case "look":
            return _look(world)
    return HELP


@lru_cache(maxsize=1024)
def _journeys(receptacles: tuple[str, ...]) -> dict[str, Action]:
    """Cached, since these are most of a large room's commands. Sorted, so that sorting them again is quick."""
    return {f"go to {place}": Action("go", place=place) for place in sorted(receptacles)}


def _join(phrases: list[str]) -> str:
    if len(phrases) < 2:
        return phrases[0] if phrases else "nothing"
    return f"{', '.join(phrases[:-1])}, and {phrases[-1]}"


def _some(names: Iterable[str]) -> str:
    return _join([f"a {name}" for name in names])


def _view(world: World, place: str) -> str:
    if world.is_closed(place):
        return f"The {place} is closed."
    if place in world.opened:
        return f"The {place} is open. In it, you see {_some(world.contents[place])}."
    return f"On the {place}, you see {_some(world.contents[place])}."


def _look(world: World) -> str:
    if world.location is None:
        return "You are in the middle of a room. Looking quickly around you, you see nothing."
    # The original lists only what was taken out of one receptacle here and is now at this location again.
    strays = [item for item, place in world.taken if place in world.here and (item, world.location) in world.spots]
    strays.sort(key=world.scene.rank.__getitem__)
    return f"You are facing the {_join(world.here)}. Next to it, you see {_some(strays)}."


def _inspect(world: World, item: str) -> str:
    if ("isreceptacleobject", item) in world.scene.traits:
        return f"This is a normal {item}. In it, you see {_some(world.scene.nested.get(item, ()))}."
    adjectives = " and ".join(mark for mark in ("hot", "cool", "clean") if world.has_mark(mark, item))
    if world.has_mark("sliced", item):
        adjectives = f"{adjectives} sliced".lstrip()
    if not adjectives:
        return f"There's nothing special about {item}."
    return f"This is a {'cold' if adjectives == 'cool' else adjectives} {item}."
