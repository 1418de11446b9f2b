"""`turngym train` with a server that goes on sampling during updates."""

import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest
import torch

from tests.agents.inference.vllm.parts import wait_until
from tests.agents.inference.vllm.tiny import TinyVllm, score
from tests.cli.running import steps, summary, train, turngym
from tests.cli.test_chats import SHOWN_DOORS, TOOLS
from tests.conftest import ROOT
from tests.parts import context_of
from tests.trainers.batches import save_model
from turngym.agents.records.jsonl import read_groups
from turngym.envs import TextEnv
from turngym.trainers.losses import policy as losses
from turngym.trainers.run import loop

RECIPE = f"""
env = {{ id = "{__name__}:Coin" }}
model = {{ name = "BASE", device = "cpu" }}
policy = {{ url = "URL" }}
agent = {{ reply_tokens = 3 }}
credit = {{ method = "grpo" }}
train = {{ steps = 6, tasks = 2, group_size = 4, staleness = 1, learning_rate = 1e-3, checkpoint_every = 2 }}
eval = {{ every = 2, sets = {{ test = {{ tasks = ["0"] }}, valid = {{ tasks = ["0"] }} }} }}
"""
SLOW, FLAKY = "1", "8"  # the second and the tenth to be drawn


class Coin(TextEnv):
    """Two turns, won by chance. SLOW waits after its first, and FLAKY's grader crashes when `crashes` has one left."""

    tasks = [str(number) for number in range(12)]
    release, crashes = threading.Event(), []

    def start(self, task):
        self.world = 0
        return f"Task {task}."

    def act(self, action):
        task, self.world = self._started().task, self.world + 1
        if self.world == 1:
            assert task != SLOW or self.release.wait(60)
            return self.Outcome("Again.")
        if task == FLAKY and self.crashes:
            raise self.crashes.pop()
        won = sum(action.encode()) % 2 == 0
        return self.Outcome("Over.", success=won, failure=not won)


@pytest.fixture
def server(tmp_path):
    with closing(TinyVllm(save_model(tmp_path / "base"))) as server:
        (tmp_path / "async.toml").write_text(RECIPE.replace("BASE", server.model).replace("URL", server.url))
        yield server


@pytest.mark.slow
def test_a_run_learns_from_stale_turns_within_the_bound_and_resumes(server, tmp_path, monkeypatch):
    out, rl_step, importance, weights = tmp_path / "run", loop.rl_step, losses.importance, []
    interrupts = [3]

    def directed(stages, journal):
        if journal.state.steps in interrupts:
            interrupts.clear()
            raise KeyboardInterrupt
        if journal.state.steps == 5:
            Coin.release.set()
        return rl_step(stages, journal)

    monkeypatch.setattr(Coin, "release", threading.Event())
    monkeypatch.setattr(loop, "rl_step", directed)
    monkeypatch.setattr(losses, "importance", lambda *arguments: weights.append(importance(*arguments)) or weights[-1])
    turngym("train", tmp_path / "async.toml", "--out", out, code=130)
    assert server.label == "default"
    monkeypatch.setattr(Coin, "crashes", [ConnectionError("the grader died")])
    assert "Resuming" in turngym("train", tmp_path / "async.toml", "--out", out)

    logged = steps(out)
    batches = [list(read_groups(file)) for file in sorted((out / "episodes").glob("train-*"))]
    assert sorted(group.task for batch in batches for group in batch) == sorted(Coin.tasks)
    assert (summary(out)["episodes"], summary(out)["errors"]) == (48, 1)
    assert summary(out)["max_logprob_gap"] < 1e-4

    for version, (step, batch) in enumerate(zip(logged, batches, strict=True)):
        for group in batch:
            for tokens in group.calls:
                theirs = score(server.versions[tokens.version], context_of(group, tokens) + tokens.sampled)
                assert tokens.logprobs == pytest.approx(theirs[-len(tokens.sampled) :], abs=1e-5)
        scored = [
            (group.turns[n], group.calls[n]) for group in batch for each in group.scored for n in group.nodes(each)
        ]
        fresh = [(turn, call) for turn, call in scored if version - call.version <= 1]
        assert step["stale_turns"] == len(scored) - len(fresh)
        assert step.get("trained_tokens", 0) == sum(len(call.sampled) for turn, call in fresh if turn.credit)

    # It held up neither run. The second played it again, from the checkpoint's weights on to later ones.
    (slow,) = [group for group in batches[-1] if group.task == SLOW]
    first, second = (slow.calls[n].version for n in slow.nodes(slow.episodes[0]))
    assert first < 4 <= second and logged[-1]["stale_turns"] >= 4

    weight_N = torch.cat(weights)
    assert (weight_N - 1).abs().max() > 0.01 and weight_N.max() <= 2

    # The crash is neither a loss nor a failure: the other three are measured against each other.
    (flaky,) = [group for batch in batches for group in batch if group.task == FLAKY]
    credits = [flaky.turns[episode.last].credit for episode in flaky.scored]
    assert len(credits) == 3 and sum(credits) == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_two_ranks_feed_the_server_and_sigterm_gives_it_back(server, tmp_path):
    command = [sys.executable, "-m", "turngym.cli", "train", tmp_path / "async.toml", "--out", tmp_path / "run"]
    command += ["--set", "train.steps=999", "--set", "learner.ranks=2"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until(lambda: 3 in server.versions or run.poll() is not None)
            run.send_signal(signal.SIGTERM)
            assert "Stopped." in run.communicate(timeout=60)[1]
        finally:
            run.kill()
    assert (run.returncode, server.label) == (143, "default")
    assert not (tmp_path / "run" / "weights").exists()
    logged = steps(tmp_path / "run")
    gaps = [step["sync_logprob_gap"] for step in logged[:2]]  # the signal may have cut the third sync short
    assert sum(step["updates"] for step in logged) and max(gaps) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["agent.tools=true", "harness.function=tests.agents.proxy.parts:with_tools"])
def test_native_calls_are_sampled_on_a_server_and_annotated_while_it_goes_on(tmp_path, agent):
    train(tmp_path / "warm", *TOOLS, *SHOWN_DOORS, "train.steps=0")
    with closing(TinyVllm(tmp_path / "warm" / "model")) as server:
        settings = [f"model.name={server.model}", f"policy.url={server.url}", "warm_start.steps=0", "train.staleness=1"]
        settings += ["annotate.bonus.method=tests.plugins:fixed", "annotate.bonus.result=0.5"]
        result = train(tmp_path / "run", *TOOLS, *settings, agent)
    logged = steps(tmp_path / "run")
    assert [step["annotator_rewards"] for step in logged] == [{"bonus": 0.5}] * 2
    assert min(step["valid_call_rate"] for step in logged) > 0.3
    assert result["updates"] and result["max_logprob_gap"] < 1e-4
