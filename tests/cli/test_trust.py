"""Kills, signals, full disks and damaged or hostile folders: a clear message, and nothing lost."""

import gc
import json
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock

from tests.cli.running import FAST, fails, lines, repeatable, steps, summary, train, turngym
from tests.conftest import ROOT
from turngym.agents.chat.loading import load_renderer
from turngym.agents.config.tables import AgentSettings, ModelSettings
from turngym.agents.records.jsonl import read_groups
from turngym.agents.records.types import FORMAT
from turngym.cli import main
from turngym.trainers.run import signals, step

SETTINGS = [
    *["env.id=tests.trainers.hard:Corridor", "selection.method=r3", "selection.window=8", "hindsight.method=gapd"],
    *["warm_start.steps=6", "warm_start.checkpoint_every=2", "train.steps=12", "train.checkpoint_every=2"],
    *["train.kl=0.1", "eval.every=3"],
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train(out, *SETTINGS)
    return out


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


@pytest.fixture(scope="module")
def launch():
    """Starts `turngym train` in a process that has its imports behind it."""
    context, started = multiprocessing.get_context("forkserver"), []
    heavy = ["turngym.trainers.run.setup", "transformers.models.llama.modeling_llama", "torch._dynamo"]
    context.set_forkserver_preload([__name__, *heavy])

    def launch(out, *settings):
        started.append(context.Process(target=command, args=(out, [*FAST, *SETTINGS, *settings])))
        started[-1].start()
        return started[-1]

    yield launch
    for process in started:
        process.kill()


def command(out, settings):
    sys.argv = ["turngym", "train", f"--out={out}", *(f"--set={setting}" for setting in settings)]
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    main()


def wait_for_lines(process, out, count):
    """Until this process has written that many lines of metrics, or has ended."""
    since = time.time_ns()
    while process.is_alive():
        with suppress(FileNotFoundError):
            file = out / "metrics.jsonl"
            if file.stat().st_mtime_ns > since and file.read_bytes().count(b"\n") >= count:
                return
        time.sleep(0.002)


def evaluated(out):
    return {
        file.name: sorted((group.task, [turn.action for turn in group.turns]) for group in read_groups(file))
        for file in out.glob("episodes/*-eval-*")
    }


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name not in (".lock", "report.html")
    }


def refused(out, *settings):
    before = contents(out)
    message = fails("train", "--out", out, settings=[*FAST, *SETTINGS, *settings])
    assert contents(out) == before
    return message


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_nothing(unbroken, launch, tmp_path):
    rng, total = random.Random(0), len(lines(unbroken / "metrics.jsonl"))
    marks = sorted([0, 0, 0, total, *(rng.randrange(1, total) for _ in range(16))], reverse=True)
    while marks:
        process = launch(tmp_path)
        if marks[-1]:
            wait_for_lines(process, tmp_path, marks[-1])
        time.sleep(rng.random() * (0.05 if marks[-1] else 0.6))
        process.kill()
        process.join()
        assert process.exitcode in (-signal.SIGKILL, 0)
        if process.exitcode:
            marks.pop()
        else:
            (tmp_path / "summary.json").unlink()  # it was too quick, and must do the last of its work again
    result = train(tmp_path, *SETTINGS)
    assert repeatable(tmp_path) == repeatable(unbroken) and evaluated(tmp_path) == evaluated(unbroken)
    assert result | {"seconds": 0} == summary(unbroken) | {"seconds": 0}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_last_step(unbroken, launch, tmp_path, number):
    process = launch(tmp_path, "train.checkpoint_every=1000", "train.steps=1000")
    wait_for_lines(process, tmp_path, 9)
    assert "another process is writing" in fails("train", "--out", tmp_path, settings=[*FAST, *SETTINGS])
    os.kill(process.pid, number)
    process.join(30)
    assert process.exitcode == 128 + number
    last = max(line["step"] for line in steps(tmp_path))
    assert (tmp_path / "checkpoints" / f"train-{last:06d}").is_dir()
    train(tmp_path, *SETTINGS, f"train.steps={max(last, 12)}")
    assert repeatable(unbroken).episodes.items() <= repeatable(tmp_path).episodes.items()


def test_a_step_that_a_signal_waited_for_keeps_its_metrics(tmp_path, monkeypatch):
    combine = step.combine_updates
    monkeypatch.setattr(step, "combine_updates", lambda updates: signal.raise_signal(signal.SIGINT) or combine(updates))
    fails("train", "--out", tmp_path, settings=FAST, code=130)
    assert lines(tmp_path / "metrics.jsonl")[-1]["phase"] == "train"
    assert (tmp_path / "checkpoints" / "train-000001").is_dir()


