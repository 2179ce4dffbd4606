"""`open` and `Store`: the Python interface to an existing store."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from store.disk.layout import locate_store
from store.disk.meanings import meaning
from store.disk.tables import check_out, write_table
from store.features.measured_objects import MeasuredObjects
from store.features.search_vector import SEARCH
from store.features.shards import PENDING
from store.features.spec import split_columns
from store.features.stored import default_feature_name, open_features
from store.indexes.index import refresh_index
from store.messages.errors import UserError
from store.messages.notebook import as_html
from store.objects.catalogs.columns import ColumnNames
from store.objects.labels import LabelChanges, with_labels
from store.objects.table import read_objects
from store.operations.health import find_damage, summarise
from store.operations.housekeeping.dropping import drop_catalog, drop_features, drop_head
from store.operations.housekeeping.merging import merge_stores
from store.operations.housekeeping.splits import list_splits, take_splits
from store.operations.labels.consensus import ConsensusResult, combine_grades, consensus_descriptions
from store.operations.labels.graders import Graders
from store.operations.labels.history import list_edits, rename_class, undo_edit
from store.operations.labels.labelling import LabelResult, label_from
from store.operations.outputs import guard_output
from store.operations.provenance import store_provenance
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
            ``objects``, the number of ``labels`` in each class, the number of grades from each of the
            ``graders``, the names of its ``heads``, the number of ``marks`` for each question, and the jobs
            that are ``running``. Under ``features``, each feature set
            has its recipe, its columns, and the numbers of rows that are done, failed and pending.
            ``disk`` has the bytes in each part of the store, largest first.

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
            The feature set, which need not be named if the store has only one or a default.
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
            other catalogue columns, and then any measurements of ``embed run --measure``. A value that is not
            known is null.

        Examples
        --------
        >>> objects = skyembed.open("demo.store").objects()
        >>> objects.filter(label="lens")["id"].head(2).to_list()
        ['lens/000', 'lens/001']
        """
        return self._objects(None)

    def embeddings(
        self, *, features: str | None = None, columns: Sequence[str] | None = None
    ) -> tuple[list[str], np.ndarray]:
        """Return the stored vectors as a matrix, with the ids of their objects.

        Objects that have no vector are left out, with a warning.

        Parameters
        ----------
        features : str, optional
            The feature set, which need not be named if the store has only one or a default.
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
        """Write the objects with their labels and measurements to a table, with their vectors if asked.

        With `embeddings` or `columns`, only the objects that have vectors are written. Otherwise all are. If
        the store has one feature set, or one is named, each row then has its ``state`` (done, failed or
        pending) and the ``reason`` for a failure. If any image is now read differently than when it was
        embedded, the column ``outdated`` says which.

        Parameters
        ----------
        out : str or path
            The file to write. Its extension chooses the format: .csv, .parquet, .fits, .ecsv or .vot.
        features : str, optional
            The feature set, which need not be named if the store has only one or a default.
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
        guard_output(out, self._root)
        exported_names = {SEARCH: "embedding"} if embeddings else {}
        exported_names |= {name: name for name in split_commas(columns) or ()}
        if exported_names:
            table = self._objects_with_vectors(features, exported_names)
        elif features or default_feature_name(self._root):
            table = self._objects_with_states(features)
        else:
            table = self.objects()
        vectors = {name: meaning(f"The backbone's features {name}") for name in split_commas(columns) or ()}
        name = features or default_feature_name(self._root)
        provenance = store_provenance(
            self._root, {name: open_features(self._root, name).spec} if name else {}
        )
        write_table(table, out, MeasuredObjects(self._root, features).descriptions() | vectors, provenance)
        return table

    def label(
        self,
        table: Any,
        *,
        match: str | float | None = None,
        value: str | None = None,
        grader: str | None = None,
        grader_column: str | None = None,
        train_only: bool = False,
        id_column: str | None = None,
        file_column: str | None = None,
        label_column: str | None = None,
        ra_column: str | None = None,
        dec_column: str | None = None,
    ) -> LabelResult:
        """Add or correct labels from a table, without embedding again.

        Rows are matched to objects by id or file name, or else by position. An object's most recent label is
        the one that counts, and a blank label changes nothing. A table that gives one object two different
        labels is refused. The table's further columns are added to the objects, except those that the store
        has from a catalogue.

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
        grader : str, optional
            Keep the labels as this person's grades, beside those of others. `consensus` makes labels of them.
        grader_column : str, optional
            The column that says whose grade each row is, for one long table of several graders.
        train_only : bool, default False
            Never validate or test on these objects. Use it for candidates that a head has ranked.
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
        graders = Graders(grader, grader_column)
        return label_from(self._root, table, requested, match, value, graders, train_only=train_only)

    def consensus(
        self,
        *,
        order: str | Sequence[str] | None = None,
        classes: str | Mapping[str, str] | None = None,
        out: Location | None = None,
        dry_run: bool = False,
    ) -> ConsensusResult:
        """Combine the graders' grades into one label for each object, and measure how well they agree.

        The labels are written as one edit, which `undo` takes back. A label that was set after an object's
        last grade stays, so a dispute can be settled by hand.

        Parameters
        ----------
        order : str or list of str, optional
            The grades from best to worst, as in "A,B,C,D". The consensus is then the median, rounded towards
            the worse. Without an order it is the commonest grade, and a tie gives no label.
        classes : str or dict, optional
            The class that each grade stands for, as in "A=lens,B=lens,D=other". A consensus that is not
            named gives no label. By default each grade is a class of its own.
        out : str or path, optional
            Also write the result's table to this file: .csv, .parquet, .fits, .ecsv or .vot.
        dry_run : bool, default False
            Change no label.

        Returns
        -------
        ConsensusResult
            Each object's consensus, the disputed objects, and the agreement between the graders.

        Examples
        --------
        >>> import polars as pl
        >>> store = skyembed.open("demo.store")
        >>> grades = pl.DataFrame({"id": "unlabelled_000", "who": [1, 2, 3], "label": ["A", "B", "D"]})
        >>> _ = store.label(grades, grader_column="who")
        >>> store.consensus(order="A,B,C,D").table.select("label", "disputed").row(0)
        ('B', True)
        """
        check_out(out)
        guard_output(out, self._root)
        result = combine_grades(self._root, split_commas(order), classes, dry_run=dry_run)
        if out is not None:
            write_table(result.table, out, consensus_descriptions(result.table))
        return result

    def history(self) -> list[dict[str, Any]]:
        """List the edits of the store's labels.

        Returns
        -------
        list of dict
            For each edit, oldest first: its number (``edit``), its ``time``, its ``origin``, and how many
            labels it ``added``, ``replaced`` and ``removed``.

        Examples
        --------
        >>> first = skyembed.open("demo.store").history()[0]
        >>> first["edit"], first["origin"], first["added"]
        (1, 'dataset', 300)
        """
        return list_edits(self._root)

    def undo(self, edit: int) -> LabelChanges:
        """Take back one edit of the labels.

        Each of the edit's objects gets the label that it had before, unless it has been relabelled since.
        The undo is an edit too, so it can be taken back in turn.

        Parameters
        ----------
        edit : int
            The edit's number, as `history` gives it.

        Returns
        -------
        LabelChanges
            How many labels the undo added, replaced and removed, and its own number.

        Examples
        --------
        >>> store = skyembed.open("demo.store")
        >>> edit = store.rename_class("lens", "ring")["edit"]
        >>> store.undo(edit).replaced
        100
        >>> store.info()["labels"]["lens"]
        100
        """
        return undo_edit(self._root, edit)

    def rename_class(self, old: str, new: str, *, dry_run: bool = False) -> dict[str, Any]:
        """Rename a class, or merge it into another.

        Objects that the dataset later lists under the old name get the new one. Heads are not changed, so
        they predict the old name until they are fitted again.

        Parameters
        ----------
        old : str
            The class's present name.
        new : str
            Its new name. If another class has that name, the two become one.
        dry_run : bool, default False
            Change nothing, and only return what would be affected.

        Returns
        -------
        dict
            The ``old`` and the ``new`` name, the number of ``objects`` that are relabelled, whether two
            classes are ``merged``, the ``heads`` that know the old name, and the ``edit`` for `undo`.

        Examples
        --------
        >>> store = skyembed.open("demo.store")
        >>> store.rename_class("elliptical", "smooth")["objects"]
        100
        >>> list(store.info()["labels"])
        ['lens', 'smooth', 'spiral']
        """
        return rename_class(self._root, old, new, dry_run=dry_run)

    def splits(self, out: Location | None = None, *, group_column: str | None = None) -> pl.DataFrame:
        """Return the side that each object has in each split.

        Parameters
        ----------
        out : str or path, optional
            Also write the table to this file: .csv, .parquet, .fits, .ecsv or .vot.
        group_column : str, optional
            Return the splits of the fits that had this `group_column`, and not the usual ones.

        Returns
        -------
        polars.DataFrame
            The ``id``, the number of the ``split`` counting from 0, and the ``side``: train, val or test.

        Examples
        --------
        >>> _ = skyembed.fit("knn", store="demo.store", columns="12.core", splits=1)
        >>> skyembed.open("demo.store").splits().filter(side="test").height
        45
        """
        check_out(out)
        guard_output(out, self._root)
        table = list_splits(self._root, group_column)
        if out is not None:
            write_table(table, out)
        return table

    def import_splits(
        self,
        table: Any,
        *,
        id_column: str | None = None,
        group_column: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Put objects on the sides that a table gives, for all later fits.

        Objects that the table leaves out are assigned as usual when a fit needs them.

        Parameters
        ----------
        table : str, path or table
            A table such as `splits` gives. For a single split, ids and a column ``split`` or ``side`` that
            holds train, val or test are enough.
        id_column : str, optional
            The table's column of ids. By default it is found by its usual names.
        group_column : str, optional
            Set the splits of the fits that have this `group_column`, and not the usual ones.
        force : bool, default False
            Move objects that are already on another side. Without it, such a table is refused.
        dry_run : bool, default False
            Change nothing, and only return what would be affected.

        Returns
        -------
        dict
            The number of ``splits`` in the table; how many sides were ``added``, ``moved`` and ``unchanged``;
            the number of ``unmatched`` ids; and the ``heads`` that were tested on sides that have moved.

        Examples
        --------
        >>> import polars as pl
        >>> table = pl.DataFrame({"id": ["lens/000", "lens/001"], "split": ["test", "train"]})
        >>> skyembed.open("demo.store").import_splits(table)["added"]
        2
        """
        return take_splits(self._root, table, id_column, group_column, force=force, dry_run=dry_run)

    def merge(self, other: Location, *, prefix: str | None = None, dry_run: bool = False) -> dict[str, Any]:
        """Copy another store's objects, vectors, labels, marks and splits into this one.

        Objects of the same id are one object, and are refused if their images differ. Where the stores
        disagree, this one's label stays, unless the other's is a correction of it. Heads are not copied.

        Parameters
        ----------
        other : str or path
            The store to copy from, which is not changed.
        prefix : str, optional
            Put this before each of the other store's ids, to keep apart different objects of the same id.
        dry_run : bool, default False
            Change nothing, and only return what would be affected.

        Returns
        -------
        dict
            The numbers of new ``objects``, of ``vectors`` for each feature set, of ``labels_added`` and
            ``labels_replaced``, of ``grades``, of ``marks`` and of ``sides``; the ids whose labels are in
            ``conflicts``; and the ``edit`` by which `undo` takes the labels back.

        Examples
        --------
        This brings back a correction that a colleague made in a copy of the store.

        >>> import shutil
        >>> import polars as pl
        >>> copy = skyembed.open(shutil.copytree("demo.store", "colleague"))
        >>> _ = copy.label(pl.DataFrame({"id": ["lens/000"], "label": ["spiral"]}))
        >>> skyembed.open("demo.store").merge(copy)["labels_replaced"]
        1
        """
        return merge_stores(self._root, locate_store(other), prefix or "", dry_run=dry_run)

    def drop(
        self,
        *,
        features: str | None = None,
        head: str | None = None,
        catalog: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Delete a feature set or a head, or forget the catalogue. No label or object is ever deleted.

        Parameters
        ----------
        features : str, optional
            The feature set to delete, with its index.
        head : str, optional
            The head to delete.
        catalog : bool, default False
            Stop reading the catalogue. Its values and labels stay, and `embed` then takes all the images.
        force : bool, default False
            Delete a feature set that a head needs, or a head whose backbone made a feature set.
        dry_run : bool, default False
            Change nothing, and only return what would be affected.

        Returns
        -------
        dict
            What was ``dropped`` (features, head or catalog), its ``name``, the ``bytes`` that it took, and
            the ``orphans``, which are the heads or feature sets that depended on it.

        Examples
        --------
        >>> _ = skyembed.fit("knn", store="demo.store", columns="12.core", splits=1)
        >>> store = skyembed.open("demo.store")
        >>> store.drop(features="dinov2-small", dry_run=True)["orphans"]
        ['knn']
        >>> store.drop(head="knn")["name"]
        'knn'
        """
        if [features is not None, head is not None, catalog].count(True) != 1:
            raise UserError("Say what to drop with one of --features NAME, --head NAME or --catalog.")
        if features is not None:
            return drop_features(self._root, features, force=force, dry_run=dry_run)
        if head is not None:
            return drop_head(self._root, head, force=force, dry_run=dry_run)
        return drop_catalog(self._root, dry_run=dry_run)

    def relocate(
        self, path: str | os.PathLike[str], *, catalog: str | os.PathLike[str] | None = None
    ) -> dict[str, Any]:
        """Tell the store where its images have moved to.

        The pixels of a sample of the images are checked first. Nothing is embedded again.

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

    def _objects(self, features: str | None) -> pl.DataFrame:
        """Return every object with its label, preferring the measurements of the feature set named."""
        return with_labels(self._root, MeasuredObjects(self._root, features).read())

    def _objects_with_states(self, features: str | None) -> pl.DataFrame:
        """Return every object, with its `state` in a feature set and the `reason` for a failure."""
        states = open_features(self._root, features).records().select("state", "reason", "outdated")
        if not states["outdated"].any():
            states = states.drop("outdated")
        table = pl.concat([self._objects(features), states], how="horizontal_extend")
        return table.with_columns(pl.col("state").fill_null(PENDING))

    def _objects_with_vectors(self, features: str | None, exported_names: dict[str, str]) -> pl.DataFrame:
        """Return the objects that have vectors. `exported_names` maps each feature column to its new name."""
        feature_set = open_features(self._root, features)
        rows, vectors = feature_set.read(list(exported_names))
        objects = self._objects(features)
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
