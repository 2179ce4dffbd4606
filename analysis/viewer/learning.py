"""What the viewer learns from labels and marks: predictions, doubts, interest, and heat maps."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.search.rank import rank
from analysis.viewer.objects import Objects
from embedder.models.names import Weights
from embedder.sources.pictures import Picture
from embedder.sources.stored import check_has_images
from heads.audit import audit
from heads.predict import predict
from heads.predictors.classifier import Classifier
from heads.saved.head import load_head
from heads.saved.held_out import held_out_once, with_held_out
from heads.stats.intervals import wilson_interval
from store.disk.layout import as_path, read_manifest
from store.features.stored import FeatureSet
from store.messages.errors import UserError, check_choice, list_names
from store.messages.log import log
from store.objects.labels import class_counts, picked_ids, read_grades, read_labels
from store.options.types import Location

if TYPE_CHECKING:
    from analysis.diagnostics.heat_maps import HeatMapper

__all__ = ["Learner"]

_REFIT_HEAD_NAME = "viewer"
_FEWEST_LABELS_PER_CLASS = 3
# With more labels than this, one split gives a steady enough score, and is quicker.
_MOST_LABELS_FOR_FIVE_SPLITS = 2000


class Learner:
    """Runs the models behind the viewer, and keeps their results.

    All public methods but `heat_overlay` are slow, and are run as background tasks. Any text that they return
    is shown on the page.

    Attributes
    ----------
    examined : ExaminedHead or None
        The head whose predictions are shown.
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
    def classes(self) -> list[str]:
        """The classes of the head that is shown, if it is a classifier."""
        examined = self.examined
        return (
            examined.head.predictor.classes
            if examined and isinstance(examined.head.predictor, Classifier)
            else []
        )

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

        labels = read_labels(self._features.root)  # A grader's own are not learnt.
        counts = class_counts(labels["label"])
        too_small = [name for name, count in counts.items() if count < _FEWEST_LABELS_PER_CLASS]
        if len(counts) - len(too_small) < 2:
            if len(read_grades(self._features.root)):
                raise UserError("A probe learns labels, not grades. Combine them with `store consensus`.")
            raise UserError(
                f"A probe needs two classes with {_FEWEST_LABELS_PER_CLASS} labels each. Label some more."
            )
        fair = labels.remove(
            pl.col("id").is_in(picked_ids(self._features.root).implode()) | pl.col("label").is_in(too_small)
        )
        if fair["label"].is_unique().all():
            raise UserError(
                "There is nothing to test a probe on, since a model picked nearly all of these objects. "
                "Label about a dozen proposals in their order, or a few objects of a shuffled list."
            )
        if too_small:
            log.warning("Too few labels yet for %s, which the head leaves out.", list_names(too_small))
        result = fit(
            name=_REFIT_HEAD_NAME,
            drop_class=too_small or None,
            splits=5 if sum(counts.values()) <= _MOST_LABELS_FOR_FIVE_SPLITS else 1,
            device=self._device,
            **self._store_arguments,
        )
        self.show_head(result.path)
        tested = held_out_once(load_head(as_path(result.path)))
        is_right = (tested["prediction"] == tested["label"]).to_numpy()
        accuracy = wilson_interval(is_right)
        return (
            f"Saved the head “{_REFIT_HEAD_NAME}”: {accuracy['value']:.0%} right, which is "
            f"{is_right.sum():,} of {len(tested):,} test objects "
            f"(95% interval: {accuracy['low']:.0%} to {accuracy['high']:.0%})."
        )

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
        if not (marks.get(True) or ("grade" in table and table["grade"].sum())):
            return "Nothing is marked yes yet, so the most novel come first."
        return f"Ranked from {marks.get(True, 0):,} yes and {marks.get(False, 0):,} no."

    def heat_overlay(self, picture: Picture, row: int, class_name: str, side: int) -> np.ndarray:
        """Return the picture, `side` pixels wide, under the Grad-CAM heat map of the evidence for a class."""
        from analysis.diagnostics.heat_maps import HeatMapper, overlay

        examined = self.examined  # A task may replace the head meanwhile.
        if examined is None:
            raise UserError("A heat map needs a head. Label some objects, and fit one.")
        check_has_images(self._features, "A heat map")
        classes = examined.classifier.classes
        check_choice("The class", class_name, classes)
        with self._backbone_lock:
            if self._heat_mapper is None or self._heat_mapper_head is not examined:
                self._heat_mapper = HeatMapper(examined, self._backbone, self._device)
                self._heat_mapper_head = examined
            heat = self._heat_mapper(picture, row, classes.index(class_name))
            return overlay(picture.image(), heat, side)
