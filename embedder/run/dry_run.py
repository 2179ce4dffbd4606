"""`--dry-run`: which objects a run would embed, and what that would cost."""

import math
from dataclasses import replace
from typing import Any

import polars as pl
from upath import UPath

from cluster.workers import Workers
from embedder.inference.pipeline import EmbeddingJob
from embedder.inference.recipes import ModelRequest, build_network
from embedder.models.names import DEFAULT, canonical, short_name
from embedder.run.adapting import must_learn
from embedder.run.estimate import estimate_cost, measure_rate
from embedder.run.result import EmbedResult
from embedder.run.settings import RunSettings
from embedder.sources.base import Source
from embedder.sources.services.estimate import estimate_fetching
from embedder.sources.services.reader import ServiceReader
from store.features.stored import FeatureSet, feature_names
from store.messages.errors import UserError
from store.objects.labels import read_labels
from store.objects.table import read_objects

__all__ = ["dry_run"]


def dry_run(
    root: UPath, name: str, source: Source, job: EmbeddingJob, request: ModelRequest, settings: RunSettings
) -> EmbedResult:
    """Return an estimate of the run's cost. Rows that are recorded as done are trusted, and not verified."""
    pending = source.objects.with_row_index("_index")
    if name in feature_names(root):
        done = FeatureSet(root, name).done(["outdated"])
        if settings.renew:
            done = done.filter(pl.col("outdated").ne_missing(True))
        done_ids = read_objects(root, []).select("id")[done["row"]]
        pending = pending.join(done_ids, on="id", how="anti", maintain_order="left")
    reused = len(source.objects) - len(pending)
    if settings.labelled_only:
        pending = pending.filter(pl.col("id").is_in(_labelled_ids(root, source).implode()))
    indices = pending["_index"].head(math.ceil(len(pending) / settings.part.count))
    locations = source.locations[indices]
    fetching = None
    trial = locations
    if isinstance(source.reader, ServiceReader):  # The backbone is timed on cutouts that are cached.
        fetching, trial = estimate_fetching(source.reader, locations)
    estimate = estimate_cost(job, len(locations), trial, len(source.objects), settings.workers)
    estimate["comparison"] = _comparison(job, request, estimate["rate"], trial, settings.workers)
    if job.spec.adaptation and must_learn(root, name, job.spec) and estimate["rate"]:
        sampled = min(job.spec.adaptation.sample, len(source.objects))
        estimate["seconds"] = round(estimate["seconds"] + sampled / estimate["rate"], 1)
    if fetching:  # Fetching and embedding overlap, so the slower sets the time.
        estimate |= {
            "fetching": fetching,
            "seconds": max(estimate["seconds"], round(3600 * fetching["hours"], 1)),
        }
    return EmbedResult(
        store=str(root),
        features=name,
        objects=len(source.objects),
        embedded=0,
        reused=reused,
        failed=0,
        seconds=0,
        failures=[],
        estimate=estimate,
    )


def _comparison(
    job: EmbeddingJob, request: ModelRequest, rate: float, trial: pl.DataFrame, workers: Workers
) -> dict[str, Any] | None:
    """Return the rates of the default recipe and of `--fast`, of which the `job` may be one with this `rate`.

    It is None if there is nothing to embed, or if the backbone cannot run both.
    """
    if not rate:
        return None
    backbone = request.backbone or job.spec.recipe.model.backbone
    # Adding --fast to a command that names no backbone changes the backbone too.
    is_unnamed = request.backbone is None and backbone == canonical(DEFAULT)
    requests = {
        "default": ModelRequest(backbone),
        "fast": ModelRequest(None if is_unnamed else backbone, fast=True),
    }
    figures: dict[str, Any] = {}
    for name, asked in requests.items():
        try:
            spec, network = build_network(asked, job.spec.recipe.rendering, None)
        except UserError:
            return None
        other = replace(job, spec=spec, network=network)
        figures[name] = rate if spec == job.spec else round(measure_rate(other, trial, workers)[0], 2)
        figures[f"{name}_backbone"] = short_name(spec.recipe.model.backbone)
    return figures | {"speed_up": round(figures["fast"] / figures["default"], 2)}


def _labelled_ids(root: UPath, source: Source) -> pl.Series:
    """Return the ids that have a label in the store, or in the dataset's listing."""
    tables = [read_labels(root)]
    if "label" in source.objects:
        tables.append(source.objects)
    return pl.concat(table.drop_nulls("label")["id"] for table in tables)
