import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import pytest

from tests.envs.search.corpora import PASSAGES, document, ids, in_fork
from turngym.agents import evaluate
from turngym.agents.errors import UsageError
from turngym.envs.search.remote import Remote, ServerError
from turngym.envs.search.retrievers import open_retriever


class Handler(BaseHTTPRequestHandler):
    """Plays the server's script, and after that answers each query with documents named after it."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, body))
        self.server.key = self.headers["Authorization"]
        self.server.open.wait(60)
        result = [
            [{"document": {"id": f"{query}/{n}", "contents": "Title\nText"}, "score": 1} for n in range(body["topk"])]
            for query in body["queries"]
        ]
        status, reply = self.server.script.pop(0) if self.server.script else (200, {"result": result})
        if status == "drip":
            self.wfile.write(reply)
            for _ in range(3000):  # until the client has gone
                self.wfile.write(b"x")
                time.sleep(0.01)
        elif status:  # otherwise it hangs up
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.open = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *arguments: None  # a client that timed out has gone
        server.open.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.open.set()
        server.shutdown()


def search_together(server, remote, queries):
    """Hold the first request until all the other queries wait behind it."""

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    server.open.clear()
    with ThreadPoolExecutor(len(queries) + 1) as pool:
        pool.submit(ids, remote, "first")
        until(lambda: server.requests)
        futures = [pool.submit(ids, remote, query, k) for query, k in queries]
        until(lambda: sum(len(line.waiting) for line in remote._lines.values()) == len(queries) + 1)
        server.open.set()
    return futures


@pytest.mark.parametrize(("given", "path"), [("", "/retrieve"), ("/retrieve", "/retrieve"), ("/v2/find", "/v2/find")])
def test_search_r1s_request_and_reply(server, given, path):
    server.script = [(200, {"result": [[{"document": document(passage), "score": 0.5} for passage in PASSAGES]]})]
    assert open_retriever(server.url + given).search("lava", 2) == PASSAGES[:2]
    assert server.requests == [(path, {"queries": ["lava"], "topk": 2, "return_scores": True})]


def test_bare_documents_numeric_ids_and_no_ids(server):
    documents = [{"id": 7, "contents": "Plain\na\nb"}, {"contents": "No title"}, {"contents": "Other"}]
    server.script = [(200, {"result": [documents]})]
    first, second, third = Remote(server.url).search("lava", 3)
    assert first == ("7", "Plain", "a\nb", False)
    assert (second.title, second.text) == ("", "No title")
    assert second.id != third.id


def test_odd_queries(server):
    remote = Remote(server.url)
    assert (ids(remote, " \ud800"), server.requests) == ([], [])
    assert ids(remote, 'é:"\ud800', 1) == ['é:"/0']
    assert ids(remote, "x" * 100_000, 1) == ["x" * 2000 + "/0"]


def test_concurrent_queries_are_merged(server):
    queries = [(f"q{n % 10}", 1) for n in range(12)] + [("deep", 2)]
    futures = search_together(server, Remote(server.url), queries)
    assert [future.result() for future in futures] == [[f"{query}/{n}" for n in range(k)] for query, k in queries]
    assert sorted((body["topk"], len(body["queries"])) for _, body in server.requests[1:]) == [(1, 10), (2, 1)]


def test_a_batch_has_a_limit(server):
    futures = search_together(server, Remote(server.url, max_batch=4), [(f"q{n}", 1) for n in range(10)])
    assert [future.result() for future in futures] == [[f"q{n}/0"] for n in range(10)]
    assert [len(body["queries"]) for _, body in server.requests] == [1, 4, 4, 2]


def test_a_fault_reaches_the_whole_batch_and_no_later_query(server):
    server.script = [(200, {"result": [[]]}), (400, b"no")]
    remote = Remote(server.url)
    futures = search_together(server, remote, [(f"q{n}", 1) for n in range(5)])
    assert [type(future.exception()) for future in futures] == [ServerError] * 5
    assert ids(remote, "later", 1) == ["later/0"]


def test_passing_faults_are_retried(server):
    server.script = [(503, b""), (None, b""), (429, b"")]
    assert ids(Remote(server.url, pause=0), "lava", 1) == ["lava/0"]


@pytest.mark.parametrize(("status", "requests"), [(500, 3), (404, 1)])
def test_retries_are_bounded_and_the_message_keeps_no_password(server, status, requests):
    server.script = [(status, b"out of order")] * 9
    with pytest.raises(ServerError, match=f"at {server.url}/retrieve .*HTTP {status}: 'out of order'"):
        Remote(server.url.replace("//", "//me:secret@"), retries=2, pause=0).search("lava", 1)
    assert len(server.requests) == requests


def test_a_silent_server_times_out(server):
    server.open.clear()
    with pytest.raises(ServerError, match=r"no whole reply within retriever_timeout, 0\.05 s"):
        Remote(server.url, timeout=0.05).search("lava", 1)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Wait: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["head", "body"])
def test_a_trickled_reply_times_out_and_is_not_asked_for_again(server, start):
    server.script = [("drip", start)]
    with pytest.raises(ServerError, match="retriever_timeout"):
        Remote(server.url, timeout=0.3, pause=0).search("lava", 1)  # a second request would succeed


def test_a_server_that_is_gone_gets_one_attempt_a_search_until_it_is_back(server):
    remote = Remote(server.url, pause=0)
    server.script = [(None, b"")] * 5
    for message, requests in [("failed 4 times", 4), ("is down", 5)]:
        with pytest.raises(ServerError, match=f"at {server.url}/retrieve {message}"):
            remote.search("lava", 1)
        assert len(server.requests) == requests
    assert ids(remote, "back", 1) == ["back/0"]
    server.script = [(503, b"")]
    assert ids(remote, "retried", 1) == ["retried/0"]


def test_a_search_from_a_running_event_loop(server):
    async def notebook():
        return ids(Remote(server.url), "lava", 1)

    assert asyncio.run(notebook()) == ["lava/0"]


@pytest.mark.parametrize(
    "reply",
    [b"<html>", b"\xff", [], {}]
    + [{"result": result} for result in (None, [], [[], []], [""], [["text"]], [[{"id": 1}]], [[{"contents": None}]])],
    ids=ascii,
)
def test_a_malformed_reply_raises(server, reply):
    server.script = [(200, reply)]
    with pytest.raises(ServerError, match="malformed"):
        Remote(server.url).search("lava", 1)


def test_a_reply_that_nests_too_deeply_is_malformed(server):
    server.script = [(200, b"[" * 200_000)]
    with pytest.raises(ServerError, match="malformed"):
        Remote(server.url).search("lava", 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_does_not_wait_for_its_parents_request(server):
    remote = Remote(server.url)
    assert ids(remote, "parent", 1) == ["parent/0"]
    [line] = remote._lines.values()
    line.busy = True
    assert in_fork(lambda: ids(remote, "child", 1)) == ["child/0"]


def test_an_evaluation_through_a_server_counts_faults_as_errors_and_stores_no_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNGYM_RETRIEVER_KEY", "sesame")
    (tmp_path / "q.csv").write_text("question,answer\nOne?,1\nTwo?,2\n")
    server.script = [(400, b"no")]
    settings = {"env": {"questions": str(tmp_path / "q.csv"), "retriever": server.url}, "rollout": {"concurrency": 1}}
    summary = evaluate("turngym/Search-v0", "expert", tmp_path / "out", settings=settings)
    assert (summary["errors"], summary["success_rate"], server.key) == (1, 1.0, "Bearer sesame")
    assert not any("sesame" in path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file())
    with pytest.raises(ValueError, match="TURNGYM_RETRIEVER_KEY"):
        gym.make("turngym/Search-v0", questions=tmp_path / "q.csv", retriever=server.url.replace("//", "//me:sesame@"))


def test_a_server_that_dies_ends_the_command_which_goes_on_later(server, tmp_path):
    questions = tmp_path / "questions.jsonl"
    questions.write_text("".join(json.dumps({"question": f"Who {n}?", "answer": "Jane"}) + "\n" for n in range(40)))
    server.script = [(200, {"result": [[]]})] * 30 + [(None, None)] * 99
    settings = {"env": {"questions": str(questions), "retriever": server.url}, "rollout": {"concurrency": 1}}
    with pytest.raises(UsageError, match="Once it is back"):
        evaluate("turngym/Search-v0", "expert", tmp_path / "out", settings=settings)
    server.script, server.requests = [], []
    assert evaluate("turngym/Search-v0", "expert", tmp_path / "out", settings=settings)["successes"] == 40
    assert len(server.requests) == 10
