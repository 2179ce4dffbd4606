"""Stored feature sets: Zarr arrays that share a recipe, and are read only through their shards' records."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import zarr
from upath import UPath
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from store.disk.files import (
    is_local,
    locked,
    read_json,
    read_parquet,
    remove_tree,
    write_bytes,
    write_json,
    write_parquet,
)
from store.disk.layout import check_name, read_manifest
from store.features.base import Features
from store.features.measuring import dtype_of
from store.features.recipe import STUDENT, Recipe, Rendering
from store.features.search_vector import SEARCH
from store.features.shards import DONE, RECORD, Shard
from store.features.spec import FeatureSpec
from store.messages.errors import DamageError, UserError, list_names

__all__ = [
    "FeatureSet",
    "create_features",
    "default_feature_name",
    "delete_features",
    "feature_names",
    "feature_paths",
    "make_default",
    "open_features",
    "picture_set_of",
    "picture_sets",
    "set_with_pictures_like",
    "shard_rows_for",
]

_GROUP = {"zarr_format": 3, "node_type": "group"}
_ROWS_PER_CHUNK = 1024
# This is enough shards to spread the work and to resume it, and few enough for a shared file system.
_TARGET_SHARDS = 512
_MIN_SHARD_ROWS = 64
# With --fast or a student, saving a smaller shard would take a good part of the time of embedding it.
_MIN_QUICK_SHARD_ROWS = 256
_MAX_SHARD_ROWS = 16_384


class FeatureSet(Features):
    """A stored feature set, with the rows that it had when it was opened.

    Open it before reading the objects table, which is then sure to be at least as long. Besides the columns
    of its `spec`, `widths` has the search vector and any adapted column. `array_widths` has any measurements
    as well. `shard_rows` is the number of rows in a full shard.
    """

    def __init__(self, root: UPath, name: str) -> None:
        self._folder = root / "features.zarr" / name
        attributes = read_json(self._folder / "zarr.json")["attributes"]
        self.shard_rows: int = attributes["shard_rows"]
        self._is_finetuned: bool = attributes.get("finetuned", False)
        self._arrays: dict[str, zarr.Array] = {}
        spec = FeatureSpec.from_json(attributes).with_adaptation_at(_adaptation_path(root, name))
        self.array_widths = spec.arrays
        widths = {**spec.columns, **spec.adapted_columns, SEARCH: spec.search.width}
        super().__init__(root, name, spec, widths, rows=self.array(SEARCH).shape[0])

    def array(self, column: str, rows: int = 0) -> zarr.Array:
        """Return a column's Zarr array, whose content is unverified: read it through a `Shard`.

        The array is opened again if it had fewer than `rows` rows, in case it has grown since.
        """
        if column not in self._arrays or self._arrays[column].shape[0] < rows:
            try:
                self._arrays[column] = zarr.open_array(_zarr_store(self._folder / column), zarr_format=3)
            except (ValueError, TypeError, KeyError, FileNotFoundError) as error:
                path = self._folder / column / "zarr.json"
                raise DamageError(f"{path} is missing or damaged. Restore it from a backup.") from error
        return self._arrays[column]

    def shard_file(self, column: str, number: int) -> UPath:
        """Return the file that holds one shard of one column."""
        return self._folder / column / f"c.{number}.0"

    def shards(self) -> Iterator[Shard]:
        """Return the shards, in row order."""
        count = math.ceil(self.rows / self.shard_rows)
        return (Shard(self, number) for number in range(count))

    def grow(self, rows: int) -> None:
        """Extend the arrays to at least `rows` rows, to make room for appended objects."""
        with locked(self.root, "tables"):
            # The search array goes last: readers take its length as the length of the feature set.
            for column, width in self.array_widths.items():
                if self.array(column, rows).shape[0] < rows:
                    self.array(column).resize((rows, width))
        self.rows = max(self.rows, rows)

    def amend_rendering(self, **settings: Any) -> None:
        """Save new values for those settings of the rendering that do not identify the feature set."""
        with locked(self.root, "tables"):
            description = read_json(self._folder / "zarr.json")
            description["attributes"]["recipe"]["rendering"] |= settings
            write_json(self._folder / "zarr.json", description)
        self.spec = replace(self.spec, recipe=Recipe.from_json(description["attributes"]["recipe"]))

    def record_blocks(self) -> Iterator[pl.DataFrame]:
        return (shard.record() for shard in self.shards())

    def done_despite_damage(self, columns: Sequence[str] = ()) -> pl.DataFrame:
        """Return what `done` does, but skip damaged records. This is for a run that will mend them."""
        records = (shard.record_or_blank().filter(state=DONE) for shard in self.shards())
        wanted = ["row", *columns]
        done = pl.concat([RECORD.to_frame().select(wanted), *(record.select(wanted) for record in records)])
        return done.filter(pl.col("row") < self.rows)

    def trained_on(self) -> pl.DataFrame | None:
        """Return the objects that the backbone was fine-tuned on, or None if it was not fine-tuned."""
        if not self._is_finetuned:
            return None
        path = _trained_on_path(self.root, self.name)
        if not path.exists():
            raise DamageError(f"{path} is missing. Copy trained_on.parquet there from the backbone's folder.")
        return read_parquet(path)

    def blocks(
        self, columns: Sequence[str], rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, shard by shard, those of the `rows` that are done and their joined float16 columns."""
        self.check_columns(columns)
        return ((found, np.hstack(arrays)) for found, arrays in self.array_blocks(columns, rows))

    def array_blocks(
        self, names: Sequence[str], rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield, shard by shard, those of the `rows` that are done and their values in each named array."""
        rows = np.arange(self.rows) if rows is None else np.sort(rows[rows < self.rows])
        boundaries = np.searchsorted(rows, range(self.shard_rows, self.rows, self.shard_rows))
        for number, wanted in enumerate(np.split(rows, boundaries)):
            if not len(wanted):
                continue
            done_rows, arrays = Shard(self, number).read(names)
            kept = np.isin(done_rows, wanted)
            yield done_rows[kept], [array[kept] for array in arrays]

    def resume_command(self) -> str:
        """Return the command that completes or repairs this feature set."""
        source = read_manifest(self.root)["source"]
        if self.spec.recipe.is_imported:
            return shlex.join(["store", "import", "VECTORS", "--store", str(self.root), "--name", self.name])
        if source["path"] is None:
            return f"skyembed.embed(images, store={str(self.root)!r}, name={self.name!r})"
        return shlex.join(["embed", "run", "--store", str(self.root), "--name", self.name])


def _trained_on_path(root: UPath, name: str) -> UPath:
    return root / "trained_on" / f"{name}.parquet"


def _adaptation_path(root: UPath, name: str) -> UPath:
    return root.absolute() / "adaptations" / f"{name}.safetensors"


def _zarr_store(path: UPath) -> LocalStore | FsspecStore:
    if is_local(path):
        return LocalStore(Path(path.path))
    return FsspecStore.from_mapper(path.fs.get_mapper(path.path))


def feature_names(root: UPath) -> list[str]:
    """Return the names of a store's feature sets, in alphabetical order."""
    return sorted(path.parent.name for path in (root / "features.zarr").glob("*/zarr.json"))


def feature_paths(root: UPath, name: str) -> list[UPath]:
    """Return every file and folder that belongs to a feature set, if it exists."""
    folders = ("records", "thumbnails", "indexes", "features.zarr")
    return [
        _trained_on_path(root, name),
        _adaptation_path(root, name),
        *(root / folder / name for folder in folders),
    ]


def delete_features(root: UPath, name: str) -> None:
    """Delete a feature set. Its description goes first, because without that the rest is ignored."""
    with locked(root, "tables"):
        for path in (root / "features.zarr" / name / "zarr.json", *feature_paths(root, name)):
            remove_tree(path)


def picture_sets(root: UPath) -> list[FeatureSet]:
    """Return the feature sets that were made from images, and not imported."""
    feature_sets = (FeatureSet(root, name) for name in feature_names(root))
    return [features for features in feature_sets if not features.spec.recipe.is_imported]


def set_with_pictures_like(root: UPath, rendering: Rendering) -> FeatureSet | None:
    """Return the fullest feature set of this rendering, or else of any other. It is None without images."""

    def suitability(features: FeatureSet) -> tuple[bool, int]:
        return features.spec.recipe.rendering == rendering, len(features.done())

    return max(picture_sets(root), key=suitability, default=None)


def picture_set_of(features: FeatureSet) -> FeatureSet | None:
    """Return the feature set itself if it was made from images, or else the best of its store that was."""
    recipe = features.spec.recipe
    return set_with_pictures_like(features.root, recipe.rendering) if recipe.is_imported else features


def _preferences(root: UPath) -> dict[str, int]:
    """Return how recently each feature set was made the default, which is 0 if it never was."""
    folder = root / "features.zarr"
    return {
        name: read_json(folder / name / "zarr.json")["attributes"].get("preference", 0)
        for name in feature_names(root)
    }


def make_default(root: UPath, name: str) -> None:
    """Make a feature set the one that commands use unless they are given another."""
    with locked(root, "tables"):
        path = root / "features.zarr" / name / "zarr.json"
        description = read_json(path)
        description["attributes"]["preference"] = max(_preferences(root).values()) + 1
        write_json(path, description)


def default_feature_name(root: UPath) -> str | None:
    """Return the name of a store's only feature set, or else of its default one, or else None."""
    names = feature_names(root)
    if len(names) < 2:
        return names[0] if names else None
    preferences = _preferences(root)
    return max(preferences, key=preferences.__getitem__) if any(preferences.values()) else None


def open_features(root: UPath, name: str | None = None) -> FeatureSet:
    """Open a feature set by its name, which may be left out if the store has only one, or a default."""
    names = feature_names(root)
    if not names:
        raise UserError(f"{root} has no features yet. Make them with `embed run`.")
    if name is None:
        name = default_feature_name(root)
    if name is None:
        raise UserError(f"{root} has several feature sets: {list_names(names)}. Choose one with --features.")
    if name not in names:
        raise UserError(
            f'{root} has no feature set "{name}". It has: {list_names(names)}. Choose with --features.'
        )
    return FeatureSet(root, name)


def shard_rows_for(rows: int, spec: FeatureSpec) -> int:
    """Return the number of rows in each shard of a new feature set, which is a power of two."""
    model = spec.recipe.model
    is_quick = model.posed or model.architecture == STUDENT
    least = _MIN_QUICK_SHARD_ROWS if is_quick else _MIN_SHARD_ROWS
    exponent = round(np.log2(max(rows, 1) / _TARGET_SHARDS))
    return int(np.clip(2**exponent, least, _MAX_SHARD_ROWS))


def create_features(
    root: UPath, name: str, spec: FeatureSpec, rows: int, trained_on: pl.DataFrame | None = None
) -> FeatureSet:
    """Create a feature set with every row pending, or return the existing one of that name unchanged.

    `trained_on` lists the objects that the backbone was fine-tuned on, if it was.
    """
    folder = root / "features.zarr" / check_name(name)
    shard_rows = shard_rows_for(rows, spec)
    with locked(root, "tables"):
        if not (folder / "zarr.json").exists():
            for path in feature_paths(root, name):  # A deletion may have been interrupted.
                remove_tree(path)
            write_json(folder.parent / "zarr.json", _GROUP)
            for column, width in spec.arrays.items():
                zarr.create_array(
                    _zarr_store(folder / column),
                    shape=(rows, width),
                    dtype=dtype_of(column),
                    shards=(shard_rows, width),
                    chunks=(min(shard_rows, _ROWS_PER_CHUNK), width),
                    chunk_key_encoding={"name": "default", "separator": "."},
                    compressors=ZstdCodec(level=1),
                    fill_value=np.nan,
                    overwrite=True,
                )
            attributes = {**spec.to_json(), "shard_rows": shard_rows}
            if spec.adaptation:
                write_bytes(_adaptation_path(root, name), spec.adaptation.content())
            if trained_on is not None:
                write_parquet(_trained_on_path(root, name), trained_on)
                attributes["finetuned"] = True
            # This file is written last, because the feature set exists as soon as it does.
            write_json(folder / "zarr.json", {**_GROUP, "attributes": attributes})
    return FeatureSet(root, name)
