"""A GPU that cannot be used is explained, never quietly replaced by the CPU. The GPUs are pretended."""

import logging
import os
from pathlib import Path

import pytest
import torch

import skyembed
from embedder import gpu_check
from embedder.inference import hardware
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware, choose_hardware, without_tf32

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Return a function that pretends a machine with PyPI's torch, a GPU and a driver."""

    def call(capability=None, driver=None):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        answers = {"is_available": bool(capability), "device_count": 1, "get_arch_list": CUDA_13}
        answers |= {"get_device_capability": capability, "get_device_name": "GPU", "is_bf16_supported": True}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        Path("nvidia-smi").write_text(f"#!/bin/sh\necho {driver}" if driver else "#!/bin/sh\nexit 6")
        Path("nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        for name in ("CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE"):
            monkeypatch.delenv(name, raising=False)
        hardware._warn_once.cache_clear()

    return call


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (13, 0)])
def test_a_gpu_with_kernels_is_used(machine, capability):
    machine(capability)
    assert choose_hardware("AUTO") == Hardware("cuda", "bf16")


def test_a_v100_is_refused_with_the_wheel_that_suits_it(machine):
    machine((7, 0))
    with pytest.raises(skyembed.UserError, match=r"no kernels.*cu126.*--device cpu"):
        choose_hardware()
    assert choose_hardware("cpu").device == "cpu"


def test_an_old_driver_is_a_warning_unless_the_gpu_was_asked_for(machine, monkeypatch, caplog):
    machine(driver="550.54.15")
    with caplog.at_level(logging.WARNING, "skyembed"):
        assert choose_hardware().device == "cpu"
    assert "needs NVIDIA's driver 580, and this machine has 550. Install the cu126" in caplog.text
    with pytest.raises(skyembed.UserError, match="cu126"):
        choose_hardware("cuda")
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    with pytest.raises(skyembed.UserError, match="cu126"):
        choose_hardware()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_hardware().device == "cpu"


def test_without_a_gpu_nothing_is_said_unless_one_is_expected(machine, monkeypatch, caplog, run):
    machine()
    assert choose_hardware().device == "cpu"
    assert not caplog.text
    assert "finds no GPU" in run("launch", "check", "--gpu", code=2).err
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "2")
    with pytest.raises(skyembed.UserError, match="Slurm has granted a GPU"):
        choose_hardware()


@pytest.mark.parametrize(("precision", "allowed"), [("fp32", False), ("bf16", True)])
def test_fp32_on_cuda_is_not_tf32(precision, allowed):
    with without_tf32(Hardware("cuda", precision)):
        assert torch.backends.cudnn.allow_tf32 is allowed
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("files", "reading", "limit"), [(4500, 9000, "device"), (700, 900, "reading"), (800, 10_000, "process")]
)
def test_the_limit_of_a_gpu_that_does_5000_from_tensors(files, reading, limit):
    assert gpu_check._limit(5000, files, reading) == limit


def test_an_old_card_beside_the_chosen_one_does_not_matter(machine, monkeypatch):
    machine((9, 0))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(9, 0), (6, 1)].__getitem__)
    assert choose_hardware("cuda:0").device == "cuda:0"
    with pytest.raises(skyembed.UserError, match="CUDA_VISIBLE_DEVICES"):
        choose_hardware()


@pytest.mark.slow
@pytest.mark.parametrize("is_broken", [False, True])
def test_the_check_of_a_gpu_finds_wrong_vectors_and_a_batch_that_fits(
    run, tiny, shapes, monkeypatch, is_broken
):
    run_batch = Engine._run_batch

    def small_device(engine, pictures, batch_size):
        if len(pictures) > 8:
            raise RuntimeError("MPS backend out of memory")
        features = run_batch(engine, pictures, batch_size)
        return features[:, ::-1] if is_broken else features

    monkeypatch.setattr(Engine, "_run_batch", small_device)
    monkeypatch.setattr(gpu_check, "_SECONDS_PER_TIMING", 0.05)
    monkeypatch.setattr(gpu_check, "_TRIAL_ROWS", 64)
    monkeypatch.setattr(
        gpu_check, "check_gpu", lambda *given: gpu_check.check_device(Hardware("cpu", "fp32"), *given)
    )
    command = ["launch", "check", "--gpu", "--backbone", tiny]
    if is_broken:
        assert "vectors differ" in run(*command, "--dataset", shapes, code=1).out
    else:
        report = run(*command, "--json").json["gpu"]
        assert (report["ok"], report["batch_size"]) == (True, 8)
        assert min(report["tensors"], report["files"], report["reading"]) > 0
