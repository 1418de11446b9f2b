"""The CPU time of a turn at 32,000 tokens of context, beside one at 1,000.

    python -m benchmarks.context

The policy is a stand-in that answers at once. All else is in: the prompt, the template, tokenising, parsing, recording
and a step of the environment.

The last column leaves out the one copy of the context's ids that a request holds.
"""

import random
import time
import timeit
from contextlib import closing
from itertools import pairwise
from statistics import fmean

from benchmarks.measure import PAIRS, spread
from benchmarks.proxy import MODEL, REPLY, StandIn
from turngym.agents.chat.loading import load_renderer
from turngym.agents.config.plugins import name_class
from turngym.agents.config.tables import AgentSettings, EnvSettings, ModelSettings, RolloutSettings
from turngym.agents.inference.token_model import TokenModel
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.tasks import choose_tasks
from turngym.agents.rollout.episode import Job
from turngym.agents.rollout.runner import run_episodes
from turngym.agents.scaffolds.model import AgentParts
from turngym.envs import TextEnv

SHORT, LONG = range(600, 1400), range(30_000, 34_000)
WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"]
CASES = {
    "SmolLM2, text": ("HuggingFaceTB/SmolLM2-135M-Instruct", "<action>read on</action>", False),
    "Granite 4, text": (MODEL, "<action>read on</action>", False),
    "Granite 4, tool calls": (MODEL, REPLY, True),
}


class Pages(TextEnv):
    """Each observation is 100 new words."""

    blocking, tasks = False, ["book"]
    action_tools = [{"name": "read", "description": "Read.", "arguments": {"page": "Which."}, "action": "read {page}"}]

    def start(self, task):
        self.world = 0
        return "Read."

    def act(self, action):
        return self.Outcome(" ".join(random.choices(WORDS, k=100)))


class Timed(StandIn):
    def __init__(self, ids):
        super().__init__(ids)
        self.asked = []

    async def sample(self, request):
        self.asked.append((len(request.context), time.thread_time()))
        self.context = request.context
        return await super().sample(request)


def episode(renderer, agent, reply, pool):
    """Microseconds a turn in the short and the long stretch, and those of making one list of a context's ids."""
    policy = Timed(renderer.encode(reply))
    agents = AgentParts.load(agent).agents(TokenModel(policy, renderer, LONG.stop))
    jobs = [Job(task, 0, 0) for task in choose_tasks(pool, 1)]
    run_episodes(jobs, agents, RolloutSettings(max_turns=1000), lambda *_: None)
    turns = [(length, end - start) for (_, start), (length, end) in pairwise(policy.asked)]
    times = [1e6 * fmean(seconds for length, seconds in turns if length in stretch) for stretch in (SHORT, LONG)]
    return *times, 1e4 * timeit.timeit(policy.context[:32_000].copy, number=100, timer=time.thread_time)


def main():
    print("| Agent | µs at 1,000 tokens | At 32,000 | Ratio | Without the request's list of ids |\n" + "|---" * 5 + "|")
    for label, (model, reply, tools) in CASES.items():
        agent = AgentSettings(tools=tools)
        renderer, _ = load_renderer(ModelSettings(name=model), agent)
        with closing(EnvPool(EnvSettings(id=name_class(Pages), max_turns=1000), 60)) as pool:
            _, *runs = (episode(renderer, agent, reply, pool) for _ in range(PAIRS + 1))
        cells = [spread((run[place] for run in runs), ".0f") for place in (0, 1)]
        cells += [spread((long / short for short, long, _ in runs), ".2f")]
        cells += [spread(((long - ids) / (short - ids / 32) for short, long, ids in runs), ".2f")]
        print(f"| {label} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
