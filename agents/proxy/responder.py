"""From a harness's request to the model's answer, and its record."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace

from turngym.agents.chat.conversation import Conversation
from turngym.agents.chat.messages import Message, tool_call, well_formed
from turngym.agents.config.tables import AgentSettings
from turngym.agents.errors import OutOfTokens, UsageError
from turngym.agents.inference.chat_model import ChatModel, Completion, Sampling
from turngym.agents.inference.scripted import ScriptedPolicy
from turngym.agents.inference.token_model import TokenModel
from turngym.agents.pool.session import Info, admissible, clean
from turngym.agents.proxy.apis.base import Answer, ChatRequest, ContextFull, Refused
from turngym.agents.proxy.history import Place, Recorded, in_order_of_calls, split_reasoning
from turngym.agents.records.types import shared_prefix
from turngym.agents.scaffolds.base import Agent, EpisodeContext
from turngym.agents.scaffolds.tool_calls import reply_with
from turngym.agents.seeds import derive_seed
from turngym.envs.tools import Call, as_call

PATIENCE = 0.02  # seconds without a new request, after which a batch is sampled as it is
AT_ONCE = 16  # calls of one episode that are sampled together, each with a cache. More wait their turn
CACHES = 4  # agents of one episode that keep a cache each. More share them


class Responder:
    """With a `teacher`, that agent's actions are the replies: in the model's tokens, or in text if there is none."""

    def __init__(
        self, context: EpisodeContext, settings: AgentSettings, model: ChatModel | None, teacher: Agent | None
    ) -> None:
        self._context, self._settings, self._model, self._teacher = context, settings, model, teacher
        self.sampled_tokens = self._asked = 0
        self._next_id, self._room = 0, asyncio.Semaphore(AT_ONCE)
        # One is opened now, so that a batch knows of this episode.
        self._opened = [model.open(context.key, context.recorder)] if model else []
        self._free = [("main", each) for each in self._opened]  # each with the agent that last used it

    async def sample(self, request: ChatRequest, place: Place, observation: str, info: Info) -> Completion:
        async with self._room:
            return await self._sample(request, place, observation, info)

    async def _sample(self, request: ChatRequest, place: Place, observation: str, info: Info) -> Completion:
        sampling = self._sampling(request, info)
        if self._teacher and sampling.tools and sampling.choices:  # its noise must keep to commands that have a tool
            info = info | {"admissible": [command for command in info["admissible"] if self._as_call(command, request)]}
        taught = self._as_reply((await self._teacher.act(observation, info)).action, request) if self._teacher else {}
        if not self._model:
            return Completion(taught["content"], 0, tool_calls=taught.get("tool_calls", ()))
        model = self._take(place.agent)
        try:
            if isinstance(model, TokenModel):
                if isinstance(model.policy, ScriptedPolicy):
                    model.policy.reply = taught
                return await self._from_tokens(model, request, place, sampling)
            return await self._from_endpoint(model, request, place, sampling)
        finally:
            self._free.append((place.agent, model))

    def record(self, completion: Completion, request: ChatRequest, place: Place, number: int) -> Recorded:
        """Only as it is delivered, so that each recorded call has a turn."""
        answer, recorder = self._answer(completion, request, number), self._context.recorder
        self.count(answer)
        if not (sample := completion.sample):
            return Recorded(answer, signed=completion.signed)
        parent = place.reply or place.source
        if place.reply and (before := place.reply.call):  # the context has all its ids, but perhaps the last
            end = before.context_length + len(before.sampled)
            kept = end - (sample.context[end - 1] != before.sampled[-1])
        else:
            kept = shared_prefix(parent.ids(), sample.context) if parent else 0
        call = recorder.add(sample, parent.answer.number - recorder.inherited if parent else 0, kept)
        return Recorded(answer, call, parent)

    def count(self, answer: Answer) -> None:
        self.sampled_tokens += answer.tokens
        self._next_id += len(answer.calls)

    def close(self) -> None:
        while self._opened:
            self._opened.pop().close()

    def _take(self, agent: str) -> ChatModel:
        assert self._model
        place = next((place for place, (last, _) in enumerate(self._free) if last == agent), None)
        if place is not None or (self._free and len(self._opened) >= CACHES):
            return self._free.pop(place or 0)[1]
        self._opened.append(self._model.open((*self._context.key, len(self._opened)), self._context.recorder))
        return self._opened[-1]

    def _sampling(self, request: ChatRequest, info: Info) -> Sampling:
        settings, self._asked = self._settings, self._asked + 1
        seed = derive_seed(self._context.seed, self._asked)
        sampling = Sampling(seed, settings.temperature, self._limit(request), stop=request.stop, record=False)
        sampling.budget = (settings.episode_tokens or math.inf) - self.sampled_tokens
        sampling.max_context, sampling.patience = settings.context_tokens or math.inf, PATIENCE
        if request.tool_choice != "none":
            sampling.tools, sampling.parallel_calls = request.tools, True
        if settings.restricted:
            commands = admissible(info, "agent.restricted")
            calls = (self._as_call(command, request) for command in commands)
            sampling.choices = [call for call in calls if call] if sampling.tools else commands
        return sampling

    def _limit(self, request: ChatRequest) -> int:
        return min(request.max_tokens or self._settings.reply_tokens, self._settings.reply_tokens)

    def _as_call(self, action: str, request: ChatRequest) -> Call | None:
        call = as_call(self._context.env.action_tools, action)
        return call if call and any(tool["function"]["name"] == call.name for tool in request.tools) else None

    def _as_reply(self, action: str, request: ChatRequest) -> Message:
        if request.tool_choice != "none" and self._as_call(action, request):
            return reply_with(self._context.env.action_tools, action, 0)
        return {"role": "assistant", "content": action}

    async def _from_tokens(
        self, model: TokenModel, request: ChatRequest, place: Place, sampling: Sampling
    ) -> Completion:
        if request.tools:
            model.expect_calls()
        model.conversation, messages = Conversation(model.renderer), request.messages
        try:
            if place.reply and place.after is not None:
                rest = in_order_of_calls(place.reply.answer, messages[place.after + 1 :])
                model.conversation.go_on(place.reply.ids(), _in_order(messages[place.after], rest), rest)
            else:
                model.conversation.context(messages, request.tools)
        except UsageError as error:  # about these messages, and not the whole command
            raise Refused(str(error)) from None
        try:
            completion = await model.reply(sampling)
        except OutOfTokens:
            limit, length = int(min(model.max_context, sampling.max_context)), len(model.conversation.ids)
            if sampling.budget < limit - length:
                raise
            raise ContextFull(max(length, limit) + 1, limit) from None
        if completion.sample and not all(call["function"]["name"] for call in completion.tool_calls):
            if not (named := [call for call in completion.tool_calls if call["function"]["name"]]):
                # A call with no name cannot be passed on, so the harness gets what the model wrote.
                ids, renderer = completion.sample.ids, model.renderer
                completion.text = renderer.in_think_tags(
                    renderer.decode([id for id in ids if id not in renderer.stop_text])
                )
            completion.tool_calls = named
        return completion

    async def _from_endpoint(
        self, model: ChatModel, request: ChatRequest, place: Place, sampling: Sampling
    ) -> Completion:
        messages = [dict(message) for message in request.messages]
        for message, node in zip(messages, place.known, strict=False):
            message.update(node.reply.signed if node.reply else {})
        for number, message in enumerate(messages):
            if "tool_calls" in message:
                message["tool_calls"] = well_formed(message["tool_calls"], number)
        try:
            completion = await model.complete(messages, sampling)
        except OutOfTokens as limit:
            if str(limit) or sampling.budget < sampling.max_tokens:
                raise
            raise ContextFull from None
        return replace(completion, tool_calls=[call for call in completion.tool_calls if call["function"]["name"]])

    def _answer(self, completion: Completion, request: ChatRequest, number: int) -> Answer:
        thought, text = split_reasoning(clean(completion.text))
        thought = thought or clean(next(iter(completion.reasoning.values()), ""))
        stop = min((stop for stop in request.stop if stop in text), key=text.index, default=None)
        calls = [  # Mistral's template takes ids of nine letters and digits
            tool_call(clean(call["function"]["name"]), clean(call["function"]["arguments"]), f"call{id:05d}")
            for id, call in enumerate(completion.tool_calls, self._next_id)
        ]
        is_cut = not stop and self._is_cut(completion, request)
        text = text.partition(stop)[0] if stop else text
        return Answer(number, text, thought, calls, is_cut, stop, completion.context_tokens, completion.tokens)

    def _is_cut(self, completion: Completion, request: ChatRequest) -> bool:
        if completion.sample and isinstance(self._model, TokenModel):
            return completion.sample.ids[-1] not in self._model.renderer.stop_text
        return completion.tokens >= self._limit(request)


def _in_order(reply: Message, results: Sequence[Message]) -> Message:
    """With its calls in the order of their results."""
    places = {each.get("tool_call_id"): place for place, each in enumerate(results)}
    return {**reply, "tool_calls": sorted(reply.get("tool_calls", ()), key=lambda call: places.get(call["id"], 0))}
