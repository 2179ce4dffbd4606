"""What a store holds, and whether all of it is sound."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
from upath import UPath

from store.disk.activity import running_jobs
from store.disk.files import list_parts, read_parquet
from store.disk.layout import read_manifest
from store.features.shards import DONE, FAILED
from store.features.stored import FeatureSet, feature_names
from store.head_folder.backbones import check_backbones
from store.head_folder.folder import head_names, head_path, head_specs, read_card
from store.messages.errors import DamageError
from store.messages.progress import progress
from store.objects.labels import class_counts, read_labels
from store.objects.marks import mark_names, read_marks
from store.objects.table import read_objects

__all__ = ["failures", "find_damage", "summarise"]

_FAILURES_LISTED = 20


def failures(records: pl.DataFrame, objects: pl.DataFrame) -> list[dict[str, str]]:
    """`id` and `reason` of the first few failed rows."""
    failed = records.filter(pl.col("state") == FAILED).head(_FAILURES_LISTED)
    return pl.DataFrame({"id": objects["id"].gather(failed["row"]), "reason": failed["reason"]}).to_dicts()


def summarise(root: UPath) -> dict[str, Any]:
    """The result of `store info`."""
    feature_sets = [FeatureSet(root, name) for name in feature_names(root)]
    objects, about = read_objects(root, []), read_manifest(root)
    return {
        "store": str(root),
        "version": about["version"],
        "source": about["source"],
        "objects": len(objects),
        "labels": class_counts(read_labels(root)["label"]),
        "features": {features.name: _summarise_features(features, objects) for features in feature_sets},
        "heads": head_names(root),
        "marks": {name: len(read_marks(root, name)) for name in mark_names(root)},
        "running": running_jobs(root),
    }


def _summarise_features(features: FeatureSet, objects: pl.DataFrame) -> dict[str, Any]:
    records = features.records()
    done = records.filter(pl.col("state") == DONE)
    failed = int((records["state"] == FAILED).sum())
    return {
        "done": len(done),
        "failed": failed,
        "pending": len(objects) - len(done) - failed,
        **features.spec.to_json(),
        "computed_on": sorted(f"{d} in {p}" for d, p in done.select("device", "precision").unique().rows()),
        "failures": failures(records, objects),
    }


def find_damage(root: UPath) -> list[str]:
    """Read everything against its checksum, and describe each thing that fails."""
    problems: list[str] = []

    @contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except DamageError as error:
            problems.append(str(error))

    families = (*(root / "splits").glob("*"), *(root / "marks").glob("*"))
    for folder in (root / "objects", root / "amendments", root / "labels", *families):
        with noted():
            for path in list_parts(folder):
                with noted():
                    read_parquet(path, ["id"])
    for name in feature_names(root):
        with noted():
            _check_features(FeatureSet(root, name), noted)
    for name in head_names(root):
        with noted():
            folder = head_path(root, name)
            check_backbones(head_specs(folder, read_card(folder)))
    return list(dict.fromkeys(problems))


def _check_features(features: FeatureSet, noted: Callable[[], Any]) -> None:
    with noted():
        features.trained_on()
    with progress(f"Checking {features.name}", features.rows) as advance:
        for shard in features.shards():
            with noted():
                shard.read(list(features.widths))
            advance(shard.stop - shard.start)
    if features.rows > len(read_objects(features.root, [])):
        raise DamageError(
            f"The last part of {features.root / 'objects'} is missing. Restore it from a backup."
        )
