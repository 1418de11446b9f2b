"""A whole GRPO step in turngym and in TRL, with the same model, adapters, tasks, group size and turn limit.

    python -m benchmarks.against_trl [--peer PYTHON] [--release PYTHON] [--model FOLDER]

With no model, it first teaches SmolLM2 the commands by imitation, and keeps that in runs/.

Each side has a process of its own, and its first step is not counted. Token counts include padding and wrong drafts.
TRL runs without gradient checkpointing, which is on by default and slower, and with whichever of 1, 2 and 4 rows a
backward pass makes its first update quickest: a choice that rests on one step.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from benchmarks.limit import distinct_tokens
from benchmarks.measure import PAIRS, clock, column, print_table, ratios, spread, train
from benchmarks.steps import Gate, Side, take_turns
from turngym.agents.seeds import derive_seed
from turngym.cli.recipe import load_recipe

RECIPE, TASKS, GROUP = "household-vllm", 2, 8
SETTINGS = ["policy.replicas=0", "model.dtype=float32", "credit.method=grpo", "train.micro_batch_tokens=512"]
SETTINGS += [f"train.tasks={TASKS}", f"train.group_size={GROUP}"]


def theirs(out, model, steps, rows):
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from turngym.trainers.trl import Rollouts

    class Watch(TrainerCallback):
        def on_step_end(self, *_, **__):
            figures = {
                "rollout_seconds": sampling.pop(),
                "sampled_tokens": sum(map(sum, played[-1]["env_mask"])),
                "sampler_tokens": sum(read[False]),
                "sampler_passes": len(read[False]),
                "computed_tokens": sum(read[True]),
                "success_rate": sum(played[-1]["episode_reward"]) / (TASKS * GROUP),
            }
            read[False].clear()
            read[True].clear()
            gate(figures)

    def count(embeddings, inputs):
        read[embeddings.training].append(inputs[0].numel())

    def play(prompts, trainer):
        trainer.model.eval()  # only so that `count` can tell sampling from training
        played.append(rollouts(prompts, trainer))
        trainer.model.train()
        return dict(played[-1])

    same, sampling, played, read = load_recipe(RECIPE, SETTINGS), [], [], ([], [])
    config = GRPOConfig(
        out,
        max_steps=steps,
        num_generations=GROUP,
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=TASKS * GROUP // rows,
        max_completion_length=same.agent.reply_tokens,
        learning_rate=same.train.learning_rate,
        gradient_checkpointing=False,  # on by default, and slower
        shuffle_dataset=False,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
    )
    lora = LoraConfig(r=same.lora.rank, lora_alpha=same.lora.alpha, target_modules="all-linear", task_type="CAUSAL_LM")
    clock(Rollouts, "__call__", sampling)
    with closing(Rollouts(same.env.id, {"system": same.agent.system}, **same.env.arguments)) as rollouts:
        tasks = rollouts.dataset(TASKS * steps, derive_seed(same.seed, "train"))
        trainer = GRPOTrainer(
            model, rollouts.reward, config, tasks, callbacks=[Watch()], peft_config=lora, rollout_func=play
        )
        trainer.model.get_input_embeddings().register_forward_pre_hook(count)
        gate = Gate()
        trainer.train()


def warm_model(out=Path("runs/bench-warm-start")):
    settings = ["policy.replicas=0", "warm_start.steps=90", "warm_start.decay_steps=90", "train.steps=0"]
    train("household-vllm", out, *settings)
    return str(out / "model")


def quickest_peer(model, args):
    """Each setting plays the same first step, and the one whose update was quickest goes on."""
    peers = {
        rows: Side("benchmarks.against_trl", "theirs", model, args.pairs + 1, rows, python=args.peer)
        for rows in args.rows
    }
    updates = {rows: peer.first["seconds"] - peer.first["rollout_seconds"] for rows, peer in peers.items()}
    print("| TRL's rows a pass | Seconds in its first update | Peak memory, MB |\n|---|---|---|")
    print(*(f"| {rows} | {updates[rows]:.1f} | {peers[rows].first['megabytes']:,.0f} |\n" for rows in peers), sep="")
    best = min(updates, key=updates.get)
    for rows in peers.keys() - {best}:
        peers[rows].close()
    return best, peers[best]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", default=sys.executable, help="a Python that has TRL installed")
    parser.add_argument("--release", help="a Python that has the last release installed")
    parser.add_argument("--model")
    parser.add_argument("--pairs", type=int, default=PAIRS)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 2, 4], help="to try in a backward pass of TRL's")
    args = parser.parse_args()
    model, lora = args.model or warm_model(), load_recipe(RECIPE, SETTINGS).lora
    settings = [f"model.name={model}", *SETTINGS]

    rows, peer = quickest_peer(model, args)
    sides = {(name := f"TRL, {rows} a pass"): peer}
    if args.release:
        sides["Last release"] = Side("benchmarks.steps", "train", RECIPE, settings, python=args.release)
    sides["turngym"] = ours = Side("benchmarks.steps", "train", RECIPE, settings)
    never_zero = [*settings, "credit.method=benchmarks.steps:never_zero"]
    sides["turngym, no episode skipped"] = Side("benchmarks.steps", "train", RECIPE, never_zero)
    sides["rates"] = Side("benchmarks.limit", "rates", model, lora.rank, lora.alpha)
    results = take_turns(sides, args.pairs)

    rates = results.pop("rates")
    for step, result in enumerate(results["turngym"], 2):
        tokens = distinct_tokens(ours.out / "episodes" / f"train-{step:06d}.jsonl.gz")
        limit = sum(count * min(each[key] for each in rates) for key, count in tokens.items())
        result["against_limit"] = result["seconds"] / limit
    figures = {
        "Seconds a step": column("seconds", ".1f"),
        "**Speed against TRL**": lambda side: f"**{spread(ratios(results[name], side), '.2f')}**",
        "Time against the limit": column("against_limit", ".2f"),
        "Seconds of rollouts": column("rollout_seconds", ".1f"),
        "Passes in rollouts": column("sampler_passes", ".0f"),
        "Tokens sampled": column("sampled_tokens", ",.0f"),
        "Tokens computed in rollouts": column("sampler_tokens", ",.0f"),
        "Tokens computed in the update": lambda side: spread((each.get("computed_tokens", 0) for each in side), ",.0f"),
        "Episodes won": column("success_rate", ".0%"),
        "Peak memory, MB": lambda side: f"{side[-1]['megabytes']:,.0f}",
    }
    print_table(results, figures)


if __name__ == "__main__":
    main()
