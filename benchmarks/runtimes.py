"""Time the same weights in skyembed's engine, plain PyTorch, ONNX Runtime and OpenVINO.

    python benchmarks/runtimes.py [--student FOLDER]

All get the same pictures from memory and give the same columns. They take turns, and the median counts.
The last two are timed only if they are installed, and with their reporting of usage switched off.
"""

import argparse
import importlib.util
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import seconds

from cluster.local import cores
from embedder.inference.engine import Engine
from embedder.inference.hardware import choose_hardware
from embedder.inference.recipes import ModelRequest, build_network
from embedder.models.exporting import framing_of
from embedder.models.onnx_export import export_onnx
from store.features.recipe import Rendering

PIXELS_PER_ROUND = 48 * 224**2
BATCH_SIZE = 16
ROUNDS = 3


def onnxruntime_runner(path: Path) -> Callable[[list[np.ndarray]], object]:
    """Return a function that runs batches through ONNX Runtime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda batches: [session.run(None, {"pictures": batch}) for batch in batches]


def openvino_runner(path: Path) -> Callable[[list[np.ndarray]], object]:
    """Return a function that runs batches through OpenVINO, set up for throughput."""
    sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a stub that sends nothing.
    import openvino

    model = openvino.Core().compile_model(str(path), "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    queue = openvino.AsyncInferQueue(model)

    def run(batches: list[np.ndarray]) -> None:
        for batch in batches:
            queue.start_async([batch])
        queue.wait_all()

    return run


def compare(name: str, request: ModelRequest, path: Path) -> None:
    """Print the rate of each runtime on one network."""
    _, network = build_network(request, Rendering("display", "none", 0), None)
    export_onnx(network, path)
    shape = (PIXELS_PER_ROUND // network.size**2, network.size, network.size, 3)
    pictures = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    batches = np.array_split(pictures, len(pictures) // BATCH_SIZE)
    hardware = choose_hardware("cpu")

    def through_engine() -> float:
        with closing(Engine(deepcopy(network), hardware, cores())) as engine:

            def run() -> None:
                wait([engine.submit(list(part)) for part in np.array_split(pictures, engine.lanes)])

            run()  # This only warms up.
            return seconds(run)

    runners = {
        f"skyembed in {hardware.precision}": through_engine,
        "plain PyTorch": partial(seconds, lambda: [network(torch.from_numpy(batch)) for batch in batches]),
    }
    for package, runner in {"onnxruntime": onnxruntime_runner, "openvino": openvino_runner}.items():
        if importlib.util.find_spec(package):
            runners[package] = partial(seconds, partial(runner(path), batches))
    rounds = [{runtime: timing() for runtime, timing in runners.items()} for _ in range(ROUNDS)]
    rates = {
        runtime: len(pictures) / statistics.median(times[runtime] for times in rounds) for runtime in runners
    }
    print(f"{name}: " + ", ".join(f"{runtime} {rate:,.0f}/s" for runtime, rate in rates.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--student", help="a folder that `embed distil` has written")
    student = parser.parse_args().student
    requests = {"default": ModelRequest("dinov2-small"), "--fast": ModelRequest(fast=True)}
    if student:
        requests["student"] = ModelRequest(student, **framing_of(student))
    with tempfile.TemporaryDirectory() as scratch:
        for name, request in requests.items():
            compare(name, request, Path(scratch, "model.onnx"))


if __name__ == "__main__":
    main()
