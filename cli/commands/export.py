"""`turngym export`."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from turngym.cli.errors import plain_errors

if TYPE_CHECKING:
    from turngym.agents.records.types import Episode, Group

Row = dict[str, Any]
COLUMNS = {
    **dict.fromkeys(["source", "env", "task", "task_type"], "string"),
    **dict.fromkeys(["episode", "sample", "turn"], "int64"),
    **dict.fromkeys(["observation", "reply", "action", "state"], "string"),
    **dict.fromkeys(["reward", "shaping_reward", "credit"], "double"),
    "valid": "bool",
    "sampled_tokens": "int64",
    "stop": "string",
    "episode_reward": "double",
}


class Format(StrEnum):
    CHAT = "chat"
    TURNS = "turns"


def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run, an evaluation or an audit.")],
    out: Annotated[Path, Option(help="A .jsonl file; for turns, also .csv or .parquet.")],
    format: Annotated[Format, Option(help="A chat for each episode, or a row for each turn.")] = Format.CHAT,
    wins: Annotated[bool, Option("--wins", help="Only the episodes that were won.")] = False,
    only: Annotated[str, Option(help="Only the files of episodes/ whose names start so, such as train.")] = "",
) -> None:
    """Write a folder's episodes as chats, or as a table of turns."""
    with plain_errors():
        from turngym.agents.errors import UsageError
        from turngym.agents.records.types import Stop
        from turngym.cli.display import say
        from turngym.cli.report.folder import open_folder

        opened, counts = open_folder(folder), Counter[str]()
        if out.is_dir() or out.resolve().is_relative_to((folder / "episodes").resolve()) or _is_own(out, folder):
            raise UsageError(f"{out} is a folder, or a file that {folder} needs: choose another --out")
        if out.suffix.lower() not in (".jsonl", ".json", *([".csv", ".parquet"] if format == Format.TURNS else [])):
            raise UsageError("--out must end in .jsonl or, with --format turns, in .csv or .parquet")

        def chosen() -> Iterator[tuple[str, "Group", "Episode"]]:
            for source, group, episode in _episodes(folder, only):
                if episode.stop == Stop.SUCCESS or not (wins or (episode.stop == Stop.ERROR and format == Format.CHAT)):
                    counts[source] += 1
                    yield source, group, episode
            if not counts:
                raise UsageError(f"{folder} has no {'won ' * wins}episodes" + f" in files named {only}*" * bool(only))

        if format == Format.CHAT:
            system = str(opened.table("agent").get("system", ""))
            by_model = opened.config.get("kind", "model") in ("model", "endpoint")
            rows = (_chat(group, episode, system, by_model) for _, group, episode in chosen())
        else:
            rows = (row for number, each in enumerate(chosen()) for row in _turns(number, *each))
        _write(rows, out)
        say(f"{counts.total():,} episodes are in {out}")
        if held_out := sum(count for source, count in counts.items() if "-eval-" in source):
            say(f"{held_out:,} of them are from evaluation sets. To train on the file, export with --only train.")


def _is_own(out: Path, folder: Path) -> bool:
    names = ("metrics.jsonl", "usage.jsonl", "summary.json", "files.json", "predictions.jsonl")
    is_numbered = out.resolve().parent == folder.resolve() and out.resolve().match("predictions-*.jsonl")
    return is_numbered or out.resolve() in [(folder / name).resolve() for name in names]


def _episodes(folder: Path, only: str) -> Iterator[tuple[str, "Group", "Episode"]]:
    """Training's come first, so that a reader who guesses a column's type from the top sees credit."""
    from turngym.agents.records.jsonl import read_groups

    files = [file for file in folder.glob("episodes/*.jsonl*") if file.name.startswith(only) and file.name[0] != "."]
    for file in sorted(filter(Path.is_file, files), key=lambda file: ("-eval-" in file.name, file.name)):
        for group in read_groups(file):
            yield from (
                (file.name.partition(".")[0], group, each) for each in group.rolled_out if each.last is not None
            )


def _chat(group: "Group", episode: "Episode", system: str, by_model: bool) -> Row:
    from turngym.agents.scaffolds.transcripts import transcript

    reward = sum(turn.reward for turn in group.path(episode))
    return transcript(group, episode, system, by_model) | {"task": group.task, "reward": float(reward)}


def _turns(number: int, source: str, group: "Group", episode: "Episode") -> Iterator[Row]:
    calls, total = group.calls_by_turn(), float(sum(turn.reward for turn in group.path(episode)))
    for place, node in enumerate(group.nodes(episode)):
        turn = group.turns[node]
        about = source, group.env, group.task, group.task_type or "", number, episode.sample, place
        texts = turn.observation, turn.reply, turn.action, turn.state
        numbers = turn.reward, float(turn.extras.get("shaping_reward", 0)), turn.credit, turn.valid
        sampled = sum(len(group.calls[index].sampled) for index in calls[node])
        yield dict(zip(COLUMNS, (*about, *texts, *numbers, sampled, str(episode.stop), total), strict=True))


def _write(rows: Iterable[Row], out: Path) -> None:
    """The file appears whole or not at all."""
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = out.with_name(f".{out.name}")
    try:
        draft.unlink(missing_ok=True)
        if out.suffix.lower() == ".parquet":
            _write_parquet(iter(rows), draft)
        else:
            with draft.open("x", encoding="utf-8", newline="") as file:
                if out.suffix.lower() == ".csv":
                    (writer := csv.writer(file)).writerow(COLUMNS)
                    writer.writerows(map(as_cell, row.values()) for row in rows)
                else:
                    file.writelines(json.dumps(row) + "\n" for row in rows)
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


def as_cell(cell: Any) -> Any:
    """A spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _write_parquet(rows: Iterator[Row], path: Path) -> None:
    from turngym.agents.errors import UsageError

    try:
        import pyarrow  # type: ignore[import-untyped]
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        raise UsageError("Parquet needs pyarrow. From a turngym checkout: pip install '.[parquet]'") from None
    schema = pyarrow.schema(COLUMNS.items())
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while part := list(islice(rows, 10_000)):
            writer.write_table(pyarrow.Table.from_pylist(part, schema))
