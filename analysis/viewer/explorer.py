"""The viewer's state, and the answers that it gives to the page's requests."""

import hashlib
import json
from typing import Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import heads_latest_first
from analysis.viewer.discovering import Discoverer, StoreMap
from analysis.viewer.editing import Editor
from analysis.viewer.learning import Learner
from analysis.viewer.objects import Objects
from analysis.viewer.pictures import Pictures
from analysis.viewer.samp_link import SampLink
from analysis.viewer.searches import Searcher
from analysis.viewer.selections import Selections
from analysis.viewer.tasks import Tasks
from analysis.viewer.views import PROPOSAL, Query, Views
from embedder.models.names import Weights
from heads.catalogues.columns import prediction_descriptions
from heads.catalogues.provenance import head_provenance
from store.disk.column_forms import Descriptions, Provenance
from store.disk.figures import PALETTE
from store.disk.layout import read_manifest
from store.disk.meanings import meaning
from store.disk.tables import tidy_positions
from store.features.measured_objects import MeasuredObjects
from store.features.stored import FeatureSet
from store.messages.errors import UserError
from store.objects.descriptions import descriptions_of_kept
from store.operations.provenance import store_provenance

__all__ = ["Explorer"]

_TILE_COLUMNS = ("id", "label", "mark", "prediction", "confidence", "rejected", "split")
# The page is given a list of up to this length whole, so that it can edit all of it without the server.
_LONGEST_LIST_SENT = 5000

# The description and the UCD of each computed column that only the viewer has.
_MEANINGS = {
    "label_doubt": ("The probability of another class than the label", "stat.probability"),
    "suggested": ("The likeliest class, by a model that has not seen the label", "src.class"),
    "cluster_found": ("Number of the object's cluster of look-alikes", "meta.code.member"),
    PROPOSAL: ("Place among the objects that were proposed for labelling", "stat.rank"),
}


