"""`distil`: train a small backbone to give a feature set's vectors."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from upath import UPath

from cluster.connection import connect
from cluster.workers import Workers
from embedder.distilling.assessing import agreement, break_even, rate_of, student_vectors
from embedder.distilling.enrolling import DEFAULT_STUDENT, new_student
from embedder.distilling.folders import backbone_folder, finished_report, working_folder
from embedder.distilling.lessons import (
    LEAST_OBJECTS,
    choose_objects,
    default_columns,
    taught_widths,
    write_lessons,
)
from embedder.distilling.teaching import Course, default_epochs, log_epoch, teach, trained_student
from embedder.inference.hardware import choose_hardware
from embedder.inference.placement import choose_placement
from embedder.inference.recipes import ModelRequest, build_network
from embedder.models.backbone import Backbone
from embedder.models.exporting import REPORT, export_backbone, framing_of
from embedder.models.onnx_export import export_onnx
from embedder.run.dispatch import require_images
from embedder.sources.dataset import Dataset
from embedder.sources.stored import check_has_images, stored_subset
from embedder.training.checkpoints import read_progress
from embedder.training.distributed import Training, is_distributed, train_distributed
from embedder.training.worker_group import WorkerGroup
from store.disk.files import write_json
from store.disk.layout import locate_store
from store.features.measuring import MEASURED
from store.features.stored import FeatureSet, open_features
from store.messages.errors import UserError, check_range
from store.messages.log import log
from store.messages.notebook import as_html
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["DistilResult", "distil"]

_DEFAULT_SAMPLE = 20_000
_MOST_SAMPLED = 1_000_000
_MOST_EPOCHS = 1000
_ONNX = "model.onnx"
_LEAST_USEFUL_R2 = 0.1


@dataclass(frozen=True)
class DistilResult:
    """What a call of `distil` made. It can be passed wherever a backbone is wanted.

    Attributes
    ----------
    backbone : str
        The student's folder.
    onnx : str
        The same network as an ONNX file.
    columns : dict
        For each of the student's columns, the teacher's column that it imitates.
    objects : int
        How many objects it was trained on.
    agreement : dict
        How it compares with the teacher on so many other `objects`: the mean `cosine` between their vectors,
        the share `r2` of the variance that it explains, the share of each object's ten `neighbours` that both
        find, and the share of the teacher's `rarest` tenth that is in the student's too.
    teacher_rate, student_rate : float or None
        The objects per second that each embeds from the store's files. The teacher's is None if its weights
        cannot be loaded.
    break_even : int or None
        The number of objects past which distilling is quicker than embedding them all with the teacher. It is
        None if the student is no faster.
    seconds : float
        How long the call took.
    """

    backbone: str
    onnx: str
    columns: dict[str, str]
    objects: int
    agreement: dict[str, Any]
    teacher_rate: float | None
    student_rate: float | None
    break_even: int | None
    seconds: float

    def __fspath__(self) -> str:
        return self.backbone

    def _repr_html_(self) -> str:
        figures = ("objects", "teacher_rate", "student_rate", "break_even", "seconds")
        return as_html(
            self.backbone,
            (figures, [[getattr(self, name) for name in figures]]),
            (["agreement", ""], self.agreement.items()),
        )


def distil(
    name: str | os.PathLike[str],
    *,
    store: Location | None = None,
    features: str | None = None,
    columns: str | Sequence[str] | None = None,
    student: str | os.PathLike[str] | None = None,
    size: int | None = None,
    crop: float | None = None,
    sample: int | None = None,
    epochs: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
    ray: str | None = None,
) -> DistilResult:
    """Train a small network, the student, to give the vectors of a feature set, the teacher.

    It learns from a sample of the store's images, and uses no label. The result is a backbone that embeds
    other images of the same survey many times as fast. An interrupted call resumes when it is repeated.

    Parameters
    ----------
    name : str or path
        The folder to write, which ``embed(backbone=…)`` then takes. An existing one is never overwritten.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The teacher's feature set, which need not be named if the store has only one or a default.
    columns : str or list of str, optional
        The teacher's columns to imitate. By default they are each layer's `core`, and `adapted` if it exists.
    student : str or path, optional
        The timm model, by name or folder, whose first part the student starts as. The default is 'resnet18'.
    size : int, optional
        The side of the student's pictures, in pixels. The default is 64, or five patches of a transformer.
    crop : float, optional
        The fraction of each image's width that the student sees. The default is 0.7 of the teacher's. If the
        teacher sees objects cropped to their size, so does the student.
    sample : int, optional
        The most objects to use, from 100 to 1,000,000. The default is 20,000. A tenth, up to 2,000, is
        held out to measure the agreement.
    epochs : int, optional
        How often the student sees each picture. The default is 10, or up to 40 for a small sample.
    device : str, default 'auto'
        'cpu', 'cuda', 'cuda:N' or 'mps'. 'auto' takes CUDA if it is available, else MPS, else the CPU.
    precision : str, default 'auto'
        'fp32', 'bf16' or 'fp16', or 'auto' to suit the device.
    workers : int, optional
        How many Ray Train workers share each batch. Without it or `ray`, this process trains alone.
    ray : str, optional
        The address of a running Ray cluster to work on: 'HOST:PORT' or 'auto'.

    Returns
    -------
    DistilResult
        The folder, the student's agreement with the teacher, and the number of objects past which it pays.

    Examples
    --------
    >>> small = skyembed.distil("small", store="demo.store", size=32, epochs=1)
    >>> skyembed.embed("demo-blurred", backbone=small).features
    'small'
    """
    started = time.perf_counter()
    sample = _DEFAULT_SAMPLE if sample is None else sample
    check_range("--sample", sample, LEAST_OBJECTS, _MOST_SAMPLED)
    if epochs is not None:
        check_range("--epochs", epochs, 1, _MOST_EPOCHS)
    teacher = open_features(locate_store(store), features)
    taught = list(dict.fromkeys(split_commas(columns) or default_columns(teacher)))
    _check_teacher(teacher, taught)
    folder = backbone_folder(os.fspath(name), teacher.root)
    objects = choose_objects(teacher, sample)
    epochs = epochs or default_epochs(len(objects))
    widths = taught_widths(teacher, taught)
    backbone, model = new_student(os.fspath(student or DEFAULT_STUDENT), teacher.spec, widths, size, crop)

    # Only the same job may resume from a checkpoint, so this names all that decides the weights.
    identity = [
        teacher.spec.to_json(),
        taught,
        objects.write_csv(),
        model.weights,
        model.size,
        model.crop,
        epochs,
    ]
    job = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    if report := finished_report(folder, job):
        log.info("%s is distilled already.", folder)
    else:
        with connect(ray) as cluster:
            hardware, placed = choose_placement(cluster, workers, device, precision)
            sample_images = stored_subset(teacher, objects.select("id"))
            require_images(cluster, sample_images.source)
            with working_folder(folder, job, cluster) as work:
                lessons = write_lessons(teacher, taught, objects, sample_images, model, work)
                course = Course(backbone.module, model, lessons, epochs, work, hardware)
                reading_seconds = time.perf_counter() - started
                _train(course, placed)
                report = _export_and_assess(
                    course, backbone, teacher, taught, sample_images, placed, reading_seconds
                )
                write_json(UPath(work, "backbone", REPORT), report | {"job": job})
                (work / "backbone").replace(folder)
    if report["result"]["agreement"]["r2"] < _LEAST_USEFUL_R2:
        log.warning("The student has learned little. Give it a larger sample, or more --epochs.")
    seconds = round(time.perf_counter() - started, 2)
    return DistilResult(str(folder), str(folder / _ONNX), **report["result"], seconds=seconds)


def _check_teacher(teacher: FeatureSet, columns: list[str]) -> None:
    check_has_images(teacher, "Distilling")
    teacher.check_columns(columns)
    if MEASURED in columns:
        raise UserError("Measurements need no student. Leave them out, and embed with --measure.")
    if teacher.spec.recipe.model.band_groups:
        raise UserError(
            f"A student sees one picture of each object, and {teacher.name} was made with --all-bands. "
            "Distil a feature set without it. The student can then embed with --all-bands."
        )


def _train(course: Course, workers: Workers) -> None:
    """Train the student, alone or under Ray Train, from its checkpoint if there is one."""
    if earlier := read_progress(course.folder):
        log.info("Going on from the checkpoint after epoch %d.", len(earlier.history))
    log.info(
        "Training on %s pictures of %d px, on %s in %s. No label is used.",
        f"{len(course.lessons.taught):,}",
        course.model.size,
        course.hardware.device,
        course.hardware.precision,
    )
    if is_distributed(workers):
        train_distributed(
            Training(partial(teach, course), log_epoch, course.folder, course.hardware), workers
        )
    else:
        teach(course, WorkerGroup())


def _export_and_assess(
    course: Course,
    untrained: Backbone,
    teacher: FeatureSet,
    taught: list[str],
    data: Dataset,
    workers: Workers,
    reading_seconds: float,
) -> dict[str, Any]:
    """Write the trained student into `backbone` in the course's folder, and return its report.

    Both networks are timed on the sample's images in `data`.
    """
    student, progress = trained_student(course)
    folder = course.folder / "backbone"
    # A teacher that was fine-tuned on labels passes on what it knows of them.
    export_backbone(replace(untrained, module=student), folder, course.model, teacher.trained_on())
    spec, network = build_network(ModelRequest(str(folder), **framing_of(str(folder))), data.rendering, None)
    export_onnx(network, folder / _ONNX)

    log.info("Comparing the student with its teacher.")
    lessons = course.lessons
    hardware = course.hardware if workers.cluster is None else choose_hardware("cpu")
    vectors = student_vectors(network, lessons, hardware)
    teacher_rate, student_rate = (
        rate_of(one, data, course.hardware, workers) for one in (teacher.spec, spec)
    )
    seconds = reading_seconds + sum(row["seconds"] for row in progress.history)
    result = {
        "columns": dict(zip(spec.columns, taught, strict=True)),
        "objects": len(lessons.taught),
        "agreement": agreement(lessons.targets[lessons.held_out], vectors, list(spec.columns.values())),
        "teacher_rate": teacher_rate,
        "student_rate": student_rate,
        "break_even": break_even(len(lessons.targets), seconds, teacher_rate, student_rate),
    }
    return {"result": result, "teacher": teacher.spec.recipe.to_json(), "history": progress.history}
