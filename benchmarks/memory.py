"""The plan's figure for the learner's tensors, beside the peak that is measured in an update on a CPU.

    python -m benchmarks.memory

It counts the bytes of live tensors, so a busy machine does not change it. The models are random, with Qwen2's layout.

A quarter of each pass is trained.
"""

import random
import tempfile
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from turngym.agents.config.base import parse_overrides, validate
from turngym.agents.records.types import ModelCall
from turngym.trainers.batch.build import batch_of_calls
from turngym.trainers.learner.distributed.driver import open_learner
from turngym.trainers.learner.memory import learner_bytes, size_of
from turngym.trainers.losses.objective import Objective
from turngym.trainers.run.config import TrainConfig

SMALL = {"hidden_size": 128, "intermediate_size": 704, "num_hidden_layers": 6, "vocab_size": 4000}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 1, "tie_word_embeddings": True}
RECIPES = "learner.mixed_precision=true learner.gradient_checkpointing=true"
CASES = {
    "All weights": "",
    "All weights, checkpointed": "learner.gradient_checkpointing=true",
    "All weights, mixed": "learner.mixed_precision=true",
    "All weights, mixed and checkpointed": RECIPES,
    "LoRA": "lora.rank=8",
    "LoRA, checkpointed": "lora.rank=8 learner.gradient_checkpointing=true",
    "LoRA in bfloat16": "lora.rank=8 model.dtype=bfloat16",
    "LoRA in bfloat16, mixed and checkpointed": f"lora.rank=8 model.dtype=bfloat16 {RECIPES}",
}


class LiveBytes(TorchDispatchMode):
    """The most that the given tensors, and all that are made inside the block, take at one time."""

    def __init__(self, tensors):
        super().__init__()
        self.live, self.now, self.peak = set(), 0, 0
        self.count(tensors)

    def count(self, tensors):
        for storage in (each.untyped_storage() for each in tensors if isinstance(each, torch.Tensor)):
            if id(storage) not in self.live:
                self.live.add(id(storage))
                self.now += storage.nbytes()
                weakref.finalize(storage, self.free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.now)

    def free(self, key, size):
        self.live.discard(key)
        self.now -= size

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        self.count(tree_leaves(result))
        return result


def learner_tensors(learner):
    return [*learner.local_model().parameters(), *tree_leaves(list(learner.optimiser.state.values()))]


def compare(settings, tokens, shape=SMALL, logit_tokens=128):
    """Planned and measured bytes, for an update of two passes with a quarter of their tokens trained."""
    sizes = [f"train.micro_batch_tokens={tokens}", f"learner.logit_tokens={logit_tokens}"]
    config, rng = validate(TrainConfig, parse_overrides([*settings.split(), *sizes])), random.Random(0)
    model_config = AutoConfig.for_model("qwen2", **shape)
    with tempfile.TemporaryDirectory() as folder:
        AutoModelForCausalLM.from_config(model_config).save_pretrained(folder)
        learner = open_learner(spec := config.model_spec(folder), [])
        learner.begin(config.train)

        def batch(length):
            rows = ([rng.randrange(1000) for _ in range(length + 1)] for _ in range(2))
            start = length * 3 // 4
            return batch_of_calls(ModelCall(0, ids[:start], ids[start:], [0.0] * length, None, 1.0, 0) for ids in rows)

        learner.update(batch(4), Objective(), 0)  # the optimiser's state appears
        learner.optimiser.zero_grad()
        with LiveBytes(learner_tensors(learner)) as measured:
            learner.update(batch(tokens), Objective(), 1)
    return sum(learner_bytes(size_of(model_config, config.lora, ""), spec, tokens, 1).values()), measured.peak


def main():
    print("| Training | Plan / measured MB, 512 tokens | 2,048 tokens |\n|---|---|---|")
    for name, settings in CASES.items():
        pairs = (compare(settings, tokens) for tokens in (512, 2048))
        cells = (f"{planned / 1e6:.0f} / {peak / 1e6:.0f} ({planned / peak - 1:+.0%})" for planned, peak in pairs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
