"""`store drop`: deleting a feature set or a head, or forgetting the catalogue.

Each function returns the summary that `Store.drop` documents.
"""

import os
from typing import Any

from upath import UPath

from store.disk.activity import running_jobs
from store.disk.files import list_parts, locked, read_parquet, remove_tree, size_of
from store.disk.layout import check_name, read_manifest, set_source
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet, delete_features, feature_names, feature_paths, picture_sets
from store.head_folder.folder import delete_head, head_names, head_path, specs_by_head
from store.messages.errors import UserError, did_you_mean, list_names
from store.objects.table import read_objects
from store.operations.listings.listing import LOCATION_COLUMNS
from store.operations.listings.snapshots import snapshot_files
from store.operations.outputs import forget_imported_files, imported_files
from store.options.lengths import parse_size

__all__ = ["drop_catalog", "drop_features", "drop_head"]

_CATALOG_SETTINGS = ("catalog", "id_column", "file_column", "label_column", "ra_column", "dec_column")


def drop_features(root: UPath, name: str, *, force: bool, dry_run: bool) -> dict[str, Any]:
    """Delete a feature set with its index, or what is left of one whose deletion was interrupted."""
    paths = feature_paths(root, check_name(name, "--features"))
    if not any(path.exists() for path in paths):
        raise _not_found(root, "feature set", name, feature_names(root))
    orphans = _heads_that_need(root, name)
    if not (force or dry_run):
        if orphans:
            raise UserError(
                f"Without {name}, these heads could not predict: {list_names(orphans)}. "
                "Drop them first with `store drop --head`, or add --force."
            )
        if any(job["features"] == name for job in running_jobs(root)):
            raise UserError(
                f"{name} is being embedded. Wait for that run to end, or add --force if it has died."
            )
    summary = _summary("features", name, sum(map(size_of, paths)), orphans)
    if not dry_run:
        delete_features(root, name)
    return summary


def drop_head(root: UPath, name: str, *, force: bool, dry_run: bool) -> dict[str, Any]:
    """Delete a head, or what is left of one whose deletion was interrupted."""
    folder = head_path(root, name)
    if name not in {path.name for path in folder.parent.glob("*")}:
        raise _not_found(root, "head", name, head_names(root))
    inside = f"{os.path.realpath(folder.path)}/"
    orphans = [
        features.name
        for features in picture_sets(root)
        if f"{os.path.realpath(features.spec.recipe.model.backbone)}/".startswith(inside)
    ]
    if orphans and not (force or dry_run):
        raise UserError(
            f"The backbone in {name} made these feature sets, which could take no new images without it: "
            f"{list_names(orphans)}. Drop them first with `store drop --features`, or add --force."
        )
    summary = _summary("head", name, size_of(folder), orphans)
    if not dry_run:
        delete_head(root, name)
    return summary


def drop_catalog(root: UPath, *, dry_run: bool) -> dict[str, Any]:
    """Stop reading and protecting a store's catalogue. Its objects, values and labels all stay."""
    source = read_manifest(root)["source"]
    files = [source["catalog"]] if "catalog" in source else imported_files(root)
    if not files and not snapshot_files(root):
        raise UserError(f"{root} has no catalogue to drop.")
    if "catalog" in source:
        _check_images_are_found_without_catalog(root)
    summary = _summary("catalog", list_names(files), sum(map(size_of, snapshot_files(root))), orphans=[])
    if not dry_run:
        with locked(root, "catalogs"):
            set_source(root, {key: value for key, value in source.items() if key not in _CATALOG_SETTINGS})
            if "catalog" not in source:
                forget_imported_files(root)
            for path in snapshot_files(root):
                remove_tree(path)
    return summary


def _summary(kind: str, name: str, size: int, orphans: list[str]) -> dict[str, Any]:
    return {"dropped": kind, "name": name, "bytes": size, "orphans": orphans}


def _not_found(root: UPath, kind: str, name: str, names: list[str]) -> UserError:
    return UserError(
        f'{root} has no {kind} "{name}".{did_you_mean(name, names)} It has: {list_names(names) or "none"}.'
    )


def _heads_that_need(root: UPath, name: str) -> list[str]:
    """Return the heads that can be applied to the store now, and could not be without one feature set."""
    if name not in feature_names(root):
        return []
    stored = {other: FeatureSet(root, other).spec for other in feature_names(root)}
    with_pictures = {features.name for features in picture_sets(root)}

    def sets_that_serve(spec: FeatureSpec) -> set[str]:
        matching = {other for other, other_spec in stored.items() if other_spec.covers(spec)}
        return matching | with_pictures if spec.own_backbone else matching

    return [
        head
        for head, specs in specs_by_head(root).items()
        if any(sets_that_serve(spec) == {name} for spec in specs)
    ]


def _check_images_are_found_without_catalog(root: UPath) -> None:
    """Refuse a store whose catalogue says where in the files its objects lie, or how large they are."""
    renderings = [features.spec.recipe.rendering for features in picture_sets(root)]
    cutouts = [rendering.cutout for rendering in renderings if rendering.cutout]
    has_listed_positions = any(
        read_parquet(part, ["ra"])["ra"].count() for part in list_parts(root / "objects")
    )
    is_cut_by_catalog = any(has_listed_positions or parse_size(cutout).column for cutout in cutouts)
    locations = read_objects(root, LOCATION_COLUMNS).drop("id", "ra", "dec").drop_nulls()
    if is_cut_by_catalog or (locations.width and locations.is_duplicated().any()):
        raise UserError(
            f"The catalogue of {root} says where its objects lie in the images, so it cannot be dropped. "
            "To use another, give it to `embed run --catalog`."
        )
