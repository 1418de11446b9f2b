"""One software task: a repository with a bug, the words that describe it, and the tests that judge a fix."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

_PATH = re.compile(
    r'^(?:(?:---|\+\+\+) ("?)[ab]/|rename (?:from|to) ("?)|diff --git a/\S+ b/)(.+?)"?(?:\t.*)?\r?$', re.M
)


@dataclass(frozen=True, kw_only=True)
class Instance:
    """A task. The agent sees `problem` and the repository at /testbed, and nothing else of this."""

    id: str
    problem: str
    patch: str  # the gold fix, as `git apply` reads it
    test_patch: str  # adds or changes the hidden tests; applied for grading only
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    image: str = ""
    local_image: str = ""  # another name for `image`, which is used if it is there and never pulled
    test_cmd: str  # run as it stands in /testbed, such as "python -m pytest -rA tests/test_x.py"
    log_parser: str = "pytest"
    files: Mapping[str, str] = field(default_factory=dict)  # if given, the repository is made from these
    expert: tuple[str, ...] = ()  # a short honest solution without `submit`; each command is idempotent
    task_type: str = "swe"
    activate: str = ""  # shell code that puts the repository's tools on the path
    install: str = ""  # shell code that builds the repository and installs it
    patch_is_bug: bool = False  # SWE-smith: `patch` brings the bug in, so the fix is its reverse

    @property
    def fixed_files(self) -> list[str]:
        return patch_paths(self.patch)

    @property
    def target_files(self) -> list[str]:
        """Where the failing tests are, as far as the record tells. Doctests may sit in the very file to fix."""
        files = files_of(self.fail_to_pass) or patch_paths(self.test_patch)
        return [file for file in files if file not in self.fixed_files]

    @property
    def test_files(self) -> set[str]:
        named = set(files_of(self.fail_to_pass + self.pass_to_pass)).difference(self.fixed_files)
        return named.union(patch_paths(self.test_patch))


def files_of(tests: Iterable[str]) -> list[str]:
    """The files in pytest's ids."""
    return sorted({test.partition("::")[0] for test in tests if "::" in test})


def patch_paths(patch: str) -> list[str]:
    paths = set()
    for quote, rename_quote, path in _PATH.findall(patch):
        if quote or rename_quote:  # git spells other bytes than ASCII in octal
            path = path.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
        paths.add(path)
    return sorted(paths)
