"""`embed`: bring a store's features up to date with its dataset."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl
from upath import UPath

from cluster.pool import worker_pool
from embedder.dataset import open_dataset
from embedder.intake import check_same_dataset, saved_source, settle_gone, take_findings, take_in
from embedder.models.exporting import trained_on
from embedder.models.hardware import Hardware, choose_hardware
from embedder.pipeline import Job
from embedder.resume import Task, expire_elsewhere, plan
from embedder.sources.flags import LISTING, Flags, SourceFlags
from embedder.sources.opening import dataset_name, dataset_path
from embedder.specs import ModelFlags, build, choose_name, specs_of, with_tuned_backbone
from embedder.worker import ShardReport, ShardWorker
from store.console import commas, log, progress
from store.errors import UserError, some
from store.features import FeatureSet, FeatureSpec, create_features, feature_names
from store.health import failures
from store.layout import Location, as_path, check_name, locate
from store.objects import read_objects
from store.shards import DONE, FAILED

if TYPE_CHECKING:
    from torch import nn

__all__ = ["EmbedResult", "embed"]

_MOST_WORKERS = 1024


@dataclass(frozen=True)
class EmbedResult:
    """What a run did. `failures` has the `id` and `reason` of the first few failed objects.

    It can be passed wherever a store's path is wanted.
    """

    store: str
    features: str
    objects: int
    embedded: int
    reused: int
    failed: int
    seconds: float
    failures: list[dict[str, str]]

    def __fspath__(self) -> str:
        return self.store


def embed(
    dataset: Any = None,
    *,
    backbone: "str | os.PathLike[str] | nn.Module | None" = None,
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
    **source: Unpack[SourceFlags],
) -> EmbedResult:
    """Embed what is new, changed or failed in `dataset`: a name, a path, a pattern, or images in memory.

    Without a dataset, the store's own is taken. What is not set comes from the feature set `name` if that
    exists, else from `like`, else from the defaults: DINOv2-B at 224 px, with all pools at four depths.
    """
    started = time.perf_counter()
    flags = Flags.checked(source)
    hardware = choose_hardware(device, precision, batch_size, compile)
    if workers is not None and not 1 <= workers <= _MOST_WORKERS:
        raise UserError(f"--workers must be from 1 to {_MOST_WORKERS}, not {workers}.")
    backbone = os.fspath(backbone) if isinstance(backbone, os.PathLike) else backbone
    depths = commas(layers) or []
    if not all(depth.isdecimal() for depth in depths):
        raise UserError(f"--layers takes numbers, as in 3,6,9,12, and not {layers}.")
    asked = ModelFlags(backbone, size, crop, views, [int(depth) for depth in depths] or None, commas(pools))
    if dataset is None and name is None and like is None and asked == ModelFlags():
        name = _only_feature_set(store)
    root, dataset, flags = _store_and_dataset(store, dataset, flags)
    asked = with_tuned_backbone(asked, root)

    models: Sequence[FeatureSpec | None] = specs_of(like, root) if like else [None]
    if len(models) > 1 and (name or asked != ModelFlags()):
        raise UserError(
            f"{like} needs {len(models)} feature sets. Give --like without --name or a model's flags."
        )
    runs = [
        _embed_one(root, dataset, flags, name, asked, model, hardware, workers, labelled_only)
        for model in models
    ]
    counts: dict[str, Any] = {key: sum(getattr(run, key) for run in runs) for key in ("embedded", "reused")}
    seconds = round(time.perf_counter() - started, 2)
    return replace(runs[-1], features=",".join(run.features for run in runs), seconds=seconds, **counts)


def _embed_one(
    root: UPath,
    dataset: Any,
    flags: Flags,
    name: str | None,
    asked: ModelFlags,
    like: FeatureSpec | None,
    hardware: Hardware,
    workers: int | None,
    labelled_only: bool,
) -> EmbedResult:
    own = name is not None and check_name(name) in feature_names(root) and like is None
    model = FeatureSet(root, str(name)).spec if own else like
    data = open_dataset(dataset, flags, model.recipe.rendering if model else None, own=own)
    data.announce()
    spec, network = build(asked, data.rendering, model)
    if model and not own and spec.recipe.model == model.recipe.model:
        spec.recipe.check_fits(model.recipe, "These images", "those of --like")
    name = choose_name(root, name, spec, same_search=like is not None)

    rows = take_in(root, data.source, flags)
    features = _open(root, name, spec, rows)
    if (
        features.spec.columns != spec.columns
    ):  # The set holds more than was asked for, and all must be filled.
        network = build(ModelFlags(asked.backbone), data.rendering, features.spec)[1]
    tasks = list(plan(features, data.source, labelled_only=labelled_only))
    job = Job(data.source.reader, features.spec, network, hardware, 0, features.shard_rows)
    reports = _work(features, job, tasks, workers or max(hardware.gpus, 1))

    records = features.records()
    take_findings(root, data.source, records, data.rendering.field_of_view)
    expire_elsewhere(features, records, [row for report in reports for row in report.changed])
    _warn_of_mixed_bands(records, read_objects(root, [])["id"])
    # A bad file that has been deleted is no longer a failure of the run.
    records = records.filter(~settle_gone(root, data.source, records) | (records["state"] == DONE))
    embedded = sum(report.embedded for report in reports)
    done, failed = (int((records["state"] == state).sum()) for state in (DONE, FAILED))
    listed = failures(records, read_objects(root, []))
    return EmbedResult(str(root), name, rows, embedded, done - embedded, failed, 0, listed)


def _only_feature_set(store: Location | None) -> str | None:
    names = feature_names(_existing_store(store))
    if len(names) > 1:
        raise UserError(f"The store has several feature sets: {some(names)}. Choose one with --name.")
    return names[0] if names else None


def _existing_store(store: Location | None) -> UPath:
    try:
        return locate(store)
    except UserError as error:
        raise UserError(f"Give --dataset, or a store to bring up to date. {error}") from None


def _store_and_dataset(store: Location | None, dataset: Any, flags: Flags) -> tuple[UPath, Any, Flags]:
    """Either one implies the other. A store remembers how its dataset is listed."""
    path = dataset_path(dataset)
    if dataset is None:
        root = _existing_store(store)
    else:
        root = as_path(store or os.environ.get("SKYEMBED_STORE") or f"{dataset_name(path)}.store")
    saved = saved_source(root)
    if saved is None:
        return root, dataset, flags
    if dataset is None and saved["path"] is None:
        raise UserError(f"{root} was made from arrays or imported vectors. Pass them in again.")
    if dataset is not None:
        check_same_dataset(root, saved, path)
    remembered = [name for name in LISTING if dataset is None or name != "no_labels"]
    return root, saved["path"] if dataset is None else dataset, flags.over(saved, remembered)


def _open(root: UPath, name: str, spec: FeatureSpec, rows: int) -> FeatureSet:
    features = create_features(root, name, spec, rows, trained_on(spec.recipe.model.backbone))
    choose_name(root, name, spec, same_search=False)  # Another run may just have taken the name.
    features.grow(rows)
    return features


def _work(features: FeatureSet, job: Job, tasks: list[Task], workers: int) -> list[ShardReport]:
    if not tasks:
        return []
    total, workers, hardware = sum(len(task.where) for task in tasks), min(workers, len(tasks)), job.hardware
    if workers > 1 and hardware.device.startswith("cuda:"):
        raise UserError(
            "Workers share out all visible GPUs. Use --device cuda, and set CUDA_VISIBLE_DEVICES."
        )
    log.info("Embedding into %s, on %s in %s.", features.name, hardware.device, hardware.precision)
    worker = partial(
        ShardWorker, features.root.absolute(), features.name, replace(job, pictures=total // workers)
    )
    reports = []
    with worker_pool(worker, workers, hardware.gpus) as pool, progress("Embedding", total) as advance:
        for report in pool.run(tasks):
            reports.append(report)
            advance(report.read)
    return reports


def _warn_of_mixed_bands(records: pl.DataFrame, ids: pl.Series) -> None:
    groups = records.drop_nulls("bands").group_by("bands").agg(pl.len(), pl.first("row")).sort("len", "bands")
    if len(groups) > 1:
        log.warning(
            "The images do not all have the same bands: %s. Give --bands to hold them to one choice.",
            some(f"{bands} ({count:,}, such as {ids[row]})" for bands, count, row in groups.rows()),
        )
