"""Running a network as fast as the device allows.

Batches run in *lanes*, which are threads. On a CPU each lane has a core and a small batch that stays in
its cache, which beats sharing every matrix product among the cores. On CUDA two lanes have a stream
each, so that one copies while the other computes.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

import numpy as np
import torch

from embedder.inference.cpu_kernels import use_cpu_kernels
from embedder.inference.hardware import PRECISIONS, Hardware, is_out_of_memory, use_threads, without_tf32
from embedder.models.int8 import use_int8
from embedder.models.network import Network
from store.messages.errors import UserError, first_line

__all__ = ["Engine"]

_log = logging.getLogger("skyembed")

# Beyond this many, lanes would queue for Python's interpreter lock, so each gets more threads instead.
_MAX_CPU_LANES = 16
# Pictures per batch, at the reference size and with one view.
_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 256}
_REFERENCE_SIZE = 224
# DINOv2's patch size. It only serves to estimate the tokens in a batch, for laying out weights.
_TYPICAL_PATCH_SIZE = 14
# Compiling takes up to a minute and saves a tenth to a third of the time, so only long jobs gain by it.
_MIN_SECONDS_TO_COMPILE = 600
# A job of fewer batches is taken to be short without timing it.
_MIN_BATCHES_TO_COMPILE = 100


class Engine:
    """Runs batches of pictures through a network. It takes the network over, and changes it in place.

    `expected_pictures` is the size of the whole job, which decides whether compiling is worth its time.
    `max_batch_size` is the most pictures that the caller will have at a time.

    Attributes
    ----------
    lanes : int
        How many batches run at once.
    batch_size : int
        The most pictures in a batch. It is halved whenever memory runs out.
    compiled : bool
        Whether the network runs through `torch.compile`.
    """

    def __init__(
        self,
        network: Network,
        hardware: Hardware,
        cores: int,
        expected_pictures: int = 0,
        max_batch_size: int = 1 << 16,
    ) -> None:
        self._device = torch.device(hardware.device)
        self.lanes = {"cpu": min(cores, _MAX_CPU_LANES), "mps": 1, "cuda": 2}[hardware.kind]
        batch_size = hardware.batch_size or _default_batch_size(network, hardware)
        self.batch_size = max(1, min(batch_size, max_batch_size))
        self.compiled = False

        self._uses_cpu_kernels = _convert_network(network, hardware, self.batch_size)
        try:
            self._network = network.to(self._device)
        except RuntimeError as error:
            raise _explain_out_of_memory(error, "The backbone", self._device) from error
        self._forward: Callable[[torch.Tensor], torch.Tensor] = self._network

        self._lane = threading.local()
        self._settings = ExitStack()
        self._settings.enter_context(without_tf32(hardware))
        self._settings.callback(torch.set_num_threads, torch.get_num_threads())
        self._settings.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        threads_per_lane = max(1, cores // self.lanes) if hardware.kind == "cpu" else 1
        self._pool = ThreadPoolExecutor(
            self.lanes, initializer=self._start_lane, initargs=(threads_per_lane,)
        )
        if hardware.kind == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.cuda.synchronize(self._device)  # The lanes' streams do not wait for the weights' copy.

        should_compile = hardware.compile
        if should_compile is None:
            should_compile = self._is_worth_compiling(expected_pictures)
        if should_compile:
            self._pool.submit(self._compile).result()

    def submit(self, pictures: list[np.ndarray]) -> Future[np.ndarray]:
        """Start embedding uint8 pictures (size, size, 3). The future's result has a float32 row for each."""
        return self._pool.submit(self._run, pictures)

    def close(self) -> None:
        """Cancel the batches that are waiting, and restore torch's global settings."""
        self._pool.shutdown(cancel_futures=True)
        self._settings.close()

    def _start_lane(self, threads: int) -> None:
        use_threads(threads)
        self._lane.stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def _run(self, pictures: list[np.ndarray]) -> np.ndarray:
        """Return the features of `pictures`, retrying in smaller batches if memory runs out."""
        results = []
        start = 0
        while start < len(pictures):
            batch_size = self.batch_size  # Another lane may lower it meanwhile.
            try:
                results.append(self._run_batch(pictures[start : start + batch_size], batch_size))
                start += batch_size
                continue
            except RuntimeError as error:
                if batch_size == 1 or not is_out_of_memory(error):
                    raise _explain_out_of_memory(error, "One picture", self._device) from None
            # This is outside the handler, whose traceback holds the tensors that must be freed.
            self._halve_batch_size(batch_size)
        return np.concatenate(results)

    def _halve_batch_size(self, failed_size: int) -> None:
        self.batch_size = min(self.batch_size, failed_size // 2)
        self._use_uncompiled_network()  # The compiled one was made for the old batch size.
        if self._device.type == "mps":
            torch.mps.empty_cache()
        else:
            torch.cuda.empty_cache()
        _log.warning("Out of memory on %s. Going on with batches of %d.", self._device, self.batch_size)

    def _run_batch(self, pictures: list[np.ndarray], batch_size: int) -> np.ndarray:
        stream = self._lane.stream
        on_cuda = stream is not None
        count = len(pictures)
        # Compiled code takes one shape only, so a short batch is padded.
        padded_count = batch_size if self.compiled else count
        batch = torch.empty((padded_count, *pictures[0].shape), dtype=torch.uint8, pin_memory=on_cuda)
        np.stack(pictures, out=batch.numpy()[:count])
        with torch.no_grad(), torch.cuda.stream(stream) if on_cuda else nullcontext():
            features = self._forward(batch.to(self._device, non_blocking=on_cuda))
            return features[:count].cpu().numpy()

    def _blank_batch(self) -> list[np.ndarray]:
        return [np.zeros((self._network.size, self._network.size, 3), np.uint8)] * self.batch_size

    def _is_worth_compiling(self, pictures: int) -> bool:
        """Return whether a job of so many `pictures` would take long enough to gain by compiling."""
        if self._uses_cpu_kernels or self._device.type == "mps":
            return False
        if pictures < _MIN_BATCHES_TO_COMPILE * self.batch_size:
            return False
        self._time_one_batch_per_lane()  # The first round only warms up.
        rate = self.lanes * self.batch_size / self._time_one_batch_per_lane()
        return pictures / rate > _MIN_SECONDS_TO_COMPILE

    def _time_one_batch_per_lane(self) -> float:
        """Return the seconds that it takes to run a blank batch in every lane at once."""
        started = time.perf_counter()
        futures = [self.submit(self._blank_batch()) for _ in range(self.lanes)]
        for future in futures:
            future.result()
        return time.perf_counter() - started

    def _compile(self) -> None:
        from torch._inductor import config

        _log.info("Compiling the backbone, which takes up to a minute the first time.")
        self._forward = torch.compile(self._network, dynamic=False)
        self.compiled = True
        on_cpu = self._device.type == "cpu"
        try:
            # Inductor's pattern matcher would put back the fused attention that `use_cpu_kernels` took out.
            with config.patch(freezing=on_cpu, pattern_matcher=not self._uses_cpu_kernels):
                self._run(self._blank_batch())
        except Exception as error:  # Whatever the cause, such as no C++ compiler, the plain network works.
            self._use_uncompiled_network()
            _log.warning("Going on without compiling: %s", first_line(error))

    def _use_uncompiled_network(self) -> None:
        self._forward = self._network
        self.compiled = False


def _default_batch_size(network: Network, hardware: Hardware) -> int:
    """Return the batch size that holds as many pixels as the device's batch at the reference size."""
    return round(_BATCH_SIZES[hardware.kind] * (_REFERENCE_SIZE / network.size) ** 2 / network.views)


def _convert_network(network: Network, hardware: Hardware, batch_size: int) -> bool:
    """Convert a network in place to its precision, and return whether it now uses `cpu_kernels`."""
    dtype = PRECISIONS[hardware.precision]
    network.dtype = torch.float32 if network.int8 else dtype
    tokens = batch_size * network.views * (network.size // _TYPICAL_PATCH_SIZE) ** 2
    if hardware.kind == "cpu":
        return use_cpu_kernels(network.layer_outputs, dtype, tokens, int8=network.int8)
    if network.int8:
        use_int8(network.layer_outputs, tokens, packed=False)
    else:
        network.layer_outputs.to(dtype)
    return False


def _explain_out_of_memory(error: RuntimeError, what: str, device: torch.device) -> Exception:
    """Return an error that says how to make `what` fit, or `error` itself if memory was not the cause."""
    if not is_out_of_memory(error):
        return error
    return UserError(
        f"{what} does not fit in the memory of {device}. Choose a smaller --backbone, --size or --views, "
        "or fewer --workers."
    )
