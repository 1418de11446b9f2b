"""Replay episodes on the official engine, for alfworld_engine.py. Runs in an environment with alfworld installed.

Reads one {"game", "actions"} a line and answers each with what the engine showed and the CPU time that it took.
"""

import json
import sys
import time
from contextlib import redirect_stdout

import textworld
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler


def replay(game, actions):
    infos = textworld.EnvInfos(won=True, admissible_commands=True)
    started = time.process_time()
    env = textworld.start(game, infos, wrappers=[AlfredDemangler(shuffle=False)])
    states = [env.reset()]
    was_reset = time.process_time()
    states += [env.step(action)[0] for action in actions]
    finished = time.process_time()
    env.close()
    return {
        "shown": [[state.feedback, list(state["admissible_commands"]), bool(state["won"])] for state in states],
        "reset_seconds": was_reset - started,
        "step_seconds": (finished - was_reset) / len(actions),
    }


if __name__ == "__main__":
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            answer = replay(**json.loads(line))
        print(json.dumps(answer), flush=True)
