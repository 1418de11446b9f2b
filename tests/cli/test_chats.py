"""Chats in, by `warm_start.data`, and out, by `turngym export`."""

import json
import re
import shutil

import pytest

from tests.agents.chat.test_tool_calls import BANK, MODELS, chat_of, episode
from tests.cli.running import FAST, fails, lines, repeatable, train, turngym
from tests.conftest import ROOT, needs_package
from tests.envs.bank import Bank
from turngym.agents.chat.messages import tool_call
from turngym.agents.errors import UsageError
from turngym.agents.scaffolds.transcripts import transcript
from turngym.trainers.batch.build import build_batch
from turngym.trainers.warm_start.chat_file import read_chats
from turngym.trainers.warm_start.chats import Chats, _group
from turngym.trainers.warm_start.config import WarmStartSettings

DOORS = "tests.envs.bank:Doors"
TOOLS = [f"env.id={DOORS}", "env.max_turns=3", "agent.restricted=false", "agent.tools=true", "agent.reply_tokens=12"]
SHOWN_DOORS = ["warm_start.steps=80", "warm_start.episodes=16", "warm_start.noise=0.0", "warm_start.wins_only=false"]
ASK, SAY = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]}


def saved(folder, *chats):
    (path := folder / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    return str(path)


def exported(folder, name="chats.jsonl", *flags):
    turngym("export", folder, "--out", folder / name, *flags)
    return folder / name


@pytest.mark.parametrize("model", MODELS)
def test_an_exported_episode_trains_on_the_ids_that_it_was_sampled_with(tmp_path, model):
    chat, calls = chat_of(model), [tool_call("withdraw", '{"amount": 1}'), tool_call("look", "{}")]
    called = {"role": "assistant", "content": "", "tool_calls": calls[: 1 if model in ("llama3_1", "gptoss") else 2]}
    group = episode(model, chat.reply_ids(called), chat.reply_ids(SAY), env=BANK, system="Be exact.")
    (read,) = read_chats(saved(tmp_path, transcript(group, group.episodes[0], "Be exact.", True)))
    played, imitated = build_batch([group]), build_batch([_group(read, chat)])
    assert played.rows.tolist() == imitated.rows.tolist()
    assert played.tokens["position"].tolist() == imitated.tokens["position"].tolist()


@pytest.mark.parametrize("model", MODELS)
def test_reasoning_is_trained_and_a_reply_of_weight_0_is_not(tmp_path, model):
    messages = [ASK, SAY | {"content": "Rude", "weight": 0}, ASK, CALL | {"reasoning_content": "Ponder"}]
    (read,) = read_chats(saved(tmp_path, {"messages": messages, "tools": Bank().action_tools}))
    (call,) = _group(read, chat_of(model)).calls
    assert "Rude" in chat_of(model).decode(call.added)
    assert "Ponder" in chat_of(model).decode(call.sampled) or model == "llama3_1"  # which has no text beside a call


def test_other_spellings_give_the_same_chat(tmp_path):
    datasets = needs_package("datasets")
    clean = {"messages": [ASK, CALL, {"role": "tool", "content": "7"}, SAY], "tools": Bank().action_tools}
    called = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": '{"x": 1.5}'}]}
    parts = {"role": "User", "content": [{"type": "text", "text": "Hi"}]}
    other = {"messages": [parts, called, {"role": "tool", "content": 7}, SAY], "tools": json.dumps(clean["tools"])}
    datasets.Dataset.from_list([clean]).to_parquet(tmp_path / "a.parquet")
    first, *others = [*read_chats(saved(tmp_path, clean, other)), *read_chats(str(tmp_path / "a.parquet"))]
    assert [each.messages for each in others] == [first.messages] * 2 and others[0].tools == first.tools


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (None, "'messages' is empty"),
        ([ASK], "it has no message of the assistant"),
        ([SAY], "a message of the user must come"),
        ([ASK, SAY | {"role": "asistant"}], "message 2: its role cannot be 'asistant'. Did you mean 'assistant'"),
        ([ASK | {"content": [{"type": "image_url"}]}, SAY], "message 1: its content must be text"),
        ([ASK, {"role": "tool", "content": ""}, SAY], "message 2: it is a tool's result, and follows no call"),
        ([ASK, CALL | {"tool_calls": [{"name": "f", "arguments": "{"}]}], "message 2: the arguments of f must be"),
        ([ASK, "Yes"], "message 2: it must be an object"),
    ],
)
def test_a_bad_line_is_named(tmp_path, messages, cause):
    with pytest.raises(UsageError, match=re.escape(f"chats.jsonl, line 2: {cause}")):
        read_chats(saved(tmp_path, {"messages": [ASK, SAY]}, {"messages": messages}))


