"""A whole RL loop of your own, on turngym's rollouts and credit: python examples/own_loop.py [MODEL] [STEPS]"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from turngym.trainers import rollouts
from turngym.trainers.credit import advantages

ENV = "turngym/Household-v0"
SETTINGS = {"env": {"size": "tiny", "task_types": "place", "max_turns": 12}, "agent": {"restricted": True}}


def reply_logprob(model, context, sampled, allowed):
    """With each token renormalised over the ids that it was drawn from."""
    logits = model(torch.tensor([context + sampled], device=model.device), logits_to_keep=len(sampled) + 1).logits[0]
    return sum(row[token] - row[ids].logsumexp(0) for row, token, ids in zip(logits, sampled, allowed, strict=False))


def main(name="HuggingFaceTB/SmolLM2-135M-Instruct", steps="10"):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    tokenizer = AutoTokenizer.from_pretrained(name)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)

    for step in range(int(steps)):
        groups = rollouts(ENV, model, tokenizer, tasks=2, group_size=8, seed=step, settings=SETTINGS)
        episodes = [episode for group in groups for episode in group]
        credits = [turns for group in advantages("graph", groups) for turns in group]
        tokens = sum(sum(episode["tokens"]) for episode in episodes)

        optimiser.zero_grad()
        for episode, turns in zip(episodes, credits, strict=True):
            for *turn, credit in zip(episode["contexts"], episode["sampled"], episode["allowed"], turns, strict=True):
                if credit:
                    (-credit * reply_logprob(model, *turn) / tokens).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()

        won = sum(episode["stop"] == "success" for episode in episodes)
        print(f"step {step}: won {won} of {len(episodes)}, gradient norm {norm:.3g}")
    return model


if __name__ == "__main__":
    main(*sys.argv[1:])
