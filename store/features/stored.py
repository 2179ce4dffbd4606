"""Feature sets: Zarr arrays that share a recipe, read only through their shards' records."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import zarr
from upath import UPath
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from store.disk.files import is_local, locked, read_json, read_parquet, write_json, write_parquet
from store.disk.layout import check_name, read_manifest
from store.features.base import Features
from store.features.recipe import IMPORTED
from store.features.search_vector import SEARCH
from store.features.shards import Shard
from store.features.spec import FeatureSpec
from store.messages.errors import DamageError, UserError, list_names

__all__ = ["FeatureSet", "create_features", "feature_names", "open_features", "shard_rows_for"]

_GROUP = {"zarr_format": 3, "node_type": "group"}
_ROWS_PER_CHUNK = 1024


class FeatureSet(Features):
    """A feature set with the rows that it had when it was opened.

    Open it before reading the objects table, which is then sure to be at least as long.
    """

    def __init__(self, root: UPath, name: str) -> None:
        self._folder = root / "features.zarr" / name
        attributes = read_json(self._folder / "zarr.json")["attributes"]
        self.shard_rows: int = attributes["shard_rows"]
        self._is_finetuned: bool = attributes.get("finetuned", False)
        self._arrays: dict[str, zarr.Array] = {}
        spec = FeatureSpec.from_json(attributes)
        widths = {**spec.columns, SEARCH: spec.search.width}
        super().__init__(root, name, spec, widths, rows=self.array(SEARCH).shape[0])

    def array(self, column: str, rows: int = 0) -> zarr.Array:
        """A column's raw array, opened anew if it has grown to `rows` since. Shards check what it holds."""
        if column not in self._arrays or self._arrays[column].shape[0] < rows:
            try:
                self._arrays[column] = zarr.open_array(_zarr_store(self._folder / column), zarr_format=3)
            except (ValueError, TypeError, KeyError, FileNotFoundError) as error:
                path = self._folder / column / "zarr.json"
                raise DamageError(f"{path} is missing or damaged. Restore it from a backup.") from error
        return self._arrays[column]

    def shard_file(self, column: str, number: int) -> UPath:
        """The file that holds one shard of one column."""
        return self._folder / column / f"c.{number}.0"

    def shards(self) -> Iterator[Shard]:
        """The shards, in row order."""
        return (Shard(self, number) for number in range(-(-self.rows // self.shard_rows)))

    def grow(self, rows: int) -> None:
        """Make room for appended objects."""
        with locked(self.root, "tables"):
            # The search array goes last: its length is what readers take for the feature set's.
            for column, width in self.widths.items():
                if self.array(column, rows).shape[0] < rows:
                    self.array(column).resize((rows, width))
        self.rows = max(self.rows, rows)

    def record_blocks(self) -> Iterator[pl.DataFrame]:
        return (shard.record() for shard in self.shards())

    def trained_on(self) -> pl.DataFrame | None:
        """The objects that its backbone was fine-tuned on, if it was."""
        path = _trained_on(self.root, self.name)
        if self._is_finetuned and not path.exists():
            raise DamageError(f"{path} is missing. Copy trained_on.parquet there from the backbone's folder.")
        return read_parquet(path) if self._is_finetuned else None

    def blocks(
        self, columns: Sequence[str], rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Shard by shard: the rows that are done (among `rows`), and their joined float16 columns."""
        self.check_columns(columns)
        rows = np.arange(self.rows) if rows is None else np.sort(rows[rows < self.rows])
        starts = np.searchsorted(rows, range(self.shard_rows, self.rows, self.shard_rows))
        for number, wanted in enumerate(np.split(rows, starts)):
            if not len(wanted):
                continue
            found, vectors = Shard(self, number).read(columns)
            kept = np.isin(found, wanted)
            yield found[kept], np.hstack(vectors)[kept]

    def resume_command(self) -> str:
        """The command that completes or mends this feature set."""
        source = read_manifest(self.root)["source"]
        if self.spec.recipe.model.backbone == IMPORTED:
            return shlex.join(["store", "import", "VECTORS", "--store", str(self.root), "--name", self.name])
        if source["path"] is None:
            return f"skyembed.embed(images, store={str(self.root)!r}, name={self.name!r})"
        return shlex.join(["embed", "run", "--store", str(self.root), "--name", self.name])


def _trained_on(root: UPath, name: str) -> UPath:
    return root / "trained_on" / f"{name}.parquet"


def _zarr_store(path: UPath) -> LocalStore | FsspecStore:
    return (
        LocalStore(Path(path.path))
        if is_local(path)
        else FsspecStore.from_mapper(path.fs.get_mapper(path.path))
    )


def feature_names(root: UPath) -> list[str]:
    """The names of a store's feature sets."""
    return sorted(path.parent.name for path in (root / "features.zarr").glob("*/zarr.json"))


def open_features(root: UPath, name: str | None = None) -> FeatureSet:
    """Open the feature set of that name, or the only one."""
    names = feature_names(root)
    if not names:
        raise UserError(f"{root} has no features yet. Make them with `embed run`.")
    if name is None and len(names) > 1:
        raise UserError(f"{root} has several feature sets: {list_names(names)}. Choose one with --features.")
    if name is not None and name not in names:
        raise UserError(
            f'{root} has no feature set "{name}". It has: {list_names(names)}. Choose with --features.'
        )
    return FeatureSet(root, name or names[0])


def shard_rows_for(rows: int) -> int:
    """About 512 shards: enough to spread and resume, few enough for a shared file system."""
    return int(np.clip(2 ** round(np.log2(max(rows, 1) / 512)), 64, 16_384))


def create_features(
    root: UPath, name: str, spec: FeatureSpec, rows: int, trained_on: pl.DataFrame | None = None
) -> FeatureSet:
    """Make a feature set with every row pending. If the name is taken, that one is returned unchanged."""
    folder = root / "features.zarr" / check_name(name)
    shard_rows = shard_rows_for(rows)
    with locked(root, "tables"):
        if not (folder / "zarr.json").exists():
            write_json(folder.parent / "zarr.json", _GROUP)
            for column, width in {**spec.columns, SEARCH: spec.search.width}.items():
                zarr.create_array(
                    _zarr_store(folder / column),
                    shape=(rows, width),
                    dtype="float16",
                    shards=(shard_rows, width),
                    chunks=(min(shard_rows, _ROWS_PER_CHUNK), width),
                    chunk_key_encoding={"name": "default", "separator": "."},
                    compressors=ZstdCodec(level=1),
                    fill_value=np.nan,
                    overwrite=True,
                )
            attributes = {**spec.to_json(), "shard_rows": shard_rows}
            if trained_on is not None:
                write_parquet(_trained_on(root, name), trained_on)
                attributes["finetuned"] = True
            # Written last: the feature set exists once this file does.
            write_json(folder / "zarr.json", {**_GROUP, "attributes": attributes})
    return FeatureSet(root, name)
