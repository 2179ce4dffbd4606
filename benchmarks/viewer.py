"""Time the viewer's requests on 1,000,000 objects. The baseline is the same requests on 10,000.

    python benchmarks/viewer.py [--rows 1000000] [--work FOLDER]

The stores hold imitations of the demo's search vectors, as in search.py, with positions, a catalogue column,
3,000 labels and a probe. Both servers run at once, and are asked in turn. With --work, stores are reused.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl
from measuring import in_new_process, seconds
from search import real_vectors, write_store

import skyembed
from store.disk.layout import locate_store
from store.objects.table import merge_objects

BASELINE_ROWS = 10_000
ROUNDS = 60
LABELLED = 3000
MAX_SLOWDOWN = 3
MAX_GIGABYTES = 3


def prepare(real: np.ndarray, rows: int, store: Path) -> None:
    """Write a store of `rows` simulated vectors, with positions, labels, a probe and an index."""
    write_store(real, rows, store)
    random = np.random.default_rng(0)
    opened = skyembed.open(store)
    columns = {
        "ra": random.uniform(0, 360, rows),
        "dec": random.uniform(-60, 60, rows),
        "z": random.random(rows),
    }
    merge_objects(locate_store(store), opened.objects().select("id").hstack(pl.DataFrame(columns)))
    ids, vectors = opened.embeddings()
    # Each object's class is the one of three directions along which it ranks highest.
    projections = vectors[:LABELLED] @ (real[:3] - real.mean(axis=0)).T
    kinds = projections.argsort(axis=0).argsort(axis=0).argmax(axis=1)
    opened.label(pl.DataFrame({"id": ids[:LABELLED], "label": kinds}))
    skyembed.fit(store=store, splits=1)
    opened.index()


class Server:
    """A client of one running `analyze serve` process."""

    def __init__(self, process: subprocess.Popen, rows: int) -> None:
        self.process = process
        self.rows = rows
        text = ""
        while not text.endswith("}\n"):
            text += process.stdout.readline()
        address, _, token = json.loads(text)["url"].partition("/?token=")
        self._client = httpx.Client(
            base_url=f"{address}/api", params={"token": token}, trust_env=False, timeout=600
        )
        self.wait("head")
        self.view = self.ask("views", {"sort": "confidence"})["view"]

    def ask(self, route: str, body: Any = None, **query: Any) -> Any:
        """Send a GET request, or a POST request if there is a `body`, and return the JSON reply."""
        method = "GET" if body is None else "POST"
        return self._client.request(method, route, json=body, params=query).raise_for_status().json()

    def wait(self, task: str) -> None:
        """Wait for a background task to end, and assert that it succeeded."""
        while True:
            outcome = self.ask("state")["tasks"][task]
            if outcome["state"] != "running":
                break
            time.sleep(0.2)
        assert outcome["state"] == "done", outcome

    def run(self, task: str) -> None:
        """Start a background task, and wait for it to end."""
        self.ask(f"tasks/{task}", {})
        self.wait(task)

    def peak_gigabytes(self) -> float:
        """Return the server's peak resident memory so far, in gigabytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


@contextmanager
def serving(store: Path, rows: int) -> Iterator[Server]:
    """Start a viewer on the store, yield its client, and kill the viewer afterwards."""
    command = [Path(sys.executable).with_name("analyze"), "serve", "--store", store, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, rows)
        finally:
            process.kill()


# For each request: whether MAX_SLOWDOWN is required of it, and a function that sends it for object number n.
REQUESTS: dict[str, tuple[bool, Callable[[Server, int], Any]]] = {
    "a page of a sorted list": (True, lambda server, n: server.ask(f"views/{server.view}", start=n)),
    "the first page": (True, lambda server, n: server.ask("views", {})),
    "neighbours": (True, lambda server, n: server.ask("neighbours", id=n)),
    "an object's panel": (True, lambda server, n: server.ask("object", id=n)),
    "saving a label": (False, lambda s, n: s.ask("edits/label", {"changes": [{"id": str(n), "value": "0"}]})),
    "sorting anew": (False, lambda server, n: server.ask("views", {"sort": "z"})),
    "filtering anew": (False, lambda server, n: server.ask("views", {"equal": {"prediction": "1"}})),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(options.work or scratch)
        folder.mkdir(exist_ok=True)
        real = in_new_process(real_vectors, None, folder)
        servers = []
        for rows in (BASELINE_ROWS, options.rows):
            store = folder / f"viewed-{rows}.store"
            if not store.exists():
                in_new_process(prepare, real, rows, store)
            servers.append(stack.enter_context(serving(store, rows)))
        for name, (is_required, request) in REQUESTS.items():
            shares = np.random.default_rng().random(ROUNDS)
            times = [[seconds(lambda: request(s, int(at * s.rows))) for s in servers] for at in shares]  # noqa: B023
            small, large = np.median(times, axis=0) * 1000
            limit = f" (required: {MAX_SLOWDOWN}×)" if is_required else ""
            print(f"{name}: {small:.1f} ms, {large:.1f} ms: {large / small:.2f}×{limit}")
            if is_required:
                met &= large <= MAX_SLOWDOWN * small
        server = servers[-1]
        for task in ("map", "novelty", "rerank", "refit"):
            took = seconds(partial(server.run, task))
            peak = server.peak_gigabytes()
            print(f"{task}: {took:.0f} s, {peak:.2f} GB so far (limit: {MAX_GIGABYTES} GB)", flush=True)
        met &= server.peak_gigabytes() < MAX_GIGABYTES
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
