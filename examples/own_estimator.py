"""An estimator of your own. Check it against the truth, then train with it.

turngym audit --agent expert --set agent.noise=0.4 --set audit.methods.mine.method=examples/own_estimator.py:first_visit
turngym train --set credit.method=examples/own_estimator.py:first_visit --set credit.gamma=0.8
"""

from collections import defaultdict
from statistics import fmean


def first_visit(groups, gamma: float = 0.9):
    """A turn's return, less the mean return of the group's episodes from their first visit to its state."""
    result = []
    for group in groups:
        returns, seen = [discounted(episode["rewards"], gamma) for episode in group], defaultdict(dict)
        for number, episode in enumerate(group):
            for state, value in zip(episode["states"], returns[number], strict=True):
                seen[state].setdefault(number, value)
        result.append(
            [
                [value - fmean(seen[state].values()) for state, value in zip(episode["states"], values, strict=True)]
                for episode, values in zip(group, returns, strict=True)
            ]
        )
    return result


first_visit.needs = {"states"}  # besides the rewards


def discounted(rewards, gamma):
    return [sum(reward * gamma**wait for wait, reward in enumerate(rewards[turn:])) for turn in range(len(rewards))]
