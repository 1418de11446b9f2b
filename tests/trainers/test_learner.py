import json
from functools import partial

import pytest
import torch

from tests.parts import make_chat, make_model, model_agents, play
from turngym.agents.local.policy import LocalPolicy
from turngym.agents.records import Stop
from turngym.trainers.config import CreditSettings, OptimiserSettings
from turngym.trainers.learner import Learner
from turngym.trainers.losses import Scored, kl_k3, ppo_clip
from turngym.trainers.packing import pack
from turngym.trainers.steps import assign_credit

CLIP = partial(ppo_clip, eps_low=0.2, eps_high=0.2)


@pytest.fixture(scope="module")
def groups():
    agents = model_agents(LocalPolicy(make_model()), make_chat(), restricted=True, temperature=0.6, window=1)
    groups = play(agents, {"id": "turngym/Household-v0", "size": "tiny", "max_turns": 3}, tasks=4)
    for number, group in enumerate(groups):
        for turn in group.turns:
            turn.credit = number - 1.0
    return groups


def learner(**settings):
    return Learner(make_model(), OptimiserSettings(**{"learning_rate": 1e-2, "max_grad_norm": 1e9} | settings))


def unchanged(trained):
    return all(torch.equal(trained.weights[name], weight) for name, weight in make_model().named_parameters())


def test_the_learner_sees_the_probabilities_that_the_sampler_saw(groups):
    result = learner().update(pack(groups), CLIP, 0)
    assert result["logprob_gap"] < 1e-4
    choices = [allowed for group in groups for turn in group.turns for allowed in turn.tokens.allowed]
    assert result["trained_tokens"] == sum(len(allowed) > 1 for allowed in choices) < len(choices)


@pytest.mark.parametrize("skip_flat", [False, True])
def test_accumulation_does_not_change_the_gradient(groups, skip_flat):
    whole, split = learner(micro_batch_tokens=10**6), learner(micro_batch_tokens=1)
    whole.update(pack(groups), CLIP, 0)
    split.update(pack(groups), CLIP, 0, skip_flat)
    assert not unchanged(whole)
    for name, weight in whole.weights.items():
        torch.testing.assert_close(split.weights[name].grad, weight.grad, atol=1e-5, rtol=1e-4)


def test_an_update_moves_probability_the_way_of_the_advantage(groups):
    trained, rows = learner(learning_rate=1e-4), pack(groups)
    before = trained.update(rows, CLIP, 0)["loss"]
    assert trained.update(rows, CLIP, 1)["loss"] < before


def test_nothing_to_learn_or_a_nan_gradient_is_skipped_and_reported(groups):
    trained = learner(weight_decay=0.1)
    assert "nothing" in trained.update([], CLIP, 0)["skipped"]
    assert "nothing" in trained.update(pack(groups[1:2]), CLIP, 0, skip_flat=True)["skipped"]
    assert "not finite" in trained.update(pack(groups), lambda tokens: tokens.logp * torch.nan, 0)["skipped"]
    assert unchanged(trained)
    assert not trained.optimiser.state


def test_the_reference_stays_as_it_was_and_leaves_the_weights_alone(groups):
    trained, rows = learner(), pack(groups)
    reference = trained.copy_weights()
    trained.update(rows, CLIP, 0)
    trained.annotate(rows, reference)
    assert max(abs(target.reference - target.logprob) for row in rows for target in row.targets) < 1e-4
    assert trained.update(rows, kl_k3, 1)["kl"] > 1e-3


def test_an_error_stays_out_of_the_baseline_and_the_loss():
    group, *others = play(model_agents(LocalPolicy(make_model()), make_chat(), reply_tokens=2), {"turns": 1}, samples=3)
    for other in others:
        group.absorb(other)
    group.turns[0].reward, group.episodes[2].stop = 1.0, Stop.ERROR
    assign_credit([group], CreditSettings(method="grpo", std=False))
    assert [turn.credit for turn in group.turns] == [0.5, -0.5, None]
    assert len(pack([group])) == 2


@pytest.mark.parametrize("method", ["ppo_clip", "kl_k3"])
def test_losses_and_gradients_match_the_reference_vectors(shared, method):
    cases = [json.loads(line) for line in (shared / "credit" / "losses.jsonl").read_text().splitlines()]
    cases = [case for case in cases if case["method"] == method and case["params"].pop("agg") == "token-mean"]
    assert cases
    for case in cases:
        keys = ("logp", "old_logp", "ref_logp", "adv", "mask", "grad")
        logp, old, reference, advantage, mask, grad = (torch.tensor(case.get(key, 0.0)).double() for key in keys)
        tokens = Scored(logp.requires_grad_(), old, reference, advantage)
        loss = {"ppo_clip": ppo_clip, "kl_k3": kl_k3}[method](tokens, **case["params"])[mask > 0].mean()
        loss.backward()
        assert loss.item() == pytest.approx(case["loss"], rel=1e-5, abs=1e-5)
        torch.testing.assert_close(logp.grad, grad, rtol=1e-5, atol=1e-5)
