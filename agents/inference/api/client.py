"""Requests to a chat endpoint: patient with a busy one, and quick to give up on one that cannot work."""

import asyncio
import json
import time
from collections.abc import Mapping
from random import SystemRandom
from typing import Any

import httpx

from turngym.agents.errors import OutOfTokens, UsageError
from turngym.agents.inference.api.budget import Budget, Usage
from turngym.agents.inference.api.checks import CutPrompts
from turngym.agents.inference.api.config import EndpointSettings
from turngym.agents.inference.api.connection import KEY_VARIABLE, Connection, Dropped, Unreachable
from turngym.agents.inference.api.fields import Fields
from turngym.agents.inference.api.refusals import Refusal
from turngym.agents.inference.api.replies import ChatResponse, Choice, retry_after

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
TEMPLATE_TOKENS = 64  # for what a chat template adds, such as a system message of its own
STRIKES = 3  # requests that fail for good, with no success between them, before the endpoint counts as dead


class EndpointError(Exception):
    """One request failed for good. That ends its episode, where a UsageError ends the command."""


class PromptRefused(EndpointError):
    """The endpoint works, and will not take this prompt. That is no strike against it."""


class _Retry(Exception):
    def __init__(self, problem: str, *, wait: float = 0.0, limited: bool = False, unreachable: bool = False) -> None:
        super().__init__(problem)
        self.wait, self.limited, self.unreachable = wait, limited, unreachable


class Client:
    """What the episodes of one command share."""

    def __init__(self, settings: EndpointSettings, model: str, budget: Budget, concurrency: int = 32) -> None:
        self.budget, self.cut_prompts = budget, CutPrompts()
        self._settings, self._model = settings, model
        self._fields, self._connection = Fields(settings, model), Connection(settings, concurrency)
        self._name, self._quote = self._connection.name, self._connection.quote
        self._answers = self._strikes = 0
        self._quiet_until = 0.0

    async def complete(self, fields: Mapping[str, Any], max_tokens: int) -> ChatResponse:
        try:
            completion = await self._persist(fields, max_tokens)
        except PromptRefused:
            raise
        except EndpointError as error:
            self._strikes += 1
            if self._strikes >= STRIKES:
                raise UsageError(f"{self._strikes} requests in a row failed. The last: {error}") from None
            raise
        self._answers, self._strikes = self._answers + 1, 0
        return completion

    def close(self) -> None:
        self._connection.close()

    async def _persist(self, fields: Mapping[str, Any], max_tokens: int) -> ChatResponse:
        failures, answers = 0, self._answers

        def pause(state: Any) -> float:
            """Seconds until the next attempt. It raises if there is to be none."""
            nonlocal failures, answers
            retry = state.outcome.exception()
            if retry.wait > self._settings.timeout:
                raise UsageError(f"{retry} It asks for a wait of {retry.wait:.0f} s, more than endpoint.timeout.")
            # While others get through, a rate limit is a queue and no failure.
            failures, answers = failures + (not retry.limited or self._answers == answers), self._answers
            # A server that was never there is a mistyped URL, more likely than a restart.
            allowed = min(self._settings.retries, 2) if retry.unreachable and not answers else self._settings.retries
            if failures > allowed:
                kind = UsageError if retry.unreachable or retry.limited else EndpointError
                raise kind(f"{retry} (tries: {failures})")
            longest = FIRST_PAUSE if retry.wait else min(FIRST_PAUSE * 2 ** min(failures - 1, 16), LONGEST_PAUSE)
            return float(retry.wait + longest * SystemRandom().uniform(0.5, 1))

        import tenacity

        retrying = tenacity.AsyncRetrying(retry=tenacity.retry_if_exception_type(_Retry), wait=pause)
        return await retrying(self._attempt, fields, max_tokens)

    async def _attempt(self, fields: Mapping[str, Any], max_tokens: int) -> ChatResponse:
        body = self._fields.body(fields, max_tokens)
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        # No token is shorter than a byte.
        async with self.budget.hold(len(content) + TEMPLATE_TOKENS + max_tokens) as cost:
            response = await self._post(content, cost)
            answer = self._read(response, cost) if response.is_success else Refusal(response.status_code, response.text)
            if isinstance(answer, ChatResponse):
                return answer
            if answer.output_limit:  # the model did run, so the cost stays unreported
                return ChatResponse(choices=[Choice(finish_reason="length")])
            if not response.is_success:
                cost.append(Usage())
        problem = f"{self._name} answered {answer.status}: {self._quote(answer.text)}."
        if answer.flagged:
            raise PromptRefused(problem)
        if answer.overflow:
            raise OutOfTokens
        if self._fields.adapt(body, answer):
            return await self._attempt(fields, max_tokens)
        if remedy := self._fields.remedy(body, answer):
            # Once the same fields have been accepted, this prompt is the likelier cause.
            raise (EndpointError if self._answers else UsageError)(f"{problem} {remedy}")
        raise self._failure(answer, problem, retry_after(response.headers))

    async def _post(self, content: bytes, cost: list[Usage]) -> httpx.Response:
        cost.append(Usage())  # until it is sent
        while (wait := self._quiet_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        cost.clear()
        try:
            return await self._connection.post(content)
        except TimeoutError:
            problem = f"{self._name} gave no answer in {self._settings.timeout:g} s (endpoint.timeout)"
            raise _Retry(problem, unreachable=not self._answers) from None
        except Unreachable as error:
            cost.append(Usage())
            raise _Retry(str(error), unreachable=True) from None
        except Dropped as error:
            raise _Retry(str(error)) from None

    def _read(self, response: httpx.Response, cost: list[Usage]) -> ChatResponse | Refusal:
        try:
            body = response.json()
            if refusal := Refusal.within(body):
                return refusal
            completion = ChatResponse.model_validate(body)
        except (ValueError, RecursionError):
            raise _Retry(f"{self._name} sent no chat completion: {self._quote(response.text)}") from None
        if completion.cost:
            cost.append(completion.cost)
        choice = completion.choices[0]
        if choice.finish_reason in ("abort", "error"):
            raise _Retry(f"{self._name} broke off its reply ({choice.finish_reason})")
        if choice.finish_reason == "content_filter" and choice.message.is_empty:
            raise PromptRefused(f"{self._name} withheld its reply (content_filter)")
        return completion

    def _failure(self, refusal: Refusal, problem: str, wait: float) -> Exception:
        status = refusal.status
        if status in (401, 403):
            # A key that has worked is seldom why one request is forbidden.
            kind = EndpointError if status == 403 and self._answers else UsageError
            return kind(f"{problem} Check the key in ${self._settings.key_variable or KEY_VARIABLE}.")
        if status in (404, 405) or status < 400:
            return UsageError(f"{problem} Check the URL, which usually ends in /v1, and the model {self._model!r}.")
        if status == 402 or "insufficient_quota" in refusal.text:
            return UsageError(f"{problem} The account has no credit left.")
        if refusal.over_rate:  # never a queue, since this request may not fit however long it waits
            problem = f"{problem} Raise the account's limit, or lower agent.reply_tokens or agent.window."
            return _Retry(problem, wait=wait) if 0 < wait <= self._settings.timeout else EndpointError(problem)
        if status in (408, 409, 429) or status >= 500:
            if wait <= self._settings.timeout:  # it holds for every episode
                self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
            return _Retry(problem, wait=wait, limited=status == 429)
        return EndpointError(problem)
