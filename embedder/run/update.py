"""Bringing one feature set up to date with its dataset, step by step."""

from copy import deepcopy
from dataclasses import replace
from operator import attrgetter
from typing import Any

import polars as pl
from upath import UPath

from cluster.check import require_stores
from cluster.workers import Workers
from embedder.images.render import VERSION
from embedder.inference.additions import check_images_suit
from embedder.inference.pipeline import EmbeddingJob
from embedder.inference.recipes import ModelRequest, build_network, build_small_network
from embedder.models.exporting import trained_on, warn_if_taught_otherwise
from embedder.run.adapting import (
    adaptation_summary,
    check_enough_objects,
    choose_sample,
    learn_from_posed_views,
    must_learn,
)
from embedder.run.dispatch import embed_shards, require_images, verified_records
from embedder.run.dry_run import dry_run
from embedder.run.findings import settle_version, warn_of_doubts, warn_of_mixed_bands
from embedder.run.intake import (
    check_catalog,
    handle_removed_objects,
    register_dataset,
    save_measured_columns,
    saved_source,
)
from embedder.run.naming import announce_second_feature_set, choose_name
from embedder.run.recognising import recognise_objects
from embedder.run.result import EmbedResult
from embedder.run.resume import invalidate_other_sets, plan_tasks
from embedder.run.settings import RunSettings
from embedder.run.worker import ShardReport
from embedder.sources.base import Source
from embedder.sources.dataset import Dataset, log_classes, open_dataset
from embedder.sources.identity import with_store_ids
from embedder.sources.kept import keep_thumbnails
from embedder.sources.options import SourceOptions
from embedder.sources.sample import take_sample
from store.disk.files import locked
from store.disk.layout import check_name
from store.features.normalisation import UNNORMALISED
from store.features.shards import DONE, FAILED, STAMP
from store.features.spec import FeatureSpec
from store.features.stored import (
    FeatureSet,
    create_features,
    default_feature_name,
    feature_names,
    make_default,
    shard_rows_for,
)
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.kept_pictures import keeps_pictures
from store.objects.labels import with_labels
from store.objects.table import read_objects
from store.operations.health import failures

__all__ = ["update_feature_set"]


def update_feature_set(
    root: UPath,
    dataset: Any,
    options: SourceOptions,
    name: str | None,
    request: ModelRequest,
    like: FeatureSpec | None,
    settings: RunSettings,
) -> EmbedResult:
    """Embed what is missing from one feature set of the store at `root`, creating either if need be.

    What `request` leaves unset is copied from `like`, or else from the feature set `name` if that exists.
    The result's `seconds` is left at 0, for the caller to fill in.
    """
    data, job = _prepare_job(root, dataset, options, name, request, like, settings)
    name = choose_name(root, name, job.spec, same_search=like is not None)
    if not settings.additions:
        announce_second_feature_set(root, name, job.spec)
    if must_learn(root, name, job.spec):
        check_enough_objects(len(data.source.objects))
    require_images(settings.workers.cluster, data.source)
    if settings.dry_run:
        log_classes(data.source.objects)
        return dry_run(root, name, data.source, job, request, settings)

    # Stamps are taken before any file is read, so the next run catches a file that changes after this.
    stamps = data.source.reader.stamps(data.source.objects).select(STAMP)
    data = replace(data, source=recognise_objects(root, data, options, stamps))
    object_count = register_dataset(root, data.source, options)
    _log_store_classes(root, data.source)
    require_stores(settings.workers.cluster, [root])
    if must_learn(root, name, job.spec):
        _create_adapted_set(root, name, data, job, settings.workers, object_count)
    features = _open_feature_set(root, name, job.spec, object_count)
    _settle_deep_pictures(features, data)
    network = job.network
    if _needs_own_network(features.spec, job.spec):
        _, network = build_network(ModelRequest(request.backbone), data.rendering, features.spec)
    job = replace(job, spec=features.spec, network=network, max_batch_size=features.shard_rows)
    reports = _embed_rows(features, data.source, stamps, job, settings)

    if data.source.path is None and (settings.thumbnails or keeps_pictures(root)):
        keep_thumbnails(root, data)
    records = _update_rest_of_store(root, features, data, reports)
    if settings.additions and default_feature_name(root) != name:
        make_default(root, name)
        log.info("Commands now use %s, unless --features names another of the store's feature sets.", name)
    records = records.filter(settings.part.contains_row(features))
    embedded = sum(report.embedded for report in reports)
    is_summarised = settings.additions.adapt and settings.part.count == 1
    return EmbedResult(
        store=str(root),
        features=name,
        objects=object_count,
        embedded=embedded,
        reused=int((records["state"] == DONE).sum()) - embedded,
        failed=int((records["state"] == FAILED).sum()),
        seconds=0,
        failures=failures(records, read_objects(root, [])),
        adaptation=adaptation_summary(features) if is_summarised else None,
    )


