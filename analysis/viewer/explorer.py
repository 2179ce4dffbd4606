"""The viewer's state, and the answers that it gives to the page's requests."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from analysis.diagnostics.examined_head import heads_latest_first
from analysis.search.projection import PALETTE
from analysis.viewer.learning import Learner, StoreMap
from analysis.viewer.objects import Objects
from analysis.viewer.pictures import Pictures
from analysis.viewer.searches import Searcher
from analysis.viewer.tasks import Tasks
from analysis.viewer.views import MOST_IDS, View, Views
from embedder.models.names import Weights
from heads.catalogues.columns import prediction_descriptions
from heads.catalogues.provenance import head_provenance
from heads.predictors.classifier import Classifier
from store.disk.column_forms import Descriptions, Provenance
from store.disk.meanings import meaning
from store.features.measured_objects import MeasuredObjects
from store.features.stored import FeatureSet
from store.messages.errors import UserError
from store.objects.descriptions import descriptions_of_kept
from store.objects.labels import ASKED, class_counts, label_rows, read_grades, unify_spelling
from store.objects.marks import mark_rows
from store.operations.provenance import store_provenance

__all__ = ["Edit", "Explorer"]

_TILE_COLUMNS = ("id", "label", "mark", "prediction", "confidence", "rejected")


class Change(BaseModel, extra="forbid"):
    """A new label or mark for one object.

    Attributes
    ----------
    id : str
        The object.
    value : str or bool or None
        Text for a label, or true or false for a mark. None removes either.
    expected : str or bool or None
        In an undo, the value that the object must still have to be changed.
    """

    id: str
    value: str | bool | None
    expected: str | bool | None = None


class Edit(BaseModel, extra="forbid"):
    """A request to change labels or marks: either a list of `changes`, or one `value` for a whole `view`.

    Attributes
    ----------
    changes : list of Change
        The changes, object by object.
    view : str or None
        The key of a view, all of whose objects are changed.
    asked : bool
        Whether a model picked the list in which the objects were shown. See `View.asked`.
    value : str or bool or None
        The new value for the objects of the `view`.
    undo : bool
        Whether each change applies only if its object still has the `expected` value.
    """

    changes: list[Change] = Field([], max_length=MOST_IDS)
    view: str | None = None
    asked: bool = False
    value: str | bool | None = None
    undo: bool = False


class Explorer:
    """The state of one viewer, which all browser tabs share. Its methods return the replies as JSON data."""

    def __init__(
        self, features: FeatureSet, question: str, grader: str | None, backbone: Weights, device: str
    ) -> None:
        self.features = features
        self._question = question
        self._grader = grader
        self._grade_names = list(class_counts(read_grades(features.root)["label"])) if grader else []
        self.objects = Objects(features, question, grader)
        self.views = Views(self.objects)
        self.pictures = Pictures(features, self.objects)
        self.tasks = Tasks()
        self.searcher = Searcher(features, self.objects, backbone, device)
        self.learner = Learner(features, self.objects, question, backbone, device)

    def heads(self) -> list[str]:
        """Return the names of the store's heads, newest first."""
        return [head["name"] for head in heads_latest_first(self.features.root)]

    def state(self) -> dict[str, Any]:
        """Return everything that the page's controls are built from."""
        # The tasks are read first, so that the results of any task that is reported as done are included.
        tasks = dict(self.tasks.states)
        objects = self.objects
        examined = self.learner.examined
        head = None
        classes = []
        if examined is not None:
            head = {"name": examined.folder.name, "fitted": examined.head.card["fitted"]}
            if isinstance(examined.head.predictor, Classifier):
                classes = examined.head.predictor.classes
        marks = objects.marks.counts()
        return {
            "store": self.features.root.name,
            "features": self.features.name,
            "objects": len(objects.ids),
            "question": self._question,
            "grader": self._grader,
            "grade_names": self._grade_names,
            "labels": list(objects.labels.counts().items()),
            "marks": {"yes": marks.get(True, 0), "no": marks.get(False, 0)},
            "edits": objects.labels.version + objects.marks.version,
            "head": head,
            "stale": self.learner.staleness,
            "classes": classes,
            "scores": [name for name, column in objects.scores().items() if column.count()],
            "numbers": [
                name
                for name, column in objects.columns().items()
                if column.dtype.is_numeric() and column.count()
            ],
            "tasks": tasks,
            "palette": PALETTE,
        }

    def page(self, view_key: str, start: int, count: int) -> dict[str, Any]:
        """Return `count` of a view's objects from the index `start`, and the view's `total` length."""
        view = self.views[view_key]
        columns = list(dict.fromkeys([*_TILE_COLUMNS, view.sort or "id"]))
        if view.sort == "label_doubt":
            columns.append("suggested")
        return {
            "view": view_key,
            "asked": view.asked,
            "total": len(view.rows),
            "objects": self.objects.records(view.rows[start : start + count], columns),
        }

    def details(self, object_id: str) -> dict[str, Any]:
        """Return an object's computed `scores`, and its other `values`."""
        [values] = self.objects.records(self.objects.require_rows([object_id]))
        scores = {name: values.pop(name, None) for name in self.objects.scores()}
        return {"values": values, "scores": scores}

    def neighbours(self, object_id: str, count: int) -> list[dict[str, Any]]:
        """Return the `id`, `label` and `distance` of an object's nearest neighbours."""
        [row] = self.objects.require_rows([object_id])
        rows, distances = self.searcher.neighbours(row, count)
        records = self.objects.records(rows, ["id", "label"])
        return [
            record | {"distance": distance}
            for record, distance in zip(records, distances.tolist(), strict=True)
        ]

    def map(self) -> dict[str, Any]:
        """Return the ids and coordinates of the map's points, and the `total` that they were sampled from."""
        drawn = self._drawn_map()
        x, y = drawn.points.T.astype(float).round(5).tolist()
        return {"ids": self.objects.ids.gather(drawn.rows).to_list(), "x": x, "y": y, "total": drawn.total}

    def map_colours(self, column: str, view_key: str) -> dict[str, Any]:
        """Return each map point's value in a column, and whether the point is `inside` a view."""
        rows = self._drawn_map().rows
        values = [record.get(column) for record in self.objects.records(rows, ["id", column])]
        inside = np.isin(rows, self.views[view_key].rows, kind="table")
        return {"values": values, "inside": inside.astype(int).tolist()}

    def describe_download(self) -> tuple[Descriptions, Provenance]:
        """Return the descriptions of all the viewer's columns, and where they come from."""
        features = self.features
        catalog = MeasuredObjects(features.root, features.name).descriptions()
        described = descriptions_of_kept(catalog, self.objects.catalogue.columns, self.objects.columns())
        described["label_doubt"] = meaning(
            "The probability of another class than the label", "stat.probability"
        )
        described["suggested"] = meaning(
            "The likeliest class, by a model that has not seen the label", "src.class"
        )
        examined = self.learner.examined
        if examined is None:
            return described, store_provenance(features.root, {features.name: features.spec})
        described = prediction_descriptions(examined.head, catalog) | described
        return described, head_provenance(examined.head, examined.folder, "analyze serve")

    def edit(self, column: str, edit: Edit) -> list[dict[str, Any]]:
        """Save an edit of the column "label" or "mark", and return what changed, with the values `before`."""
        view = self.views[edit.view] if edit.view else None
        changes = self._checked_changes(edit, view, str if column == "label" else bool)
        if column == "mark":
            return self.objects.marks.change(changes, mark_rows).to_dicts()
        known_classes = pl.Series([*self._grade_names, *self.objects.labels.counts()], dtype=pl.String)
        changes = changes.with_columns(unify_spelling(changes["value"], known_classes))
        origin = ASKED if edit.asked or (view and view.asked) else "viewer"
        return self.objects.labels.change(
            changes, partial(label_rows, origin=origin, grader=self._grader)
        ).to_dicts()

    def _checked_changes(self, edit: Edit, view: View | None, value_type: type) -> pl.DataFrame:
        """Return an edit as a table of `id` and `value`, and for an undo also `expected`."""
        if view is None:
            changes = [(change.id, change.value, change.expected) for change in edit.changes]
        elif len(view.rows) > MOST_IDS:
            raise UserError(f"At most {MOST_IDS:,} objects can be changed at once. Narrow the list.")
        else:
            changes = [(object_id, edit.value, None) for object_id in self.objects.ids.gather(view.rows)]
        allowed = (value_type, type(None))
        for _, value, expected in changes:
            if not (isinstance(value, allowed) and isinstance(expected, allowed)):
                raise UserError("A label is text, and a mark is true or false.")
        table = pl.DataFrame(changes, {"id": str, "value": value_type, "expected": value_type}, orient="row")
        table = table.unique("id", keep="last", maintain_order=True)
        self.objects.require_rows(table["id"].to_list())
        return table if edit.undo else table.drop("expected")

    def _drawn_map(self) -> StoreMap:
        if self.learner.map is None:
            raise UserError("The map has not been drawn yet.")
        return self.learner.map
