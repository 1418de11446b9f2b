"""Turn tasks into a queue of finished groups."""

from collections import defaultdict, deque

from turngym.agents.agent import MakeAgent
from turngym.agents.config import RolloutSettings
from turngym.agents.records import Group
from turngym.agents.rollout import Job, play_all
from turngym.agents.seeds import derive_seed
from turngym.trainers.source import TaskSource


class NoEpisodes(RuntimeError):
    """Every rollout of a step ended in a fault."""


def collect(
    source: TaskSource, make_agent: MakeAgent, rollout: RolloutSettings, tasks: int, group_size: int, seed: int
) -> deque[Group]:
    """Groups in the order their tasks were drawn, which does not depend on when they finished."""
    drawn = [source.draw() for _ in range(tasks)]
    jobs = [Job(task, n, derive_seed(seed, place, n)) for place, task in enumerate(drawn) for n in range(group_size)]
    attempts: dict[int, dict[int, Group]] = defaultdict(dict)

    def finished(index: int, attempt: Group) -> None:
        attempts[index // group_size][index] = attempt

    play_all(jobs, make_agent, rollout, finished)
    queue: deque[Group] = deque()
    for place, task in enumerate(drawn):
        group = Group(task.pool.settings.id, task.name)
        for _, attempt in sorted(attempts[place].items()):
            group.absorb(attempt)
        source.hear(task, group)
        queue.append(group)
    if not any(group.scored for group in queue):
        first = queue[0]
        raise NoEpisodes(f"every episode of this step failed. Task {first.task}: {first.episodes[0].error}")
    return queue
