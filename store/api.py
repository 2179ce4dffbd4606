"""`open` and `Store`: the Python interface to an existing store."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from store.disk.layout import catalog_of, locate_store
from store.disk.tables import check_not_catalog, check_out, write_table
from store.features.search_vector import SEARCH
from store.features.shards import PENDING
from store.features.spec import split_columns
from store.features.stored import feature_names, open_features
from store.indexes.index import refresh_index
from store.messages.notebook import as_html
from store.objects.catalogs.columns import ColumnNames
from store.objects.labels import with_labels
from store.objects.table import read_objects
from store.operations.health import find_damage, summarise
from store.operations.labelling import LabelResult, label_from
from store.operations.relocation import relocate
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["Store", "open"]


class Store:
    """An open store, as `skyembed.open` returns it. It can be passed wherever a store's path is wanted."""

    def __init__(self, path: Location | None = None) -> None:
        self._root = locate_store(path)

    def __fspath__(self) -> str:
        return str(self._root)

    def __repr__(self) -> str:
        return f"skyembed.open({str(self._root)!r})"

    def _repr_html_(self) -> str:
        info = self.info()
        states = ("done", "failed", "pending")
        feature_rows = [[name, *map(summary.get, states)] for name, summary in info["features"].items()]
        return as_html(
            f"{info['store']}: {info['objects']:,} objects",
            (["class", "objects"], info["labels"].items()),
            (["features", *states], feature_rows),
            (["head"], [[name] for name in info["heads"]]),
        )

    def info(self) -> dict[str, Any]:
        """Summarise what the store holds.

        Returns
        -------
        dict
            The store's path (``store``), its format ``version``, the ``source`` of its images, the number of
            ``objects``, the number of ``labels`` in each class, the names of its ``heads``, the number of
            ``marks`` for each question, and the jobs that are ``running``. Under ``features``, each feature
            set has its recipe, its columns, and the numbers of rows that are done, failed and pending.

        Examples
        --------
        >>> info = skyembed.open("demo.store").info()
        >>> info["labels"]
        {'elliptical': 100, 'lens': 100, 'spiral': 100}
        >>> info["features"]["dinov2-small"]["failed"]
        0
        """
        return summarise(self._root)

    def verify(self) -> list[str]:
        """Check the store's tables, vectors and heads against their checksums.

        Returns
        -------
        list of str
            A message for each damaged file, which says how to repair it. It is empty if all are intact.

        Examples
        --------
        >>> skyembed.open("demo.store").verify()
        []
        """
        return find_damage(self._root)

    def index(self, *, features: str | None = None, recall: float | None = None) -> dict[str, Any]:
        """Build, extend or repair the search index.

        A search does this by itself when it must. Call it to do the work beforehand, or to change the recall.
        The index is exact for up to 50,000 vectors, and approximate for more.

        Parameters
        ----------
        features : str, optional
            The feature set, which need not be named if the store has only one.
        recall : float, optional
            The fraction of the ten nearest neighbours that an approximate index is tuned to find. By default
            it stays as it was, or is 0.95 for a new index.

        Returns
        -------
        dict
            The name of the feature set (``features``), the ``action`` taken (built, extended, retuned or
            unchanged), the ``kind`` of FAISS index, its number of ``vectors``, the number of inverted lists
            that a search reads (``nprobe``), and the measured ``recall`` with its ``target``.

        Examples
        --------
        >>> summary = skyembed.open("demo.store").index()
        >>> summary["kind"], summary["recall"]
        ('Flat', 1.0)
        """
        feature_set = open_features(self._root, features)
        return {"features": feature_set.name, **refresh_index(feature_set, recall).summary()}

    def objects(self) -> pl.DataFrame:
        """Return the table of objects.

        Returns
        -------
        polars.DataFrame
            A row for every object, in the store's order, with its ``id``, ``ra``, ``dec``, ``label`` and
            other catalogue columns. A position or a label that is not known is null.

        Examples
        --------
        >>> objects = skyembed.open("demo.store").objects()
        >>> objects.filter(label="lens")["id"].head(2).to_list()
        ['lens/000', 'lens/001']
        """
        return with_labels(self._root, read_objects(self._root))

    def embeddings(
        self, *, features: str | None = None, columns: Sequence[str] | None = None
    ) -> tuple[list[str], np.ndarray]:
        """Return the stored vectors as a matrix, with the ids of their objects.

        Objects that have no vector are left out, with a warning.

        Parameters
        ----------
        features : str, optional
            The feature set, which need not be named if the store has only one.
        columns : list of str, optional
            The columns of the feature set to join end to end, as in ``["12.cls", "12.core"]``. By default
            the search vector is returned.

        Returns
        -------
        ids : list of str
            The ids of the objects, in the store's order.
        vectors : numpy.ndarray
            A float32 matrix with a row for each id.

        Examples
        --------
        >>> store = skyembed.open("demo.store")
        >>> ids, vectors = store.embeddings()
        >>> vectors.shape == (len(ids), 256)
        True
        >>> ids, vectors = store.embeddings(columns=["12.cls", "12.core"])
        >>> vectors.shape[1]
        768
        """
        feature_set = open_features(self._root, features)
        column_names = [SEARCH] if columns is None else split_commas(columns) or []
        rows, vectors = feature_set.read(column_names)
        ids = read_objects(self._root, [])["id"]
        feature_set.check_coverage(len(rows), len(ids))
        return ids.gather(rows).to_list(), vectors

    def export(
        self,
        out: Location,
        *,
        features: str | None = None,
        embeddings: bool = False,
        columns: Sequence[str] = (),
    ) -> pl.DataFrame:
        """Write the objects and their labels to a table, with their vectors if asked.

        With `embeddings` or `columns`, only the objects that have vectors are written. Otherwise all are. If
        the store has one feature set, or one is named, each row then has its ``state`` (done, failed or
        pending) and the ``reason`` for a failure.

        Parameters
        ----------
        out : str or path
            The file to write. Its extension chooses the format: .csv, .parquet, .fits, .ecsv or .vot.
        features : str, optional
            The feature set, which need not be named if the store has only one.
        embeddings : bool, default False
            Add the search vector, as the column ``embedding``.
        columns : list of str, optional
            Add these columns of the feature set, as in ``["12.cls", "12.core"]``.

        Returns
        -------
        polars.DataFrame
            The table that was written.

        Examples
        --------
        >>> table = skyembed.open("demo.store").export("objects.parquet", embeddings=True)
        >>> table["embedding"].dtype
        Array(Float32, shape=(256,))
        """
        check_out(out)
        check_not_catalog(out, catalog_of(self._root))
        exported_names = {SEARCH: "embedding"} if embeddings else {}
        exported_names |= {name: name for name in split_commas(columns) or ()}
        if exported_names:
            table = self._objects_with_vectors(features, exported_names)
        elif features or len(feature_names(self._root)) == 1:
            table = self._objects_with_states(features)
        else:
            table = self.objects()
        write_table(table, out)
        return table

    def label(
        self,
        table: Any,
        *,
        match: str | float | None = None,
        value: str | None = None,
        id_column: str | None = None,
        file_column: str | None = None,
        label_column: str | None = None,
        ra_column: str | None = None,
        dec_column: str | None = None,
    ) -> LabelResult:
        """Add or correct labels from a table, without embedding again.

        Rows are matched to objects by id or file name, or else by position. An object's most recent label is
        the one that counts, and a blank label changes nothing. A table that gives one object two different
        labels is refused.

        Parameters
        ----------
        table : str, path or table
            A catalogue file, or a polars, pandas or astropy table. With `value`, the file may be a plain
            list of ids.
        match : str or float, optional
            Match each row to the nearest object within this angle, as in "2arcsec". A number is in
            arcseconds. A table without ids or file names is matched within 2 arcseconds by default.
        value : str, optional
            Give every row this label, instead of reading labels from a column.
        id_column : str, optional
            The table's column of ids. By default this and the following are found by their usual names.
        file_column : str, optional
            The column of image file names.
        label_column : str, optional
            The column of labels.
        ra_column : str, optional
            The column of right ascensions.
        dec_column : str, optional
            The column of declinations.

        Returns
        -------
        LabelResult
            How many rows matched and how many labels changed, with the rows that matched no object.

        Examples
        --------
        >>> import polars as pl
        >>> table = pl.DataFrame({"id": ["lens/000", "lens/999"], "label": ["spiral", "lens"]})
        >>> result = skyembed.open("demo.store").label(table)
        >>> result.matched, result.changed
        (1, 1)
        >>> result.unmatched["id"].to_list()
        ['lens/999']
        """
        requested = ColumnNames(id_column, file_column, label_column, ra_column, dec_column)
        return label_from(self._root, table, requested, match, value)

    def relocate(
        self, path: str | os.PathLike[str], *, catalog: str | os.PathLike[str] | None = None
    ) -> dict[str, Any]:
        """Tell the store where its images have moved to.

        A sample of the files is checked first. Nothing is embedded again.

        Parameters
        ----------
        path : str or path
            The folder that now holds the images. If they are all in one file, it may be that file.
        catalog : str or path, optional
            Where the catalogue is now. It need not be given if it moved together with the images.

        Returns
        -------
        dict
            The store's updated record of its source, in which ``path`` says where the images are.

        Examples
        --------
        This copies the demo's images to a new folder, and points the store at the copy.

        >>> import os, shutil
        >>> store = skyembed.open("demo.store")
        >>> folder = shutil.copytree(store.info()["source"]["root"], "cutouts")
        >>> source = store.relocate(folder)
        >>> os.path.basename(source["path"])
        'cutouts'
        """
        return relocate(self._root, os.fspath(path), None if catalog is None else os.fspath(catalog))

    def _objects_with_states(self, features: str | None) -> pl.DataFrame:
        """Return every object, with its `state` in a feature set and the `reason` for a failure."""
        states = open_features(self._root, features).records().select("state", "reason")
        table = pl.concat([self.objects(), states], how="horizontal_extend")
        return table.with_columns(pl.col("state").fill_null(PENDING))

    def _objects_with_vectors(self, features: str | None, exported_names: dict[str, str]) -> pl.DataFrame:
        """Return the objects that have vectors. `exported_names` maps each feature column to its new name."""
        feature_set = open_features(self._root, features)
        rows, vectors = feature_set.read(list(exported_names))
        objects = self.objects()
        feature_set.check_coverage(len(rows), len(objects))
        columns = split_columns(vectors, {name: feature_set.widths[name] for name in exported_names})
        return objects[rows].with_columns(
            pl.Series(exported_names[name], values) for name, values in columns.items()
        )


def open(path: Location | None = None) -> Store:
    """Open an existing store, to inspect, label or export it.

    Parameters
    ----------
    path : str or path, optional
        The store's folder or URL. By default it is the one in ``SKYEMBED_STORE``, or else the only
        ``*.store`` in the working folder.

    Returns
    -------
    Store
        The open store. It can be passed wherever a store's path is wanted.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> store = skyembed.open("demo.store")
    >>> list(store.info()["features"])
    ['dinov2-small']
    """
    return Store(path)