@pytest.mark.parametrize(
    ("model", "limit", "cause"),
    [("gptoss", 9999, "cannot write 2 calls"), ("llama3_1", 9999, "single tool-calls"), ("qwen3", 50, "holds 50")],
)
def test_a_chat_that_the_model_cannot_take_is_named(tmp_path, model, limit, cause):
    calls = [{"name": "first_tool"}, {"name": "second_tool"}]
    data = saved(tmp_path, {"messages": [ASK, CALL | {"tool_calls": calls}]})
    with pytest.raises(UsageError, match=f"line 1: .*{cause}"):
        Chats(WarmStartSettings(data=data), 0).check(chat_of(model), limit)


def test_no_prompt_is_both_trained_on_and_held_out(tmp_path):
    data = saved(tmp_path, *({"messages": [ASK | {"content": str(n % 40)}, SAY]} for n in range(120)))
    chats = Chats(WarmStartSettings(data=data, epochs=2, episodes=50), 0)
    trained, held_out = ({chat.messages[0]["content"] for chat in each} for each in (chats.training, chats.held_out))
    assert (len(trained), len(held_out), len(chats.held_out), chats.steps) == (38, 2, 6, 6)


def test_the_experts_wins_warm_start_a_run_that_resumes(tmp_path):
    turngym("eval", "--agent", "expert", "--tasks", 24, "--out", tmp_path / "expert", settings=["agent.tools=true"])
    data = exported(tmp_path / "expert", "chats.jsonl", "--wins")
    assert lines(data)[0].keys() == {"messages", "tools", "task", "reward"}
    assert [each["role"] for each in lines(data)[0]["messages"][:3]] == ["user", "assistant", "tool"]
    settings = [f"warm_start.data={data}", "warm_start.epochs=2", "warm_start.warmup_steps=0", *TOOLS[1:]]
    train(tmp_path / "run", *settings, "train.steps=1")
    warm = [line for line in lines(tmp_path / "run" / "metrics.jsonl") if line["phase"] == "warm_start"]
    assert len(warm) == 12 and warm[0]["held_out_loss_before"] > warm[5]["held_out_loss"] > warm[11]["held_out_loss"]
    assert train(tmp_path / "run", *settings)["expert_turns"] == 0 and len(repeatable(tmp_path / "run").episodes) == 2
    data.write_text(data.read_text().replace("Your task", "The task"))
    assert "another version" in fails("train", "--out", tmp_path / "run", settings=[*FAST, *settings, "train.steps=3"])


@pytest.mark.slow
def test_the_tiny_model_learns_a_tool_env_by_native_calls(tmp_path):
    settings = ["train.steps=40", "train.tasks=12", "train.learning_rate=1e-3", "train.gain_rate_scale=1.0"]
    result = train(tmp_path, *TOOLS, *SHOWN_DOORS, *settings, "eval.sets.test.tasks=50")
    assert result["success_before"] < 0.65 and result["success_after"] > 0.85 and result["max_logprob_gap"] < 1e-3
    assert result["after"]["valid_call_rate"] > 0.45 and result["held_out"]
    assert "success" in turngym("eval", "--agent", tmp_path, "--env", DOORS, "--tasks", 2)
    assert "Replies with a valid call" in (tmp_path / "report.html").read_text()