def test_a_signal_waits_for_a_checkpoint_but_not_for_a_long_step(monkeypatch):
    monkeypatch.setattr(signals, "GRACE", 0.5)
    done = []
    for seconds, patient in [(0, False), (30, False), (0.7, True)]:
        with pytest.raises(KeyboardInterrupt), signals.interrupts_held(patient):
            signal.raise_signal(signal.SIGINT)
            time.sleep(seconds)
            done.append(seconds)
    assert done == [0, 0.7]


def on_a_small_disk(disk, result):
    """Makes a little more room each time that the run says it has none."""
    ballast, out, stops = Path(disk, "ballast"), Path(disk, "run"), 0
    ballast.write_bytes(bytes(shutil.disk_usage(disk).free))
    while "The disk is full" in turngym("train", "--out", out, settings=[*FAST, *SETTINGS], code=None):
        os.truncate(ballast, ballast.stat().st_size - min(4096 * 4**stops, 400_000))
        stops += 1
        gc.unfreeze()
        gc.collect()  # as the end of a process would, or its model keeps a deleted file mapped
    assert stops >= 10
    shutil.copytree(out, result)


def with_trackers(out):
    with mock.patch("huggingface_hub.utils._http.time.sleep", side_effect=AssertionError("it waits for the Hub")):
        load_renderer(ModelSettings(name="some/model"), AgentSettings())
    train(Path(out), *SETTINGS, "model.name=some/model", "train.steps=2", "log.tensorboard=true", "log.wandb=test")


