"""Commands and flags. Each command imports what it needs when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from turngym.cli.commands import sandbox
from turngym.cli.commands.compare import compare
from turngym.cli.commands.export import export
from turngym.cli.commands.host import host
from turngym.cli.commands.join import join
from turngym.cli.commands.plan import plan
from turngym.cli.commands.serve import serve
from turngym.cli.commands.swe import check_swe, pull_swe
from turngym.cli.commands.sweep import sweep
from turngym.cli.commands.train import Overrides, train
from turngym.cli.commands.view import leave_report, view
from turngym.cli.errors import plain_errors

app = typer.Typer(
    help="A gym and trainer for language agents that act over many turns and are paid once, at the end.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
data = typer.Typer(help="Fetch an environment's data.", no_args_is_help=True)
app.add_typer(data, name="data")
app.add_typer(sandbox.app, name="sandbox")

ENV_HELP = "An id such as turngym/Household-v0, or module:Id or module:Class for your own."
AGENT_HELP = "expert, random, a run folder or RUN@STEP, a model's name or folder, a URL with --model, or module:Class."
Env = Annotated[str | None, Option(help=ENV_HELP, show_default="the run's own, or turngym/Household-v0")]
Split = Annotated[str | None, Option(help="Short for --set env.split=SPLIT.")]
TaskIds = Annotated[list[str] | None, Option(help="A task id. Repeatable.")]
TaskFile = Annotated[Path | None, Option(help="A file with one task id a line.")]
Model = Annotated[str | None, Option(help="The model of a URL or an agent class. Short for --set model.name=MODEL.")]


app.command()(train)
app.command()(sweep)


@app.command("eval")
def evaluate(
    agent: Annotated[str, Option(help=AGENT_HELP)],
    env: Env = None,
    out: Annotated[Path | None, Option(help="A folder for episodes and the summary. A rerun continues.")] = None,
    split: Split = None,
    tasks: Annotated[int | None, Option(min=1, help="How many tasks.", show_default="the whole split")] = None,
    task: TaskIds = None,
    task_file: TaskFile = None,
    samples: Annotated[int, Option(min=1, help="Episodes for each task.")] = 1,
    model: Model = None,
    overrides: Overrides = None,
) -> None:
    """Measure an agent's success."""
    with plain_errors():
        from turngym.agents.errors import TooManyErrors
        from turngym.agents.evaluation.resolve import eval_config
        from turngym.agents.evaluation.run import run_evaluation
        from turngym.cli.display import LiveProgress, show_evaluation

        config = eval_config(env, agent, _tasks(tasks, task, task_file), samples, _settings(overrides, split, model))
        with LiveProgress() as progress:
            summary = run_evaluation(config, out, progress)
        show_evaluation(summary, out)
        leave_report(out)
        if summary["too_many_errors"]:
            raise TooManyErrors(summary["too_many_errors"])
        if summary["errors"] + summary["empty_replies"] == summary["episodes"]:
            raise typer.Exit(1)


@app.command()
def audit(
    agent: Annotated[str, Option(help=AGENT_HELP)],
    env: Env = None,
    out: Annotated[Path | None, Option(help="A folder for groups and the summary. A rerun continues.")] = None,
    split: Split = None,
    tasks: Annotated[int | None, Option(min=1, help="How many tasks.", show_default="20")] = None,
    task: TaskIds = None,
    task_file: TaskFile = None,
    model: Model = None,
    overrides: Overrides = None,
) -> None:
    """Rank the credit estimators against each turn's true advantage."""
    with plain_errors():
        from turngym.cli.display import LiveProgress, show_audit
        from turngym.trainers.audit.config import audit_config
        from turngym.trainers.audit.run import run_audit

        config, settings = audit_config(env, agent, _tasks(tasks, task, task_file), _settings(overrides, split, model))
        with LiveProgress() as progress:
            summary = run_audit(config, settings, out, progress)
        show_audit(summary, out)
        leave_report(out)


app.command()(view)


@app.command()
def doctor() -> None:
    """Say what this machine can run, and how to get the rest."""
    with plain_errors():
        from turngym.cli.commands.doctor import examine

        examine()


app.command()(compare)
app.command()(export)
app.command()(plan)
app.command()(serve)
app.command()(host)
app.command()(join)


@app.command()
def play(
    env: Annotated[str, Option(help=ENV_HELP)] = "turngym/Household-v0",
    task: Annotated[str | None, Option(help="A task id.", show_default="drawn by the seed")] = None,
    seed: Annotated[int | None, Option(min=0, show_default="random")] = None,
    overrides: Overrides = None,
) -> None:
    """Play an episode yourself."""
    with plain_errors():
        from turngym.cli.commands.play import play_episode

        play_episode(env, task, seed, overrides or [])


@app.command()
def index(
    corpus: Annotated[Path, Argument(help="A file of passages.")],
    out: Annotated[Path | None, Option(help="A folder for the index.", show_default="in the cache")] = None,
    retriever: Annotated[str, Option(help="bm25 or dense.")] = "bm25",
    encoder: Annotated[str | None, Option(help="The model for dense.", show_default="intfloat/e5-small-v2")] = None,
) -> None:
    """Index a corpus for turngym/Search-v0."""
    with plain_errors():
        from turngym.cli.commands.index import index_corpus

        index_corpus(corpus, out, retriever, encoder)


@data.command()
def alfworld(
    out: Annotated[Path | None, Option(help="A folder.", show_default="$ALFWORLD_DATA or ~/.cache/alfworld")] = None,
    url: Annotated[str | None, Option(help="A mirror of the archive.", show_default="ALFWorld's release")] = None,
) -> None:
    """Download the ALFWorld games."""
    with plain_errors():
        from turngym.cli.display import download_bar, say
        from turngym.envs.household.download import URL, download

        try:
            with download_bar() as progress:
                folder = download(out, url or URL, progress)
        except ValueError as error:
            raise OSError(error) from None
        say(f"The games are in {folder}")


@data.command()
def webshop(
    out: Annotated[Path | None, Option(help="A folder.", show_default="~/.cache/turngym/webshop")] = None,
    url: Annotated[str | None, Option(help="The address of a folder with the files.", show_default="RAGEN's")] = None,
) -> None:
    """Download WebShop's 1,000 products."""
    with plain_errors():
        from turngym.cli.display import download_bar, say
        from turngym.envs.webshop.derived import NeedsSpacy
        from turngym.envs.webshop.download import URL, download
        from turngym.envs.webshop.shop import open_shop

        try:
            with download_bar() as progress:
                folder = download(out, url or URL, progress)
            say(f"The products are in {folder}")
            open_shop(folder)  # so that the nouns are worked out now, and not by a run
        except NeedsSpacy as error:
            say(str(error))
        except ValueError as error:
            raise OSError(error) from None


data.command("check-swe")(check_swe)
data.command("pull-swe")(pull_swe)


def _tasks(count: int | None, ids: list[str] | None, file: Path | None) -> int | list[str] | None:
    from turngym.agents.errors import UsageError
    from turngym.agents.pool.tasks import read_task_ids

    named = [*(ids or []), *(read_task_ids(file) if file else [])]
    if named and count:
        raise UsageError("give a count (--tasks) or ids (--task, --task-file), not both")
    return named or count


def _settings(overrides: list[str] | None, split: str | None, model: str | None) -> dict[str, Any]:
    from turngym.agents.config.base import merge, parse_overrides

    flags = ({"env": {"split": split}} if split else {}) | ({"model": {"name": model}} if model else {})
    return merge(parse_overrides(overrides or []), flags)
