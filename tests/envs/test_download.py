import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.envs.play import alfworld, solve, won
from turngym.envs.household.download import download

GAME = "json_2.1.1/valid_seen/task/trial/game.tw-pddl"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def serve(monkeypatch):
    """Serve one body on the loopback interface, behind a redirect as release downloads are."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    reply = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/games.zip":
                self.send_response(302)
                self.send_header("Location", "/stored")
                self.end_headers()
                return
            self.send_response(reply["status"])
            if reply["length"]:
                self.send_header("Content-Length", reply["length"])
            self.end_headers()
            self.wfile.write(reply["body"])

        def log_message(self, *arguments):
            pass

    def offer(body, status=200, length=True):
        reply.update(body=body, status=status, length=len(body) if length is True else length)
        return f"http://127.0.0.1:{server.server_port}/games.zip"

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield offer
        server.shutdown()


def test_downloaded_games_are_found_and_play(serve, alfworld_games, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "new" / "data"))
    game = min(alfworld_games.glob("move/valid_seen/*/*/game.tw-pddl")).read_text()
    assert download(url=serve(zipped({GAME: game}))) == tmp_path / "new" / "data"
    assert won(solve(alfworld(None), "task/trial"))
    download(url=serve(zipped({GAME.replace("trial", "trial2"): game})))
    assert alfworld(None).tasks == ("task/trial", "task/trial2")


@pytest.mark.parametrize("length", [True, None])
def test_progress(serve, tmp_path, length):
    body, heard = zipped({GAME: "x" * 300_000}), []
    download(tmp_path, serve(body, length=length), lambda *report: heard.append(report))
    assert len(heard) > 1 and heard == sorted(heard, key=lambda report: report[0])
    assert heard[-1] == (len(body), len(body) if length else None)


def test_what_is_in_the_folder_is_kept(serve, tmp_path):
    mine = {GAME: "mine", "json_2.1.1/notes.txt": "notes"}
    zipfile.ZipFile(io.BytesIO(zipped(mine))).extractall(tmp_path)
    other = GAME.replace("trial", "trial2")
    download(tmp_path, serve(zipped({GAME: "theirs", other: "new"})))
    assert files_in(tmp_path) == mine | {other: "new"}


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ({"body": b"gone", "status": 404}, OSError, "HTTP 404"),
        ({"body": b"PK", "length": 1000}, OSError, "Could not download"),
        ({"body": b"<html>Sign in</html>"}, ValueError, "not an intact zip"),
        ({"body": zipped({GAME: "good", "b": "12345"}).replace(b"12345", b"54321")}, ValueError, "not an intact zip"),
        ({"body": zipped({"readme.txt": ""})}, ValueError, "no ALFWorld games"),
        ({"body": zipped({GAME: "", "../outside": ""})}, ValueError, "leaves its folder"),
        ({"body": zipped({GAME: "", "a\\..\\..\\outside": ""})}, ValueError, "leaves its folder"),
    ],
)
def test_a_failure_names_the_address_and_leaves_nothing(serve, tmp_path, reply, error, message):
    url = serve(**reply)
    with pytest.raises(error, match=message) as caught:
        download(tmp_path / "data", url)
    assert url in str(caught.value)
    assert list(tmp_path.rglob("*")) == [tmp_path / "data"]


def test_an_absolute_path_in_the_archive_is_refused(serve, tmp_path):
    with pytest.raises(ValueError, match="leaves its folder"):
        download(tmp_path / "data", serve(zipped({GAME: "", str(tmp_path / "outside"): ""})))
    assert files_in(tmp_path) == {}
