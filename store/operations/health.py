"""`store info` and `store verify`: what a store holds, and whether any of it is damaged."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
from upath import UPath

from store.disk.activity import running_jobs
from store.disk.files import list_parts, read_parquet, size_of
from store.disk.layout import STORE_PARTS, read_manifest
from store.features.shards import DONE, FAILED
from store.features.stored import FeatureSet, default_feature_name, feature_names
from store.head_folder.backbones import check_backbones
from store.head_folder.folder import head_names, head_path, head_specs, read_card
from store.messages.errors import DamageError
from store.messages.progress import progress
from store.objects.labels import class_counts, read_grades, read_labels
from store.objects.marks import mark_names, read_marks
from store.objects.table import read_objects
from store.operations.listings.snapshots import snapshot_files

__all__ = ["failures", "find_damage", "summarise"]

_FAILURES_LISTED = 20


def failures(records: pl.DataFrame, objects: pl.DataFrame) -> list[dict[str, str]]:
    """Return the `id` and the `reason` of the first few failed rows in `records`."""
    failed = records.filter(pl.col("state") == FAILED).head(_FAILURES_LISTED)
    return pl.DataFrame({"id": objects["id"].gather(failed["row"]), "reason": failed["reason"]}).to_dicts()


def summarise(root: UPath) -> dict[str, Any]:
    """Return the summary that `store info` shows. `Store.info` lists its keys."""
    feature_sets = [FeatureSet(root, name) for name in feature_names(root)]
    objects = read_objects(root, [])
    manifest = read_manifest(root)
    return {
        "store": str(root),
        "version": manifest["version"],
        "source": manifest["source"],
        "objects": len(objects),
        "labels": class_counts(read_labels(root)["label"]),
        "graders": class_counts(read_grades(root)["grader"]),
        "features": {features.name: _summarise_features(features, objects) for features in feature_sets},
        "default_features": default_feature_name(root),
        "heads": head_names(root),
        "marks": {name: len(read_marks(root, name)) for name in mark_names(root)},
        "running": running_jobs(root),
        "disk": _disk_use(root),
    }


def _disk_use(root: UPath) -> dict[str, int]:
    """Return the bytes in each part of a store. Each feature set, index and head is a part of its own."""
    sizes: Counter[str] = Counter()
    for top in root.iterdir():
        heading = STORE_PARTS.get(top.name, "other")
        if heading not in ("features", "indexes", "heads"):
            sizes[heading] += size_of(top)
            continue
        for path in top.iterdir():
            name = path.stem if top.name in ("trained_on", "adaptations") else path.name
            sizes["other" if name == "zarr.json" else f"{heading}/{name}"] += size_of(path)
    return {part: size for part, size in sorted(sizes.items(), key=lambda item: (-item[1], item[0])) if size}


def _summarise_features(features: FeatureSet, objects: pl.DataFrame) -> dict[str, Any]:
    records = features.records()
    done = records.filter(pl.col("state") == DONE)
    failed = int((records["state"] == FAILED).sum())
    hardware = done.select("device", "precision").unique().rows()
    return {
        "done": len(done),
        "failed": failed,
        "pending": len(objects) - len(done) - failed,
        "outdated": len(done.filter(outdated=True)),
        **features.spec.to_json(),
        "measurements": list(features.spec.measuring.columns) if features.spec.measuring else [],
        "computed_on": sorted(f"{device} in {precision}" for device, precision in hardware),
        "failures": failures(records, objects),
    }


def find_damage(root: UPath) -> list[str]:
    """Verify every table, feature set and head against its checksums, and return a message for each fault."""
    problems: list[str] = []
    table_folders = [root / "objects", root / "amendments", root / "labels"]
    table_folders += (root / "splits").glob("*")
    table_folders += (root / "marks").glob("*")
    for folder in table_folders:
        with _collect_damage(problems):
            for path in list_parts(folder):
                with _collect_damage(problems):
                    read_parquet(path, ["id"])
    for path in snapshot_files(root, "*.parquet"):
        with _collect_damage(problems):
            read_parquet(path, ["id"])
    for name in feature_names(root):
        with _collect_damage(problems):
            _check_features(FeatureSet(root, name), problems)
    for name in head_names(root):
        with _collect_damage(problems):
            folder = head_path(root, name)
            check_backbones(head_specs(folder, read_card(folder)))
    return list(dict.fromkeys(problems))


@contextmanager
def _collect_damage(problems: list[str]) -> Iterator[None]:
    """Catch a `DamageError` in the block, and add its message to `problems`."""
    try:
        yield
    except DamageError as error:
        problems.append(str(error))


def _check_features(features: FeatureSet, problems: list[str]) -> None:
    """Read all of a feature set, adding damage to `problems`. Raise if it has more rows than the store."""
    with _collect_damage(problems):
        features.trained_on()
        if features.spec.adaptation:
            features.spec.adaptation.content()
    with progress(f"Checking {features.name}", features.rows) as advance:
        for shard in features.shards():
            with _collect_damage(problems):
                shard.read(list(features.array_widths))
            advance(shard.stop - shard.start)
    if features.rows > len(read_objects(features.root, [])):
        raise DamageError(
            f"The last part of {features.root / 'objects'} is missing. Restore it from a backup."
        )
