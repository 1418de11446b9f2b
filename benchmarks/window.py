"""A whole step on windowed 20-turn episodes, beside our own with a row per turn and no sharing.

    python -m benchmarks.window

As in the published ALFWorld setting, the agent sees two past turns, and the admissible commands are in its prompt.

A step is one group of 4 in rooms of full size, all trained. The model has SmolLM2's tokenizer and proportions, four
layers of width 192 and random weights, so it is restricted to those commands.
"""

import tempfile

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.measure import PAIRS, column, print_table, ratios, spread
from benchmarks.steps import Side, take_turns, train
from turngym.agents.inference.local import policy
from turngym.agents.inference.local.replies import Reply
from turngym.trainers.learner import engine
from turngym.trainers.learner.packing.layout import Unmerged

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = ["env.size=full", "env.max_turns=20", "agent.window=2", "agent.show_admissible=true", "train.tasks=1"]
SETTINGS += ["train.group_size=4", "model.dtype=float32", "credit.method=benchmarks.steps:never_zero"]


def train_without_sharing(out, recipe, settings):
    start = Reply.__init__

    def start_alone(reply, *arguments):
        start(reply, *arguments)
        reply.session.cached = []

    Reply.__init__, engine.choose_layout = start_alone, lambda *_: Unmerged()
    policy._alike = lambda replies: [[reply] for reply in replies]
    train(out, recipe, settings)


def save_small_model(folder):
    """SmolLM2's tokenizer, template and proportions, with random weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 192, "intermediate_size": 512, "num_attention_heads": 3, "num_key_value_heads": 1}
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL, num_hidden_layers=4, **sizes)).save_pretrained(
        folder
    )
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def main():
    with tempfile.TemporaryDirectory() as folder:
        save_small_model(folder)
        arguments = "household", [f"model.name={folder}", *SETTINGS]
        plain = "A row per turn, no sharing"
        sides = {plain: Side("benchmarks.window", "train_without_sharing", *arguments)}
        results = take_turns(sides | {"turngym": Side("benchmarks.steps", "train", *arguments)}, PAIRS)
    for ours, theirs in zip(results["turngym"], results[plain], strict=True):
        ours["cached"] = (ours["seconds"] - ours["update_seconds"] + theirs["update_seconds"]) / ours["seconds"]
    figures = {
        "Seconds a step": column("seconds", ".1f"),
        "**Speed**": lambda side: f"**{spread(ratios(results[plain], side), '.2f')}**",
        "Speed if both had our rollouts": column("cached", ".2f"),
        "Seconds of rollouts": column("rollout_seconds", ".1f"),
        "Turns": column("model_calls", ".0f"),
        "Tokens computed in rollouts": column("sampler_tokens", ",.0f"),
        "Tokens computed in the update": column("computed_tokens", ",.0f"),
    }
    print_table(results, figures)


if __name__ == "__main__":
    main()
