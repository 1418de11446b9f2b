"""Put the page together. Text from a folder enters it only escaped, or as data that scripts show as text."""

import base64
import hashlib
import json
import secrets
from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from turngym.cli.report import tables
from turngym.cli.report.credit import colourings
from turngym.cli.report.curves import charts
from turngym.cli.report.folder import Folder, open_folder
from turngym.cli.report.sample import Sample, choose
from turngym.cli.report.trees import Texts, drawing

SCRIPTS = ("dom.js", "charts.js", "tree.js", "detail.js", "episodes.js")


def render(paths: Sequence[Path]) -> str:
    folders, names, texts = [open_folder(path) for path in paths], _names(paths), Texts()
    metrics = [folder.metrics() for folder in folders]
    runs, episodes = [], []
    for name, folder, lines in zip(names, folders, metrics, strict=True):
        summary, sample = folder.summary(), choose(folder)
        episodes.append({"name": name} | _episodes(folder, sample, texts))
        row, results = tables.overview(folder, summary, lines, sample.groups), tables.results(folder, summary)
        runs.append({"name": name, "row": row, "results": results, "problems": folder.problems})
    curves = charts(names, metrics)
    data = json.dumps({"charts": curves, "runs": episodes, "texts": texts.listed()}, separators=(",", ":"))
    style, script = _asset("page.css"), "\n".join(map(_asset, SCRIPTS))
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return jinja.from_string(_asset("page.jinja")).render(
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'",
        style=style,
        script=script,
        data=data.replace("<", "\\u003c"),  # so that no text can end the element that holds it
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        head=tables.HEAD,
        runs=runs,
        sections={chart["section"] for chart in curves},
        settings=tables.settings(names, folders),
    )


def save(page: str, file: Path) -> None:
    """Whole or not at all. The draft has a fresh name: a run may write too, and a link may lie in wait."""
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    stream = draft.open("xb")
    try:
        with stream:
            stream.write(page.encode(errors="replace"))
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _episodes(folder: Folder, sample: Sample, texts: Texts) -> dict[str, Any]:
    batches = []
    for batch in sample.batches:
        credit = colourings(folder, batch.groups)
        groups = [
            drawing(group, {name: numbers[index] for name, numbers in credit.items()}, texts)
            for index, group in enumerate(batch.groups)
        ]
        batches.append({"name": batch.name, "groups": groups})
    count = sum(len(group.episodes) for group in sample.groups)
    return {
        "sample": f"Showing {count:,} episodes: {sample.rule}." if count else "No episodes yet.",
        "batches": batches,
    }


def _names(paths: Sequence[Path]) -> list[str]:
    """As little of each path as tells them apart, since the page may be passed on."""
    whole = [path.resolve().parts for path in paths]
    for length in range(1, max(map(len, whole)) + 1):
        names = [str(Path(*parts[-length:])) for parts in whole]
        if len(set(names)) == len(set(whole)):
            break
    return names


def _asset(name: str) -> str:
    return files("turngym.cli.report").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
