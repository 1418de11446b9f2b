"""Agents, rollouts and evaluation."""

from turngym.agents.evaluation import evaluate
from turngym.agents.model_agent import ModelAgent

__all__ = ["ModelAgent", "evaluate"]
