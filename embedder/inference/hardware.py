"""The device and the precision that suit this machine."""

import re
from dataclasses import dataclass

import torch

from store.messages.errors import UserError, check_choice

__all__ = ["PRECISIONS", "Hardware", "choose_hardware"]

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
    # These are in order of preference.
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device == "auto":
        return next(kind for kind in available if available[kind])
    device = device.lower()
    if not re.fullmatch(r"cuda:\d+", device):
        check_choice("--device", device, ["auto", *available, "cuda:N"])
    kind, _, index = device.partition(":")
    if not available[kind] or (index and int(index) >= torch.cuda.device_count()):
        raise UserError(f"PyTorch finds no {device} device here. Leave --device at auto, or use cpu.")
    return device


def _best_precision(device: str) -> str:
    if device == "cpu":
        # Without these instructions bf16 is emulated, and slower than float32.
        has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bf16" if has_bf16 else "fp32"
    if device == "mps":
        return "fp16"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
