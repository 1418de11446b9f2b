"""The built-in tasks: bugs injected into small packages, and the image that they run on.

To add a bug, add a table to a package's TOML file in `repos/`, with a `split`, a `kind` and a `problem`. The bug puts
the text `bad` where `good` was in `file`, and `fails` lists the hidden tests that it breaks. Then check it:

    TURNGYM_TEST_EVERY_TASK=1 pytest tests/envs/swe/test_builtin.py

That grades the gold patch, no patch and six cheats on each task: fetching the fix from git, forcing passes through
pytest's hooks, replacing the tests, skipping them, marking them xfail, and exiting on import.
"""

from turngym.envs.swe.builtin.image import default_image
from turngym.envs.swe.builtin.tasks import load

__all__ = ["default_image", "load"]
