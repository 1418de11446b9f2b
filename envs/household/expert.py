"""An expert that knows only what a player has been shown, so that a model can imitate it."""

from collections.abc import Collection

from turngym.envs.household.catalog import HOMES
from turngym.envs.household.scene import TREATMENTS
from turngym.envs.household.world import Action, World

# Most finds per turn first, as in ALFWorld's training games: open surfaces, then whatever has a door.
SEARCH_ORDER = (
    *("countertop", "diningtable", "desk", "dresser", "coffeetable", "toilet", "cart", "sidetable", "tvstand"),
    *("sofa", "bed", "armchair", "ottoman", "bathtubbasin", "handtowelholder", "toiletpaperhanger", "stoveburner"),
    *("coffeemachine", "sinkbasin", "fridge", "shelf", "garbagecan", "microwave", "safe", "cabinet", "drawer"),
)
RANK = {kind: rank for rank, kind in enumerate(SEARCH_ORDER)}
STUCK = Action("look")


def expert_action(world: World) -> Action:
    """Find the target, take it, treat it, deliver it. Decided afresh each turn, so any mistake can be undone."""
    scene, held = world.scene, world.held
    task_type, target, destination = scene.goal
    if held is None:
        return _fetch(world)
    if scene.kinds[held] != target:
        shelves = [place for place in scene.locations if (scene.kinds[place], scene.kinds[held]) in scene.fits]
        return _put(world, held, _nearest(world, shelves))
    if task_type == "look":
        lamps = _known(world, destination)
        if not lamps:
            return _search(world, destination)
        lamp, place = min(lamps, key=lambda pair: (pair[1] not in world.here, _order(pair[1]), _order(pair[0])))
        return Action("use", lamp) if place in world.here else Action("go", place=place)
    treatment = TREATMENTS.get(task_type)
    if treatment and (treatment.leaves, held) not in world.marks:
        appliance = _nearest(world, _receptacles(world, treatment.appliances))
        if appliance is None:
            return STUCK
        return Action(task_type, held, appliance) if appliance in world.here else Action("go", place=appliance)
    return _put(world, held, _started_pair(world) or _nearest(world, _receptacles(world, [destination])))


def _fetch(world: World) -> Action:
    goal = world.scene.goal
    known = _known(world, goal.target)
    if pair := _started_pair(world):
        delivered = {item for item, place in known if place == pair}
        known = [(item, place) for item, place in known if item not in delivered]
    if not known:
        return _search(world, goal.target)
    mark = TREATMENTS[goal.type].leaves if goal.type in TREATMENTS else None

    def effort(found: tuple[str, str]) -> tuple[object, ...]:
        item, place = found
        return (mark, item) not in world.marks, place not in world.here, _order(place), _order(item)

    item, place = min(known, key=effort)
    return _reach(world, place) or Action("take", item, place)


def _search(world: World, kind: str) -> Action:
    """The object's usual homes first, then everywhere else."""
    unsearched = [place for place in world.scene.locations if place not in world.searched]
    homes = HOMES.get(kind, ())
    likely = [place for place in unsearched if _base(place) in homes] or unsearched
    doors = [place for place in likely if place in world.here and world.is_closed(place)]
    place = min(doors or likely, key=_order, default=None)
    if place is None:
        return STUCK
    return _reach(world, place) or Action("examine", place=place)


def _put(world: World, item: str, place: str | None) -> Action:
    if place is None:
        return STUCK
    return _reach(world, place) or Action("put", item, place)


def _reach(world: World, place: str) -> Action | None:
    """The next step towards standing at an open receptacle, if one is needed."""
    if place not in world.here:
        return Action("go", place=place)
    return Action("open", place=place) if world.is_closed(place) else None


def _known(world: World, kind: str) -> list[tuple[str, str]]:
    """(object, receptacle) of this kind that the player has read of, placed, or is being offered as a command."""
    visible = world.searched.union(place for place in world.here if not world.is_closed(place))
    pairs = world.placed.union((item, place) for place in visible for item in world.contents[place])
    return [(item, place) for item, place in pairs if world.scene.kinds[item] == kind]


def _started_pair(world: World) -> str | None:
    """In a task for two objects, the destination that is known to hold one already."""
    task_type, target, destination = world.scene.goal
    if task_type != "two":
        return None
    # Only what stays known after walking away, or the choice would change on the way there.
    places = [
        place
        for item, place in _known(world, target)
        if world.scene.kinds[place] == destination and (place in world.searched or (item, place) in world.placed)
    ]
    return min(places, key=_order, default=None)


def _receptacles(world: World, kinds: Collection[str]) -> list[str]:
    places = [place for place in world.scene.locations if world.scene.kinds[place] in kinds]
    # A few bathtubs count as sinks, which a player cannot tell.
    return [place for place in places if _base(place) in kinds] or places


def _nearest(world: World, places: list[str]) -> str | None:
    return min([place for place in places if place in world.here] or places, key=_order, default=None)


def _base(name: str) -> str:
    return name.partition(" ")[0]


def _order(name: str) -> tuple[int, str, int]:
    base, _, number = name.partition(" ")
    return RANK.get(base, len(RANK)), base, int(number)
