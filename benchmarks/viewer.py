"""The viewer on 1,000,000 objects, beside the same on 10,000.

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
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl
from measuring import alone
from search import real_vectors, seconds, write_store

import skyembed
from store.disk.layout import locate_store
from store.objects.table import merge_objects

SMALL, ROUNDS, LABELLED = 10_000, 60, 3000


def prepare(real: np.ndarray, rows: int, store: Path) -> None:
    write_store(real, rows, store)
    random, opened = np.random.default_rng(0), skyembed.open(store)
    columns = {
        "ra": random.uniform(0, 360, rows),
        "dec": random.uniform(-60, 60, rows),
        "z": random.random(rows),
    }
    merge_objects(locate_store(store), opened.objects().select("id").hstack(pl.DataFrame(columns)))
    ids, vectors = opened.embeddings()
    kinds = (
        (vectors[:LABELLED] @ (real[:3] - real.mean(axis=0)).T).argsort(axis=0).argsort(axis=0).argmax(axis=1)
    )
    opened.label(pl.DataFrame({"id": ids[:LABELLED], "label": kinds}))
    skyembed.fit(store=store, splits=1)
    opened.index()


class Server:
    def __init__(self, process: subprocess.Popen, rows: int) -> None:
        self.process, self.rows, text = process, rows, ""
        while not text.endswith("}\n"):
            text += process.stdout.readline()
        address, _, token = json.loads(text)["url"].partition("/?token=")
        self._client = httpx.Client(
            base_url=f"{address}/api", params={"token": token}, trust_env=False, timeout=600
        )
        self.wait("head")
        self.view = self.ask("views", {"sort": "confidence"})["view"]

    def ask(self, route: str, body: Any = None, **query: Any) -> Any:
        method = "GET" if body is None else "POST"
        return self._client.request(method, route, json=body, params=query).raise_for_status().json()

    def wait(self, task: str) -> None:
        while (outcome := self.ask("state")["tasks"][task])["state"] == "running":
            time.sleep(0.2)
        assert outcome["state"] == "done", outcome

    def run(self, task: str) -> None:
        self.ask(f"tasks/{task}", {})
        self.wait(task)

    def peak_gigabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


@contextmanager
def serving(store: Path, rows: int) -> Iterator[Server]:
    command = [Path(sys.executable).with_name("analyze"), "serve", "--store", store, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, rows)
        finally:
            process.kill()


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
    options, met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        (folder := Path(options.work or scratch)).mkdir(exist_ok=True)
        real, servers = alone(real_vectors, None, folder), []
        for rows in (SMALL, options.rows):
            if not (store := folder / f"viewed-{rows}.store").exists():
                alone(prepare, real, rows, store)
            servers.append(stack.enter_context(serving(store, rows)))
        for name, (is_required, request) in REQUESTS.items():
            shares = np.random.default_rng().random(ROUNDS)
            times = [[seconds(lambda: request(s, int(at * s.rows))) for s in servers] for at in shares]  # noqa: B023
            small, large = np.median(times, axis=0) * 1000
            limit = " (required: 3×)" * is_required
            print(f"{name}: {small:.1f} ms, {large:.1f} ms: {large / small:.2f}×{limit}")
            met &= not is_required or large <= 3 * small
        server = servers[-1]
        for task in ("map", "novelty", "rerank", "refit"):
            took = seconds(lambda: server.run(task))  # noqa: B023
            print(f"{task}: {took:.0f} s, {server.peak_gigabytes():.2f} GB so far (limit: 3 GB)", flush=True)
        met &= server.peak_gigabytes() < 3
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
