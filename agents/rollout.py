"""Play many episodes at once, and record why each one stopped."""

import asyncio
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b

from turngym.agents.agent import Agent, MakeAgent, OutOfTokens, Seat
from turngym.agents.config import RolloutSettings
from turngym.agents.environments import EnvHandle, Info, clean
from turngym.agents.policy import Sample
from turngym.agents.records import Episode, Group, Stop, Tokens, Turn, shared_prefix
from turngym.agents.settings import UsageError
from turngym.agents.tasks import Task
from turngym.agents.threads import Hung, run_blocking


@dataclass(frozen=True)
class Job:
    task: Task
    sample: int
    seed: int  # the agent's; the world depends on the task alone


def play_all(
    jobs: Sequence[Job], make_agent: MakeAgent, settings: RolloutSettings, finished: Callable[[int, Group], None]
) -> None:
    """Play each job once. As each ends, `finished` gets its index and a group of that one episode."""
    waiting = enumerate(jobs)

    async def work() -> None:
        # No await falls between one agent's end and the next one's start, so a policy's batches are repeatable.
        for index, job in waiting:
            finished(index, await _Playthrough(job, settings).run(make_agent, index))

    async def work_together() -> None:
        await asyncio.gather(*(work() for _ in range(min(settings.concurrency, len(jobs)))))

    run_blocking(work_together())


def stop_reason(reward: float, terminated: bool, truncated: bool, info: Info) -> Stop | None:
    if not (terminated or truncated):
        return None
    if info.get("success", terminated and reward > 0):
        return Stop.SUCCESS
    return Stop.FAILURE if terminated else Stop.TURN_LIMIT


class _Playthrough:
    def __init__(self, job: Job, settings: RolloutSettings) -> None:
        self.job, self.settings = job, settings
        self.group = Group(job.task.pool.settings.id, job.task.name)
        self.observation = ""
        self.started = False
        self.ids: list[int] = []

    async def run(self, make_agent: MakeAgent, key: int) -> Group:
        pool = self.job.task.pool
        env = pool.take()
        agent = make_agent(Seat(env, self.job.seed, key))
        stop, error = Stop.ERROR, None
        try:
            stop = await self.play(env, agent)
        except OutOfTokens:
            stop = Stop.TOKEN_LIMIT
        except UsageError:
            raise
        except Hung as hang:
            # An action can be to blame for a hang, and must not escape failure by it. A reset cannot be.
            stop, error = Stop.TIMEOUT if self.started else Stop.ERROR, str(hang)
        except Exception as fault:
            frame = traceback.extract_tb(fault.__traceback__)[-1]
            error = clean(f"{type(fault).__name__}: {fault} ({frame.filename}:{frame.lineno})")
        finally:
            agent.close()
            if stop in (Stop.ERROR, Stop.TIMEOUT):
                with suppress(Exception):  # the first fault is the one to report
                    env.close()
            else:
                pool.give_back(env)
        last = len(self.group.turns) - 1 if self.group.turns else None
        self.group.episodes.append(Episode(self.job.sample, last, stop, self.observation, error))
        return self.group

    async def play(self, env: EnvHandle, agent: Agent) -> Stop:
        await asyncio.sleep(0)  # or an agent and an environment that never wait would be deaf to Ctrl-C
        self.observation, info = await env.reset(self.job.task.seed, self.job.task.id)
        self.started = True
        if info.get("task_type") is not None:
            self.group.task_type = str(info["task_type"])
        for number in range(self.settings.max_turns):
            state = self.state(info)
            reply = await agent.act(self.observation, info)
            turn = Turn(number - 1 if number else None, self.observation, state, clean(reply.text), clean(reply.action))
            turn.tokens = self.tokens(reply.sample) if reply.sample else None
            self.group.turns.append(turn)
            self.observation, turn.reward, terminated, truncated, info = await env.step(turn.action)
            turn.valid = bool(info.get("valid", True))
            if stop := stop_reason(turn.reward, terminated, truncated, info):
                return stop
        return Stop.TURN_LIMIT

    def state(self, info: Info) -> str:
        if info.get("state") is not None:
            return clean(str(info["state"]))
        # With no word from the environment, only equal histories are known to be equal states.
        past = [(turn.state, turn.action) for turn in self.group.turns[-1:]]
        return blake2b(ascii((past, self.observation)).encode(), digest_size=8).hexdigest()

    def tokens(self, sample: Sample) -> Tokens:
        kept = shared_prefix(self.ids, sample.context)
        self.ids = sample.context + sample.ids
        added = sample.context[kept:]
        return Tokens(kept, added, sample.ids, sample.logprobs, sample.allowed, sample.temperature, sample.version)
