"""Run the command in this process."""

import json
from collections import namedtuple

from typer.testing import CliRunner

from turngym.cli.app import app

FAST = [
    "env.max_turns=6",
    "model.device=cpu",
    "scratch.episodes=12",
    "warm_start.steps=3",
    "warm_start.episodes=4",
    "train.steps=2",
    "train.tasks=2",
    "train.group_size=4",
    "eval.every=0",
    "eval.sets.valid.tasks=3",
    "eval.sets.test.tasks=4",
]
Result = namedtuple("Result", "weights metrics episodes")


def turngym(*arguments, settings=(), code=0, typed=None):
    flags = [part for setting in settings for part in ("--set", setting)]
    result = CliRunner().invoke(app, [*map(str, arguments), *flags], input=typed, catch_exceptions=False)
    assert code in (None, result.exit_code), result.output
    return result.output


def fails(*arguments, settings=(), code=2):
    return turngym(*arguments, settings=settings, code=code)


def train(out, *settings, recipe="household"):
    turngym("train", recipe, "--out", out, settings=[*FAST, *settings])
    return summary(out)


def repeatable(out):
    """All of a run that does not depend on the clock."""
    metrics = [{k: v for k, v in line.items() if "seconds" not in k} for line in lines(out / "metrics.jsonl")]
    episodes = {path.name: path.read_bytes() for path in (out / "episodes").glob("train-*")}
    return Result((out / "model" / "model.safetensors").read_bytes(), metrics, episodes)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def steps(out):
    """The metrics of each RL step."""
    return [line for line in lines(out / "metrics.jsonl") if line["phase"] == "train"]
