"""`launch check --gpu`: whether a GPU gives the right vectors, how fast, and what limits its rate."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image

from cluster.local import cores
from cluster.workers import Workers
from embedder.images.render import resize
from embedder.inference.decoding import decode
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware, choose_hardware
from embedder.inference.pipeline import EmbeddingJob
from embedder.inference.recipes import ModelRequest, build_network
from embedder.models.network import Network
from embedder.run.estimate import measure_rate
from embedder.sources.dataset import Dataset, open_dataset
from embedder.sources.options import source_options
from embedder.sources.stored import map_pictures
from store.features.search_vector import unit_length
from store.features.spec import split_columns
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["check_device", "check_gpu"]

_PICTURES_COMPARED = 16
_LEAST_COSINE = {"fp32": 0.9999, "bf16": 0.99, "fp16": 0.99}
_BATCH_SIZES = (16, 32, 64, 128, 256, 512, 1024, 2048)
_LEAST_GAIN = 1.03  # A batch of twice the size must be this much faster to be worth its memory.
_SECONDS_PER_TIMING = 2
_TRIAL_ROWS = 8192
_JPEG_SIDE = 256
_SHARE_THAT_IS_FED = 0.8


def check_gpu(backbone: str | None, dataset: str | None) -> dict[str, Any]:
    """Return the report of `check_device` for this machine's first GPU, and refuse if there is none."""
    hardware = choose_hardware()
    if hardware.kind == "cpu":
        raise UserError("PyTorch finds no GPU here. Run this on a machine with one, as with `srun --gpus 1`.")
    return check_device(hardware, backbone, dataset)


def check_device(hardware: Hardware, backbone: str | None, dataset: str | None) -> dict[str, Any]:
    """Check a `backbone` on some `hardware`, with the files of a `dataset` or else with simulated JPEGs.

    The report has the least `cosine` between the device's vectors and the CPU's, whether that is `ok`, the
    best `batch_size`, the images per second from `tensors`, from `files` and of `reading` alone, what
    sets the `limit`, and `advice`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        data = open_dataset(dataset or _write_jpegs(Path(scratch)), source_options())
        spec, network = build_network(ModelRequest(backbone), data.rendering, None)
        pictures = _first_pictures(data, network.size)
        log.info("Comparing the vectors with the CPU's.")
        cosine = _least_cosine(network, pictures, hardware)
        log.info("Finding the batch size.")
        batch_size, tensors = _best_batch_size(network, pictures, hardware)
        log.info("Timing the way from files.")
        hardware = replace(hardware, batch_size=batch_size, compile=False)
        locations = data.source.locations
        rows = locations[np.arange(_TRIAL_ROWS) % len(locations)]
        job = EmbeddingJob(data.source.reader, spec, network, hardware, 0, _TRIAL_ROWS)
        reading = _reading_rate(job, rows)
        files = measure_rate(job, rows, Workers(1, min(hardware.gpus, 1)))[0]
    is_ok = bool(cosine >= _LEAST_COSINE[hardware.precision])
    limit = _limit(tensors, files, reading)
    return {
        "device": torch.cuda.get_device_name(hardware.device) if hardware.kind == "cuda" else hardware.device,
        "backbone": spec.recipe.model.backbone,
        "precision": hardware.precision,
        "cosine": round(cosine, 5),
        "ok": is_ok,
        "batch_size": batch_size,
        "tensors": round(tensors, 1),
        "files": round(files, 1),
        "reading": round(reading, 1),
        "limit": limit,
        "advice": _advice(is_ok, limit, batch_size),
    }


def _limit(tensors: float, files: float, reading: float) -> str:
    """Return what limits the rate: the `device`, the `reading`, or the `process` that does both."""
    if files >= _SHARE_THAT_IS_FED * tensors:
        return "device"
    return "reading" if files >= _SHARE_THAT_IS_FED * reading or reading < tensors else "process"


def _advice(is_ok: bool, limit: str, batch_size: int) -> str:
    if not is_ok:
        return "The vectors differ from the CPU's. Do not embed with this device, or try --precision fp32."
    if limit == "process":
        return "One process cannot both read and feed the GPU at this rate. Give the GPU several --workers."
    if limit == "reading":
        return (
            f"Reading on {cores()} core(s) limits the rate. Give the GPU more cores and several --workers, "
            "or keep the images in stacks or mosaics on a local disk."
        )
    return (
        f"The device limits the rate. Use --batch-size {batch_size}. For more, try --fast or `embed distil`."
    )


def _write_jpegs(folder: Path) -> str:
    """Write the demo's pictures as JPEGs of a usual size, and return their folder."""
    demo = open_dataset("demo", source_options())
    pictures = map_pictures(demo, demo.source.objects["id"], lambda image, _: resize(image, _JPEG_SIDE, 1))
    for number, picture in enumerate(pictures):
        Image.fromarray(np.asarray(picture)).save(folder / f"{number}.jpg", quality=90)
    return str(folder)


def _first_pictures(data: Dataset, size: int) -> list[np.ndarray]:
    """Return the first few pictures that can be read. Opening the dataset has shown that there are some."""
    results = map_pictures(data, data.source.objects["id"], lambda image, _: resize(image, size, 1))
    return list(islice((result for result in results if not isinstance(result, str)), _PICTURES_COMPARED))


def _least_cosine(network: Network, pictures: list[np.ndarray], hardware: Hardware) -> float:
    """Return the least cosine, over pictures and columns, with the plain network in float32 on the CPU."""
    with torch.no_grad():
        expected = network(torch.from_numpy(np.stack(pictures))).numpy()
    with closing(Engine(deepcopy(network), replace(hardware, compile=False), cores())) as engine:
        found = engine.submit(pictures).result()
    columns = zip(
        *(split_columns(joined, network.columns).values() for joined in (expected, found)), strict=True
    )
    cosines = [(unit_length(first) * unit_length(second)).sum(axis=1) for first, second in columns]
    return float(np.nan_to_num(cosines).min())


def _best_batch_size(network: Network, pictures: list[np.ndarray], hardware: Hardware) -> tuple[int, float]:
    """Return the batch size past which the rate no longer grows or memory runs out, and that rate."""
    best = (0, 0.0)
    for size in _BATCH_SIZES:
        settings = replace(hardware, batch_size=size, compile=False)
        with closing(Engine(deepcopy(network), settings, cores())) as engine:
            batch = [pictures[number % len(pictures)] for number in range(size)]
            rate = _rate_of(partial(_run_in_every_lane, engine, batch))
            fitted = engine.batch_size
        if rate < _LEAST_GAIN * best[1]:
            break
        best = (fitted, rate)
        if fitted < size:
            break
    return best


def _run_in_every_lane(engine: Engine, batch: list[np.ndarray]) -> int:
    futures = [engine.submit(batch) for _ in range(2 * engine.lanes)]
    return sum(len(future.result()) for future in futures)


def _reading_rate(job: EmbeddingJob, rows: pl.DataFrame) -> float:
    """Return the images per second that this process can read and prepare, with no network to feed."""
    chunks = cycle(rows.iter_slices(16 * cores()))
    with ThreadPoolExecutor(cores()) as pool:
        prepare = partial(decode, job.reader, spec=job.spec)
        return _rate_of(lambda: len(list(pool.map(prepare, next(chunks).to_dicts()))))


def _rate_of(work: Callable[[], int]) -> float:
    """Return the items per second of `work`, which returns how many it has done. Its first call warms up."""
    work()
    started = time.perf_counter()
    count = 0
    while (seconds := time.perf_counter() - started) < _SECONDS_PER_TIMING or not count:
        count += work()
    return count / seconds
