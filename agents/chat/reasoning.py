"""How a model sets its reasoning apart, read off its own chat template."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from turngym.envs.tags import END_THINK, THINK

QUESTION, THOUGHT, ANSWER = "\u2047", "\u203b", "\u2042"  # no template writes these
ASKED = {"role": "user", "content": QUESTION}
ANSWERED = {"role": "assistant", "content": ANSWER}
REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")  # the fields that templates read it from
_REASONED = ANSWERED | dict.fromkeys(REASONING_KEYS, THOUGHT)
_CALL = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}


@dataclass(frozen=True)
class Channels:
    """The markers of a model that does not reason between think tags, such as gpt-oss or Gemma 4."""

    opener: str
    closer: str
    final: str  # what must precede the answer, if anything
    markers: re.Pattern[str]

    def in_think_tags(self, reply: str) -> str:
        """The reply as any other model would write it, which is the form that parsers and reports read."""
        text = reply.lstrip()
        if self.final:
            thought, closed, answer = text.partition(self.final.strip())
            if not (closed or text.startswith(self.opener) or self.markers.match(text)):
                return reply
        elif text.startswith(self.opener):
            thought, closed, answer = text.partition(self.closer)
        else:
            return reply
        thought = thought.removeprefix(self.opener).rsplit(self.closer, 1)[0].replace(END_THINK, "</ think>")
        answer = answer.removesuffix(self.closer)
        return answer if closed and not thought.strip() else f"{THINK}{thought}{END_THINK * bool(closed)}{answer}"


def find_channels(
    render: Callable[[Sequence[Mapping[str, Any]], bool], str], markers: re.Pattern[str]
) -> Channels | None:
    """None if the template has think tags, or no reasoning at all. `render` gives "" for what it refuses."""

    def after_question(*replies: Mapping[str, Any]) -> str:
        return render([ASKED, *replies], not replies).partition(QUESTION)[2]

    prompt, plain = after_question(), after_question(ANSWERED).partition(ANSWER)[0]
    # Gemma 4's template keeps reasoning only beside a tool call.
    for reply in (_REASONED, _REASONED | {"content": "", "tool_calls": [_CALL]}):
        before, found, after = after_question(reply).partition(THOUGHT)
        closer = markers.search(after)
        if found and closer and not after.lstrip().startswith(END_THINK):
            start = len(commonprefix([prompt, plain, before]))  # noqa: RUF071
            opener = before[start:].strip() or "".join(markers.findall(before)[-1:])
            final = plain[start:] if markers.search(plain[start:]) and closer[0] not in plain[start:] else ""
            return Channels(opener, closer[0], final, markers) if opener else None
    return None
