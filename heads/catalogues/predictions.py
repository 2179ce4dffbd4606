"""Writing a head's predictions: as a table that explains itself, for the CDS, or as a contact sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from upath import UPath

from embedder.images.contact_sheet import check_sheet_size, is_sheet
from embedder.sources.options import SourceOptions, column_names
from heads.catalogues.columns import prediction_descriptions
from heads.catalogues.provenance import head_provenance
from heads.data.matching import source_of_vectors
from heads.predictors.classifier import Classifier
from heads.saved.head import Head
from store.disk.cds import write_cds
from store.disk.column_forms import Descriptions
from store.disk.layout import as_path
from store.disk.tables import creator, write_table
from store.features.measured_objects import MeasuredObjects
from store.features.stored import open_features
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.catalogs.catalog import read_catalog
from store.objects.descriptions import descriptions_of_kept
from store.objects.table import find_column
from store.operations.outputs import guard_output
from store.options.types import Location

__all__ = ["PredictionFiles"]


@dataclass(frozen=True)
class PredictionFiles:
    """The files that `predict` is asked to write.

    Attributes
    ----------
    head : Head
        The head, with any prior that was asked for.
    folder : UPath
        Where the head is saved.
    root : UPath or None
        The store that is predicted for, or None if it is a `dataset`.
    dataset : object
        The images that are predicted for, or None if it is a store.
    options : SourceOptions
        How the `dataset` is read.
    out, readme : str or path or None
        The table or the contact sheet, and the CDS ReadMe.
    """

    head: Head
    folder: UPath
    root: UPath | None
    dataset: Any
    options: SourceOptions
    out: Location | None
    readme: Location | None

    def check(self, top: int | None, store: Location | None) -> None:
        """Refuse, before anything is predicted, files that cannot or must not be written."""
        paths = [self.out]
        if self.readme is not None:
            if self.out is None or is_sheet(self.out):
                raise UserError(
                    "--readme describes a table. Name that with --out, as in --out catalogue.fits."
                )
            paths += [self.readme, self._cds_data]
            if as_path(self.readme).is_dir() or len({as_path(path or "").absolute() for path in paths}) < 3:
                raise UserError("Give --readme a file of its own, as in --readme ReadMe.")
        for path in paths:
            guard_output(
                path,
                self.root,
                self.dataset,
                store,
                self.folder.parent.parent,
                catalog=self.options["catalog"],
            )
        if is_sheet(self.out):
            check_sheet_size(top or 0)

    def write(self, table: pl.DataFrame, keep: Sequence[str], command: str) -> None:
        """Write the table, which `command` has made with the catalogue's columns in `keep`."""
        assert self.out is not None
        catalog = self._catalog_descriptions(keep)
        kept = [
            find_column(name, list(catalog)) or name for name in (*keep, *self.head.target.catalog_columns)
        ]
        descriptions = descriptions_of_kept(catalog, kept, table.columns)
        own = prediction_descriptions(self.head, catalog)
        descriptions = own | descriptions | ({"split": own["split"]} if "split" in table else {})
        provenance = creator() | head_provenance(self.head, self.folder, command)
        write_table(table, self.out, descriptions, provenance)
        if self.readme is not None:
            write_cds(table, self._cds_data, as_path(self.readme), descriptions, provenance)
            log.info(
                "Wrote %s and %s for the CDS. Fill in the title and authors.", self.readme, self._cds_data
            )

    def draw(self, table: pl.DataFrame, sort: str | None, top: int | None) -> None:
        """Draw the first rows of the table, each with its prediction and its value in the `sort` column."""
        from embedder.sources.dataset import open_dataset
        from embedder.sources.stored import stored_dataset
        from heads.catalogues.sheets import DEFAULT_TILES, draw_objects

        assert self.out is not None
        shown = table.head(top or DEFAULT_TILES)
        if len(shown) < len(table):
            log.info("Drawing the first %d objects. --sort and --top choose others.", len(shown))
        name, spec = next(iter(self.head.specs.items()))
        if self.root is None:
            images = open_dataset(self.dataset, self.options, spec.recipe.rendering)
        else:
            images = stored_dataset(source_of_vectors(self.root, spec, name) or open_features(self.root))
        draw_objects(
            images, shown["id"].to_list(), (self._caption(row, sort) for row in shown.to_dicts()), self.out
        )

    @property
    def _cds_data(self) -> UPath:
        """The file of fixed-width columns, which lies beside the ReadMe and is named after the table."""
        return as_path(self.readme or "").with_name(f"{'_'.join(as_path(self.out or '').stem.split())}.dat")

    def _catalog_descriptions(self, keep: Sequence[str]) -> Descriptions:
        """Return the units and descriptions of the catalogue's columns, and of the measurements."""
        name, spec = next(iter(self.head.specs.items()))
        if self.root is not None:
            return MeasuredObjects(self.root, name).descriptions()
        measured = spec.measuring.descriptions if spec.measuring else {}
        if self.options["catalog"] is None or not keep:
            return measured
        return read_catalog(self.options["catalog"], column_names(self.options)).descriptions | measured

    def _caption(self, row: dict[str, Any], sort: str | None) -> str:
        predictor = self.head.predictor
        is_classifier = isinstance(predictor, Classifier)
        column = sort or ("confidence" if is_classifier else predictor.output_columns[0])
        value = format(row[column], ".3g") if isinstance(row[column], float) else row[column]
        notes = ["rejected"] if row["rejected"] else []
        if row.get("label"):
            notes.append(f"labelled {row['label']}")
        if is_classifier and row["prediction"] != row.get("label"):
            notes.append(f"called {row['prediction']}")
        return f"{value} {column}\n{', '.join(notes)}".rstrip()
