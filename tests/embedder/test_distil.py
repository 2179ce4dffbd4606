"""A student learns its teacher's vectors, is an ordinary backbone, and survives interruptions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from onnx.reference import ReferenceEvaluator
from PIL import Image
from samples import cosines, write_classes
from upath import UPath

import skyembed
from embedder import distil as distil_module
from embedder.distilling import teaching
from embedder.distilling.assessing import agreement, break_even
from embedder.images.render import resize
from heads.catalogues.methods import methods_text
from heads.saved.head import load_head

QUICK = {"size": 32, "epochs": 2, "precision": "fp32"}


@pytest.fixture
def start():
    """Return the folder of a small convolutional network to start a student as."""
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model("test_resnet"), Path("start"), safe_serialization=True)
    return "start"


@pytest.fixture
def teacher(embed):
    return embed(write_classes(Path("images"), 40))


@pytest.fixture
def without_onnx(monkeypatch):
    """Skip the export, which takes most of a small job's time."""
    monkeypatch.setattr(distil_module, "export_onnx", lambda network, path: None)


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.mark.slow
def test_a_student_imitates_its_teacher_in_any_store_and_in_onnx(run, teacher, start):
    printed = run("embed", "distil", "--name", "small", "--student", start, "--size", 32, "--json").json
    assert printed["columns"] == {f"{n}.wide": f"{layer}.core" for n, layer in enumerate((2, 3, 5, 6), 1)}
    assert (printed["objects"], printed["agreement"]["objects"]) == (90, 30)
    assert printed["agreement"]["r2"] > 0.3
    moved = shutil.move(printed["backbone"], "elsewhere")
    others = write_classes(Path("others"), 20, start=100)
    ours = skyembed.embed(others, backbone=moved, precision="fp32")
    theirs = skyembed.open(skyembed.embed(others, like=teacher, store="theirs.store"))
    assert cosines(skyembed.open(ours).embeddings()[1], theirs.embeddings()[1]).mean() > 0.9
    head = skyembed.fit(store=ours, splits=1)
    assert head.metrics["accuracy"]["mean"] > 0.8
    assert len(skyembed.explain(head, "bar/100", store=ours)) == 1
    assert "distilled (Hinton et al. 2015)" in methods_text(load_head(UPath(head)))[0]
    with pytest.raises(skyembed.UserError, match="Leave out --fast"):
        skyembed.embed(others, backbone=moved, fast=True)

    ids, stored = skyembed.open(ours).embeddings(columns=list(printed["columns"]))
    pictures = np.stack(
        [resize(Image.open(others / f"{name}.png").convert("RGB"), 32, 0.7, rough=True) for name in ids[:3]]
    )
    [exported] = ReferenceEvaluator(f"{moved}/model.onnx").run(None, {"pictures": pictures})
    assert np.allclose(exported, stored[:3], atol=0.01)


@pytest.mark.slow
def test_an_adapted_teacher_passes_on_its_column_and_its_framing(embed, tiny, without_onnx, caplog):
    images = write_classes(Path("images"), 40)
    embed(images, adapt=True, views=2)
    student = skyembed.distil("small", student=tiny, epochs=1)
    assert student.columns["5.wide"] == "adapted"
    store = skyembed.open(skyembed.embed(images, backbone=student, store="b.store", stretch="sqrt"))
    assert "differ from those that the student learned from (stretch sqrt against none)" in caplog.text
    model = store.info()["features"]["small"]["recipe"]["model"]
    assert (model["size"], model["crop"], model["posed"]) == (80, 1, True)
    assert (store.embeddings(columns=["5.wide"])[1][:, -1] == 1).all()


def test_an_interrupted_training_ends_as_an_unbroken_one(teacher, start, without_onnx, monkeypatch, caplog):
    caplog.set_level("INFO", "skyembed")
    whole = skyembed.distil("whole", student=start, **QUICK)
    save = teaching.save_checkpoint

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(teaching, "save_checkpoint", save_and_stop)
        skyembed.distil("broken", student=start, **QUICK)
    assert not Path("broken").exists()
    assert weights(skyembed.distil("broken", student=start, **QUICK)) == weights(whole)
    assert "after epoch 1" in caplog.text
    assert not list(Path().glob(".*.training"))
    assert skyembed.distil("whole", student=start, **QUICK).agreement == whole.agreement
    with pytest.raises(skyembed.UserError, match="never overwritten"):
        skyembed.distil("whole", student=start, **QUICK | {"epochs": 3})


@pytest.mark.slow
def test_two_ray_train_workers_learn_as_one_does(teacher, start, without_onnx):
    options = QUICK | {"student": start, "epochs": 20}
    losses = [
        json.loads(
            Path(skyembed.distil(f"by{workers}", workers=workers, **options), "distilled.json").read_text()
        )
        for workers in (1, 2)
    ]
    alone, together = ([row["loss"] for row in report["history"]] for report in losses)
    assert together[-1] < 0.9 * together[0]
    assert together == pytest.approx(alone, abs=0.1)


@pytest.mark.slow
def test_a_fine_tuned_teacher_passes_on_whose_labels_it_has_seen(teacher, embed, start, without_onnx):
    head = skyembed.finetune(store=teacher, unfreeze=1, epochs=1)
    student = skyembed.distil("small", features=embed(backbone=head).features, student=start, **QUICK)
    assert (
        Path(student, "trained_on.parquet").read_bytes()
        == Path(head, "backbone/trained_on.parquet").read_bytes()
    )


def test_what_cannot_be_distilled_is_refused_before_any_training(teacher, embed, start):
    refusals = {"already names": {"name": "resnet18"}, "never overwritten": {"name": "images"}}
    refusals |= {"no column": {"columns": "9.core"}, "--sample": {"sample": 5}, "--epochs": {"epochs": 0}}
    refusals["made from arrays"] = {"store": embed(np.eye(32, dtype=np.uint8)[None], store="a/array.store")}
    refusals["has vectors for 6"] = {"store": embed(write_classes(Path("few"), 2), store="a/few.store")}
    for message, options in refusals.items():
        with pytest.raises(skyembed.UserError, match=message):
            skyembed.distil(**{"name": "small", "student": start} | options)
    for path in Path("images/bar").iterdir():
        shutil.copy("images/ring/0.png", path)
    with pytest.raises(skyembed.UserError, match="as they were embedded number 80"):
        skyembed.distil("small", student=start)
    assert not Path("small").exists()


def test_agreement_is_whole_for_a_copy_and_slight_for_a_stranger():
    teacher, stranger = np.random.default_rng(0).normal(size=(2, 400, 16))
    assert agreement(teacher, teacher, [8, 8]) == {
        "objects": 400,
        "cosine": 1,
        "r2": 1,
        "neighbours": 1,
        "rarest": 1,
    }
    scores = agreement(teacher, stranger, [8, 8])
    assert scores["r2"] == pytest.approx(-1, abs=0.1)
    assert max(scores["cosine"], scores["neighbours"], scores["rarest"]) < 0.25


def test_at_the_break_even_both_ways_take_as_long():
    assert break_even(1000, 50, 8, 32) == pytest.approx(1867, abs=1)  # 1867 / 8 = 1000 / 8 + 50 + 1867 / 32
    assert break_even(1000, 50, 8, 8) is None
