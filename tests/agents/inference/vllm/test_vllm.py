"""Against the real server. These tests change its weights, so they are all in one file and run one at a time."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import httpx
import pytest
import tomli_w
import torch

from tests.agents.inference.vllm.parts import sample
from tests.cli.running import lines, steps, summary, turngym
from turngym.agents.config.tables import AgentSettings
from turngym.agents.errors import UsageError
from turngym.agents.inference.vllm.config import PolicySettings
from turngym.agents.inference.vllm.connection import Connection, ServerError
from turngym.agents.inference.vllm.policy import VllmPolicy
from turngym.agents.inference.vllm.weights import Weights
from turngym.cli.recipe import load_recipe
from turngym.trainers.learner.distributed.driver import open_learner
from turngym.trainers.sync.disk import DiskSync
from turngym.trainers.warm_start.tiny_model import TOOL_TEMPLATE

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNT = [9825, 42, 582, 28, 827, 28, 1296, 28]  # "Count: one, two, three,"
FIVE = 2531
BOTH = pytest.mark.parametrize("rank", [16, 0], ids=["lora", "full"])


def count_on(policy, **more):
    return sample(policy, COUNT, **{"temperature": 0.0, "max_tokens": 3, "finished": lambda ids: False} | more)


def state(url):
    """What another user of the server would see."""
    with closing(VllmPolicy(PolicySettings(url=url), MODEL)) as policy, httpx.Client(trust_env=False) as client:
        models = [card["id"] for card in client.get(f"{url}/v1/models").json()["data"]]
        return models, client.get(f"{url}/weight_info").json(), count_on(policy).logprobs


@pytest.fixture
def url(vllm_url):
    before = state(vllm_url)
    yield vllm_url
    assert state(vllm_url) == before


def trained(learner):
    return [weight for weight in learner.local_model().parameters() if weight.requires_grad]


@torch.no_grad()
def nudge(learner, size):
    generator = torch.Generator().manual_seed(0)
    for weight in trained(learner)[-8:]:
        weight += size * torch.randn(weight.shape, generator=generator)


def test_stops_and_temperature(url):
    config = load_recipe("household-vllm", ["lora.rank=0"])
    with closing(VllmPolicy(PolicySettings(url=url), MODEL)) as policy:
        assert policy.max_context == 1024
        # The first stop string does not count, and the second ends inside a token.
        reply = count_on(policy, max_tokens=9, stop=[" four", "iv"], finished=lambda ids: ids[-1] == FIVE)
        assert reply.ids == [1876, 28, FIVE]
        try:
            policy.check(AgentSettings(temperature=0.6))
            samples = [reply, count_on(policy, temperature=0.6)]
        except UsageError as refusal:
            assert "--logprobs-mode processed_logprobs" in str(refusal)
            samples = [reply, count_on(policy, temperature=1.0)]
    with closing(open_learner(config.model_spec(MODEL), [])) as learner, torch.no_grad():
        for each in samples:
            logits = learner.local_model()(torch.tensor([COUNT + each.ids[:-1]])).logits[0, len(COUNT) - 1 :]
            ours = (logits / (each.temperature or 1)).log_softmax(-1)[range(3), each.ids]
            assert each.logprobs == pytest.approx(ours.tolist(), abs=1e-3)


@BOTH
def test_syncs_arrive_survive_a_restart_and_are_missed_when_skipped(url, tmp_path, monkeypatch, rank):
    config = load_recipe("household-vllm", [f"policy.url={url}", f"lora.rank={rank}"])
    with (
        closing(open_learner(config.model_spec(MODEL), [])) as learner,
        closing(DiskSync(config.policy, config.model_spec(MODEL), learner, tmp_path, [])) as serving,
    ):
        base = count_on(serving.policy)
        nudge(learner, 0.01)
        assert serving.push(1)["sync_logprob_gap"] < 1e-3
        moved = count_on(serving.policy)
        assert moved.version == 1 and moved.logprobs != pytest.approx(base.logprobs, abs=1e-3)

        serving.policy.on_each(lambda replica: replica.loader.release())  # leaves what a restart leaves
        assert count_on(serving.policy) == moved

        send, folder = Connection.send, str(next((tmp_path / "weights").iterdir()))

        async def send_old_weights(self, path, body=None):
            new = str(max((tmp_path / "weights").iterdir()))
            return await send(self, path, json.loads(json.dumps(body).replace(new, folder)))

        nudge(learner, 1e-6)
        with monkeypatch.context() as patch, pytest.raises(ServerError, match="did not take effect") as refusal:
            patch.setattr(Connection, "send", send_old_weights)
            serving.push(2)
        assert float(str(refusal.value).rpartition(" ")[2].rstrip(")")) < 1e-3  # no tolerance would have caught it


def test_a_hundred_syncs_leave_the_base_weights_bit_identical(url, tmp_path):
    config = load_recipe("household-vllm", [f"policy.url={url}", "lora.modules=['v_proj']"])
    with (
        closing(open_learner(config.model_spec(MODEL), [])) as learner,
        closing(DiskSync(config.policy, config.model_spec(MODEL), learner, tmp_path, [])) as serving,
    ):
        nudge(learner, 0.01)
        before = {name: weight.clone() for name, weight in learner.local_model().state_dict().items()}
        for version in range(100):  # as `push` does, less the probe, which is slow on a CPU
            weights = Weights(version, tmp_path / str(version), adapter=True)
            learner.write_weights(weights.folder)
            serving.policy.on_each(lambda replica, weights=weights: replica.publish(weights))
        assert serving.push(100)["sync_logprob_gap"] < 1e-3
        assert len(state(url)[0]) == 2
        assert all(torch.equal(weight, before[name]) for name, weight in learner.local_model().state_dict().items())


def by_place(groups):
    """Credit that is never flat, in place of a warm start, which takes minutes."""
    return [[[place - 0.5] * len(episode["rewards"]) for place, episode in enumerate(group)] for group in groups]


HARNESS = "harness.function=tests.agents.proxy.parts:with_commands"


@pytest.mark.parametrize(
    ("rank", "choice"), [(16, "policy.placement=auto"), (0, "policy.placement=colocated"), (16, HARNESS)]
)
def test_the_recipe_trains(url, tmp_path, rank, choice):
    settings = [f"policy.url={url}", f"lora.rank={rank}", f"credit.method={__name__}:by_place", "warm_start.steps=0"]
    settings += ["env.max_turns=2", "agent.reply_tokens=3", "eval.sets.test.tasks=1"]
    settings += ["train.steps=1", "train.tasks=1", "train.group_size=2", choice]
    turngym("train", "household-vllm", "--out", tmp_path / "run", settings=settings)
    result = summary(tmp_path / "run")
    assert (result["updates"], result["errors"]) == (1, 0)
    assert 0 < result["max_logprob_gap"] < 1e-3
    (step,) = steps(tmp_path / "run")
    assert step["grad_norm"] > 0


def test_the_model_is_taught_native_calls_and_trains_on_them(url, tmp_path):
    (tmp_path / "template.jinja").write_text(TOOL_TEMPLATE.replace("<|end|>", "<|im_end|>"))
    settings = {
        "env": {"id": "tests.envs.bank:Doors", "max_turns": 1},
        "model": {"name": MODEL, "chat_template": str(tmp_path / "template.jinja")},
        "policy": {"url": url},
        "lora": {"rank": 16, "alpha": 128.0},
        "agent": {"tools": True, "reply_tokens": 28, "temperature": 1.0},
        "warm_start": {"steps": 24, "episodes": 1, "learning_rate": 5e-4, "warmup_steps": 2},
        "credit": {"method": f"{__name__}:by_place"},
        "train": {"steps": 1, "tasks": 1, "group_size": 2},
        "eval": {"temperature": 0.0, "sets": {"test": {"tasks": 1}}},
    }
    (tmp_path / "recipe.toml").write_text(tomli_w.dumps(settings))
    turngym("train", tmp_path / "recipe.toml", "--out", tmp_path / "run")
    result = summary(tmp_path / "run")
    assert (result["updates"], result["errors"], result["before"]["valid_call_rate"]) == (1, 0, 1)
    assert 0 < result["max_logprob_gap"] < 1e-3


def scored_twice(groups, models):
    ours, theirs = (models.score(["Count."], ["One, two, three"], model)[0] for model in ("policy", "teacher"))
    assert len(ours) == 5 and theirs == pytest.approx(ours, abs=1e-3)
    return [[1.0] * len(group) for group in groups]


def test_an_annotator_scores_text_on_a_named_endpoint(url, tmp_path):
    settings = [f"policy.url={url}", f"endpoints.teacher.url={url}/v1", f"endpoints.teacher.model={MODEL}"]
    settings += [f"annotate.a.method={__name__}:scored_twice", "warm_start.steps=0", "env.max_turns=1"]
    settings += ["agent.reply_tokens=1", "eval.sets.test.tasks=1", "train.steps=1", "train.tasks=1"]
    turngym("train", "household-vllm", "--out", tmp_path, settings=[*settings, "train.group_size=2"])
    assert lines(tmp_path / "metrics.jsonl")[-2]["annotator_rewards"] == {"a": 1.0}


def test_sleep_is_as_the_stand_in_has_it(url, server):
    def story(url, model):
        ask = {"model": model, "prompt": [1, 2], "max_tokens": 1, "seed": 0}
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client, ThreadPoolExecutor(1) as pool:
            answers = [client.post("/sleep?level=1").json(), client.get("/is_sleeping").json()]
            waiting = pool.submit(client.post, "/v1/completions", json=ask)
            answers += [bool(wait([waiting], 2).done), client.post("/wake_up").json()]
            return [*answers, waiting.result().status_code, client.get("/is_sleeping").json()]

    assert story(url, MODEL) == story(server.url, "base")
