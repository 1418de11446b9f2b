"""Two evaluations of the same tasks, task by task."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import sqrt
from pathlib import Path
from statistics import fmean
from typing import Any

from turngym.agents.errors import UsageError
from turngym.agents.evaluation.resolve import env_of_set
from turngym.agents.records.folder import read_config, read_json
from turngym.agents.records.jsonl import read_groups
from turngym.agents.records.stats import Outcome, Z, outcomes, student
from turngym.agents.records.types import Stop

Results = dict[str, list[Outcome]]  # by task


def compare(first: Path, second: Path) -> dict[str, Any]:
    """Each task counts once, with the mean of its samples. One with only errors on a side is left out."""
    (env_a, a), (env_b, b) = _read(first), _read(second)
    if changed := [key for key in ("id", "split") if key in env_a and key in env_b and env_a[key] != env_b[key]]:
        raise UsageError(
            f"these are not the same tasks: env.{changed[0]} is {env_a[changed[0]]} and {env_b[changed[0]]}"
        )
    common = [task for task in sorted(a) if task in b]
    scored = [{task: [each for each in side[task] if each.stop != Stop.ERROR] for task in common} for side in (a, b)]
    if not (tasks := [task for task in common if all(side[task] for side in scored)]):
        raise UsageError(f"{first} and {second} have no finished task in common")
    wins = _means(scored, tasks, _won)
    rewards = _means(scored, tasks, lambda outcome: outcome.reward)
    return {
        "tasks": len(tasks),
        "only_in_one": len(a.keys() ^ b.keys()),
        "errors": sum(each.stop == Stop.ERROR for side in (a, b) for task in common for each in side[task]),
        "other_settings": sorted(key for key in env_a.keys() & env_b.keys() if env_a[key] != env_b[key]),
        "success": _paired(wins, paired_interval),
        "success_with_errors": _paired(_means([a, b], common, _won), paired_interval),
        "reward": _paired(rewards, student),
        "better": [task for task, (x, y) in zip(tasks, rewards, strict=True) if y > x],
        "worse": [task for task, (x, y) in zip(tasks, rewards, strict=True) if y < x],
    }


def paired_interval(differences: Sequence[float]) -> list[float]:
    """Bonett and Price's 95% interval: a task that rose and one that fell are added, so no change is not certainty."""
    size = len(differences) + 2
    centre = sum(differences) / size
    spread = Z * sqrt(((sum(each**2 for each in differences) + 2) / size - centre**2) / size)
    mean = fmean(differences)
    return [max(min(centre - spread, mean), -1.0), min(max(centre + spread, mean), 1.0)]


def _won(outcome: Outcome) -> float:
    return float(outcome.stop == Stop.SUCCESS)


def _means(sides: Sequence[Results], tasks: Sequence[str], value: Callable[[Outcome], float]) -> list[list[float]]:
    return [[fmean(map(value, side[task])) for side in sides] for task in tasks]


def _paired(pairs: Sequence[Sequence[float]], interval: Callable[[list[float]], list[float] | None]) -> dict[str, Any]:
    differences = [second - first for first, second in pairs]
    first, second = map(fmean, zip(*pairs, strict=True))
    return {"first": first, "second": second, "difference": fmean(differences), "interval": interval(differences)}


def _read(path: Path) -> tuple[dict[str, Any], Results]:
    """An evaluation's folder, a finished run for its final set, or a file of either's episodes."""
    if path.is_dir():
        if not (path / "summary.json").is_file():
            raise UsageError(f"{path} is no finished evaluation or run: it has no summary.json")
        summary = read_json(path / "summary.json")
        is_run = {"final_set", "steps"} <= summary.keys()
        env = summary.get("final_env" if is_run else "env", {})
        name = f"{summary['final_set']}-eval-{summary['steps']:06d}" if is_run else "episodes"
        path = path / "episodes" / f"{name}.jsonl"
    else:
        env = _env_of_file(path)
    if not path.is_file():
        raise UsageError(f"there is no file of an evaluation's episodes at {path}")
    latest = {}
    for group in read_groups(path):
        if len(group.episodes) != 1:
            raise UsageError(f"{path} was not written by an evaluation, which has one episode a line")
        env = {"id": group.env} | env
        latest[group.task, group.episodes[0].sample] = outcomes(group)[0]  # an error may have been run again
    results = defaultdict(list)
    for (task, _), outcome in latest.items():
        results[task].append(outcome)
    return env, dict(results)


def _env_of_file(file: Path) -> dict[str, Any]:
    """The settings of a run's set, since splits and files may each number their tasks from 0."""
    run, name = file.resolve().parent.parent, file.name.rpartition("-eval-")[0].removesuffix("+greedy")
    if not (name and (run / "config.toml").is_file()):
        return {}
    config = read_config(run, "train")
    return env_of_set(config, name) if name in config["eval"]["sets"] else {}
