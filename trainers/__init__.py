"""Reinforcement learning with turn-level credit. `turngym.trainers.credit` is public; the rest is internal."""

__all__: list[str] = []