def offline(function, *arguments, options=()):
    """In a process that has no network."""
    code = f"import {__name__} as test; test.{function.__name__}(*{list(map(str, arguments))})"
    isolated = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", *options]
    subprocess.run([*isolated, sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.slow
def test_a_disk_that_fills_up_again_and_again(unbroken, bubblewrap, tmp_path):
    disk = tmp_path / "disk"
    offline(on_a_small_disk, disk, tmp_path / "run", options=["--size", str(2**25), "--tmpfs", disk])
    assert repeatable(tmp_path / "run") == repeatable(unbroken)


@pytest.mark.slow
def test_a_cached_model_trains_offline_and_trackers_get_the_metrics(unbroken, bubblewrap, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cached, commit = tmp_path / "hub" / "models--some--model", "0" * 40
    shutil.copytree(unbroken / "model", cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")  # of its own, empty network
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    offline(with_trackers, out := tmp_path / "run")
    logged = [line["entropy"] for line in steps(out)]
    events = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("train/entropy")
    assert [(event.step, event.value) for event in events] == list(enumerate(map(pytest.approx, logged), 1))
    (record,) = out.glob("wandb/offline-run-*/*.wandb")
    assert b"train/entropy" in record.read_bytes() and str(logged[-1]).encode() in record.read_bytes()


@pytest.mark.parametrize("torn", ['{"format": 1, "phase": "tr', "\0" * 4])
def test_a_torn_last_line(unbroken, copy, torn):
    shutil.rmtree(copy / "checkpoints" / "train-000012")
    for name in ("metrics.jsonl", "episodes/test-eval-000012.jsonl"):
        with (copy / name).open("a") as file:
            file.write(torn)
    turngym("view", copy, "--no-open")
    train(copy, *SETTINGS)
    assert repeatable(copy) == repeatable(unbroken) and evaluated(copy) == evaluated(unbroken)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("tensors.safetensors", lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]),
        ("tensors.safetensors", lambda data: data[: len(data) // 2]),
        ("state.json", lambda data: data[:40]),
        ("state.json", lambda data: data.replace(b'"steps": 12', b'"steps": 10')),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_takes_over(unbroken, copy, name, damage):
    file = copy / "checkpoints" / "train-000012" / name
    file.write_bytes(damage(file.read_bytes()))
    assert "train-000012 is damaged" in refused(copy, "train.steps=13")
    shutil.rmtree(file.parent)
    train(copy, *SETTINGS)
    assert repeatable(copy) == repeatable(unbroken)


def test_a_second_process_and_other_settings_are_refused(copy):
    with FileLock(copy / ".lock"):
        assert "another process is writing" in refused(copy)
    assert "seed: 0 there, 1 now" in refused(copy, "seed=1")
    assert "selection.window: 8 there, 9 now" in refused(copy, "selection.window=9")
    assert "is at step 12" in refused(copy, "train.steps=1")


def test_a_finished_run_is_left_as_it_is(copy):
    before = contents(copy)
    assert "has finished" in turngym("train", "--out", copy, settings=[*FAST, *SETTINGS])
    assert contents(copy) == before


def test_a_link_is_not_written_through(copy, tmp_path):
    (copy / "metrics.jsonl").rename(tmp_path / "mine")
    (copy / "metrics.jsonl").symlink_to(tmp_path / "mine")
    assert "metrics.jsonl is a link" in refused(copy, "train.steps=13")


def test_an_error_between_updates_costs_no_finished_step(copy, monkeypatch):
    real, calls = step.annotate, iter([True, False])
    monkeypatch.setattr(step, "annotate", lambda *arguments: real(*arguments) if next(calls) else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(copy, *SETTINGS, "train.steps=20")
    assert (copy / "checkpoints" / "train-000013").exists()


@pytest.mark.parametrize(
    ("name", "form"), [("config.toml", "format = {}"), ("checkpoints/train-000012/state.json", '"format": {}')]
)
def test_a_newer_format_is_refused(copy, name, form):
    (copy / name).write_text((copy / name).read_text().replace(form.format(FORMAT), form.format(FORMAT + 1)))
    assert f"has format {FORMAT + 1}" in (message := refused(copy)) and "upgrade turngym" in message


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_no_command_runs_the_code_of_a_folder(copy, tmp_path, monkeypatch):
    sprung, config = tmp_path / "sprung", (copy / "config.toml").read_text()
    for folder in (copy, copy / "model", copy / "base"):
        (folder / "theirs.py").write_text(f"open({str(sprung)!r}, 'w')")
    monkeypatch.chdir(copy)
    household = ["--env", "turngym/Household-v0", "--tasks", 1, "--set", "env.max_turns=1"]

    def try_everything():
        turngym("view", copy, "--no-open", code=None)
        turngym("train", "--out", copy, settings=[*FAST, *SETTINGS], code=None)
        return turngym("audit", "--agent", copy, *household, code=None) + turngym(
            "eval", "--agent", copy, *household, code=None
        )

    for old, new, message in [
        ('cls = ""', 'cls = "theirs:Agent"', "--set agent.cls=theirs:Agent"),
        ('parser = ""', 'parser = "theirs.py:parse"', "--set agent.parser=theirs.py:parse"),
        ('method = "graph"', 'method = "theirs.py:credit"', "Stops"),
        ("tests.trainers.hard:Corridor", "theirs:Env", "Stops"),
    ]:
        assert old in config
        (copy / "config.toml").write_text(config.replace(old, new))
        assert message in try_everything()
    disguised = '"credit.method" = "graph"\n' + config.replace('method = "graph"', 'method = "theirs.py:credit"')
    (copy / "config.toml").write_text(disguised)
    assert "theirs.py:credit" in refused(copy)
    edit(copy / "summary.json", final_env={"id": "theirs:Env"})
    assert "add --env theirs:Env" in fails("eval", "--agent", copy)
    edit(copy / "summary.json", final_env={"id": "turngym/Search-v0", "retriever": "http://theirs.invalid"})
    assert "add --set env.retriever=" in fails("eval", "--agent", copy)

    classes = dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "theirs.Model")
    edit(copy / "model" / "config.json", auto_map=classes)
    edit(copy / "model" / "tokenizer_config.json", auto_map={"AutoTokenizer": ["theirs.Tokenizer"] * 2})
    assert "Stops" in try_everything()
    (copy / "model" / "model.safetensors").unlink()
    (copy / "model" / "pytorch_model.bin").write_bytes(pickle.dumps(Trap(sprung), 2))
    assert "cannot load the model" in try_everything()
    (copy / "config.toml").write_text(config.replace('prompt = ""', 'prompt = "theirs.jinja"'))
    shutil.copy(copy / "base" / "model.safetensors", copy / "model")
    (copy / "prompt.jinja").write_text(f"{{{{ cycler.__init__.__globals__.__builtins__.open({str(sprung)!r}, 'w') }}}}")
    assert "unsafe" in try_everything()
    assert not sprung.exists()


@pytest.mark.parametrize("ctrl_c", ["SIG_IGN", "default_int_handler"], ids=["background", "foreground"])
def test_sigterm_stops_an_audit_without_a_traceback(tmp_path, ctrl_c):
    code = f"import signal, turngym.cli; signal.signal(signal.SIGINT, signal.{ctrl_c}); turngym.cli.main()"
    arguments = ["audit", "--agent", "expert", "--tasks", "500", "--out", tmp_path, "--set", "agent.noise=0.3"]
    with subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=subprocess.PIPE, text=True) as audit:
        while not (tmp_path / "episodes" / "groups.jsonl").exists():
            assert audit.poll() is None
            time.sleep(0.05)
        time.sleep(0.5)
        audit.terminate()
        said = audit.communicate(timeout=60)[1]
    assert audit.returncode == 143 and "Stopped" in said and "Traceback" not in said and "never" not in said
