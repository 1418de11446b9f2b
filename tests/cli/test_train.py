import gzip
import json
import shutil
import tomllib

import gymnasium as gym
import pytest
import tomli_w
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.cli.running import FAST, fails, lines, repeatable, summary, train, turngym
from tests.conftest import ROOT
from tests.trainers.batches import save_model
from turngym.agents.records.jsonl import read_groups
from turngym.trainers.learner import state
from turngym.trainers.run import loop, step

LOCK = f"{ROOT / 'examples' / 'own_env.py'}:Lock-v0"


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("pretrained"), attention_dropout=0.5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    train(out, "eval.every=2")
    return out


@pytest.mark.slow
def test_rl_alone_learns_a_users_environment(tmp_path):
    learning = ["warm_start.steps=0", "train.steps=160", "train.tasks=9", "train.group_size=8", "env.max_turns=4"]
    rates = ["train.learning_rate=1e-3", "train.gain_rate_scale=3", "eval.sets.test.samples=20"]
    result = train(tmp_path, f"env.id={LOCK}", *learning, *rates, "eval.sets.test.tasks=9")
    assert result["success_before"] < 0.45 < 0.55 < result["success_after"]


@pytest.mark.slow
def test_the_warm_start_teaches_free_text(tmp_path):
    settings = ["agent.restricted=false", "warm_start.noise=0", "warm_start.steps=120", "warm_start.episodes=9"]
    result = train(tmp_path, f"env.id={LOCK}", *settings, "agent.reply_tokens=8", "train.steps=0", "env.max_turns=4")
    assert result["success_before"] == 1.0


def test_the_run_folder(finished):
    result = summary(finished)
    assert {"success_before", "success_after", "seconds"} <= result.keys()
    assert (result["episodes"], result["final_env"]["split"]) == (2 * 2 * 4, "test")
    assert 'dialect = "move"' in (finished / "config.toml").read_text()
    metrics = lines(finished / "metrics.jsonl")
    evaluations = [(line["set"], line["step"]) for line in metrics if line["phase"] == "eval"]
    assert evaluations == [("valid", 0), ("test", 0), ("valid", 2), ("test", 2)]
    assert all(line.get("logprob_gap", 0) < 1e-4 for line in metrics)
    groups = list(read_groups(finished / "episodes" / "train-000002.jsonl.gz"))
    assert [len(group.episodes) for group in groups] == [4, 4]
    assert all(group.task.startswith("train/") and group.turns[0].credit is not None for group in groups)


def test_the_result_is_a_plain_hugging_face_folder(finished):
    tokenizer = AutoTokenizer.from_pretrained(finished / "model")
    text = "Unseen wörds, 日本語.\n go to desk 1"
    assert tokenizer.decode(tokenizer.encode(text)) == text
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": text}], return_tensors="pt", return_dict=True)
    output = AutoModelForCausalLM.from_pretrained(finished / "model").generate(**prompt, max_new_tokens=1)
    assert output.shape[1] == prompt["input_ids"].shape[1] + 1


def test_evaluating_a_run_repeats_its_final_evaluation(finished, tmp_path):
    turngym("eval", "--agent", finished, "--tasks", 4, "--out", tmp_path)
    own, again = finished / "episodes" / "test-eval-000002.jsonl", tmp_path / "episodes" / "episodes.jsonl"
    actions = [{g.task: [turn.action for turn in g.turns] for g in read_groups(file)} for file in (own, again)]
    assert actions[0] == actions[1]


def test_a_runs_config_is_a_recipe_that_gives_the_same_run(finished, tmp_path):
    turngym("train", finished / "config.toml", "--out", tmp_path)
    assert repeatable(tmp_path) == repeatable(finished)


