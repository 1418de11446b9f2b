"""How near a patch is to the gold one, without running a test. A right fix of another shape scores little."""

from functools import lru_cache

from turngym.envs.swe.instances import Instance

BEFORE_GRADING = 0.5  # the rest is for passing the tests, which a likeness cannot promise


def progress(instance: Instance, patch: bytes) -> float:
    """The Jaccard overlap of the lines that the two patches change. Stray edits lower it."""
    own, gold = _changes(patch.decode(errors="replace"), False), _changes(instance.patch, instance.patch_is_bug)
    return BEFORE_GRADING * len(own & gold) / max(len(own | gold), 1)


@lru_cache(256)
def _changes(patch: str, reverse: bool) -> frozenset[tuple[str, bool, str]]:
    """(file, whether it is added, line)"""
    changes, file, in_hunk = set(), "", False
    for line in patch.split("\n"):
        if line.startswith("diff --git "):
            file, in_hunk = line.rpartition(" b/")[2].strip(), False
        elif line.startswith("@@"):
            in_hunk = True
        elif in_hunk and line.startswith(("+", "-")) and line[1:].strip():
            changes.add((file, (line[0] == "+") != reverse, line[1:].strip()))
    return frozenset(changes)
