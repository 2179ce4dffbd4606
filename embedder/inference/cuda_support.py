"""Finding out why PyTorch cannot use an NVIDIA GPU that is there, and which of its wheels could."""

import os
import re
import subprocess
from contextlib import suppress

import torch

__all__ = ["cuda_problem"]

# The oldest driver that runs each major version of CUDA.
_LEAST_DRIVERS = {12: 525, 13: 580}
_SECONDS_FOR_DRIVER = 20
_INSTALL = 'Install the {} wheels of torch and torchvision, as PyTorch\'s page "Get started" shows'
# This is the last line of wheels that has kernels for Pascal and Volta, and it runs on every CUDA 12 driver.
_WHEEL_FOR_OLD_SYSTEMS = "cu126"
_WHEEL_FOR_NEW_SYSTEMS = "cu130"
_FIRST_CAPABILITY_OF_CUDA_13 = (7, 5)


def cuda_problem(index: int | None = None) -> str | None:
    """Return why the GPU `index`, or else any that is visible, cannot be used, with the remedy, or None."""
    if torch.version.hip:
        return None
    if torch.cuda.is_available():
        devices = [device for device in range(torch.cuda.device_count()) if index in (None, device)]
        problems = [problem for device in devices if (problem := _missing_kernels(device))]
        if 0 < len(problems) < len(devices):
            return f"{problems[0]} Or hide that GPU with CUDA_VISIBLE_DEVICES."
        return problems[0] if problems else None
    if os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1"):
        return None
    driver = _driver_version()
    if driver is None:
        return None
    if torch.version.cuda is None:
        wheel = _WHEEL_FOR_OLD_SYSTEMS if driver < _LEAST_DRIVERS[13] else _WHEEL_FOR_NEW_SYSTEMS
        return f"This PyTorch is built without CUDA. {_INSTALL.format(wheel)}."
    least = _LEAST_DRIVERS.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver >= least:
        return "PyTorch cannot start CUDA, although nvidia-smi shows a GPU. Check CUDA_VISIBLE_DEVICES."
    remedy = "Update the driver"
    if driver >= _LEAST_DRIVERS[12]:
        remedy = f"{_INSTALL.format(_WHEEL_FOR_OLD_SYSTEMS)}, or update the driver, as a Blackwell GPU needs"
    return (
        f"This PyTorch is built for CUDA {torch.version.cuda}, which needs NVIDIA's driver {least}, "
        f"and this machine has {driver}. {remedy}."
    )


def _missing_kernels(device: int) -> str | None:
    """Return what to do if this PyTorch has no kernels for a GPU, or else None."""
    capability = torch.cuda.get_device_capability(device)
    for name in torch.cuda.get_arch_list():
        kind, major, minor = re.findall(r"([a-z]+)_(\d+)(\d)", name)[0]
        built_for = (int(major), int(minor))
        # Machine code runs within its major version, and PTX on anything newer.
        if built_for <= capability and (kind == "compute" or built_for[0] == capability[0]):
            return None
    if capability < _FIRST_CAPABILITY_OF_CUDA_13:
        remedy = _INSTALL.format(_WHEEL_FOR_OLD_SYSTEMS)
    else:
        remedy = (
            f"{_INSTALL.format(_WHEEL_FOR_NEW_SYSTEMS)}, and NVIDIA's driver {_LEAST_DRIVERS[13]} or later"
        )
    return (
        f"This PyTorch, for CUDA {torch.version.cuda}, "
        f"has no kernels for the {torch.cuda.get_device_name(device)}. "
        f"{remedy}."
    )


def _driver_version() -> int | None:
    """Return the major version of NVIDIA's driver, or None if it shows this process no GPU."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        answer = subprocess.run(
            command, capture_output=True, text=True, timeout=_SECONDS_FOR_DRIVER, check=True
        )
        return int(answer.stdout.partition(".")[0])
    return None
