"""The device and the precision that suit this machine."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch

from embedder.inference.cuda_support import cuda_problem
from store.messages.errors import UserError, check_choice
from store.messages.log import log

__all__ = [
    "PRECISIONS",
    "Hardware",
    "choose_hardware",
    "has_onednn",
    "is_out_of_memory",
    "use_threads",
    "without_tf32",
]

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_LONG_NAMES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}


@dataclass(frozen=True)
class Hardware:
    """Where and how a network runs.

    Attributes
    ----------
    device : str
        "cpu", "mps", "cuda" or "cuda:N".
    precision : str
        A key of `PRECISIONS`.
    batch_size : int or None
        Pictures per batch. None leaves the choice to the engine.
    compile : bool or None
        Whether to use `torch.compile`. None leaves the choice to the engine.
    """

    device: str
    precision: str
    batch_size: int | None = None
    compile: bool | None = None

    @property
    def kind(self) -> str:
        """The device without its number: `cpu`, `cuda` or `mps`."""
        return self.device.partition(":")[0]

    @property
    def gpus(self) -> int:
        """How many CUDA devices the work may spread over."""
        if self.device == "cuda":
            return torch.cuda.device_count()
        return 1 if self.kind == "cuda" else 0


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """Return the hardware with each `auto` resolved. A device that this machine lacks is refused."""
    device = _choose_device(device)
    precision = _LONG_NAMES.get(precision.lower(), precision.lower())
    if precision not in ("auto", *PRECISIONS):
        raise UserError(
            f"--precision is auto, {', '.join(PRECISIONS)} or, when embedding, int8; not {precision}."
        )
    if precision == "auto":
        precision = _best_precision(device)
    return Hardware(device, precision)


def _choose_device(device: str) -> str:
    device = device.strip().lower()
    if not re.fullmatch(r"cuda:\d+", device):
        check_choice("--device", device, ["auto", "cuda", "mps", "cpu", "cuda:N"])
    kind, _, index = device.partition(":")
    if kind in ("auto", "cuda"):
        _check_cuda(int(index) if index else None, is_required=kind == "cuda")
    # These are in order of preference.
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device == "auto":
        return next(kind for kind in available if available[kind])
    if not available[kind] or (index and int(index) >= torch.cuda.device_count()):
        raise UserError(f"PyTorch finds no {device} device here. Leave --device at auto, or use cpu.")
    return device


def _check_cuda(index: int | None, *, is_required: bool) -> None:
    """Refuse a GPU that cannot be used, or only warn of it if nobody has asked for it and the CPU takes over.

    A job to which Slurm has granted a GPU would otherwise spend its whole allocation on the CPU.
    """
    problem = cuda_problem(index)
    is_granted = (
        os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0" and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    )
    if is_granted and not torch.cuda.is_available():
        problem = problem or "Slurm has granted a GPU, and PyTorch finds no driver for it."
    if problem is None:
        return
    if is_required or is_granted or torch.cuda.is_available():
        raise UserError(f"{problem} To do without the GPU, give --device cpu.")
    _warn_once(f"Running on the CPU. {problem}")


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


@contextmanager
def without_tf32(hardware: Hardware) -> Iterator[None]:
    """Make fp32 on CUDA mean fp32 while the block runs. Otherwise convolutions would round to TF32."""
    if (hardware.kind, hardware.precision) != ("cuda", "fp32"):
        yield
        return
    before = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = before


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether memory ran out. MPS has no exception type for that, so the message is read too."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def has_onednn(dtype: torch.dtype) -> bool:
    """Return whether oneDNN can compute in `dtype` on this CPU."""
    if not torch.backends.mkldnn.is_available() or not torch.cpu._is_avx2_supported():
        return False
    if dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def use_threads(count: int) -> None:
    """Let torch compute on so many threads, in a thread that has just started."""
    torch.get_num_threads()  # A thread's first call resets its thread count, so that must come first.
    torch.set_num_threads(count)


def _best_precision(device: str) -> str:
    if device == "cpu":
        # Without these instructions bf16 is emulated, and slower than float32.
        has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bf16" if has_bf16 else "fp32"
    if device == "mps":
        return "fp16"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
