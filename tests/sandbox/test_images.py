import io
import json
import os
import secrets
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker
import pytest

from tests.test_docs import blocks
from turngym.sandbox import Limits, SandboxError, images, start
from turngym.sandbox.rootfs import open_root


def tar(entries):
    """Bytes make a file, "-> X" a symbolic link, "= X" a hard link and None a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            member.mode = 0o4755
            if isinstance(content, bytes):
                member.size = len(content)
            elif content is None:
                member.type = tarfile.DIRTYPE
            else:
                kind, member.linkname = content.split()
                member.type = tarfile.SYMTYPE if kind == "->" else tarfile.LNKTYPE
            archive.addfile(member, io.BytesIO(content) if isinstance(content, bytes) else None)
    return buffer.getvalue()


def unpack(folder, data):
    (folder / "image.tar").write_bytes(data)
    return open_root(str(folder / "image.tar"))


@pytest.mark.slow
def test_a_built_image_keeps_its_settings_on_both_back_ends(api, docker_image, bubblewrap, tmp_path):
    tag = f"turngym-test/built:{secrets.token_hex(4)}"
    dockerfile = f"FROM {docker_image}\nENV GREETING={tag}\nWORKDIR /testbed\nENTRYPOINT false\n"
    assert not images.exists(tag)
    with ThreadPoolExecutor() as pool:
        list(pool.map(images.build, [tag] * 2, [dockerfile] * 2))
    try:
        with (tmp_path / "saved.tar").open("wb") as file:
            file.writelines(api.get_image(tag))
        for image, backend in [(tag, "docker"), (str(tmp_path / "saved.tar"), "bubblewrap")]:
            with start(image, backend) as box:
                assert box.run("echo $GREETING $PWD").output == f"{tag} /testbed\n"
    finally:
        api.remove_image(tag)


def test_the_example_in_the_docs_runs(docker_image):
    (example,) = blocks("docs/sandbox.md", "python")
    exec(example.replace("python:3.12-slim", docker_image), {})


def test_a_failed_build_says_why(docker_image):
    with pytest.raises(SandboxError, match=r"(?i)could not build.*unknown instruction"):
        images.build("turngym-test/never", f"FROM {docker_image}\nNONSENSE\n")


def test_a_missing_image_is_pulled(api, docker_image, monkeypatch):
    tag = f"turngym-test/pulled:{secrets.token_hex(4)}"
    monkeypatch.setattr(docker.APIClient, "pull", lambda *_, **__: iter([{"error": "access denied"}]))
    with pytest.raises(SandboxError, match=f"could not pull the image {tag}.*access denied"):
        start(tag)
    monkeypatch.setattr(docker.APIClient, "pull", lambda *_, **__: [{"status": api.tag(docker_image, tag)}])
    assert images.describe(tag)["Id"] == api.inspect_image(docker_image)["Id"]
    api.remove_image(tag)


def test_a_missing_back_end_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="Install and start one"):
        start("image")
    with pytest.raises(SandboxError, match="apt install bubblewrap"):
        start(str(tmp_path), "bubblewrap")


def test_an_image_without_bash_is_refused(api, bubblewrap, tmp_path):
    (tmp_path / "empty.tar").write_bytes(tar([(secrets.token_hex(4), b"")]))
    tag = f"turngym-test/empty-{secrets.token_hex(4)}"
    api.import_image_from_file(str(tmp_path / "empty.tar"), repository=tag)
    try:
        for image, backend in [(tag, "docker"), (str(tmp_path / "empty.tar"), "bubblewrap")]:
            with pytest.raises(SandboxError, match="needs bash"):
                start(image, backend)
    finally:
        api.remove_image(tag)


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
def test_a_bubblewrap_without_overlays_copies_the_root(root_folder, tmp_path, monkeypatch):
    bulk = shutil.ignore_patterns("share", "python*", "git*", "*perl*", "gconv", "var", "sbin", "libcrypto*")
    root_folder = str(
        shutil.copytree(root_folder, tmp_path / "root", symlinks=True, ignore=bulk, copy_function=os.link)
    )
    monkeypatch.setattr("turngym.sandbox.bubblewrap.options", lambda program: frozenset())
    with start(root_folder, "bubblewrap") as box:
        box.run("rm /etc/issue; echo new >/new")
        with box.fork() as fork:
            assert fork.run("cat /new; test -e /etc/issue").exit_code == 1
            assert fork.get("/new") == b"new\n"
    assert (open_root(root_folder).folder / "etc/issue").exists()


@pytest.mark.usefixtures("bubblewrap")
def test_bubblewrap_sets_its_limits_and_can_share_the_network(root_folder):
    with start(root_folder, "bubblewrap", Limits(memory_mb=100, processes=50, network=True)) as box:
        assert box.run("ulimit -Hd; ulimit -Hu").output == "102400\n50\n"
        assert box.run("readlink /proc/self/ns/net").output.strip() == str(Path("/proc/self/ns/net").readlink())


def test_layers_are_applied_in_order(tmp_path):
    first = tar([("a/old", b""), ("a/.hidden", b""), ("b/gone", b""), ("b/kept", b"1"), ("c", "-> /b"), ("d", b"")])
    second = tar([("a/+", b""), ("a/.wh..wh..opq", b""), ("b/.wh.gone", b""), ("c/new", "= b/kept"), ("d", None)])
    manifest = json.dumps([{"Config": "config", "Layers": ["1", "2"]}]).encode()
    config = json.dumps({"config": {"Env": ["A=b=c"], "WorkingDir": "/d"}}).encode()
    root = unpack(tmp_path, tar([("1", first), ("2", second), ("config", config), ("manifest.json", manifest)]))
    files = sorted(str(path.relative_to(root.folder)) for path in root.folder.glob("[ab]/*"))
    assert (files, root.variables["A"], root.workdir) == (["a/+", "b/kept", "b/new"], "b=c", "/d")
    assert (root.folder / "d").is_dir() and (root.folder / "b/new").stat().st_mode & 0o7777 == 0o755
    (root.folder / "proof").touch()
    assert (open_root(str(tmp_path / "image.tar")).folder / "proof").exists()  # not unpacked again


def test_a_tar_cannot_write_outside_its_folder(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("mine")
    entries = [("a", f"-> {outside}"), ("a/file", b"x"), ("b", "-> ../../../../outside"), ("b/file", b"x")]
    entries += [("c", f"-> {outside}/file"), ("c", b"x"), (f"{outside}/file", b"x"), ("proc", f"-> {outside}")]
    root = unpack(tmp_path, tar(entries))
    assert (root.folder / "outside/file").read_text() == "x" and not (root.folder / "proc").is_symlink()
    for bad in [[("../file", b"x")], [("a", f"= {outside}/file")], [("a", "-> a"), ("a/b", b"")]]:
        with pytest.raises(ValueError, match="cannot unpack"):
            unpack(tmp_path, tar(bad) + bytes(len(str(bad))))
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "mine")]


def test_what_is_not_an_image(tmp_path):
    with pytest.raises(ValueError, match="cannot unpack"):
        unpack(tmp_path, b"not a tar")
    with pytest.raises(ValueError, match="docker save"):
        open_root("python:3.12")
