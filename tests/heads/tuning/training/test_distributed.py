import subprocess
import sys
from pathlib import Path

import pytest

from heads.saved.head import load_head
from store.head_folder.folder import find_head

pytestmark = pytest.mark.slow


def heads(*arguments):
    """In a folder whose own modules have our packages' names."""
    for name in ("store", "heads", "cluster"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module')")
    command = [str(Path(sys.executable).with_name("heads")), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_two_workers_end_with_the_same_weights_and_learn_as_one_does(hard, finetune):
    alone = finetune(epochs=4, name="alone").training["history"]
    log = heads(
        "finetune",
        "--workers",
        2,
        "--epochs",
        4,
        "--precision",
        "fp32",
        *["--learning-rate", "3e-4", "--augment", "flips", "--batch-size", "16"],
    )
    training = load_head(find_head("finetuned", hard)).card["training"]
    first, second = training["replicas"]
    assert first == second
    losses = [row["val_loss"] for row in training["history"]]
    assert min(losses) < losses[0]
    assert losses == pytest.approx([row["val_loss"] for row in alone], abs=0.02)
    assert "Epoch 4" in log


def test_a_grid_runs_on_ray_workers(hard):
    assert "Finished 2 of 2" in heads("sweep", "--loss", "focal,smoothed", "--epochs", 1, "--workers", 2)
    assert len(load_head(find_head("sweep", hard)).card["leaderboard"]) == 2
