"""Messages to token ids through a model's own chat template, without ever re-encoding what was sampled."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError

from turngym.agents.chat.locality import is_stepwise, may_count_far
from turngym.agents.chat.messages import Message, tool_call
from turngym.agents.chat.reasoning import ANSWER, ANSWERED, ASKED, QUESTION, REASONING_KEYS, find_channels
from turngym.agents.config.tables import AgentSettings
from turngym.agents.errors import UsageError
from turngym.agents.records.types import shared_prefix
from turngym.envs.tags import END_THINK, THINK, strip_reasoning
from turngym.envs.tools import Call, Tools, read_arguments

Choice = tuple[int, ...]  # the ids of one allowed reply, its terminator included
_CUT = "\ufdd0"  # a Unicode noncharacter. Text is encoded in pieces around it, so no token can span it.
_BREAK = rf"\1{_CUT}"
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")  # transformers lets no argument replace that function
_CALL = {"role": "assistant", "content": "", "tool_calls": [tool_call("f", "{}", "1" * 9)]}
_RESULT = {"role": "tool", "tool_call_id": "1" * 9, "content": "?"}
_THINK_START = re.compile("(<)(?=/?think>)")


class Renderer:
    """A Hugging Face tokenizer and its chat template. Content stays text, even where it spells a special token."""

    def __init__(self, tokenizer: Any, agent: AgentSettings, eos: int | list[int] | None = None) -> None:
        if not tokenizer.chat_template:
            raise UsageError("the tokenizer has no chat template; set model.chat_template to a Jinja file")
        source = str(agent.template_args.get("chat_template") or tokenizer.get_chat_template())
        dated = _TODAY.sub(lambda call: json.dumps(datetime.fromisoformat(agent.date).strftime(call[2])), source)
        template_args = agent.template_args | ({"chat_template": dated} if dated != source else {})
        self.tokenizer, self._template_args = tokenizer, template_args
        self.append_only = agent.append_only and agent.keep_reasoning and not agent.window  # those change the past
        added = {token.content: id for id, token in tokenizer.added_tokens_decoder.items()}
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        added |= dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True))
        # A tokenizer need not call its template's markers special: DeepSeek's roles are ordinary added tokens.
        tags, system = [name for name in added if name[0] in "<[" and name[1:]], _say("system", "?")
        chat = self._probe([system, ASKED, ANSWERED, ASKED], True) + self._probe([ASKED, ANSWERED, ASKED], True)
        roles = {*special, *tokenizer.all_special_tokens, *(tag for tag in tags if tag in chat)} - {THINK, END_THINK}
        structure = roles | {tag for tag in tags if tag in source or tag in (THINK, END_THINK)}
        self._roles, self._role_start, self._structure_start = _any_of(roles), _starts(roles), _starts(structure)
        self.escape = lru_cache(2**14)(self._escape)
        self.escape_reply = lru_cache(2**14)(self._escape_reply)
        self.choice = lru_cache(2**16)(self._choice)
        self.choices = lru_cache(2**10)(lambda commands: {self.choice(each): each for each in commands})
        self._frame, self.generation_prompt = lru_cache(self._measure_frame), lru_cache(self._generation_prompt)
        self._closing_length = lru_cache(2**10)(self._measure_closing)
        self.token_text = lru_cache(2**16)(lambda id: self.decode([id]))
        self._tokenize_short = lru_cache(2**16)(self._tokenize)
        self.stepwise = is_stepwise(tokenizer.chat_template) and "chat_template" not in template_args
        self.counts_far = may_count_far(source)
        self.channels = find_channels(self._probe, _any_of(structure))

        # GLM's template ends a reply only with the role of the next message.
        ends = self._roles.findall(self.render([ASKED, ANSWERED], False).rpartition(ANSWER)[2])
        ends = ends or self._roles.findall(chat.rpartition(ANSWER)[2])[:1]
        self._before_end = ends.pop(0) if self.channels and ends[1:] and ends[0] == self.channels.closer else ""
        self.terminator: int = added[ends[0]] if ends else tokenizer.eos_token_id
        if self.terminator is None:
            raise UsageError("the chat template ends a reply with no special token, and the tokenizer has no EOS")
        stop_ids = (self.terminator, tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos]))
        self.stop_text = {id: self.decode([id]) for id in stop_ids if id is not None}  # the ids that end a reply
        self._anchor = self.stop_text[self.terminator]
        self._anchor_length = len(self._tokenize(self._anchor))
        end = tokenizer.added_tokens_decoder.get(self.terminator)
        self._ends_tokens = bool(end and not (end.lstrip or end.single_word or end.normalized))
        self.calls_tools = agent.tools

    def stop_at_calls(self) -> None:
        """gpt-oss and Gemma 4 end a call with a token of its own."""
        if end := self._roles.match(self.after_reply(_CALL, [_RESULT]).lstrip()):
            self.stop_text[self.tokenizer.convert_tokens_to_ids(end[0])] = end[0]

    def render(self, messages: Sequence[Message], for_reply: bool = True, tools: Tools = ()) -> str:
        names = {call["id"]: call["function"]["name"] for each in messages for call in each.get("tool_calls") or ()}
        try:
            return self._apply([self._as_text(each, names) for each in messages], for_reply, self._escape_all(tools))
        except (TemplateError, TypeError) as error:
            raise UsageError(f"the model's chat template refused the messages: {error}") from None

    def piece(self, first_role: str | None, message: Message) -> str:
        """What a stepwise template writes for one message. Without a `first_role` it is the first itself."""
        return self._content(message).join(self._frame(first_role, message["role"]))

    def after_reply(self, reply: Message, messages: Sequence[Message]) -> str:
        """What the template writes from the end of a reply on, when these messages follow it."""
        if not (calls := reply.get("tool_calls")):
            return self.render([ASKED, ANSWERED, *messages]).partition(ANSWER)[2]
        named = [(call["function"]["name"], call["id"]) for call in calls]
        closing = self._closing_length(tuple((name, id and "1" * len(id)) for name, id in named))
        return self.render([ASKED, _stand_in(named), *messages]).partition(ANSWER)[2][closing:]

    def reply_ids(self, reply: Message) -> list[int]:
        """What the model would sample to say this, for imitation. Reasoning is in think tags."""
        prompt, text, calls = self._prompt, reply["content"], reply.get("tool_calls")
        thought, _, rest = text.removeprefix(THINK).partition(END_THINK) if text.startswith(THINK) else ("", "", text)
        closer = self.channels.closer if self.channels else END_THINK
        if not (calls or (self.channels and thought)):
            if not self.opened(prompt):
                return list(self.choice(text))
            return [*self.encode(self._escape(thought.lstrip()) + closer), *self.choice(rest)]
        message = {**reply, "content": rest.strip()} | dict.fromkeys(REASONING_KEYS * bool(thought), thought.strip())
        whole = self.render([ASKED, message], False).rstrip()
        if thought.strip() and self._escape(thought.strip()) not in whole:  # the template has no field for it
            whole = self.render([ASKED, reply], False).rstrip()
        if whole.startswith(prompt):
            ids = self.encode(whole[len(prompt) :])
        else:
            ids = self.encode(whole, at_start=True)
            ids = ids[shared_prefix(self.encode(prompt, at_start=True), ids) :]
            ids = self.encode(closer) + ids if self.opened(prompt) and closer not in self.decode(ids) else ids
        if not self._roles.fullmatch(self.decode(ids[-1:])):  # GLM's ends only with the role of the next message
            ids += self.encode(self.after_reply(_CALL, [_RESULT]))[:1] if calls else [self.terminator]
        return ids

    def rewrites_past(self) -> bool:
        """Whether a turn is written differently once another follows it."""
        prompt = self._prompt
        opened = self.opened(prompt)
        thoughts = [f"?\n{END_THINK}\n\n"] if opened else ["", f"{THINK}\n?\n{END_THINK}\n\n"]
        return bool(self.channels) or not all(
            self.render([ASKED, _say("assistant", opened + reply), ASKED]).startswith(prompt + reply)
            for reply in (thought + ANSWER for thought in thoughts)
        )

    def opened(self, prompt: str) -> str:
        """The end of a prompt, if the template has opened the reasoning there for the model."""
        opener = self.channels.opener if self.channels else THINK
        return opener + prompt.rpartition(opener)[2] if prompt[-200:].rstrip().endswith(opener) else ""

    def in_think_tags(self, reply: str) -> str:
        return self.channels.in_think_tags(reply) if self.channels else reply

    def encode(self, text: str, at_start: bool = False) -> list[int]:
        first, *rest = text.split(_CUT) if at_start else ["", *text.split(_CUT)]
        ids = list(self._piece_ids(first)) if first else []
        for piece in rest:
            # SentencePiece puts a space before a text's first word; after a special token it does as it would mid-text.
            ids += self._piece_ids(self._anchor + piece)[self._anchor_length :]
        return ids

    def split(self, text: str) -> list[str]:
        """Into parts that can be encoded apart."""
        first, *rest = text.split(self._anchor) if self._ends_tokens else [text]
        return [first, *(self._anchor + part for part in rest)]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        return text

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The text that each id adds. A character that takes several is the last one's."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(skip_special_tokens=False)
        return [stream.step(self.tokenizer.backend_tokenizer, id) or "" for id in ids]

    def shorten(self, text: str, limit: int) -> str:
        """About `limit` tokens from the two ends of a text, where tasks and results usually are."""
        ids = self.encode(self._escape(text))
        if len(ids) <= limit:
            return text
        head, tail = ids[: limit - limit // 2], ids[len(ids) - limit // 2 :]
        return f"{self.decode(head)}\n[{len(ids) - limit} tokens left out]\n{self.decode(tail)}"

    def with_hint(self, context: Sequence[int], hint: str) -> list[int]:
        """A context whose last user message goes on with `hint`. What precedes it keeps its ids, to be shared."""
        end = len(context) - shared_prefix(context[: -len(self._opening) - 1 : -1], self._opening[::-1])
        return [*context[:end], *self.encode(self._escape(hint)), *context[end:]]

    @cached_property
    def _prompt(self) -> str:
        return self.render([ASKED])

    @cached_property
    def _opening(self) -> list[int]:
        """What closes a user's message and opens the reply."""
        return self.encode(self._prompt.rpartition(QUESTION)[2])

    def _measure_frame(self, first_role: str | None, role: str) -> list[str]:
        before = [_say(first_role, "?")] if first_role else []
        start = len(self.render(before, False)) if before else 0
        return self.render([*before, _say(role, ANSWER)], False)[start:].split(ANSWER)

    def _generation_prompt(self, first_role: str) -> str:
        first = [_say(first_role, "?")]
        return self.render(first)[len(self.render(first, False)) :]

    def _measure_closing(self, calls: Sequence[tuple[str, str | None]]) -> int:
        """From the last argument of a reply with these names and ids, to the token that ends it."""
        closing = self.render([ASKED, _stand_in(calls)], False).partition(ANSWER)[2].rstrip()
        return next((end.start() for end in self._roles.finditer(closing) if end.end() == len(closing)), len(closing))

    def _apply(self, messages: Sequence[Message], for_reply: bool, tools: Tools = ()) -> str:
        options = {"tokenize": False, "add_generation_prompt": for_reply, "tools": tools or None, **self._template_args}
        return str(self.tokenizer.apply_chat_template(messages, **options))

    def _probe(self, messages: Sequence[Message], for_reply: bool) -> str:
        try:
            return self._apply(messages, for_reply)
        except Exception:  # a template can refuse a role or a field in any way
            return ""

    def _as_text(self, message: Message, names: Mapping[str, str]) -> Message:
        """As templates take it, and with nothing in it that could pass for one of their markers."""
        result = {**message, "content": self._content(message)}
        result |= {key: self._escape(message[key]) for key in REASONING_KEYS if isinstance(message.get(key), str)}
        if message.get("tool_call_id", "") in names:
            result["name"] = names[message["tool_call_id"]]
        if calls := message.get("tool_calls"):
            values = [read_arguments(call["function"]["arguments"], exact=False) for call in calls]
            result["tool_calls"] = [
                {**call, "function": self._escape_all({**call["function"], "arguments": arguments or {}})}
                for call, arguments in zip(calls, values, strict=True)
            ]
        return result

    def _escape_all(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._escape_all(key): self._escape_all(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape_all(item) for item in value]
        return self.escape(value.encode(errors="replace").decode()) if isinstance(value, str) else value

    def _content(self, message: Message) -> str:
        text: str = message["content"]
        if message["role"] == "system":  # the user's own words may teach the model its tags
            return self._role_start.sub(_BREAK, text)
        if message["role"] != "assistant":
            return self.escape(text)
        return self.escape_reply(strip_reasoning(text) if self.channels and text.startswith(THINK) else text)

    def _escape(self, text: str) -> str:
        return self._structure_start.sub(_BREAK, text)

    def _escape_reply(self, text: str) -> str:
        """Templates look for the think tags in a reply, so only those after its reasoning are made text."""
        thought, closed, rest = text.partition(END_THINK)
        if not closed or strip_reasoning(text).startswith(thought + closed):
            thought, closed, rest = ("", "", text) if closed else (text, "", "")
        return self._role_start.sub(_BREAK, thought + closed + _THINK_START.sub(_BREAK, rest))

    def _choice(self, command: str | Call) -> Choice:
        if isinstance(command, Call):
            call = tool_call(command.name, command.arguments or "{}", "1" * 9)
            return tuple(self.reply_ids(_CALL | {"tool_calls": [call]}))
        # The terminator tells "cabinet 1" from the start of "cabinet 10".
        final = self.channels.final if self.channels else ""
        return (*self.encode(final + self._role_start.sub(_BREAK, command) + self._before_end), self.terminator)

    def _piece_ids(self, text: str) -> list[int]:
        """Short texts come again and again, and are cached."""
        return self._tokenize_short(text) if len(text) < 300 else self._tokenize(text)

    def _tokenize(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return ids


def _say(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _stand_in(calls: Sequence[tuple[str, str | None]]) -> Message:
    """A reply with these names and ids, whose last argument is a mark."""
    listed = [tool_call(name, "{}", id) for name, id in calls]
    listed[-1]["function"]["arguments"] = json.dumps({"a": ANSWER})
    return _CALL | {"tool_calls": listed}


def _any_of(names: Collection[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")


def _starts(names: Collection[str]) -> re.Pattern[str]:
    return re.compile(f"(?={_any_of(names).pattern})(.)", re.DOTALL)
