import itertools
import subprocess
import sys

import gymnasium as gym
import pytest

from tests.conftest import ROOT
from turngym.envs import TextEnv, UnicodeText, check


class Counter(TextEnv):
    tasks = ("5", "6", "7")

    def start(self, task):
        self.world = {"left": int(task)}
        return f"Count to {task}."

    def act(self, action):
        self.world["left"] -= action == "count"
        return self.Outcome(f"{self.world['left']} left.", action in ("count", "wait"), self.world["left"] == 0)

    def admissible(self):
        return ["count", "wait"]

    def expert_action(self):
        return "count"


class Bare(gym.Env):
    """The least that a user may write: no fork, no expert, no state."""

    observation_space = action_space = UnicodeText()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return "Say something.", {}

    def step(self, action):
        return "Go on.", -0.1, False, False, {}


class SharesItsWorld(Counter):
    def copy_world(self, world):
        return world


class KeepsStateElsewhere(Counter):
    def start(self, task):
        self.said = 0
        return super().start(task)

    def act(self, action):
        self.said += 1
        return super().act(action)._replace(observation=f"Turn {self.said}.")


class RemembersEarlierEpisodes(Counter):
    clock = itertools.count()

    def act(self, action):
        outcome = super().act(action)
        return outcome._replace(observation=str(next(self.clock))) if self.world["left"] < 4 else outcome


class RaisesOnEmptyAction(Counter):
    def act(self, action):
        return super().act(action.split()[0])


class OffersInvalidCommands(Counter):
    def admissible(self):
        return ["jump"]


class HasALosingExpert(Counter):
    def expert_action(self):
        return "wait"


class HasAnInvalidExpert(Counter):
    def expert_action(self):
        return "jump"


class PaysInfinity(Bare):
    def step(self, action):
        return "Go on.", 0.0 if action else float("inf"), False, False, {}


@pytest.mark.parametrize("kind", [Counter, Bare])
def test_sound_environments_pass(kind, recwarn):
    check(kind())
    assert not recwarn.list


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (SharesItsWorld, "restore after more steps"),
        (KeepsStateElsewhere, "restore after more steps"),
        (RemembersEarlierEpisodes, "repeatable"),
        (RaisesOnEmptyAction, "No string may make step raise"),
        (OffersInvalidCommands, "admissible but not valid"),
        (HasALosingExpert, "won none"),
        (HasAnInvalidExpert, "expert chose 'jump'"),
        (PaysInfinity, "finite"),
    ],
)
def test_broken_environments_are_caught(kind, message):
    with pytest.raises(AssertionError, match=message):
        check(kind())


def test_failure_ends_an_episode_unpaid():
    class Fragile(Counter):
        def act(self, action):
            return self.Outcome("It broke.", failure=True)

    env = Fragile()
    env.reset(seed=0)
    assert env.step("count")[1:4] == (0.0, True, False)


def test_the_example_conforms():
    command = [sys.executable, "-W", "error::UserWarning", ROOT / "examples" / "own_env.py"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "Lock-v0 conforms.\n"
