"""Write docs/settings.md from the descriptions on the settings' fields: make docs"""

import inspect
import json
import textwrap
from pathlib import Path
from typing import Literal, get_args, get_origin

from turngym.agents.config.base import Settings
from turngym.agents.inference.api.config import EndpointSettings
from turngym.trainers.audit.config import AuditSettings
from turngym.trainers.run.config import TrainConfig

PAGE = Path(__file__).with_name("settings.md")
OPENING = """\
<!-- Written by `make docs`. Edit the fields' descriptions, or generate_settings.py. -->
# Settings

Defaults come first, then the recipe, then each `--set key=value`. A value is read as TOML, or else as plain text. A
wrong key or value is refused before any work, with the nearest valid name. Paths are relative to the working directory.

`turngym train` takes every table but `audit` and `endpoint`. `turngym eval` takes `seed`, `env`, `model`, `agent`,
`harness`, `rollout`, `policy` and `endpoint`, and `turngym audit` takes `audit` as well."""
EXTENDS = ("`extends`", "", "In a recipe file: a bundled recipe to build on, or another file, relative to this one")
# Equal rows are listed once.
ALIKE = {"mix.NAME": "env", "warm_start": "train", "endpoints.NAME": "endpoint", "annotate.NAME": "hindsight"}
# What follows a table's own docstring.
NOTES = {
    "env": "An id, and beside it any [arguments of that environment](environments.md). Changing the id drops the "
    "recipe's other keys.",
    "mix.NAME": "One more training environment, with its arguments as in `env`.",
    "agent": "See [how a model acts](agents.md#how-a-model-acts) and [the prompt](agents.md#the-prompt).",
    "harness": "See [your own harness](harnesses.md).",
    "rollout": "`workers` and `cluster` are for [several machines](scaling.md#several-machines).",
    "policy": "See [serving with vLLM](scaling.md#serving-with-vllm).",
    "tree": "See [tree rollouts](credit.md#tree-rollouts).",
    "train": "RL, with an optimiser of its own. See [losses](training.md#losses).",
    "learner": "See [packing](training.md#packing) and [several GPUs](scaling.md#several-gpus).",
    "credit": "A method, and beside it [its parameters](credit.md#methods). Changing the method drops the recipe's.",
    "hindsight": "A [method](credit.md#hindsight), and beside it its parameters. Changing it drops the recipe's.",
    "selection": "A [method](credit.md#selection), and beside it its parameters. Changing it drops the recipe's.",
    "eval.sets.NAME": 'By default there is one set, `test`, whose split is `"test"`.',
    "audit": "For [`turngym audit`](audit.md).",
    "endpoint": "See [chat endpoints](agents.md#chat-endpoints).",
}


def table_of(field):
    """The settings class of a field that is a table, or a table of tables."""
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, Settings)), None)


def tables():
    """Each table's name and class. The top level has no name."""

    def below(name, model):
        yield name, model
        for key, field in model.model_fields.items():
            if inner := table_of(field):
                named = ".NAME" if get_origin(field.annotation) is dict else ""
                yield from below(f"{name}.{key}{named}".lstrip("."), inner)

    for name, model in {"": TrainConfig, "audit": AuditSettings, "endpoint": EndpointSettings}.items():
        yield from below(name, model)


def leaves(model):
    return {key: field for key, field in model.model_fields.items() if not table_of(field)}


def methods(model):
    """The methods that a table chooses among, by name."""
    return {name: method for name, method in getattr(model, "methods", {}).items() if name != "none"}


def default(field):
    if field.is_required():
        return "required"
    value = field.default
    if value in (None, "", [], {}):
        return ""
    return f"`{value}`" if isinstance(value, str) else json.dumps(value).removesuffix(".0").replace("e-0", "e-")


def row(key, field):
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return f"`{key}`", default(field), field.description + (f". One of {listed(choices)}" if choices else "")


def rows_of(model):
    return [row(key, field) for key, field in leaves(model).items()]


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def markdown(header, rows):
    lines = (" | ".join(cell.replace("|", r"\|") for cell in cells) for cells in (header, *rows))
    first, *rest = (f"| {line} |".replace("|  |", "| |") for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def paragraph(text):
    return textwrap.fill(" ".join(text.split()), 120, break_long_words=False, break_on_hyphens=False)


def section(name, model):
    rows, note = rows_of(model), NOTES.get(name, "")
    if other := ALIKE.get(name):
        shared = [each for each in rows if each in rows_of(dict(tables())[other])]
        rows = [each for each in rows if each not in shared]
        note += f" These are as in [`{other}`](#{other}): {', '.join(key for key, *_ in shared)}."
    yield f"## `{name}`" if name else OPENING
    yield paragraph(f"{model.__doc__ or ''} {note}")
    if rows:
        yield markdown(("Key", "Default", "Meaning"), rows if name else [EXTENDS, *rows])
    if methods(model) and name != "annotate.NAME":
        owners = {}  # a parameter that methods share is listed once
        for label, method in methods(model).items():
            for cells in rows_of(method):
                owners.setdefault(cells, []).append(label)
        parameters = [(listed(labels), *cells) for cells, labels in owners.items()]
        yield markdown(("Methods", "Parameter", "Default", "Meaning"), parameters)


def page():
    return "\n\n".join(part for name, model in tables() for part in section(name, model) if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
