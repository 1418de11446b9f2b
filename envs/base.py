"""The base class: tasks, turn counting, rewards and forks, around a few hooks."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple

import gymnasium
from gymnasium.error import ResetNeeded

from turngym.envs import limits
from turngym.envs.awaiting import awaited
from turngym.envs.space import UnicodeText
from turngym.envs.tags import extract_action
from turngym.envs.tools import default_tools, find_call, read_call
from turngym.envs.validation import read_flag, require_count, require_known


class Episode(NamedTuple):
    task: str
    turns: int
    last: "TextEnv.Outcome"


class Snapshot(NamedTuple):
    episode: Episode
    world: Any


class TextEnv(gymnasium.Env[str, str], ABC):
    """A text environment that pays 1.0 on success and can be forked at any turn.

    A subclass sets `tasks`, writes `start` and `act`, and keeps all that an episode changes in `self.world`.
    Either may be `async`. The other hooks are optional.
    """

    class Outcome(NamedTuple):
        """What an action did. Success or failure ends the episode."""

        observation: str
        valid: bool = True
        success: bool = False
        failure: bool = False
        reward: float | None = None  # by default 1.0 for success, else 0.0

    metadata = {"render_modes": ["ansi"], "render_fps": 1}
    blocking: bool = True
    """Whether a step may wait on something, and so must run off the event loop."""
    action_tags: ClassVar[Sequence[str]] = ("action",)
    """The tags that hold an action. Sampling stops at their end. With several, `act` gets the tags too."""
    grading: bool = False
    """Set it while a step grades. If that step outlasts `rollout.timeout`, it is an error and not the agent's loss."""

    tasks: Sequence[str]
    world: Any
    __known: tuple[object, dict[str, int]] = None, {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(cls.action_tags, str):  # ("move") lacks its comma, and each letter would be a tag
            cls.action_tags = (cls.action_tags,)

    def __init__(self, max_turns: int = 50, render_mode: str | None = None) -> None:
        require_count("max_turns", max_turns)
        if render_mode is not None:
            require_known("render_mode", render_mode, self.metadata["render_modes"])
        self.max_turns = max_turns
        self.render_mode = render_mode
        self.observation_space = UnicodeText()
        self.action_space = UnicodeText()
        self._episode: Episode | None = None

    # Hooks

    @abstractmethod
    def start(self, task: str) -> str:
        """Set `self.world` for this task and return the first observation."""

    @abstractmethod
    def act(self, action: str) -> Outcome:
        """Apply any string to `self.world`."""

    def parse(self, reply: str) -> str:
        """The action in a model's reply."""
        return extract_action(reply, self.action_tags)

    def state(self) -> str:
        """A short name for the world and what the agent has found out about it, without the turn count."""
        return repr(self.world)

    def admissible(self) -> Sequence[str] | None:
        """The actions that are valid now, or None if they cannot be listed."""
        return None

    def task_type(self) -> str:
        """The heading under which evaluation reports the current task."""
        return "default"

    def expert_action(self) -> str:
        """A good action from the current state."""
        raise NotImplementedError(f"{type(self).__name__} has no expert.")

    def gold_action(self) -> str:
        """The one action that wins this task from any state, such as the right answer."""
        raise NotImplementedError(f"{type(self).__name__} has no gold action.")

    def progress(self) -> float | None:
        """How much of the task is done, from 0 to 1. It must depend on the state alone, so that no loop can farm it."""
        return None

    def random_action(self, rng: random.Random) -> str:
        """A well-formed action, for the random agent and a noisy expert where actions cannot be listed."""
        raise NotImplementedError(f"{type(self).__name__} has no random actions.")

    def extra_info(self) -> dict[str, Any]:
        """More keys for `info`."""
        return {}

    def copy_world(self, world: Any) -> Any:
        """A copy that later actions on either side leave alone."""
        return deepcopy(world)

    def check_task(self, task: str) -> None:
        """Raise a ValueError unless `start` can take this id."""
        if isinstance(self.tasks, list | tuple) and self.__known[0] is not self.tasks:
            # Or each reset would search the list.
            self.__known = self.tasks, {repr(each): place for place, each in enumerate(self.tasks)}
        place = self.__known[1].get(repr(task))
        if place is None or place >= len(self.tasks) or self.tasks[place] != task:  # a list may have changed
            require_known("task", task, self.tasks)

    @property
    def settings(self) -> dict[str, Any]:
        """Resolved facts that a run should record, as JSON values."""
        return {"max_turns": self.max_turns}

    # The contract

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        for key in options or ():
            require_known("reset option", key, ["task"])
        task = (options or {}).get("task")
        if task is None:
            task = self.tasks[int(self.np_random.integers(len(self.tasks)))]
        else:
            self.check_task(task)
        self._episode = Episode(task, 0, self.Outcome(awaited(self.start(task))))
        return self._episode.last.observation, self._info(self._episode)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not isinstance(action, str):
            raise TypeError(f"An action is a string, not {type(action).__name__}.")
        task, turns, last = self._started()
        if last.success or last.failure or turns >= self.max_turns:
            last, reward = last._replace(observation="The episode is over.", valid=False), 0.0
        elif len(action) > limits.REPLY:
            last = self.Outcome(f"A reply may have at most {limits.REPLY:,} characters.", valid=False)
            reward, turns = 0.0, turns + 1
        else:
            last, turns = self._respond(action), turns + 1
            reward = float(last.success if last.reward is None else last.reward)
        self._episode = Episode(task, turns, last)
        terminated = read_flag("success", last.success) or read_flag("failure", last.failure)
        truncated = not terminated and turns >= self.max_turns
        return last.observation, reward, terminated, truncated, self._info(self._episode)

    def snapshot(self) -> Snapshot:
        """The episode so far, for `restore` on any instance, any number of times."""
        return Snapshot(self._started(), self.copy_world(self.world))

    def restore(self, snapshot: Snapshot) -> None:
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore takes what snapshot returned, not {type(snapshot).__name__}.")
        self._episode, self.world = snapshot.episode, self.copy_world(snapshot.world)

    def render(self) -> Any:
        return self._started().last.observation if self.render_mode == "ansi" else None

    def _respond(self, reply: str) -> Outcome:
        """A tool call in JSON stands for its action, unless the environment's own actions may be JSON."""
        if call := find_call(reply):
            declared = getattr(self, "action_tools", None)
            tools = declared or default_tools(self.action_tags)
            is_ours = declared or any(tool["name"] == call.name for tool in tools)
            if is_ours and not any(tool.get("action", "{{").lstrip().startswith("{{") for tool in tools):
                try:
                    reply = read_call(tools, call.name, call.arguments or "")
                except ValueError as error:
                    return self.Outcome(str(error), valid=False)
        return awaited(self.act(self.parse(reply)))

    def _started(self) -> Episode:
        if self._episode is None:
            raise ResetNeeded("No episode has started: call reset or restore first.")
        return self._episode

    def _info(self, episode: Episode) -> dict[str, Any]:
        info: dict[str, Any] = {
            "task": episode.task,
            "task_type": self.task_type(),
            "success": bool(episode.last.success),
            "valid": bool(episode.last.valid),
            "state": self.state(),
            **self.extra_info(),
        }
        if (progress := self.progress()) is not None:
            info["progress"] = 1.0 if episode.last.success else float(progress)
        if (admissible := self.admissible()) is not None:
            info["admissible"] = list(admissible)
        return info