class Explorer:
    """The state of one viewer, which all browser tabs share. Its methods return the replies as JSON data.

    Attributes
    ----------
    identity : str
        A hash that is the same for all viewers whose edits go to the same place.
    """

    def __init__(
        self, features: FeatureSet, question: str, grader: str | None, backbone: Weights, device: str
    ) -> None:
        root = features.root
        self.features = features
        self._question = question
        self._grader = grader
        destination = json.dumps([str(root), read_manifest(root)["uid"], question, grader])
        self.identity = hashlib.sha256(destination.encode()).hexdigest()[:16]
        self.objects = Objects(features, question, grader)
        self._catalog = MeasuredObjects(root, features.name).descriptions()
        self.views = Views(self.objects)
        self.selections = Selections(root)
        self.samp = SampLink(root, self.objects, self.selections)
        self.editor = Editor(root, self.objects, self.views, grader)
        self.pictures = Pictures(features, self.objects)
        self.tasks = Tasks()
        self.searcher = Searcher(features, self.objects, backbone, device)
        self.learner = Learner(features, self.objects, question, backbone, device)
        self.discoverer = Discoverer(features, self.objects)

    def heads(self) -> list[str]:
        """Return the names of the store's heads, newest first."""
        return [head["name"] for head in heads_latest_first(self.features.root)]

    def propose(self) -> str:
        """Propose the objects to label next, by the doubts of the head that is shown."""
        return self.discoverer.propose(self.learner.classes)

    def refit(self) -> str:
        """Fit a probe, and propose the objects that it most needs labels for."""
        message = self.learner.refit()
        self.propose()
        return message

    def state(self) -> dict[str, Any]:
        """Return everything that the page's controls are built from."""
        # The tasks are read first, so that the results of any task that is reported as done are included.
        tasks = dict(self.tasks.states)
        objects = self.objects
        examined = self.learner.examined
        head = examined and {"name": examined.folder.name, "fitted": examined.head.card["fitted"]}
        marks = objects.marks.counts()
        scores = objects.scores()
        cluster_column = self.discoverer.cluster_column
        return {
            "store": self.features.root.name,
            "features": self.features.name,
            "objects": len(objects.ids),
            "question": self._question,
            "grader": self._grader,
            "grade_names": self.editor.grade_names,
            "keys": self.editor.classes(),
            "labels": list(objects.labels.counts().items()),
            "marks": {"yes": marks.get(True, 0), "no": marks.get(False, 0)},
            "edits": objects.labels.version + objects.marks.version,
            "head": head,
            "stale": self.learner.staleness,
            "classes": self.learner.classes,
            "cluster_column": cluster_column,
            "clusters": scores[cluster_column].max() if cluster_column in scores else 0,
            "scores": [name for name, column in scores.items() if column.count()],
            "scores_version": sum(objects.score_versions.values()),
            "numbers": [
                name
                for name, column in objects.columns().items()
                if column.dtype.is_numeric() and column.count()
            ],
            "units": {name: entry["unit"] for name, entry in self._catalog.items() if "unit" in entry},
            "tasks": tasks,
            "samp": self.samp.state(),
            "palette": PALETTE,
        }

    def first_page(self, query: Query, count: int, object_id: str | None, place: int) -> dict[str, Any]:
        """Make a view, and return its page around an object, or else around the index `place`.

        The reply's own `place` is the index at which the cursor belongs. `as_made` has every object's id,
        label and mark, unless the list is long.
        """
        key = self.views.add(query)
        view = self.views[key]
        rows = view.rows
        row = self.objects.rows_of(pl.Series([object_id], dtype=pl.String)).item()
        found = [] if row is None else np.flatnonzero(rows == row).tolist()
        if found and query.sort == PROPOSAL and place < self.objects.columns()[PROPOSAL].count() <= found[0]:
            found = [0]  # The object was among earlier proposals, and the new ones come first.
        place = found[0] if found else max(min(place, len(rows) - 1), 0)
        start = max(place - count, 0)
        as_made = (
            view.as_made.rows() if view.as_made is not None and len(rows) <= _LONGEST_LIST_SENT else None
        )
        return self.page(key, start, place - start + count) | {"place": place, "as_made": as_made}

    def page(self, view_key: str, start: int, count: int) -> dict[str, Any]:
        """Return `count` of a view's objects from the index `start`, and the view's `total` length."""
        view = self.views[view_key]
        columns = list(dict.fromkeys([*_TILE_COLUMNS, view.sort or "id"]))
        if view.sort == "label_doubt":
            columns.append("suggested")
        rows = view.rows[start : start + count]
        asked = np.full(len(rows), view.asked) if view.asked_rows is None else np.isin(rows, view.asked_rows)
        return {
            "view": view_key,
            "asked": view.asked,
            "total": len(view.rows),
            "start": start,
            "outdated": not view.score_versions.items() <= self.objects.score_versions.items(),
            "objects": self.objects.records(rows, columns),
            "asked_by_object": asked.tolist(),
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

    def table_of(self, view_key: str) -> pl.DataFrame:
        """Return all columns of a view's objects, for a download or for another program."""
        return tidy_positions(self.objects.table(self.views[view_key].rows), also=["label", "mark"])

    def describe_download(self) -> tuple[Descriptions, Provenance]:
        """Return the descriptions of all the viewer's columns, and where they come from."""
        features = self.features
        described = descriptions_of_kept(
            self._catalog, self.objects.catalogue.columns, self.objects.columns()
        )
        described |= {name: meaning(*_MEANINGS[name]) for name in self.objects.scores() if name in _MEANINGS}
        examined = self.learner.examined
        if examined is None:
            return described, store_provenance(features.root, {features.name: features.spec})
        described = prediction_descriptions(examined.head, self._catalog) | described
        return described, head_provenance(examined.head, examined.folder, "analyze serve")

    def _drawn_map(self) -> StoreMap:
        if self.discoverer.map is None:
            raise UserError("The map has not been drawn yet.")
        return self.discoverer.map
