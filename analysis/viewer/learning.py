"""The columns that the viewer computes: a head's predictions, novelty and interest; and its map."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from PIL import Image

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.search.novelty import novelty
from analysis.search.projection import projection
from analysis.search.rank import rank
from analysis.search.space import SearchSpace
from analysis.viewer.objects import Objects
from embedder.models.names import Weights
from heads.predict import predict
from store.features.stored import FeatureSet
from store.messages.errors import UserError, check_choice, list_names
from store.options.types import Location

if TYPE_CHECKING:
    from analysis.diagnostics.heat_maps import HeatMapper

__all__ = ["Learner"]

_REFITTED = "viewer"
_FEWEST_LABELS, _MOST_FOR_FIVE_SPLITS = 3, 2000
_MOST_POINTS = 50_000


class Learner:
    """Each long method is a task, and returns what the page should say of it."""

    def __init__(
        self, features: FeatureSet, objects: Objects, question: str, backbone: Weights, device: str
    ) -> None:
        self._features, self._objects, self._question = features, objects, question
        self._backbone, self._device = backbone, device
        self._place: dict[str, Any] = {"store": features.root, "features": features.name}
        self.subject: ExaminedHead | None = None
        self.map: tuple[np.ndarray, np.ndarray, int] | None = None
        self._mapper: tuple[ExaminedHead, HeatMapper] | None = None
        self._running_network = threading.Lock()

    def show_head(self, head: Location) -> None:
        """Predict every object."""
        subject = ExaminedHead.open(head, self._features.root)
        table = predict(subject.folder, store=subject.root, device=self._device)
        targets = subject.head.target.columns
        table = table.drop("ra", "dec", "label", *targets, strict=False).cast({pl.Float64: pl.Float32})
        self._objects.set_scores("head", table)
        self.subject = subject

    def refit(self) -> str:
        """Fit a probe on the labels so far, under a name of its own."""
        from heads.fit import fit

        counts = self._objects.labels.counts()
        small = [name for name, count in counts.items() if count < _FEWEST_LABELS]
        if len(counts) - len(small) < 2:
            raise UserError(f"A probe needs two classes with {_FEWEST_LABELS} labels each. Label some more.")
        splits = 5 if sum(counts.values()) <= _MOST_FOR_FIVE_SPLITS else 1
        result = fit(
            name=_REFITTED, drop_class=small or None, splits=splits, device=self._device, **self._place
        )
        self.show_head(result.path)
        tested = sum(own["objects"] for own in result.per_class.values())
        score = f"{result.metrics['accuracy']['mean']:.0%} right on {tested:,} test objects"
        waiting = f" Too few labels yet for {list_names(small)}." * bool(small)
        return f"Saved the head “{_REFITTED}”: {score}.{waiting}"

    def score_novelty(self) -> None:
        """As `analyze novelty` does."""
        self._objects.set_scores("novelty", novelty(**self._place).select("id", "novelty"))

    def rerank(self) -> str:
        """As `analyze rank` does."""
        table = rank(question=self._question, **self._place)
        self._objects.set_scores("interest", table.select("id", interest="score"))
        marks = self._objects.marks.counts()
        if not marks.get(True):
            return "Nothing is marked yes yet, so the most novel come first."
        return f"Ranked from {marks[True]:,} yes and {marks.get(False, 0):,} no."

    def draw_map(self) -> None:
        """Sets `map` to the rows drawn, their places, and how many could have been."""
        done = self._features.done_rows()
        self.map = (
            *projection(SearchSpace(self._features, self._features.spec.search), done, _MOST_POINTS),
            len(done),
        )

    def heat(self, picture: Image.Image, name: str, side: int) -> np.ndarray:
        """The overlay of the evidence for a class."""
        from analysis.diagnostics.heat_maps import HeatMapper, overlay

        if (subject := self.subject) is None:
            raise UserError("A heat map needs a head. Label some objects, and fit one.")
        check_choice("The class", name, subject.classifier.classes)
        with self._running_network:
            if self._mapper is None or self._mapper[0] is not subject:
                self._mapper = subject, HeatMapper(subject, self._backbone, self._device)
            return overlay(picture, self._mapper[1](picture, subject.classifier.classes.index(name)), side)