def _prepare_job(
    root: UPath,
    dataset: Any,
    options: SourceOptions,
    name: str | None,
    request: ModelRequest,
    like: FeatureSpec | None,
    settings: RunSettings,
) -> tuple[Dataset, EmbeddingJob]:
    """List the dataset and load the network. Return the listing, and the job that would embed it."""
    uses_stored_recipe = name is not None and check_name(name) in feature_names(root) and like is None
    copied = FeatureSet(root, str(name)).spec if uses_stored_recipe else like
    data = open_dataset(
        dataset, options, copied.recipe.rendering if copied else None, same_dataset=uses_stored_recipe
    )
    data.announce()
    if saved_source(root) is not None:
        data = replace(data, source=with_store_ids(root, data.source))
        check_catalog(root, data.source, options)

    if settings.additions.adapt and request.size is None and not request.fast and copied is None:
        spec, network = build_small_network(request, data.rendering)
    else:
        spec, network = build_network(request, data.rendering, copied)
    spec = settings.additions.added_to(spec, data)
    check_images_suit(spec, data)
    warn_if_taught_otherwise(spec.recipe)
    if spec.recipe.model.quantisation and settings.float_precision_given:
        raise UserError(
            "The recipe is in int8, so leave out --precision. For features in floats, give --backbone and "
            "the other flags in place of --like or --name."
        )
    if like and spec.recipe.model == like.recipe.model:
        spec.recipe.check_fits(like.recipe, "These images", "those of --like")
        data.warn_if_read_differently(like.recipe.rendering, "What --like names")
    job = EmbeddingJob(
        data.source.reader,
        spec,
        network,
        settings.hardware,
        expected_pictures=0,  # This is known only once the tasks are planned.
        max_batch_size=shard_rows_for(len(data.source.objects), spec),
    )
    return data, job


def _needs_own_network(stored: FeatureSpec, asked: FeatureSpec) -> bool:
    """Return whether a feature set that matches what was `asked` for is still computed in another way.

    It may have more columns, or be from a release that gave Zoobot the statistics of its configuration.
    """
    is_unrecorded = not stored.recipe.model.normalisation
    return stored.columns != asked.columns or (
        is_unrecorded and asked.recipe.model.normalisation == UNNORMALISED
    )


def _log_store_classes(root: UPath, source: Source) -> None:
    """Log the classes that the store has now, with every correction."""
    # Only columns of text can be suggested as labels, so a large catalogue's numbers need not be copied.
    listed = source.objects.select(pl.selectors.string()).drop("label", strict=False)
    objects = read_objects(root, []).select("id").join(listed, on="id", how="left")
    log_classes(with_labels(root, objects))


def _create_adapted_set(
    root: UPath, name: str, data: Dataset, job: EmbeddingJob, workers: Workers, rows: int
) -> None:
    """Learn the adaptation that `job` asks for, and create the feature set with it.

    Of several runs, such as those of `--part`, the first one learns and the others wait for it.
    """
    assert job.spec.adaptation is not None
    with locked(root, "adapting"):
        if name in feature_names(root):
            return
        network = deepcopy(job.network)  # An engine changes its network in place.
        sample = choose_sample(data, job.spec.adaptation.sample)
        adaptation, _, _ = learn_from_posed_views(replace(job, network=network), sample, workers)
        _open_feature_set(root, name, job.spec.with_adaptation(adaptation), rows)


def _open_feature_set(root: UPath, name: str, spec: FeatureSpec, rows: int) -> FeatureSet:
    """Return the feature set with room for `rows` objects, creating it if it does not exist."""
    features = create_features(root, name, spec, rows, trained_on(spec.recipe.model.backbone))
    # This raises if another run has just taken the name for a different recipe.
    choose_name(root, name, spec, same_search=False)
    features.grow(rows)
    return features


def _settle_deep_pictures(features: FeatureSet, data: Dataset) -> None:
    """Give a feature set a rule for deep pictures, if it has none and its dataset now has such pictures."""
    rendering = features.spec.recipe.rendering
    if rendering.deep_pictures is not None:
        return
    sample = data.sample
    if not sample.images and rendering.version < VERSION:
        sample = take_sample(data.source, None, None)
    if sample.deep_pictures is not None:
        features.amend_rendering(deep_pictures=sample.deep_pictures)


def _embed_rows(
    features: FeatureSet, source: Source, stamps: pl.DataFrame, job: EmbeddingJob, settings: RunSettings
) -> list[ShardReport]:
    """Verify this part's shards, and embed their rows that are pending, failed, damaged or changed."""
    records = verified_records(features, settings.part.shards(features), settings.workers)
    tasks = plan_tasks(
        features, source, stamps, records, labelled_only=settings.labelled_only, renew=settings.renew
    )
    return embed_shards(features, job, sorted(tasks, key=attrgetter("shard")), settings.workers)


def _update_rest_of_store(
    root: UPath, features: FeatureSet, data: Dataset, reports: list[ShardReport]
) -> pl.DataFrame:
    """Carry what the run found into the objects table, the other feature sets and the labels.

    Returns the feature set's records, without those of removed objects that have no vector.
    """
    records = features.records()
    save_measured_columns(root, data.source, records, data.rendering.field_of_view)
    changed_rows = [row for report in reports for row in report.changed_rows]
    invalidate_other_sets(features, records, changed_rows)
    done = records.with_columns(read_objects(root, [])["id"].head(len(records))).filter(state=DONE)
    warn_of_mixed_bands(done)
    warn_of_doubts(done, data.sample.doubts)
    settle_version(features, done, changed_rows)
    is_removed = handle_removed_objects(root, data.source, records)
    # A bad file that has been deleted is no longer a failure of the run.
    return records.filter(~is_removed | (records["state"] == DONE))
