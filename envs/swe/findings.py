"""What an agent has read and run so far, in no order."""

import re
from typing import NamedTuple

from turngym.envs.digests import digest
from turngym.envs.swe.actions import describe
from turngym.envs.swe.repository import Tree
from turngym.sandbox import Result

_FILE_NAME = re.compile(r"(?<![\w.-])[\w-]++(?:\.[\w-]++)+")


class Findings(NamedTuple):
    """A finding is an observation and the files it is about, so `cat a.py` and `head -99 ./a.py` give the same one."""

    seen: frozenset[str] = frozenset()
    ran: frozenset[str] = frozenset()  # a repeat finds nothing, even if it prints another time or temporary path

    @property
    def id(self) -> str:
        return digest(*sorted(self.seen))

    def after(self, command: str, result: Result, before: Tree, tree: Tree) -> "Findings":
        run = digest(command, before.folder, tree.id)
        if run in self.ran:
            return self
        about = sorted(set(_FILE_NAME.findall(command)))
        if not result.output.strip():
            if result.exit_code:  # as from a search without a match, where only the command says what was sought
                about = [command]
            elif not about or tree.id != before.id:  # equal edits must share a state, however they were made
                return Findings(self.seen, self.ran | {run})
        return Findings(self.seen | {digest(describe(result), *about)}, self.ran | {run})
