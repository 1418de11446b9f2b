"""The package as a user gets it, outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.cli.running import FAST, summary
from tests.conftest import ROOT, missing
from tests.test_layout import LAYERS

pytestmark = pytest.mark.slow


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip(folder, *arguments):
    return run(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", *arguments, cwd=folder)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed."""
    if not (ROOT / ".git").exists():
        missing("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m all"):
        run("git", *command.split(), cwd=folder)
    return folder


def test_a_wheel_needs_no_torch_and_with_the_extra_it_trains_as_a_git_url_does(repository, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"turngym/{name}" for name in run("git", "ls-files", *LAYERS, cwd=repository).splitlines()}

    venv.create(folder := tmp_path / "venv")
    pip(folder, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    assert "torch" not in pip(folder, "list")
    make = "import gymnasium, turngym.envs; print(gymnasium.make('turngym/Household-v0').reset(seed=0)[0])"
    assert "Your task is to" in run(folder / "bin" / "python", "-c", make, cwd=tmp_path)
    turngym = folder / "bin" / "turngym"
    assert "100.0%" in run(turngym, "eval", "--agent", "expert", "--tasks", 3, "--out", "eval", cwd=tmp_path)
    assert (tmp_path / "eval" / "report.html").exists() and "[train]" in run(turngym, "doctor", cwd=tmp_path)

    # So that torch is not fetched again. Our own editable install is not seen that way.
    Path(sysconfig.get_path("purelib", vars={"base": folder}), "ours.pth").write_text(sysconfig.get_path("purelib"))
    for number, source in enumerate([f"{wheel}[train]", f"turngym[train] @ git+file://localhost{repository}"]):
        pip(folder, "install", source)
        run(turngym, "train", "--out", number, *(f"--set={setting}" for setting in FAST), cwd=tmp_path)
        assert summary(tmp_path / str(number))["steps"] == 2
        pip(folder, "uninstall", "--yes", "turngym")
