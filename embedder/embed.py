"""`embed`: bring a store's features up to date with its dataset."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Unpack

import polars as pl
from upath import UPath

from cluster.check import require_stores
from cluster.connection import connect
from cluster.workers import Workers
from embedder.inference.hardware import Hardware
from embedder.inference.pipeline import EmbeddingJob
from embedder.inference.placement import choose_placement
from embedder.inference.recipes import ModelRequest, build_network, specs_of, with_tuned_backbone
from embedder.models.exporting import trained_on
from embedder.models.names import Weights
from embedder.run.dispatch import embed_shards, require_images, verified_records
from embedder.run.estimate import estimate
from embedder.run.intake import (
    check_same_dataset,
    handle_removed_objects,
    register_dataset,
    save_measured_columns,
    saved_source,
)
from embedder.run.naming import choose_name, note_new_set
from embedder.run.parts import ShardSelection
from embedder.run.resume import invalidate_other_sets, plan_tasks
from embedder.sources.base import Source
from embedder.sources.dataset import open_dataset
from embedder.sources.opening import dataset_name, dataset_path
from embedder.sources.options import (
    LISTING,
    SourceOptions,
    fill_unset,
    source_options,
)
from store.disk.layout import as_path, check_name, locate_store
from store.features.recipe import INT8
from store.features.shards import DONE, FAILED
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, create_features, feature_names, shard_rows_for
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.notebook import as_html
from store.objects.labels import read_labels
from store.objects.table import read_objects
from store.operations.health import failures
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["EmbedResult", "embed"]

_SUMMED = ("to_embed", "bytes", "files", "seconds", "tried", "failed")


@dataclass(frozen=True)
class EmbedResult:
    """What a run did. `failures` has the `id` and `reason` of the first few failed objects.

    A dry run has an `estimate`. It can be passed wherever a store's path is wanted.
    """

    store: str
    features: str
    objects: int
    embedded: int
    reused: int
    failed: int
    seconds: float
    failures: list[dict[str, str]]
    estimate: dict[str, Any] | None = None

    def __fspath__(self) -> str:
        return self.store

    def _repr_html_(self) -> str:
        counts = ("objects", "embedded", "reused", "failed", "seconds")
        return as_html(
            f"{self.features} in {self.store}",
            (counts, [[getattr(self, name) for name in counts]]),
            (["failed", "reason"], ([one["id"], one["reason"]] for one in self.failures)),
            (["estimate", ""], (self.estimate or {}).items()),
        )


@with_options
def embed(
    dataset: Any = None,
    *,
    backbone: Weights = None,
    store: Location | None = None,
    name: str | None = None,
    like: Location | None = None,
    size: int | None = None,
    crop: float | None = None,
    layers: str | int | Sequence[int] | None = None,
    pools: str | Sequence[str] | None = None,
    views: int | None = None,
    labelled_only: bool = False,
    device: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    compile: bool | None = None,
    workers: int | None = None,
    ray: str | None = None,
    part: str | None = None,
    dry_run: bool = False,
    **source: Unpack[SourceOptions],
) -> EmbedResult:
    """Embed what is new, changed or failed in `dataset`: a name, a path, a pattern, or images in memory.

    Without a dataset, the store's own is taken. What is not set comes from the feature set `name` if that
    exists, else from `like`, else from the defaults: DINOv2-B at 224 px, with all pools at four depths.
    `ray` is a cluster's address. `part`, as in "3/10", does a share of the work, beside other such calls.
    """
    started = time.perf_counter()
    options = source_options(**source)
    if batch_size is not None and batch_size < 1:
        raise UserError(f"--batch-size must be at least 1, not {batch_size}.")
    share = ShardSelection.parse(part)
    depths = split_commas(layers) or []
    if not all(depth.isdecimal() for depth in depths):
        raise UserError(f"--layers takes numbers, as in 3,6,9,12, and not {layers}.")
    asked = ModelRequest(
        backbone, size, crop, views, [int(depth) for depth in depths] or None, split_commas(pools)
    )
    if precision.lower() == INT8:
        asked, precision = replace(asked, quantisation=INT8), "auto"
    if dataset is None and name is None and like is None and asked == ModelRequest():
        name = _only_feature_set(store)
    root, dataset, options = _store_and_dataset(store, dataset, options)
    asked = with_tuned_backbone(asked, root)

    models: Sequence[FeatureSpec | None] = specs_of(like, root) if like else [None]
    if len(models) > 1 and (name or asked != ModelRequest()):
        raise UserError(
            f"{like} needs {len(models)} feature sets. Give --like without --name, "
            "--precision int8 or a model's flags."
        )
    with connect(ray) as cluster:
        hardware, crew = choose_placement(cluster, workers, device, precision)
        if asked.quantisation and hardware.kind != "cpu":
            raise UserError("--precision int8 is faster on CPUs only. Leave it out, or give --device cpu.")
        hardware = replace(hardware, batch_size=batch_size, compile=compile)
        manner = _Manner(hardware, crew, share, labelled_only, dry_run, precision.lower() != "auto")
        runs = [_embed_one(root, dataset, options, name, asked, model, manner) for model in models]
    counts: dict[str, Any] = {key: sum(getattr(run, key) for run in runs) for key in ("embedded", "reused")}
    if dry_run:
        costs = [run.estimate for run in runs if run.estimate]
        counts["estimate"] = costs[-1] | {key: sum(cost[key] for cost in costs) for key in _SUMMED}
    seconds = round(time.perf_counter() - started, 2)
    return replace(runs[-1], features=",".join(run.features for run in runs), seconds=seconds, **counts)


@dataclass(frozen=True)
class _Manner:
    """How a run is done, which leaves its vectors as they are."""

    hardware: Hardware
    workers: Workers
    part: ShardSelection
    labelled_only: bool
    dry_run: bool
    wants_floats: bool


def _embed_one(
    root: UPath,
    dataset: Any,
    options: SourceOptions,
    name: str | None,
    asked: ModelRequest,
    like: FeatureSpec | None,
    manner: _Manner,
) -> EmbedResult:
    own = name is not None and check_name(name) in feature_names(root) and like is None
    model = FeatureSet(root, str(name)).spec if own else like
    data = open_dataset(dataset, options, model.recipe.rendering if model else None, own=own)
    data.announce()
    spec, network = build_network(asked, data.rendering, model)
    if spec.recipe.model.quantisation and manner.wants_floats:
        raise UserError(
            "The recipe is in int8, so leave out --precision. For features in floats, give --backbone and "
            "the other flags in place of --like or --name."
        )
    if model and not own and spec.recipe.model == model.recipe.model:
        spec.recipe.check_fits(model.recipe, "These images", "those of --like")
    name = choose_name(root, name, spec, same_search=like is not None)
    note_new_set(root, name, spec)
    workers, part = manner.workers, manner.part
    require_images(workers.cluster, data.source)
    job = EmbeddingJob(
        data.source.reader, spec, network, manner.hardware, 0, shard_rows_for(len(data.source.objects))
    )
    if manner.dry_run:
        return _dry_run(root, name, data.source, job, manner)

    rows = register_dataset(root, data.source, options)
    require_stores(workers.cluster, [root])
    features = _open(root, name, spec, rows)
    if features.spec.columns != spec.columns:  # It holds more than was asked for, and all must be filled.
        network = build_network(ModelRequest(asked.backbone), data.rendering, features.spec)[1]
    sound = verified_records(features, part.shards(features), workers)
    tasks = sorted(
        plan_tasks(features, data.source, sound, labelled_only=manner.labelled_only), key=attrgetter("shard")
    )
    reports = embed_shards(
        features, replace(job, spec=features.spec, network=network, most=features.shard_rows), tasks, workers
    )

    records = features.records()
    save_measured_columns(root, data.source, records, data.rendering.field_of_view)
    invalidate_other_sets(features, records, [row for report in reports for row in report.changed])
    _warn_of_mixed_bands(records, read_objects(root, [])["id"])
    # A bad file that has been deleted is no longer a failure of the run.
    records = records.filter(~handle_removed_objects(root, data.source, records) | (records["state"] == DONE))
    records = records.filter(part.holds(features))
    embedded = sum(report.embedded for report in reports)
    done, failed = (int((records["state"] == state).sum()) for state in (DONE, FAILED))
    listed = failures(records, read_objects(root, []))
    return EmbedResult(str(root), name, rows, embedded, done - embedded, failed, 0, listed)


def _dry_run(root: UPath, name: str, source: Source, job: EmbeddingJob, manner: _Manner) -> EmbedResult:
    """What is done is taken at its record's word."""
    left = source.objects.with_row_index("_place")
    if name in feature_names(root):
        done = FeatureSet(root, name).done_rows()
        left = left.join(
            read_objects(root, []).select("id")[done], on="id", how="anti", maintain_order="left"
        )
    reused = len(source.objects) - len(left)
    if manner.labelled_only:
        labels = [read_labels(root), *[source.objects] * ("label" in source.objects)]
        left = left.filter(
            pl.col("id").is_in(pl.concat(own.drop_nulls("label")["id"] for own in labels).implode())
        )
    places = left["_place"].head(-(-len(left) // manner.part.count))
    figures = estimate(job, source.where[places], len(source.objects), manner.workers)
    return EmbedResult(str(root), name, len(source.objects), 0, reused, 0, 0, [], figures)


def _only_feature_set(store: Location | None) -> str | None:
    names = feature_names(_existing_store(store))
    if len(names) > 1:
        raise UserError(f"The store has several feature sets: {list_names(names)}. Choose one with --name.")
    return names[0] if names else None


def _existing_store(store: Location | None) -> UPath:
    try:
        return locate_store(store)
    except UserError as error:
        raise UserError(f"Give --dataset, or a store to bring up to date. {error}") from None


def _store_and_dataset(
    store: Location | None, dataset: Any, options: SourceOptions
) -> tuple[UPath, Any, SourceOptions]:
    """Either one implies the other. A store remembers how its dataset is listed."""
    path = dataset_path(dataset)
    if dataset is None:
        root = _existing_store(store)
    else:
        root = as_path(store or os.environ.get("SKYEMBED_STORE") or f"{dataset_name(path)}.store")
    saved = saved_source(root)
    if saved is None:
        return root, dataset, options
    if dataset is None and saved["path"] is None:
        raise UserError(f"{root} was made from arrays or imported vectors. Pass them in again.")
    if dataset is not None:
        check_same_dataset(root, saved, path)
    remembered = [name for name in LISTING if dataset is None or name != "no_labels"]
    return root, saved["path"] if dataset is None else dataset, fill_unset(options, saved, remembered)


def _open(root: UPath, name: str, spec: FeatureSpec, rows: int) -> FeatureSet:
    features = create_features(root, name, spec, rows, trained_on(spec.recipe.model.backbone))
    choose_name(root, name, spec, same_search=False)  # Another run may just have taken the name.
    features.grow(rows)
    return features


def _warn_of_mixed_bands(records: pl.DataFrame, ids: pl.Series) -> None:
    groups = records.drop_nulls("bands").group_by("bands").agg(pl.len(), pl.first("row")).sort("len", "bands")
    if len(groups) > 1:
        log.warning(
            "The images do not all have the same bands: %s. Give --bands to hold them to one choice.",
            list_names(f"{bands} ({count:,}, such as {ids[row]})" for bands, count, row in groups.rows()),
        )