@pytest.mark.parametrize("lora", [False, True])
def test_a_run_that_is_stopped_anywhere_ends_as_an_unbroken_one(tmp_path, monkeypatch, pretrained, lora):
    settings = [f"env.id={LOCK}", "train.kl=0.1", "eval.every=3", "train.checkpoint_every=2", "train.minibatches=2"]
    settings += ["warm_start.checkpoint_every=2", *([f"model.name={pretrained}", "lora.rank=2"] if lora else [])]
    assert train(tmp_path / "whole", *settings, "train.steps=8")["updates"] == 16

    def stop_at(module, name, call):
        real, calls = getattr(module, name), iter(range(1, 99))

        def stopping(*args):
            result = real(*args)
            if next(calls) == call:
                raise KeyboardInterrupt
            return result

        with monkeypatch.context() as patch:
            patch.setattr(module, name, stopping)
            fails("train", "--out", tmp_path / "broken", settings=[*FAST, *settings, "train.steps=4"], code=130)

    stop_at(loop, "imitate", 3)
    stop_at(state, "save_file", 3)
    stop_at(step, "combine_updates", 4)
    train(tmp_path / "broken", *settings, "train.steps=4")
    train(tmp_path / "broken", *settings, "train.steps=8")
    whole, broken = repeatable(tmp_path / "whole"), repeatable(tmp_path / "broken")
    assert broken == whole
    assert len(list((tmp_path / "broken" / "checkpoints").iterdir())) == 2


def test_lora_trains_adapters_alone_and_exports_a_merged_model(tmp_path, pretrained):
    from peft import PeftModel

    train(tmp_path, f"env.id={LOCK}", f"model.name={pretrained}", "lora.rank=2")
    assert all("lora" in name for name in load_file(tmp_path / "checkpoints" / "train-000002" / "tensors.safetensors"))
    assert max(line.get("logprob_gap", 0) for line in lines(tmp_path / "metrics.jsonl")) < 1e-4  # so, no dropout
    base, merged = (AutoModelForCausalLM.from_pretrained(folder) for folder in (pretrained, tmp_path / "model"))
    ids = torch.tensor([[1, 2, 3]])
    assert not torch.allclose(base(ids).logits, merged(ids).logits, atol=1e-3)
    adapted = PeftModel.from_pretrained(base, tmp_path / "adapter")
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-4, rtol=0)


def test_adapters_on_bfloat16_weights_are_merged_without_rounding(tmp_path, pretrained):
    train(
        tmp_path, f"env.id={LOCK}", f"model.name={pretrained}", "lora.rank=2", "model.dtype=bfloat16", "train.steps=0"
    )
    assert {weight.dtype for weight in load_file(tmp_path / "model" / "model.safetensors").values()} == {torch.float32}


@pytest.mark.cuda
@pytest.mark.parametrize("settings", [[], ["model.dtype=bfloat16", "lora.rank=2"]])
def test_training_and_resuming_on_cuda(tmp_path, pretrained, settings):
    settings = [f"env.id={LOCK}", f"model.name={pretrained}", "model.device=cuda", "train.kl=0.1", *settings]
    train(tmp_path, *settings)
    assert train(tmp_path, *settings, "train.steps=4")["updates"] >= 4


