"""Each GPU recipe takes a step with a small model in its place, which samples in this process."""

import pytest

from tests.cli.running import steps, summary, turngym
from tests.trainers.batches import save_model
from turngym.agents.records.jsonl import read_groups
from turngym.cli.recipe import load_recipe

SMALL = ["policy.replicas=0", "train.staleness=0", "train.steps=1", "train.tasks=1", "train.group_size=2"]
SMALL += [
    "env.max_turns=2",
    "agent.reply_tokens=3",
    "eval.every=0",
    "eval.sets.valid.tasks=1",
    "eval.sets.test.tasks=1",
]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("base"), "qwen2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "device"),
    [
        *((recipe, "cpu") for recipe in ("alfworld-gpu", "alfworld-24gb", "search-gpu", "swe-gpu", "webshop-gpu")),
        pytest.param("search-gpu", "cuda", marks=pytest.mark.cuda),  # the others need data or Docker
    ],
)
def test_a_step_of_each_recipe(request, tmp_path, base, recipe, device):
    settings = [*SMALL, f"model.name={base}", f"model.device={device}", "learner.ranks=1"]
    if recipe.startswith("alfworld"):
        settings.append(f"env.data_dir={request.getfixturevalue('alfworld_games') / 'put'}")
    if recipe == "webshop-gpu":
        settings.append(f"env.data_dir={request.getfixturevalue('shared') / 'webshop'}")
    if recipe == "swe-gpu":
        # No reply of this model wins, so only a KL term gives it a gradient. The other recipes have one.
        settings += [f"env.image={request.getfixturevalue('docker_image')}", "train.kl=0.01"]
    turngym("train", recipe, "--out", tmp_path, settings=settings)
    assert (summary(tmp_path)["updates"], summary(tmp_path)["errors"]) == (1, 0)
    assert summary(tmp_path)["held_out"] == (recipe != "webshop-gpu")
    (step,) = steps(tmp_path)
    (group,) = read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz")
    assert step["trained_tokens"] == sum(len(call.sampled) for call in group.calls) > 0
    assert step["logprob_gap"] < 0.3


def test_the_alfworld_recipe_has_the_published_setting():
    config = load_recipe("alfworld-gpu")
    train, agent = config.train, config.agent
    assert (train.steps, train.tasks, train.group_size, config.env.arguments["max_turns"]) == (150, 16, 8, 50)
    assert (train.minibatch_turns, train.learning_rate, train.kl) == (256, 1e-6, 0.01)
    assert (agent.window, agent.show_admissible, agent.restricted, agent.reply_tokens) == (2, True, False, 512)
    credit = {"reward_scale": 10, "invalid_penalty": 0.1, "gamma": 0.95, "baseline_over": "turns"}
    assert credit.items() <= config.credit.params.items()
    assert (config.eval.sets[config.eval.final].split, config.eval.temperature) == ("valid_seen", 0.4)
    assert (config.eval.sets["seen"].split, config.eval.every) == ("valid_seen", 5)
    assert not config.warm_start.steps


def test_the_webshop_recipe_has_the_published_setting():
    config = load_recipe("webshop-gpu")
    train, final = config.train, config.eval.sets[config.eval.final]
    assert (train.steps, train.tasks, train.group_size, train.minibatch_turns) == (150, 16, 8, 64)
    assert config.env.arguments == {"split": "published_train", "suggest_queries": False, "max_turns": 15}
    assert config.credit.params == load_recipe("alfworld-gpu").credit.params | {"mode": "mean_norm"}
    assert (final.split, final.env["goal_seed"], config.eval.temperature) == ("published_valid", 1000, 0.4)
