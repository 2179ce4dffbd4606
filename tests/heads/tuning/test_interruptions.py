import errno
import importlib
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import picture, save, write_crowded

import skyembed
from embedder.training import checkpoints
from heads.tuning.training import trainer
from heads.tuning.training.running import lock_job


def scores(result):
    return [(row["loss"], row["val_loss"]) for row in result.training["history"]]


@pytest.mark.slow
def test_a_killed_run_goes_on_and_ends_as_an_undisturbed_one(hard, finetune, caplog):
    options = {
        "epochs": 25,
        "patience": 25,
        "learning_rate": 3e-4,
        "augment": "flips",
        "batch_size": 16,
        "views": 1,
        "precision": "fp32",
    }
    with subprocess.Popen(
        [sys.executable, "-c", f"import skyembed; skyembed.finetune(**{options})"]
    ) as process:
        while not any(
            len(checkpoints.read_progress(p.parent).history) > 2 for p in hard.glob("training/*/checkpoint.*")
        ):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    with caplog.at_level("INFO", "skyembed"):
        resumed = finetune(**options)
    assert "Going on from the checkpoint" in caplog.text
    assert np.array(scores(resumed)[1:]) == pytest.approx(np.array(scores(finetune(**options))[1:]), abs=1e-4)


def test_a_matrix_deletes_no_checkpoint_that_is_unfinished_or_in_use(small, embed, finetune, monkeypatch):
    stores = [small, embed(write_crowded(Path("more"), 8, seed=1), pools="core")]
    command = importlib.import_module("heads.finetune")
    run_job = command.run_job
    jobs = []

    def run_first_job_out_of_time(job, workers):
        jobs.append(job)
        return run_job(replace(job, deadline=0) if len(jobs) == 1 else job, workers)

    def run_while_first_job_is_taken(job, workers):
        if job.folder == jobs[2].folder:
            elsewhere.enter_context(lock_job(jobs[0]))
        return run_job(job, workers)

    monkeypatch.setattr(command, "run_job", run_first_job_out_of_time)
    finetune(store=stores, matrix=True, epochs=1)
    assert all(job.folder.exists() for job in jobs)
    monkeypatch.setattr(command, "run_job", run_while_first_job_is_taken)
    with ExitStack() as elsewhere:
        finetune(store=stores, matrix=True, epochs=1)
    assert [job.folder.exists() for job in jobs] == [True, False, False]


def test_a_run_that_stops_within_an_epoch_resumes_there(small, finetune, monkeypatch):
    options = {"preset": "gravit", "batch_size": 4}  # Two epochs of nine steps, for 33 training objects.
    whole, step, calls = finetune(**options), trainer.Trainer._step, []

    def late(self, *arguments):
        calls.append(1)
        return step(self, *arguments)[0], len(calls) == 11, False

    monkeypatch.setattr(trainer.Trainer, "_step", late)
    assert not finetune(**options).training["finished"]
    assert scores(finetune(**options)) == scores(whole)
    assert len(calls) == 18


def test_a_loss_that_turns_nan_leaves_the_checkpoint_and_the_heads(tuned, run):
    before = skyembed.predict("finetuned")
    command = ("heads", "finetune", "--learning-rate", 1e30)
    assert "The loss turned NaN in epoch 1" in run(*command, code=2).err
    assert skyembed.predict("finetuned").equals(before)
    assert run(*command, "--budget", 0, "--json").json["training"]["best_epoch"] == 0


@pytest.mark.parametrize(
    "place", ["embedder.training.checkpoints", "embedder.models.exporting", "store.head_folder.card"]
)
@pytest.mark.slow
def test_a_full_disk_leaves_the_checkpoint_and_the_heads(tuned, run, monkeypatch, place):
    before, write, calls = skyembed.predict("finetuned"), sys.modules[place].write_bytes, []

    def full(path, data):
        calls.append(path)
        allowed_writes = 2 if "checkpoint" in path.name else 0
        if len(calls) > allowed_writes and "previous" not in str(path):
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        write(path, data)

    with monkeypatch.context() as patched:
        patched.setattr(sys.modules[place], "write_bytes", full)
        assert "is full" in run("heads", "finetune", "--epochs", 3, code=1).err
    assert skyembed.predict("finetuned").equals(before)
    assert not list(tuned.glob("training/*/*.cache"))
    assert "At the start" not in run("heads", "finetune", "--epochs", 3).err


def test_a_damaged_checkpoint_is_not_used(small, finetune, caplog):
    finetune(budget=0)
    [path] = small.glob("training/*/checkpoint.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    assert finetune().training["finished"]
    assert "is damaged" in caplog.text


@pytest.mark.parametrize("file", ["model.safetensors", "trained_on.parquet"])
def test_a_damaged_backbone_is_caught(tuned, run, file):
    path = tuned / "heads/finetuned/backbone" / file
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert "is damaged" in run("heads", "predict", "finetuned", code=1).err
    assert "is damaged" in run("store", "verify", "--json", code=1).json["problems"][0]


def test_moved_and_changed_images_are_named(tuned, run):
    shutil.move("crowded", "elsewhere")
    for command in (["finetune"], ["predict", "finetuned"]):
        assert "store relocate" in run("heads", *command, code=2).err
    skyembed.open(tuned).relocate("elsewhere")
    save("elsewhere/bar/0.png", picture())
    assert "bar/0 has changed" in run("heads", "finetune", code=2).err
    Path("elsewhere/bar/0.png").unlink()
    assert "store relocate" in run("heads", "finetune", code=2).err


def test_imported_vectors_are_refused_and_auto_keeps_their_probe(run):
    random = np.random.default_rng(0)
    labels = [f"class{number % 2}" for number in range(60)]
    Path("labels.csv").write_text("id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels)))
    skyembed.import_vectors(random.normal(size=(60, 8)), catalog="labels.csv", store="a.store")
    assert "imported vectors" in run("heads", "finetune", code=2).err
    result = skyembed.auto(1)
    assert not result.finetuned
    assert "imported vectors" in result.steps[-1]["reason"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--unfreeze 7", "has 6 blocks"),
        ("--unfreeze most", "takes head, a number"),
        ("--preset best", "gravit"),
        ("--columns 9.cls", "no layer 9"),
        ("--columns cls", "names such as"),
        ("--cache lots", "as in 500MB"),
        ("--learning-rate 0", "above 0"),
        ("--seed x", "one number"),
        ("--matrix", "--store twice"),
    ],
)
def test_a_wrong_flag_is_refused_before_any_training(store, run, flags, message):
    assert message in run("heads", "finetune", *flags.split(), code=2).err
    assert not (store / "training").exists()


def test_running_out_of_memory_as_mps_reports_it_halves_the_pictures_at_a_time(
    embed, shapes, monkeypatch, caplog
):
    accumulate = trainer.Trainer._accumulate_gradients

    def small_device(self, *arguments):
        if self._micro_batch_size > 4:
            raise RuntimeError("MPS backend out of memory")
        return accumulate(self, *arguments)

    monkeypatch.setattr(trainer.Trainer, "_accumulate_gradients", small_device)
    assert skyembed.finetune(store=embed(shapes), unfreeze=1, epochs=1).training["finished"]
    assert "Out of memory" in caplog.text
