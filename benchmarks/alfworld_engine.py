"""Play the same episodes on turngym's engine and ALFWorld's official one; compare their text and their CPU time.

    python3 -m venv official && official/bin/pip install alfworld==0.4.2
    .venv/bin/python -m benchmarks.alfworld_engine --official official/bin/python DATA_DIR [DATA_DIR ...]

The play mixes random and expert actions. Times leave out listing a split, which for `train` takes about a second.
"""

import argparse
import gzip
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import gymnasium

from benchmarks.measure import ratios, spread
from turngym.envs.household import gamefile

NOISY_TURNS = 30


def choose_actions(env, task, rng):
    """Half expert and half random, by verb so that rare commands come up; then the expert alone."""
    _, info = env.reset(options={"task": task})
    actions, ended = [], False
    while not ended:
        action = env.expert_action()
        if len(actions) < NOISY_TURNS and rng.random() < (0.5 if len(actions) % 10 < 5 else 0.9):
            verb = rng.choice(sorted({command.split()[0] for command in info["admissible"]} | {"dance"}))
            action = rng.choice([command for command in info["admissible"] if command.split()[0] == verb] or [verb])
        actions.append(action)
        _, _, terminated, truncated, info = env.step(action)
        ended = terminated or truncated
    return actions


def replay(env, task, actions):
    gamefile.read_version.cache_clear()  # a first reset reads and parses the file
    started = time.process_time()
    first = env.reset(options={"task": task})
    was_reset = time.process_time()
    steps = [env.step(action) for action in actions]
    finished = time.process_time()
    return {
        "shown": [[turn[0], turn[-1]["admissible"], turn[-1]["success"]] for turn in [first, *steps]],
        "reset_seconds": was_reset - started,
        "step_seconds": (finished - was_reset) / len(actions),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dirs", nargs="+", help="one for each wording")
    parser.add_argument("--official", required=True, help="a Python that has alfworld installed")
    parser.add_argument("--split", default="valid_seen")
    parser.add_argument("--games", type=int, default=15, help="from each folder")
    parser.add_argument("--skip", type=Path, help="a .jsonl.gz file of transcripts, whose games are left out")
    args = parser.parse_args()

    skipped = set()
    if args.skip:
        with gzip.open(args.skip) as lines:
            skipped = {"/".join(json.loads(line)["game"].split("/")[-3:-1]) for line in lines}
    rng = random.Random(0)
    ours, theirs = [], []
    command = [args.official, str(Path(__file__).with_name("alfworld_official.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as official:
        for data_dir in args.data_dirs:
            env = gymnasium.make("turngym/ALFWorld-v0", data_dir=data_dir, split=args.split).unwrapped
            for task in rng.sample([task for task in env.tasks if task not in skipped], args.games):
                actions = choose_actions(env, task, rng)
                ours.append(replay(env, task, actions))
                request = {"game": str(env.folder / task / "game.tw-pddl"), "actions": actions}
                print(json.dumps(request), file=official.stdin, flush=True)
                theirs.append(json.loads(official.stdout.readline() or sys.exit("The official engine stopped.")))
                for action, mine, other in zip(
                    ["reset", *actions], ours[-1]["shown"], theirs[-1]["shown"], strict=True
                ):
                    if mine != other:
                        print(f"{task} differs at {action!r}:\n  ours     {mine}\n  official {other}")
                        break

    equal = sum(mine["shown"] == other["shown"] for mine, other in zip(ours, theirs, strict=True))
    print(f"{equal} of {len(ours)} episodes equal, {sum(len(mine['shown']) - 1 for mine in ours)} steps.")
    print("\n| | turngym, ms | Official, ms | Ratio |\n|---|---|---|---|")
    for name, key in [("First reset, with reading the file", "reset_seconds"), ("Step", "step_seconds")]:
        fast, slow = (1000 * median(episode[key] for episode in side) for side in (ours, theirs))
        print(f"| {name} | {fast:.3f} | {slow:,.0f} | **{spread(ratios(theirs, ours, key), ',.0f')}** |")
    return equal != len(ours)


if __name__ == "__main__":
    sys.exit(main())