def test_the_parts_of_a_reward_are_logged_summarised_and_plotted(tmp_path):
    settings = ["env.id=tests.envs.bank:Bank", "env.split=all", "eval.sets.test.split=all", "eval.sets.valid.split=all"]
    result = train(tmp_path, *settings, "agent.restricted=false", "agent.reply_tokens=4", "warm_start.noise=0.0")
    assert result["after"]["reward_parts"].keys() == {"success", "manners"}
    assert (
        "reward_parts" in lines(tmp_path / "metrics.jsonl")[-2] and "manners" in (tmp_path / "report.html").read_text()
    )


@pytest.mark.parametrize("folder", ["1/train", "1/eval", "2/audit"])
def test_any_folder_is_exported_as_tables_that_load_as_they_are(tmp_path, folder):
    datasets, pandas = needs_package("datasets"), needs_package("pandas")
    source = ROOT / "tests" / "formats" / folder
    for name in ("turns.jsonl", "turns.csv", "turns.parquet"):
        turngym("export", source, "--out", tmp_path / name, "--format", "turns")
    turngym("export", source, "--out", tmp_path / "chats.jsonl")
    table = pandas.read_json(tmp_path / "turns.jsonl", lines=True)
    chats = read_chats(str(tmp_path / "chats.jsonl"))
    assert list(table["reply"]) == [chat.messages[place]["content"] for chat in chats for place in chat.trained]
    assert list(table["action"]) == list(pandas.read_csv(tmp_path / "turns.csv")["action"])
    assert list(table["turn"]) == list(pandas.read_parquet(tmp_path / "turns.parquet")["turn"])
    for name, count in {"turns.jsonl": len(table), "chats.jsonl": len(chats)}.items():
        assert len(datasets.Dataset.from_json(str(tmp_path / name), cache_dir=str(tmp_path / "cache"))) == count


def test_export_warns_of_held_out_episodes_and_loses_nothing(tmp_path):
    source, out = ROOT / "tests" / "formats" / "2" / "train", tmp_path / "chats.jsonl"
    assert "from evaluation sets" in turngym("export", source, "--out", out)
    assert "from evaluation sets" not in turngym("export", source, "--out", out, "--only", "train")
    before = out.read_text()
    assert "has no won episodes" in fails("export", source, "--out", out, "--wins", "--only", "train")
    assert out.read_text() == before and "another --out" in fails("export", source, "--out", source / "metrics.jsonl")
    assert "another --out" in fails("export", source, "--out", source / "predictions-1.jsonl")


def test_no_cell_of_a_csv_file_is_a_formula(tmp_path):
    (agent := tmp_path / "agent.py").write_text(
        "class A:\n    def act(self, observation, info):\n        return '=1+1'"
    )
    turngym("eval", "--agent", f"{agent}:A", "--tasks", 1, "--out", tmp_path / "eval", settings=["env.max_turns=1"])
    assert ",'=1+1,'=1+1," in exported(tmp_path / "eval", "turns.csv", "--format", "turns").read_text()


def test_a_required_argument_may_be_null(tmp_path):
    called = CALL | {"tool_calls": [{"name": "f", "arguments": {"owner": None, "gap": None}}]}
    tools = [{"name": "f", "parameters": {"required": ["owner"]}}]
    (read,) = read_chats(saved(tmp_path, {"messages": [ASK, called], "tools": tools}))
    assert read.messages[1]["tool_calls"][0]["function"]["arguments"] == '{"owner": null}'


def test_export_keeps_off_a_file_that_the_run_links_to(tmp_path):
    run, elsewhere = shutil.copytree(ROOT / "tests" / "formats" / "2" / "train", tmp_path / "run"), tmp_path / "m.jsonl"
    (run / "metrics.jsonl").rename(elsewhere)
    (run / "metrics.jsonl").symlink_to(elsewhere)
    for out in (run / "metrics.jsonl", elsewhere):
        assert "another --out" in fails("export", run, "--out", out)
