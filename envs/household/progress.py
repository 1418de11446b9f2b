"""How much of a household task is done."""

from turngym.envs.household.scene import TREATMENTS
from turngym.envs.household.world import World


def progress(world: World) -> float:
    """The share of the task's milestones that hold now, so undoing a step takes its credit back.

    Each object that is wanted is seen, taken, brought to the appliance and treated there if the task says so, brought
    to its destination, and put down or held to the light.
    """
    scene = world.scene
    task_type, target, destination = scene.goal
    treatment = TREATMENTS.get(task_type)
    steps, wanted = 6 if treatment else 4, scene.goal.wanted
    near = {scene.kinds[thing] for place in world.here for thing in (place, *world.contents[place])}
    where: dict[str, str | None] = {
        item: place for place in scene.locations for item in world.contents[place] if scene.kinds[item] == target
    }
    if world.held and scene.kinds[world.held] == target:
        where[world.held] = None

    def milestones(item: str, goal: str | None) -> int:
        place = where[item]
        ready = treatment is None or world.has_mark(treatment.leaves, item)
        treated = 2 * (ready and treatment is not None)
        if place is None:
            next_stop = [destination] if ready or treatment is None else treatment.appliances
            return 2 + treated + any(kind in near for kind in next_stop)
        if place == goal and ready:
            return steps
        return 1 + treated if place in world.searched or (item, place) in world.placed else 0

    # Two objects count as delivered only in one and the same receptacle.
    goals = {place for place in where.values() if place and scene.kinds[place] == destination}
    best = max(sum(sorted(milestones(item, goal) for item in where)[-wanted:]) for goal in (None, *goals))
    return best / (wanted * steps)
