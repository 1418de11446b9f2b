"""Credit assignment and training."""

from turngym.trainers.playing import rollouts

__all__ = ["rollouts"]
