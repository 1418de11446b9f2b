"""What the client of a chat endpoint sends, and the CPU time that it takes, as more episodes run at once.

    python -m benchmarks.endpoint [--episodes 64 256 1024] [--repeats 3]

The endpoint is a stand-in on loopback that answers every request after 3 s. Each run has a process of its own, whose
CPU time leaves out the server's, its imports and the cost of an evaluation's start.

Each episode has three turns. Python's full garbage collections take 0.4 to 0.5 ms a request at 1,024 episodes, and a
run of 64 can end before it has one.
"""

import argparse
import asyncio
import resource
import threading
import time

from aiohttp import web

from benchmarks.measure import PAIRS, in_new_process, spread
from turngym.agents import evaluate
from turngym.envs import TextEnv

DELAY, TURNS = 3.0, 3


class Endless(TextEnv):
    """It costs next to nothing, and every episode takes all its turns."""

    tasks = ["only"]
    blocking = False

    def __init__(self, max_turns=TURNS):
        super().__init__(max_turns)

    def start(self, task):
        self.world = 0
        return "Go on."

    def act(self, action):
        return self.Outcome("Nothing happens.")


class StandIn:
    def __init__(self):
        self.requests = 0

    async def start(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self.answer)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    async def answer(self, request):
        usage = {"prompt_tokens": len(await request.read()) // 4, "completion_tokens": 5}
        self.requests += 1
        await asyncio.sleep(DELAY)
        return web.json_response({"choices": [{"message": {"content": "<action>look</action>"}}], "usage": usage})


def client(_, url, episodes):
    def cpu_seconds(episodes, turns):
        settings = {"model": {"name": "m"}, "env": {"max_turns": turns}, "rollout": {"concurrency": episodes}}
        settings["endpoint"] = {"timeout": 120}  # so that a stall shows soon, as a request that is sent again
        started = time.process_time()
        summary = evaluate("benchmarks.endpoint:Endless", url, samples=episodes, settings=settings)
        assert summary["mean_turns"] == turns and not summary["errors"], summary
        return time.process_time() - started

    cpu_seconds(1, 1)  # imports what is still missing
    start = cpu_seconds(1, 1)
    return {"cpu": cpu_seconds(episodes, TURNS) - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, nargs="+", default=[64, 256, 1024])
    parser.add_argument("--repeats", type=int, default=PAIRS)
    args = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, 4 * max(args.episodes)), hard), hard))
    server, loop = StandIn(), asyncio.new_event_loop()
    url = loop.run_until_complete(server.start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    print("| Episodes at once | Requests needed | Sent | CPU ms a request |\n|---|---|---|---|")
    for episodes in args.episodes:
        needed, sent, runs = episodes * TURNS, [], []
        for _ in range(args.repeats):
            server.requests = -2  # for the two evaluations of one request
            runs.append(in_new_process("benchmarks.endpoint", "client", url, episodes))
            sent.append(server.requests)
        cpu = [1000 * run["cpu"] / needed for run in runs]
        cells = [f"{episodes:,}", f"{needed:,}", spread(sent, ",.0f"), spread(cpu, ".2f")]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
