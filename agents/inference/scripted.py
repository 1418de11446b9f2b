"""A policy that says what it is told to, in the very tokens that a model would."""

from turngym.agents.chat.messages import Message
from turngym.agents.chat.renderer import Renderer
from turngym.agents.inference.base import ChoiceWalk, Key, Request, Sample
from turngym.envs.tools import Call


class ScriptedPolicy:
    """It is its own session, and says `reply`."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self.reply: Message = {}

    def open(self, key: Key) -> "ScriptedPolicy":
        return self

    async def sample(self, request: Request) -> Sample:
        renderer, reply = self._renderer, self.reply
        if request.choices is None:
            ids = renderer.reply_ids(reply)[: request.max_tokens]
            return Sample(request.context, 1.0, 0, ids, [0.0] * len(ids))
        calls = [Call(**call["function"]) for call in reply.get("tool_calls", ())]
        ids = list(renderer.choice(calls[0] if calls else reply["content"]))
        if tuple(ids) not in request.choices:
            raise ValueError(f"the expert's reply {renderer.decode(ids)!r} is not admissible")
        walk, allowed = ChoiceWalk(request.choices), []
        for token in ids:
            allowed.append(walk.allowed())
            walk.take(token)
        return Sample(request.context, 1.0, 0, ids, [0.0] * len(ids), allowed)

    def close(self) -> None:
        pass
