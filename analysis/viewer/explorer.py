"""A store as the page sees it."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from analysis.diagnostics.examined_head import latest_first
from analysis.search.projection import PALETTE
from analysis.viewer.finding import Finder
from analysis.viewer.learning import Learner
from analysis.viewer.objects import Objects
from analysis.viewer.pictures import Pictures
from analysis.viewer.tasks import Tasks
from analysis.viewer.views import MOST_IDS, Views
from embedder.models.names import Weights
from heads.predictors.classifier import Classifier
from store.features.stored import FeatureSet
from store.messages.errors import UserError
from store.objects.labels import ASKED, label_rows, unify_spelling
from store.objects.marks import mark_rows

__all__ = ["Edit", "Explorer"]

_ON_TILES = ("id", "label", "mark", "prediction", "confidence", "rejected")


class Change(BaseModel, extra="forbid"):
    """A label is text, and a mark is true or false. None takes either away."""

    id: str
    value: str | bool | None
    expected: str | bool | None = None


class Edit(BaseModel, extra="forbid"):
    """`changes`, or one `value` for all of a `view`. An `undo` needs `expected` to hold.

    `asked` is that of the list in which the objects were shown.
    """

    changes: list[Change] = Field([], max_length=MOST_IDS)
    view: str | None = None
    asked: bool = False
    value: str | bool | None = None
    undo: bool = False


class Explorer:
    """What all tabs share."""

    def __init__(self, features: FeatureSet, question: str, backbone: Weights, device: str) -> None:
        self.features, self._question = features, question
        self.objects = objects = Objects(features, question)
        self.views, self.pictures, self.tasks = Views(objects), Pictures(features, objects), Tasks()
        self.finder = Finder(features, objects, backbone, device)
        self.learner = Learner(features, objects, question, backbone, device)

    def heads(self) -> list[str]:
        """The store's, the latest first."""
        return [head["name"] for head in latest_first(self.features.root)]

    def state(self) -> dict[str, Any]:
        """What the page's controls are made from."""
        tasks, objects, subject = dict(self.tasks.states), self.objects, self.learner.subject
        predictor, marks = subject and subject.head.predictor, objects.marks.counts()
        scores = objects.scores()
        return {
            "store": self.features.root.name,
            "features": self.features.name,
            "objects": len(objects.ids),
            "question": self._question,
            "labels": list(objects.labels.counts().items()),
            "marks": {"yes": marks.get(True, 0), "no": marks.get(False, 0)},
            "edits": objects.labels.version + objects.marks.version,
            "head": subject and {"name": subject.folder.name, "fitted": subject.head.card["fitted"]},
            "classes": predictor.classes if isinstance(predictor, Classifier) else [],
            "scores": [name for name, column in scores.items() if column.count()],
            "numbers": [
                n for n, column in objects.columns().items() if column.dtype.is_numeric() and column.count()
            ],
            "tasks": tasks,
            "palette": PALETTE,
        }

    def page(self, key: str, start: int, count: int) -> dict[str, Any]:
        """A stretch of a view's `objects`, and its `total`."""
        view = self.views[key]
        names = list(dict.fromkeys([*_ON_TILES, view.sort or "id"]))
        return {
            "view": key,
            "asked": view.asked,
            "total": len(view.rows),
            "objects": self.objects.records(view.rows[start : start + count], names),
        }

    def details(self, name: str) -> dict[str, Any]:
        """An object's `values`, of which some are `scores`."""
        [values] = self.objects.records(self.objects.rows([name]))
        scores = {key: values.pop(key, None) for key in self.objects.scores()}
        return {"values": values, "scores": scores}

    def neighbours(self, name: str, count: int) -> list[dict[str, Any]]:
        """The nearest, each with its `distance`."""
        rows, distances = self.finder.neighbours(self.objects.rows([name])[0], count)
        found = self.objects.records(rows, ["id", "label"])
        return [one | {"distance": distance} for one, distance in zip(found, distances.tolist(), strict=True)]

    def map(self) -> dict[str, Any]:
        """The `ids` and places of the sample, and the `total` that it was drawn from."""
        rows, points, total = self._map()
        x, y = points.T.astype(float).round(5).tolist()
        return {"ids": self.objects.ids.gather(rows).to_list(), "x": x, "y": y, "total": total}

    def map_colours(self, column: str, key: str) -> dict[str, Any]:
        """For each point, its value in a column, and whether it is `inside` a view."""
        rows = self._map()[0]
        values = [one.get(column) for one in self.objects.records(rows, ["id", column])]
        return {
            "values": values,
            "inside": np.isin(rows, self.views[key].rows, kind="table").astype(int).tolist(),
        }

    def edit(self, column: str, edit: Edit) -> list[dict[str, Any]]:
        """Save labels or marks. Returns those that were news, with what they were `before`."""
        view, kind = self.views[edit.view] if edit.view else None, str if column == "label" else bool
        changes = [(change.id, change.value, change.expected) for change in edit.changes]
        if view:
            if len(view.rows) > MOST_IDS:
                raise UserError(f"At most {MOST_IDS:,} objects can be changed at once. Narrow the list.")
            changes = [(name, edit.value, None) for name in self.objects.ids.gather(view.rows)]
        if not all(isinstance(value, kind | None) for change in changes for value in change[1:]):
            raise UserError("A label is text, and a mark is true or false.")
        table = pl.DataFrame(changes, {"id": str, "value": kind, "expected": kind}, orient="row")
        table = table.unique("id", keep="last", maintain_order=True).drop(["expected"] * (not edit.undo))
        self.objects.rows(table["id"].to_list())
        if column == "mark":
            return self.objects.marks.change(table, mark_rows).to_dicts()
        known = pl.Series(list(self.objects.labels.counts()), dtype=pl.String)
        table = table.with_columns(unify_spelling(table["value"], known))
        origin = ASKED if edit.asked or (view and view.asked) else "viewer"
        return self.objects.labels.change(table, partial(label_rows, origin=origin)).to_dicts()

    def _map(self) -> tuple[np.ndarray, np.ndarray, int]:
        if self.learner.map is None:
            raise UserError("The map has not been drawn yet.")
        return self.learner.map
