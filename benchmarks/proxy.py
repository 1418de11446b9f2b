"""The CPU time that the proxy adds to a model call, with many episodes at once.

    python -m benchmarks.proxy [--episodes 1 256] [--repeats 5]

The policy is a stand-in that answers at once with a tool call, in Granite's tokens and template. A harness's own thread
is left out of the time. All else is in: HTTP, matching, rendering, parsing, recording, and the turn of the environment.
The built-in agent takes the same turns with no proxy.

Episodes have 40 turns. The garbage collector is set as in `turngym train`.
"""

import argparse
import asyncio
import gc
import json
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from statistics import fmean
from urllib.parse import urlsplit

from benchmarks.measure import PAIRS, in_new_process, spread
from turngym.agents.chat.loading import load_renderer
from turngym.agents.config.plugins import name_class
from turngym.agents.config.tables import AgentSettings, EnvSettings, HarnessSettings, ModelSettings, RolloutSettings
from turngym.agents.inference.base import Sample
from turngym.agents.inference.token_model import TokenModel
from turngym.agents.pool.pool import EnvPool
from turngym.agents.pool.tasks import choose_tasks
from turngym.agents.proxy.harness import Harness
from turngym.agents.rollout.episode import Job
from turngym.agents.rollout.runner import run_episodes
from turngym.agents.scaffolds.model import AgentParts
from turngym.envs import ToolEnv, tool

MODEL, CALLS = "ibm-granite/granite-4.0-350m", 40
REPLY = 'I will read on.<tool_call>\n{"name": "read", "arguments": {"page": 3}}\n</tool_call><|end_of_text|>'
PAGE = "The quick brown fox jumps over the lazy dog. " * 16


class Book(ToolEnv):
    blocking = False

    def setup(self, task):
        self.world = 0
        return PAGE * 25

    @tool
    def read(self, page: int) -> str:
        """Read a page."""
        return PAGE

    def grade(self, task, answer):
        return 0.0


class StandIn:
    def __init__(self, ids):
        self.ids = ids

    def open(self, key):
        return self

    async def sample(self, request):
        return Sample(request.context, 1.0, 0, list(self.ids), [0.0] * len(self.ids))

    def close(self):
        pass


def measure(_, episodes, with_proxy):
    agent, rollout = AgentSettings(tools=True), RolloutSettings(concurrency=episodes)
    renderer, limit = load_renderer(ModelSettings(name=MODEL), agent)
    gc.freeze()  # as `turngym train` does
    gc.set_threshold(50_000)
    started, own = [], []
    together = threading.Barrier(episodes, lambda: started.append(time.process_time()))

    def harness(episode):
        url, messages = urlsplit(episode.base_url), [{"role": "user", "content": episode.prompt}]
        with closing(HTTPConnection(url.netloc)) as connection:
            for number in range(CALLS + 1):
                body = json.dumps({"messages": messages, "tools": episode.tools})
                connection.request("POST", f"{url.path}/chat/completions", body, {"x-api-key": episode.api_key})
                answer = json.load(connection.getresponse())
                messages.append(answer["choices"][0]["message"])
                (call,) = messages[-1]["tool_calls"]
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": episode.call(**call["function"])}
                )
                if number == 0:  # a prompt is tokenised once, with or without a proxy
                    together.wait(120)
                    before = time.thread_time()
        own.append(time.thread_time() - before)

    env = EnvSettings(id=name_class(Book), data=[{"id": 0}], split="all", max_turns=CALLS + 1)
    model, groups = TokenModel(StandIn(renderer.encode(REPLY)), renderer, limit), []
    (task,), arrived = choose_tasks(EnvPool(env, 60), 1), asyncio.Barrier(episodes)

    async def after_first_turn(runner):
        if runner.at.turns == 1 and not with_proxy and await arrived.wait() == episodes - 1:
            started.append(time.process_time())

    with closing(Harness(HarnessSettings(function=name_class(harness)), agent, rollout)) as opened:
        agents = (opened if with_proxy else AgentParts.load(agent)).agents(model)
        jobs = [Job(task, n, n, before_turn=after_first_turn) for n in range(episodes)]
        run_episodes(jobs, agents, rollout, lambda _, group: groups.append(group))
        spent = time.process_time() - started[0] - sum(own)
    assert all(len(group.calls) == CALLS + 1 and group.scored for group in groups) and len(own) == episodes * with_proxy
    context = fmean(call.context_length for call in groups[0].calls[1:])
    return {"ms": 1000 * spent / (episodes * CALLS), "context": context}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, nargs="+", default=[1, 256])
    parser.add_argument("--repeats", type=int, default=PAIRS)
    args = parser.parse_args()
    print("| Episodes at once | Mean context, tokens | Built-in agent | Through the proxy | Added |")
    print("|---|---|---|---|---|")
    for episodes in args.episodes:
        runs = [in_new_process("benchmarks.proxy", "measure", episodes, side) for side in [0, 1] * args.repeats]
        plain, proxied = ([run["ms"] for run in runs[side::2]] for side in (0, 1))
        added = [after - before for before, after in zip(plain, proxied, strict=True)]
        cells = [
            str(episodes),
            f"{runs[1]['context']:,.0f}",
            *(spread(each, ".2f") for each in (plain, proxied, added)),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
