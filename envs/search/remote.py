"""A client for Search-R1's retrieval server."""

import asyncio
import hashlib
import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import httpx

from turngym.envs.errors import ServiceDown
from turngym.envs.search.data import Passage
from turngym.envs.search.ranking import encodable
from turngym.envs.validation import require_count

MAX_QUERY_CHARACTERS = 2000  # a query that the server chokes on would fail its whole batch
STRIKES = 3  # requests in a row without an answer, before the server counts as dead
_RETRIED = {408, 429, 500, 502, 503, 504}


class ServerError(OSError):
    """The server could not be reached, or its reply was not Search-R1's."""


class ServerDown(ServerError, ServiceDown):
    pass


@dataclass(eq=False)
class _Query:
    text: str
    k: int
    outcome: list[Passage] | ServerError | None = None


class Remote:
    """One request is in flight at a time. The queries that arrive meanwhile go together in the next."""

    def __init__(
        self, url: str, timeout: float = 60.0, retries: int = 3, pause: float = 0.5, max_batch: int = 512
    ) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise ValueError(f"the retriever's URL is not valid: {error}") from None
        if not address.host:
            raise ValueError("the retriever's URL has no host. Write it like http://127.0.0.1:8000/retrieve")
        self._url = address.copy_with(path="/retrieve") if address.path == "/" else address
        self._name = f"the retrieval server at {self._url.copy_with(userinfo=b'', query=None)}"  # without secrets
        self._timeout, self._retries, self._pause, self._max_batch = timeout, retries, pause, max_batch
        self._lines: dict[int, _Line] = {}

    def search(self, query: str, k: int) -> list[Passage]:
        require_count("k", k)
        mine = _Query(encodable(query).strip()[:MAX_QUERY_CHARACTERS], k)
        if not mine.text:
            return []
        # A forked child must not use its parent's socket or wait for its parent's threads.
        line = self._lines.get(os.getpid()) or self._lines.setdefault(os.getpid(), _Line())
        with line.changed:
            line.waiting.append(mine)
            line.changed.wait_for(lambda: mine.outcome is not None or not line.busy)
            sends = mine.outcome is None
            if sends:
                others = [other for other in line.waiting if other is not mine and other.k == k]
                batch = [mine, *others[: self._max_batch - 1]]
                line.busy = True
        if sends:
            self._send(line, batch)
        if not isinstance(mine.outcome, list):
            raise (ServerDown if line.unanswered >= STRIKES else ServerError)(str(mine.outcome))
        return list(mine.outcome)

    def _send(self, line: "_Line", batch: list[_Query]) -> None:
        try:
            texts = list(dict.fromkeys(query.text for query in batch))
            found = dict(zip(texts, self._retrieve(line, texts, batch[0].k), strict=True))
            for query in batch:
                query.outcome = found[query.text]
        except ServerError as error:
            for query in batch:
                query.outcome = error
        finally:  # if this thread was interrupted, another takes over the rest of its batch
            with line.changed:
                line.waiting = [query for query in line.waiting if query.outcome is None and query is not batch[0]]
                line.busy = False
                line.changed.notify_all()

    def _retrieve(self, line: "_Line", texts: list[str], k: int) -> list[list[Passage]]:
        # Search-R1's server fails when it is not asked for scores.
        response = self._post(line, {"queries": texts, "topk": k, "return_scores": True})
        try:
            results = response.json()["result"]
            if not isinstance(results, list) or not all(isinstance(hits, list) for hits in results):
                raise ValueError("its result is not a list of lists")
            if len(results) != len(texts):
                raise ValueError(f"it has {len(results)} results for {len(texts)} queries")
            return [[_passage(hit) for hit in hits[:k]] for hits in results]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ServerError(f"{self._name} gave a malformed reply ({cause}): {response.text[:200]!r}") from None

    def _post(self, line: "_Line", body: dict[str, Any]) -> httpx.Response:
        import tenacity

        attempts = 1 if line.down else self._retries + 1  # or every episode would sit out the same pauses
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(httpx.RequestError)
            | tenacity.retry_if_result(lambda response: response.status_code in _RETRIED),
            wait=tenacity.wait_exponential(self._pause),
            stop=tenacity.stop_after_attempt(attempts),
        )
        try:
            response = retrying(line.post, self._url, body, self._timeout)
        except TimeoutError:  # not retried: the episode would run out of time first, and count as a loss
            line.unanswered += 1
            raise ServerError(
                f"{self._name} gave no whole reply within retriever_timeout, {self._timeout:g} s."
            ) from None
        except tenacity.RetryError as error:
            last = error.last_attempt.exception() or error.last_attempt.result()
            line.down, line.unanswered = True, line.unanswered + 1 if isinstance(last, BaseException) else 0
            what = f"failed {attempts} times. The last was" if attempts > 1 else "is down:"
            raise ServerError(f"{self._name} {what} {_cause(last)}") from None
        line.down, line.unanswered = False, 0
        if not response.is_success:
            raise ServerError(f"{self._name} answered {_cause(response)}")
        return response


class _Line:
    """One process's connection, and the queries that wait for it."""

    def __init__(self) -> None:
        key = os.environ.get("TURNGYM_RETRIEVER_KEY")
        headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._client = httpx.AsyncClient(headers=headers, timeout=httpx.Timeout(None, connect=5.0))
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="retriever", daemon=True).start()
        weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)
        self.changed = threading.Condition()
        self.waiting: list[_Query] = []
        self.busy = False
        self.down = False  # the retries ran out, and nothing has been answered since
        self.unanswered = 0  # requests in a row

    def post(self, url: httpx.URL, body: dict[str, Any], timeout: float) -> httpx.Response:
        # httpx times each read alone, and only a coroutine can be cut off in the middle of a reply.
        request = asyncio.wait_for(self._client.post(url, json=body), timeout)
        return asyncio.run_coroutine_threadsafe(request, self._loop).result()


def _cause(fault: BaseException | httpx.Response) -> str:
    if isinstance(fault, httpx.Response):
        return f"HTTP {fault.status_code}: {fault.text[:200]!r}"
    return f"{type(fault).__name__}: {fault}"


def _passage(hit: Any) -> Passage:
    document = hit.get("document", hit) if isinstance(hit, dict) else None
    if not isinstance(document, dict) or not isinstance(contents := document["contents"], str):
        raise ValueError("a document is not an object with text as its contents")
    # Search-R1's BM25 server sends no ids.
    id = document.get("id", hashlib.sha256(encodable(contents).encode()).hexdigest()[:16])
    return Passage.from_contents(str(id), contents)
