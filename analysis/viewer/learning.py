"""What the viewer computes with models: predictions, novelty, interest, the map, and heat maps."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.search.novelty import novelty
from analysis.search.projection import projection
from analysis.search.rank import rank
from analysis.search.space import SearchSpace
from analysis.viewer.objects import Objects
from embedder.models.names import Weights
from embedder.sources.pictures import Picture
from heads.audit import audit
from heads.predict import predict
from heads.saved.held_out import with_held_out
from store.disk.layout import read_manifest
from store.features.stored import FeatureSet
from store.messages.errors import UserError, check_choice, list_names
from store.objects.labels import class_counts, read_grades, read_labels
from store.options.types import Location

if TYPE_CHECKING:
    from analysis.diagnostics.heat_maps import HeatMapper

__all__ = ["Learner", "StoreMap"]

_REFIT_HEAD_NAME = "viewer"
_FEWEST_LABELS_PER_CLASS = 3
# With more labels than this, one split gives a steady enough score, and is quicker.
_MOST_LABELS_FOR_FIVE_SPLITS = 2000
_MOST_POINTS = 50_000


@dataclass(frozen=True)
class StoreMap:
    """A two-dimensional map of a sample of the store.

    Attributes
    ----------
    rows : numpy.ndarray
        The rows of the objects on the map.
    points : numpy.ndarray
        Their coordinates in the unit square.
    total : int
        How many embedded objects the sample was drawn from.
    """

    rows: np.ndarray
    points: np.ndarray
    total: int


class Learner:
    """Runs the models behind the viewer, and keeps their results.

    All public methods but `heat_overlay` are slow, and are run as background tasks. Any text that they return
    is shown on the page.

    Attributes
    ----------
    examined : ExaminedHead or None
        The head whose predictions are shown.
    map : StoreMap or None
        The map, once it has been drawn.
    """

    def __init__(
        self, features: FeatureSet, objects: Objects, question: str, backbone: Weights, device: str
    ) -> None:
        self._features = features
        self._objects = objects
        self._question = question
        self._backbone = backbone
        self._device = device
        self._store_arguments: dict[str, Any] = {"store": features.root, "features": features.name}
        self.examined: ExaminedHead | None = None
        self._staleness: str | None = None
        self._labels_version_checked = 0
        self.map: StoreMap | None = None
        self._heat_mapper: HeatMapper | None = None
        self._heat_mapper_head: ExaminedHead | None = None
        self._backbone_lock = threading.Lock()

    def show_head(self, head: Location) -> None:
        """Predict every object with a head, and make it the head that is shown."""
        examined = ExaminedHead.open(head, self._features.root)
        labels_version = self._objects.labels.latest_version()
        staleness = examined.staleness()
        table = predict(examined.folder, store=examined.root, device=self._device)
        store_id = read_manifest(examined.root)["uid"]
        if store_id in examined.head.card["stores"]:  # The page then agrees with the report.
            table = with_held_out(examined.head, table, table, store_id)
        target = examined.head.target
        truth = [
            f"{name}_catalog" if name in examined.head.predictor.output_columns else name
            for name in target.catalog_columns
        ]
        table = table.drop("ra", "dec", "label", *truth, strict=False).cast({pl.Float64: pl.Float32})
        self._objects.set_scores("head", table)
        self._staleness = staleness
        self._labels_version_checked = labels_version
        self.examined = examined

    @property
    def staleness(self) -> str | None:
        """A warning if the store has changed since the head that is shown was fitted, or else None."""
        examined = self.examined
        if examined is None or self._staleness is not None:
            return self._staleness
        labels_were_edited = self._objects.labels.latest_version() > self._labels_version_checked
        if examined.learnt_store_labels and labels_were_edited:
            return f"Labels have been edited since {examined.folder.name} was fitted. Fit it again."
        return None

    def refit(self) -> str:
        """Fit a probe on the labels so far, save it as the head "viewer", and show it."""
        from heads.fit import fit

        counts = class_counts(read_labels(self._features.root)["label"])  # A grader's own are not learnt.
        too_small = [name for name, count in counts.items() if count < _FEWEST_LABELS_PER_CLASS]
        if len(counts) - len(too_small) < 2:
            if len(read_grades(self._features.root)):
                raise UserError("A probe learns labels, not grades. Combine them with `store consensus`.")
            raise UserError(
                f"A probe needs two classes with {_FEWEST_LABELS_PER_CLASS} labels each. Label some more."
            )
        result = fit(
            name=_REFIT_HEAD_NAME,
            drop_class=too_small or None,
            splits=5 if sum(counts.values()) <= _MOST_LABELS_FOR_FIVE_SPLITS else 1,
            device=self._device,
            **self._store_arguments,
        )
        self.show_head(result.path)
        tested = sum(scores["objects"] for scores in result.per_class.values())
        accuracy = result.metrics["accuracy"]["mean"]
        message = f"Saved the head “{_REFIT_HEAD_NAME}”: {accuracy:.0%} right on {tested:,} test objects."
        if too_small:
            message += f" Too few labels yet for {list_names(too_small)}."
        return message

    def score_novelty(self) -> None:
        """Compute the column `novelty`, as `analyze novelty` does."""
        self._objects.set_scores("novelty", novelty(**self._store_arguments).select("id", "novelty"))

    def audit_labels(self) -> str:
        """Compute the columns `label_doubt` and `suggested`, as `heads audit` does."""
        table = audit(**self._store_arguments)
        self._objects.set_scores(
            "audit", table.select("id", "suggested", label_doubt=1 - pl.col("label_probability"))
        )
        return (
            f"Another class is likelier for {(table['label'] != table['suggested']).sum():,} of the labels."
        )

    def rerank(self) -> str:
        """Compute the column `interest` from the marks, as `analyze rank` does."""
        table = rank(question=self._question, **self._store_arguments)
        self._objects.set_scores("interest", table.select("id", interest="score"))
        marks = self._objects.marks.counts()
        if not marks.get(True):
            return "Nothing is marked yes yet, so the most novel come first."
        return f"Ranked from {marks[True]:,} yes and {marks.get(False, 0):,} no."

    def draw_map(self) -> None:
        """Compute `map`."""
        embedded = self._features.done_rows()
        space = SearchSpace(self._features, self._features.spec.search)
        rows, points = projection(space, embedded, _MOST_POINTS)
        self.map = StoreMap(rows, points, total=len(embedded))

    def heat_overlay(self, picture: Picture, row: int, class_name: str, side: int) -> np.ndarray:
        """Return the picture, `side` pixels wide, under the Grad-CAM heat map of the evidence for a class."""
        from analysis.diagnostics.heat_maps import HeatMapper, overlay

        examined = self.examined  # A task may replace the head meanwhile.
        if examined is None:
            raise UserError("A heat map needs a head. Label some objects, and fit one.")
        classes = examined.classifier.classes
        check_choice("The class", class_name, classes)
        with self._backbone_lock:
            if self._heat_mapper is None or self._heat_mapper_head is not examined:
                self._heat_mapper = HeatMapper(examined, self._backbone, self._device)
                self._heat_mapper_head = examined
            heat = self._heat_mapper(picture, row, classes.index(class_name))
            return overlay(picture.image(), heat, side)
