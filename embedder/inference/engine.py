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
from contextlib import nullcontext

import numpy as np
import torch

from embedder.inference.cpu_kernels import use_cpu_kernels
from embedder.inference.hardware import PRECISIONS, Hardware
from embedder.models.int8 import use_int8
from embedder.models.network import Network
from store.messages.errors import UserError, first_line

__all__ = ["Engine"]

_log = logging.getLogger("skyembed")

# Beyond this many, lanes would queue for Python's interpreter lock, so each gets more threads instead.
_MOST_CPU_LANES = 16
# Pictures per batch at 224 px and one view.
_BATCH = {"cpu": 4, "mps": 32, "cuda": 256}
# Compiling takes up to a minute, and saves a tenth to a third.
_SECONDS_THAT_REPAY_COMPILING = 600


class Engine:
    """Runs batches of up to `batch_size` pictures. It takes the network over, and changes it in place.

    `pictures` is how many it should expect, and `most` the largest batch that it will be given.
    """

    def __init__(
        self, network: Network, hardware: Hardware, cores: int, pictures: int = 0, most: int = 1 << 16
    ) -> None:
        self._device = torch.device(hardware.device)
        self.lanes = {"cpu": min(cores, _MOST_CPU_LANES), "mps": 1, "cuda": 2}[hardware.kind]
        suited = round(_BATCH[hardware.kind] * (224 / network.size) ** 2 / network.views)
        self.batch_size = max(1, min(hardware.batch_size or suited, most))
        self.compiled = False
        dtype, self._hand_tuned = PRECISIONS[hardware.precision], False
        network.dtype = torch.float32 if network.int8 else dtype
        tokens = self.batch_size * network.views * (network.size // 14) ** 2
        if hardware.kind == "cpu":
            self._hand_tuned = use_cpu_kernels(network.depths, dtype, tokens, int8=network.int8)
        elif network.int8:
            use_int8(network.depths, tokens, packed=False)
        else:
            network.depths.to(dtype)
        try:
            self._network = network.to(self._device)
        except RuntimeError as error:
            raise _too_large(error, "The backbone", self._device) from error
        self._forward: Callable[[torch.Tensor], torch.Tensor] = self._network
        self._lane = threading.local()
        self._threads_before, self._benchmark_before = torch.get_num_threads(), torch.backends.cudnn.benchmark
        threads = max(1, cores // self.lanes) if hardware.kind == "cpu" else 1
        self._pool = ThreadPoolExecutor(self.lanes, initializer=self._start_lane, initargs=(threads,))
        if hardware.kind == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.cuda.synchronize(self._device)  # The lanes' streams do not wait for the weights' copy.
        if hardware.compile or (hardware.compile is None and self._repays_compiling(pictures)):
            self._pool.submit(self._compile).result()

    def submit(self, pictures: list[np.ndarray]) -> Future[np.ndarray]:
        """Start on uint8 pictures (size, size, 3). The result has a float32 row for each."""
        return self._pool.submit(self._run, pictures)

    def close(self) -> None:
        """Drop waiting batches, and give torch its settings back."""
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads_before)
        torch.backends.cudnn.benchmark = self._benchmark_before

    def _start_lane(self, threads: int) -> None:
        torch.get_num_threads()  # A thread's first call resets its count, so that must come before ours.
        torch.set_num_threads(threads)
        self._lane.stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def _run(self, pictures: list[np.ndarray]) -> np.ndarray:
        results, done = [], 0
        while done < len(pictures):
            batch_size = self.batch_size
            try:
                results.append(self._run_batch(pictures[done : done + batch_size], batch_size))
                done += batch_size
                continue
            except RuntimeError as error:
                if batch_size == 1 or not _is_out_of_memory(error):
                    raise _too_large(error, "One picture", self._device) from None
            # Outside the handler, whose traceback holds the tensors that must be freed.
            self._halve(batch_size)
        return np.concatenate(results)

    def _halve(self, failed_size: int) -> None:
        self.batch_size = min(self.batch_size, failed_size // 2)
        self._forward, self.compiled = self._network, False  # It was compiled for the old size.
        (torch.mps if self._device.type == "mps" else torch.cuda).empty_cache()
        _log.warning("Out of memory on %s. Going on with batches of %d.", self._device, self.batch_size)

    def _run_batch(self, pictures: list[np.ndarray], batch_size: int) -> np.ndarray:
        stream, count = self._lane.stream, len(pictures)
        # Compiled code has one shape, so a short batch is padded.
        shape = (batch_size if self.compiled else count, *pictures[0].shape)
        staged = torch.empty(shape, dtype=torch.uint8, pin_memory=stream is not None)
        np.stack(pictures, out=staged.numpy()[:count])
        with torch.no_grad(), nullcontext() if stream is None else torch.cuda.stream(stream):
            features = self._forward(staged.to(self._device, non_blocking=stream is not None))
            return features[:count].cpu().numpy()

    def _blank_batch(self) -> list[np.ndarray]:
        return [np.zeros((self._network.size, self._network.size, 3), np.uint8)] * self.batch_size

    def _repays_compiling(self, pictures: int) -> bool:
        if self._hand_tuned or self._device.type == "mps" or pictures < 100 * self.batch_size:
            return False
        for _ in ("warm up", "measure"):
            started = time.perf_counter()
            for batch in [self.submit(self._blank_batch()) for _ in range(self.lanes)]:
                batch.result()
        rate = self.lanes * self.batch_size / (time.perf_counter() - started)
        return pictures / rate > _SECONDS_THAT_REPAY_COMPILING

    def _compile(self) -> None:
        from torch._inductor import config

        _log.info("Compiling the backbone, which takes up to a minute the first time.")
        self._forward, self.compiled = torch.compile(self._network, dynamic=False), True
        try:
            # Its pattern matcher would put back the attention that `use_cpu_kernels` took out.
            with config.patch(freezing=self._device.type == "cpu", pattern_matcher=not self._hand_tuned):
                self._run(self._blank_batch())
        except Exception as error:  # Whatever the cause, such as no C++ compiler, the plain network works.
            self._forward, self.compiled = self._network, False
            _log.warning("Going on without compiling: %s", first_line(error))


def _is_out_of_memory(error: RuntimeError) -> bool:
    """MPS has no type for it."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def _too_large(error: RuntimeError, what: str, device: torch.device) -> Exception:
    """A message with the way out, unless the error has another cause."""
    if not _is_out_of_memory(error):
        return error
    return UserError(
        f"{what} does not fit in the memory of {device}. Choose a smaller --backbone, --size or --views, "
        "or fewer --workers."
    )
