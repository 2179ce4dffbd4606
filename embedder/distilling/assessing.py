"""How closely a student agrees with its teacher, and from how many objects on it pays."""

import math
from contextlib import closing
from typing import Any

import numpy as np

from cluster.local import cores
from cluster.workers import Workers
from embedder.distilling.lessons import Lessons
from embedder.inference.engine import Engine
from embedder.inference.hardware import Hardware
from embedder.inference.pipeline import EmbeddingJob
from embedder.inference.recipes import rebuild_network
from embedder.models.network import Network
from embedder.run.estimate import measure_rate
from embedder.sources.dataset import Dataset
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec, split_columns
from store.features.standardising import standardiser
from store.features.stored import shard_rows_for
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["agreement", "break_even", "rate_of", "student_vectors"]

_NEIGHBOURS = 10
_RAREST_SHARE = 0.1


def student_vectors(network: Network, lessons: Lessons, hardware: Hardware) -> np.ndarray:
    """Return the student's columns for the held-out pictures, computed as a run computes them."""
    with closing(Engine(network, hardware, cores())) as engine:
        return engine.submit(list(lessons.pictures[lessons.held_out])).result()


def agreement(teacher: np.ndarray, student: np.ndarray, widths: list[int]) -> dict[str, Any]:
    """Return the `agreement` of a `DistilResult`, from both networks' columns for the same objects."""
    standardised, scaling = standardiser(teacher)
    errors = (student - teacher) / scaling["scale"]
    directions = [_directions(vectors, widths) for vectors in (teacher, student)]
    neighbours, rarest = zip(*map(_neighbours_and_rarest, directions), strict=True)
    shared = [np.isin(ours, theirs).mean() for ours, theirs in zip(*neighbours, strict=True)]
    scores = {
        "cosine": np.einsum("ij,ij->i", *directions).mean(),
        "r2": 1 - np.square(errors).sum() / max(np.square(standardised).sum(), 1e-12),
        "neighbours": np.mean(shared),
        "rarest": np.isin(*rarest).mean(),
    }
    return {"objects": len(teacher)} | {name: round(float(score), 4) for name, score in scores.items()}


def _directions(vectors: np.ndarray, widths: list[int]) -> np.ndarray:
    """Return the search vectors of columns that lie end to end, without their random projection."""
    columns = split_columns(vectors, {str(number): width for number, width in enumerate(widths)})
    return SearchVector(tuple(columns), method="whole").project(columns)


def _neighbours_and_rarest(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's nearest neighbours, and the objects that lie furthest from theirs."""
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, -np.inf)
    nearest = np.argsort(-cosines, axis=1)[:, :_NEIGHBOURS]
    closeness = np.take_along_axis(cosines, nearest, axis=1).mean(axis=1)
    return nearest, np.argsort(closeness)[: math.ceil(_RAREST_SHARE * len(cosines))]


def rate_of(spec: FeatureSpec, data: Dataset, hardware: Hardware, workers: Workers) -> float | None:
    """Return the objects per second at which `spec` is computed from files, or None without its weights."""
    try:
        spec, network = rebuild_network(spec.with_measuring(None), data.rendering)
    except UserError as error:
        log.warning("The teacher could not be timed. %s", error)
        return None
    job = EmbeddingJob(
        data.source.reader, spec, network, hardware, 0, shard_rows_for(len(data.source.objects), spec)
    )
    return round(measure_rate(job, data.source.locations, workers)[0], 2)


def break_even(
    objects: int, seconds: float, teacher_rate: float | None, student_rate: float | None
) -> int | None:
    """Return the number of objects past which distilling is quicker than embedding them all with the teacher.

    It costs the teacher's time for the sample's `objects`, and the `seconds` of training. The student must
    then embed the sample too. The result is None if the student is no faster.
    """
    if not teacher_rate or not student_rate or student_rate <= teacher_rate:
        return None
    return math.ceil((objects / teacher_rate + seconds) / (1 / teacher_rate - 1 / student_rate))