def test_a_mixture_follows_its_weights_and_never_mixes_a_group(tmp_path):
    mixture = [f"mix.lock.id={LOCK}", "mix.lock.mix_weight=3", "train.tasks=60", "train.group_size=2", "train.steps=1"]
    result = train(tmp_path, *mixture, f"eval.sets.valid.env.id={LOCK}", "eval.every=1")
    groups = list(read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz"))
    assert 36 < sum(group.env == LOCK for group in groups) == result["trained_on"]["lock"]["tasks"] < 54
    assert all(len({turn.observation for turn in group.turns if turn.parent is None}) == 1 for group in groups)
    locks = [group.task for group in groups if group.env == LOCK]
    assert sorted(locks[:9]) == sorted(locks[9:18]) == list("123456789")


def test_a_bare_environment_trains_and_a_step_without_signal_is_reported(tmp_path):
    bare = ["env.id=tests.parts:Echo", "warm_start.steps=0", "agent.restricted=false", "agent.reply_tokens=2"]
    turngym("train", "--out", tmp_path, settings=[*FAST[1:], *bare])
    assert summary(tmp_path)["updates"] == 0
    assert repeatable(tmp_path).weights == (tmp_path / "base" / "model.safetensors").read_bytes()
    assert "nothing to learn" in lines(tmp_path / "metrics.jsonl")[-2]["skipped"]
    first = json.loads(gzip.decompress((tmp_path / "episodes" / "train-000001.jsonl.gz").read_bytes()).splitlines()[0])
    assert int(first["task"]) >= 1_000_000  # evaluation has the seeds below


def wrapped(**arguments):
    return gym.Wrapper(gym.make("turngym/Household-v0", **arguments))


def test_the_final_set_is_held_out_or_the_run_says_that_it_is_not(tmp_path):
    result = train(tmp_path / "a", f"env.id={__name__}:wrapped")
    assert (result["held_out"], result["final_env"]["split"]) == (True, "test")
    assert "not held out" in turngym("train", "--out", tmp_path / "b", settings=[*FAST, f"env.id={LOCK}"])


def test_a_folder_without_results_takes_a_corrected_setting(tmp_path):
    assert "lora.modules" in fails(
        "train", "--out", tmp_path, settings=[*FAST, "lora.rank=2", "lora.modules=['qproj']"]
    )
    assert train(tmp_path, "lora.rank=2", "lora.modules=['q_proj']")["steps"] == 2


def test_an_edited_prompt_or_other_weights_cannot_continue_a_folder(tmp_path):
    prompt, run = tmp_path / "prompt.jinja", tmp_path / "run"
    prompt.write_text("One {{ observation }}")
    train(run, f"agent.prompt={prompt}")
    turngym("eval", "--agent", run, "--tasks", 2, "--out", tmp_path / "eval")
    shutil.copy(run / "base" / "model.safetensors", run / "model")
    assert "model_and_prompt_files" in fails("eval", "--agent", run, "--tasks", 2, "--out", tmp_path / "eval")
    prompt.write_text("Two {{ observation }}")
    assert "has changed" in fails("train", "--out", run, settings=[*FAST, f"agent.prompt={prompt}", "train.steps=3"])
    assert (run / "prompt.jinja").read_text().startswith("One")


def test_an_environment_that_always_fails_stops_the_run(tmp_path):
    broken = ["env.id=tests.parts:Echo", "env.fault=reset"]
    assert "no world" in fails("train", "--out", tmp_path, settings=[*FAST[1:], *broken], code=1)


def test_the_alfworld_recipe_plays_the_real_games_in_either_wording(tmp_path, alfworld_games):
    settings = [f"env.data_dir={alfworld_games / 'put'}", "env.dialect=move"]
    train(tmp_path, *settings, recipe="alfworld")
    assert {"split": "valid_unseen", "dialect": "move"}.items() <= summary(tmp_path)["final_env"].items()
    assert summary(tmp_path)["trained_on"]["env"]["left_out"] == 0


def test_the_smollm_recipe_with_a_small_model_in_its_place(tmp_path, pretrained):
    assert train(tmp_path, f"model.name={pretrained}", "env.max_turns=2", recipe="household-smollm")["steps"] == 2
    assert (tmp_path / "adapter" / "adapter_config.json").exists()


def test_the_search_recipe(tmp_path):
    assert train(tmp_path, recipe="search")["final_env"]["split"] == "test"
    (group, _) = read_groups(tmp_path / "episodes" / "train-000001.jsonl.gz")
    assert group.calls[0].allowed is None  # free text


@pytest.mark.parametrize(("split", "held_out"), [("test", True), ("all", False)])
def test_search_on_a_users_file_knows_what_is_held_out(tmp_path, split, held_out):
    (tmp_path / "q.csv").write_text("question,answer\n" + "".join(f"Why {n}?,{n}\n" for n in range(60)))
    (tmp_path / "c.csv").write_text("title,text\nWhy,Because\n")
    files = [f"env.questions={tmp_path / 'q.csv'}", f"env.corpus={tmp_path / 'c.csv'}"]
    assert train(tmp_path / "run", *files, f"eval.sets.test.split={split}", recipe="search")["held_out"] == held_out


def test_a_folder_from_before_a_setting_existed_resumes(tmp_path):
    turngym("train", "--out", tmp_path, settings=[*FAST, "train.steps=1"])
    config = tomllib.loads((tmp_path / "config.toml").read_text())
    del config["tree"], config["train"]["loss"]
    (tmp_path / "config.toml").write_text(tomli_w.dumps(config))
    assert "train.loss" in fails("train", "--out", tmp_path, settings=[*FAST, "train.loss=dual_clip"])
    assert "Resuming" in turngym("train", "--out", tmp_path, settings=FAST)
