"""Fetches a prompt from `scenebook serve` under load and during publishes, beside an empty route.

    python scripts/bench/serving.py [--seconds 30] [--connections 32] [--db URL]

Both servers are one uvicorn process on loopback, with the same settings. They take turns in short
rounds, so that a machine's drifting speed falls on both. The empty route is in a FastAPI
application of its own, with no middleware. Exits 1 on any error, or below the target.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from uuid import uuid4

from scenebook import Registry, init_database
from scenebook.features.tokens.tokens import Tokens
from scenebook.store.db.database import Database

TARGET = 0.70
ROUND_SECONDS = 2
PUBLISH_EVERY = 0.5
SCENE = "bench/http"
SYSTEM = "You answer questions about orders, briefly and in the customer's language.\n" * 14

EMPTY_SERVER = """
import sys
from fastapi import FastAPI
from scenebook.server import listening

app = FastAPI()

@app.get("/empty")
async def empty():
    return {}

listener = listening.listen("127.0.0.1", 0)
print(listening.address_of(listener), file=sys.stderr, flush=True)
listening.run(app, listener)
"""


@dataclass
class VersionCounter:
    seconds: float = 0
    errors: int = 0
    latencies: list[float] = field(default_factory=list)
    bodies: set[bytes] = field(default_factory=set)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


@contextmanager
def server(*arguments: str) -> Iterator[int]:
    """Gives its port."""
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stderr
            said = child.stderr.readline()
            if not (found := re.search(r"http://127\.0\.0\.1:(\d+)", said)):
                sys.exit(f"The server did not start: {said}")
            yield int(found[1])
        finally:
            child.terminate()
            sys.stderr.write(child.communicate()[1])


def request(path: str, token: str, body: str = "") -> bytes:
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {token}\r\n"
    if body:
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n{body}".encode()


async def repeat(
    port: int, requests: Iterator[bytes], until: float, tally: VersionCounter, pause: float = 0
) -> None:
    """One connection. A bare client, since a full one would be slower than either server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        while (started := time.perf_counter()) < until:
            writer.write(next(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
            body = await reader.readexactly(int(length))
            if head.startswith(b"HTTP/1.1 200"):
                tally.latencies.append(time.perf_counter() - started)
                tally.bodies.add(body)
            else:
                tally.errors += 1
            if pause:
                await asyncio.sleep(min(started + pause, until) - time.perf_counter())
    except (OSError, EOFError, ValueError):
        tally.errors += 1
    finally:
        writer.close()


async def measure(ours: int, empty: int, token: str, seconds: float, connections: int) -> bool:
    def edit(number: int) -> bytes:
        body = json.dumps({"user_prompt_template": f"Question {number}: <<question>>"})
        return request(f"/api/v1/prompts/{SCENE}", token, body)

    async def load(port: int, path: str, duration: float, tally: VersionCounter) -> None:
        started, message = time.perf_counter(), request(path, token)
        until = started + duration
        same = (message for _ in count())
        tasks = [repeat(port, same, until, tally) for _ in range(connections)]
        if port == ours:
            tasks.append(repeat(ours, edits, until, publishes, PUBLISH_EVERY))
        await asyncio.gather(*tasks)
        tally.seconds += time.perf_counter() - started

    edits, publishes = map(edit, count()), VersionCounter()
    cases = [
        (empty, "/empty", VersionCounter()),
        (ours, f"/api/v1/prompts/{SCENE}", VersionCounter()),
    ]
    for port, path, _ in cases:
        await load(port, path, 1, VersionCounter())  # warms up
    rounds = max(1, round(seconds / ROUND_SECONDS))
    for _ in range(rounds):
        for port, path, tally in cases:
            await load(port, path, seconds / rounds, tally)

    print(f"{connections} connections, {seconds:g} s each")
    print(f"{'':28}{'requests/s':>12}{'median ms':>12}{'p99 ms':>10}{'errors':>8}")
    for _, path, tally in cases:
        ordered = sorted(tally.latencies) or [float("nan")]
        median, slowest = (ordered[int(len(ordered) * share)] * 1000 for share in (0.5, 0.99))
        print(f"{path:28}{tally.rate:12,.0f}{median:12.1f}{slowest:10.1f}{tally.errors:8}")
    baseline, fetches = (tally for _, _, tally in cases)
    ratio = fetches.rate / baseline.rate
    print(
        f"{len(publishes.latencies)} publishes, {publishes.errors} failed; "
        f"the fetches saw {len(fetches.bodies)} versions"
    )
    print(f"fetch / empty: {ratio:.0%} (target {TARGET:.0%})")
    return ratio >= TARGET and not (baseline.errors or fetches.errors or publishes.errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument("--db", help="A scratch database to write to. Default: a new SQLite file.")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        url = options.db or f"sqlite:///{folder}/bench.db"
        init_database(url, "pack:conversation")
        with Registry(url) as registry, registry.edit() as repo:
            repo.publish(SCENE, system_prompt=SYSTEM, user_prompt_template="<<question>>")
        tokens, name = Tokens(stack.enter_context(Database(url))), f"bench-{uuid4().hex[:8]}"
        token = tokens.create(name, "editor")
        stack.callback(tokens.revoke, name)
        ours = stack.enter_context(server("-m", "scenebook", "serve", "--port", "0", "--db", url))
        empty = stack.enter_context(server("-c", EMPTY_SERVER))
        passed = asyncio.run(measure(ours, empty, token, options.seconds, options.connections))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
