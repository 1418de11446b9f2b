"""Run the speed benchmarks, and write their tables into docs/results.md.

    make bench [ARGS='trl packing --image IMAGE --alfworld DIR']

It needs Linux and an idle machine. Each peer is installed into an environment of its own, under .venv/peers.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

from turngym.envs.household.alfworld import data_folder
from turngym.envs.swe.builtin.image import default_image

PAGE, PEERS = Path("docs/results.md"), Path(".venv/peers")
RELEASE = "d77fa70"


def peer(requirement, borrow=False, name=""):
    """A Python with that package. With `borrow` it also sees our packages, so that both sides run the same torch."""
    folder = PEERS / (name or requirement.replace("==", "-"))
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        if borrow:
            packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
            (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
        again = ["--ignore-installed", "--no-deps"] if name else []  # ours has the same version number
        subprocess.run([python, "-m", "pip", "install", "--quiet", *again, requirement], check=True)
        (folder / "installed").touch()
    return python


def release():
    return peer(f"git+{Path.cwd().as_uri()}@{RELEASE}", borrow=True, name=f"turngym-{RELEASE}")


# Each benchmark's module and arguments. They are made only when it runs, since that installs its peer.
BENCHMARKS = {
    "trl": lambda args: ["against_trl", "--peer", peer("trl==1.20.0", borrow=True), "--release", release()],
    "window": lambda args: ["window"],
    "context": lambda args: ["context"],
    "growth": lambda args: ["growth"],
    "household": lambda args: ["household", "--release", release()],
    "packing": lambda args: ["packing"],
    "memory": lambda args: ["memory"],
    "ranks": lambda args: ["ranks"],
    "rollouts": lambda args: ["rollouts"],
    "endpoint": lambda args: ["endpoint"],
    "proxy": lambda args: ["proxy"],
    "credit": lambda args: ["credit", "--method", "graph", "--method", "gigpo", "--method", "grpo"],
    "sandbox": lambda args: ["sandbox", "--mini", peer("mini-swe-agent==2.4.6"), args.image or default_image()],
    "alfworld": lambda args: [
        "alfworld_engine",
        *["--official", peer("alfworld==0.4.2"), data_folder(args.alfworld)],
    ],
}


def hardware():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = name[1] if name else platform.machine()
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, torch {version('torch')}."


def publish(name, tables):
    before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    machine = "" if f"Unless stated: {hardware()}" in before else f"\n{hardware()}\n"
    PAGE.write_text(f"{before}{start}{tables.strip()}\n{machine}{end}{after}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--image", help="a Docker image with bash; by default that of the built-in tasks")
    parser.add_argument("--alfworld", help="the games' folder; by default where `turngym data alfworld` puts them")
    args = parser.parse_args()
    if unknown := set(args.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is called {', '.join(unknown)}")
    failed = []
    for name in args.names or BENCHMARKS:
        print(f"\n{name}", flush=True)
        try:
            module, *arguments = BENCHMARKS[name](args)
            command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
            tables = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        except Exception as error:  # the others can run without Docker, say
            failed.append(f"{name} failed, and its table is unchanged: {error}")
        else:
            print(tables, flush=True)
            publish(name, tables)
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
