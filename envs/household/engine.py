"""The environment that plays a scene, wherever the scene came from."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from turngym.envs.base import TextEnv
from turngym.envs.digests import digest
from turngym.envs.household import wording
from turngym.envs.household.expert import expert_action
from turngym.envs.household.progress import progress
from turngym.envs.household.scene import Scene
from turngym.envs.household.tools import household_tools
from turngym.envs.household.world import Action, World, apply, is_won
from turngym.envs.validation import require_known


class HouseholdEngine(TextEnv):
    blocking = False
    world: World

    def __init__(self, dialect: str, max_turns: int, render_mode: str | None) -> None:
        super().__init__(max_turns, render_mode)
        require_known("dialect", dialect, wording.DIALECTS)
        self.dialect = dialect
        self.action_tools = household_tools(dialect)
        self._listed: tuple[World, dict[str, Action]] | None = None

    @abstractmethod
    def scene(self, task: str) -> Scene: ...

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"dialect": self.dialect}

    def start(self, task: str) -> str:
        scene = self.scene(task)
        self.world = World(scene, self.dialect, scene.contents, scene.spots)
        return wording.introduction(scene)

    def act(self, action: str) -> TextEnv.Outcome:
        chosen = self._commands().get(action)
        if chosen is None:
            return self.Outcome(wording.INVALID, valid=False)
        self.world = apply(self.world, chosen)
        return self.Outcome(wording.feedback(self.world, chosen), success=is_won(self.world))

    def admissible(self) -> Sequence[str]:
        return sorted(self._commands())

    def state(self) -> str:
        world = self.world
        start = world.scene.contents
        changed = {place: items for place, items in world.contents.items() if items != start[place]}
        facts = (
            self._started().task,
            world.location,
            world.held,
            changed,
            sorted(world.opened),
            sorted(world.marks),
            sorted(_useful_searches(world, changed)),
        )
        return digest(repr(facts))

    def progress(self) -> float:
        return progress(self.world)

    def task_type(self) -> str:
        return self.world.scene.goal.type

    def expert_action(self) -> str:
        self._started()
        return wording.command(expert_action(self.world), self.world.dialect)

    def copy_world(self, world: World) -> World:
        return world

    def _commands(self) -> dict[str, Action]:
        """Built once for each world: `info` lists them, then the next step looks its action up."""
        if self._listed is None or self._listed[0] is not self.world:
            self._listed = self.world, wording.commands(self.world)
        return self._listed[1]


def _useful_searches(world: World, changed: dict[str, tuple[str, ...]]) -> frozenset[str]:
    """The searched receptacles that still bear on the task: once all is found, the route taken no longer does."""
    scene = world.scene
    task_type, target, destination = scene.goal
    moved = {item for place, items in changed.items() for item in items if item not in scene.contents[place]}
    secured = [item for item in moved | {world.held} if item and scene.kinds[item] == target]
    if len(secured) < scene.goal.wanted:
        return world.searched
    if task_type != "look":
        return frozenset()
    lamps = (place for place in world.searched for item in world.contents[place] if scene.kinds[item] == destination)
    return frozenset(lamps) or world.searched
