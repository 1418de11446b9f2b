"""The rollout engine against a stand-in for vLLM that answers every request after a fixed time.

    python -m benchmarks.rollouts

It needs an idle machine, and SmolLM2's tokenizer. The stand-in runs in a process of its own.

In the first table episodes have 20 turns, and the ideal rate is 256 turns per latency. In the second, each step of the
environment waits for a Pareto-distributed time: 20 ms at least, 60 on average, and now and then seconds. There are 6
steps of 64 episodes, and a wait stands in for each update. Turns too stale would stay out of the loss.
"""

import argparse
import gc
import random
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

from benchmarks.measure import PAIRS, spread
from turngym.agents.chat.loading import load_renderer
from turngym.agents.config.tables import AgentSettings, EnvSettings, ModelSettings, RolloutSettings
from turngym.agents.inference.token_model import TokenModel
from turngym.agents.inference.vllm.config import PolicySettings
from turngym.agents.inference.vllm.policy import VllmPolicy
from turngym.agents.inference.vllm.process import free_ports
from turngym.agents.pool.pool import EnvPool
from turngym.agents.scaffolds.model import AgentParts
from turngym.agents.seeds import derive_seed
from turngym.envs.household.generated import Household
from turngym.trainers.collect.scheduler import GroupSpec, Scheduler
from turngym.trainers.collect.tasks import TaskSource

AGENT = AgentSettings(reply_tokens=16)
TASKS, GROUP, IN_FLIGHT = 8, 8, 256


class Delayed(Household):
    """Each step waits for a Pareto-distributed time: 20 ms at least, 60 on average, and now and then seconds."""

    blocking = True

    def __init__(self, seed=0):
        super().__init__(max_turns=5)
        self.seed = seed

    def act(self, action):
        time.sleep(min(0.02 * random.Random(f"{self.seed} {self.state()} {action}").paretovariate(1.5), 10))
        return super().act(action)


@contextmanager
def rollouts(latency, env):
    with ExitStack() as stack:
        (port,) = free_ports(1)
        command = [sys.executable, "tests/agents/inference/vllm/fake.py", "serve", "base", "--port", str(port)]
        server = stack.enter_context(subprocess.Popen([*command, "--latency", str(latency)], stdout=subprocess.DEVNULL))
        stack.callback(server.kill)
        chat, _ = load_renderer(ModelSettings(name="HuggingFaceTB/SmolLM2-135M-Instruct"), AGENT)
        policy = stack.enter_context(closing(VllmPolicy(PolicySettings(url=f"http://127.0.0.1:{port}"), "base")))
        pool, parts = stack.enter_context(closing(EnvPool(EnvSettings(**env), 600))), AgentParts.load(AGENT)
        yield TaskSource({"env": pool}, {"env": 1.0}, 0), parts.agents(TokenModel(policy, chat, 4096))


def turn_rate(latency):
    """Two waves of 20-turn episodes, from the first reset to the last step. Returns the CPU ms of a turn too."""
    with rollouts(latency, {"max_turns": 20}) as (source, agents):
        started, cpu = time.monotonic(), time.process_time()
        scheduler = Scheduler(source, agents, RolloutSettings(concurrency=IN_FLIGHT), GroupSpec(GROUP))
        groups = scheduler.next_batch(2 * IN_FLIGHT // GROUP, 0)
        turns = sum(len(group.turns) for group in groups)
        figures = turns / (time.monotonic() - started), 1000 * (time.process_time() - cpu) / turns
    assert all(len(group.scored) == GROUP for group in groups)
    return figures


def episode_rate(staleness, steps, update_seconds, seed):
    """As the training loop does it, with a wait standing in for the update. Returns the share of stale turns too."""
    rollout, turns, stale = RolloutSettings(concurrency=IN_FLIGHT), 0, 0
    with rollouts(0.1, {"id": f"{__name__}:Delayed", "seed": seed}) as (source, agents):
        version, versions = [0], {}

        def counted(context):
            agent = agents(context)
            act = agent.act

            async def act_and_note(observation, info):
                asked = version[0]
                reply = await act(observation, info)
                versions[id(context.recorder.calls[-1])] = asked
                return reply

            agent.act = act_and_note
            return agent

        with closing(Scheduler(source, counted, rollout, GroupSpec(GROUP), bool(staleness))) as scheduler:
            started = time.monotonic()
            for step in range(steps):
                groups = scheduler.next_batch(TASKS, derive_seed(seed, step), TASKS * min(staleness, steps - step - 1))
                ages = [step - versions[id(call)] for group in groups for call in group.calls]
                turns, stale = turns + len(ages), stale + sum(age > staleness for age in ages)
                time.sleep(update_seconds)
                version[0] += 1
            return steps * TASKS * GROUP / (time.monotonic() - started), stale / turns


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--latencies", type=float, nargs="*", default=[0.25, 0.1])
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--update-seconds", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=PAIRS)
    args = parser.parse_args()
    gc.set_threshold(50_000)  # as `turngym train` does
    print("| Latency | Ideal turns a second | Measured | CPU ms a turn |\n|---|---|---|---|")
    for latency in args.latencies:
        rates, cpu = zip(*(turn_rate(latency) for _ in range(args.repeats)), strict=True)
        print(f"| {latency:g} s | {IN_FLIGHT / latency:,.0f} | {spread(rates, ',.0f')} | {spread(cpu, '.2f')} |")
    if args.steps:
        print("\n| Staleness | Episodes a second | Against synchronous | Turns too stale |\n|---|---|---|---|")
        seeds = range(args.repeats)
        runs = [[episode_rate(each, args.steps, args.update_seconds, seed) for each in range(3)] for seed in seeds]
        for staleness in range(3):
            rates, stale = zip(*(run[staleness] for run in runs), strict=True)
            gains = (run[staleness][0] / run[0][0] for run in runs)
            print(f"| {staleness} | {spread(rates, '.1f')} | {spread(gains, '.2f')} | {spread(stale, '.1%')} |")


if __name__ == "__main__":
    main()
