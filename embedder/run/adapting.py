"""Learning an adaptation from a sample of the dataset, on the run's workers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from cluster.pool import worker_pool
from cluster.workers import Workers
from embedder.adaptation.maps import invariant_map
from embedder.adaptation.posing import outline_of, typical_size
from embedder.adaptation.scoring import validation_scores
from embedder.inference.pipeline import EmbeddingJob, Pipeline
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import Dataset
from embedder.sources.stored import map_pictures
from store.features.adaptation import POSES, Adaptation
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, feature_names
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress

__all__ = [
    "LEAST_OBJECTS",
    "adaptation_summary",
    "check_enough_objects",
    "check_not_imported",
    "choose_sample",
    "learn_from_posed_views",
    "measure_typical_size",
    "must_learn",
]

LEAST_OBJECTS = 50

_MOST_MEASURED = 200  # The typical size is that of this many objects of the sample.
_OBJECTS_PER_TASK = 64


def check_enough_objects(count: int, what: str = "the dataset has") -> None:
    """Refuse to adapt to `count` objects if they are too few. `what` says in the message which they are."""
    if count < LEAST_OBJECTS:
        raise UserError(
            f"Adapting needs at least {LEAST_OBJECTS} objects, and {what} {count}. Add unlabelled images, do "
            "without it, or copy another store's adaptation with `embed run --like STORE`."
        )


def check_not_imported(spec: FeatureSpec) -> None:
    """Refuse to adapt vectors that no backbone here has made."""
    if spec.recipe.is_imported:
        raise UserError(
            "Adapting needs the images and the backbone, and these vectors were made elsewhere. "
            "Embed the images with `embed run --dataset … --adapt`."
        )


def must_learn(root: UPath, name: str, spec: FeatureSpec) -> bool:
    """Return whether `spec` asks for an adaptation that neither it nor the feature set `name` has yet."""
    return spec.adaptation is not None and not spec.adaptation.digest and name not in feature_names(root)


def choose_sample(data: Dataset, count: int) -> Dataset:
    """Return a random sample of a dataset, which is the same on every call. No label has a say in it."""
    objects = data.source.objects.with_row_index("_place")
    if PROBLEM in objects:
        objects = objects.filter(pl.col(PROBLEM).is_null())
    drawn = objects.sort("id")[np.random.default_rng(0).permutation(len(objects))[:count]]
    # Tiles and stacks are read fastest in their own order.
    return replace(data, source=replace(data.source, objects=drawn.sort("_place").drop("_place")))


def measure_typical_size(sample: Dataset) -> float:
    """Return the typical size of a sample's objects, and say which framing follows from it."""
    ids = choose_sample(sample, _MOST_MEASURED).source.objects["id"]
    results = map_pictures(sample, ids, lambda image, _: outline_of(image))
    size = typical_size(result for result in results if not isinstance(result, str))
    widths = ", ".join(f"{min(sigmas * size, 1):.0%}" for sigmas, _, _ in POSES)
    log.info(
        "Framing: each object is turned level and cropped to its size, typically to %s of the width.", widths
    )
    return size


def learn_from_posed_views(
    job: EmbeddingJob, sample: Dataset, workers: Workers
) -> tuple[Adaptation, pl.Series, np.ndarray]:
    """Learn the adaptation that the spec of `job` asks for.

    Return it with the ids of the objects that it was learned from, and with their adapted columns.
    """
    assert job.spec.adaptation is not None
    log.info("Adapting to a sample of %s objects. No label is used.", f"{len(sample.source.objects):,}")
    adaptation = replace(job.spec.adaptation, typical_size=measure_typical_size(sample))
    spec = job.spec.with_adaptation(adaptation).with_measuring(None)
    indices, views = _embed_views(replace(job, spec=spec), sample, workers)
    check_enough_objects(len(views), "of the sample's images, the number that could be read is")
    adaptation = adaptation.learned(*invariant_map(views), len(views))
    return adaptation, sample.source.objects["id"][indices], adaptation.project(views.mean(axis=1))


def _embed_views(job: EmbeddingJob, sample: Dataset, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the sample's objects that could be read, and their posed views' vectors."""
    locations = sample.source.locations
    tasks = [
        (start, locations.slice(start, _OBJECTS_PER_TASK))
        for start in range(0, len(locations), _OBJECTS_PER_TASK)
    ]
    job = replace(job, expected_pictures=0, max_batch_size=_OBJECTS_PER_TASK)
    results = {}
    with (
        worker_pool(partial(_SampleWorker, job), workers, len(tasks)) as pool,
        progress("Adapting", len(locations)) as advance,
    ):
        for start, indices, views in pool.run(tasks):
            results[start] = (start + indices, views)
            advance(min(_OBJECTS_PER_TASK, len(locations) - start))
    by_task = [results[start] for start, _ in tasks]
    return np.concatenate([indices for indices, _ in by_task]), np.concatenate(
        [views for _, views in by_task]
    )


class _SampleWorker:
    """A worker that embeds a slice of the sample, and returns its posed views' vectors."""

    def __init__(self, job: EmbeddingJob, cores: int) -> None:
        self._pipeline = Pipeline(job, cores)

    def __call__(self, task: tuple[int, pl.DataFrame]) -> tuple[int, np.ndarray, np.ndarray | None]:
        start, locations = task
        embedded = self._pipeline.run(locations)
        return start, embedded.indices, embedded.posed

    def close(self) -> None:
        """Stop the pipeline's threads."""
        self._pipeline.close()


def adaptation_summary(features: FeatureSet) -> dict[str, Any]:
    """Return the `adaptation` of an `EmbedResult`, for an adapted feature set."""
    adaptation = features.spec.adaptation
    assert adaptation is not None
    chosen = {
        "objects": adaptation.objects,
        "typical_size": adaptation.typical_size,
        "digest": adaptation.digest,
    }
    return chosen | validation_scores(features)
