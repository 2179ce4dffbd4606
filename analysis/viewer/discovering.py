"""What the viewer computes without labels: the map, the clusters, and the objects to propose."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from analysis.discovery.cluster import cluster, saved_clusters
from analysis.discovery.pick import doubt_of, pick_rows
from analysis.search.novelty import novelty
from analysis.search.projection import projection
from analysis.search.space import SearchSpace
from analysis.viewer.objects import Objects
from analysis.viewer.views import PROPOSAL
from store.features.stored import FeatureSet
from store.objects.table import find_column

__all__ = ["Discoverer", "StoreMap"]

_MOST_POINTS = 50_000
_PROPOSALS = 60
# Every third proposal is drawn at random. Picked objects only train, so these are what a fit is tested on.
_RANDOM_EVERY = 3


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


class Discoverer:
    """Computes the viewer's label-free results. Its methods are slow, and are run as background tasks.

    Attributes
    ----------
    map : StoreMap or None
        The map, once it has been drawn.
    cluster_column : str
        The name of the column of clusters. It gives way to a catalogue's own `cluster`.
    """

    def __init__(self, features: FeatureSet, objects: Objects) -> None:
        self._features = features
        self._objects = objects
        self._space = SearchSpace(features, features.spec.search)
        self.map: StoreMap | None = None
        self.cluster_column = (
            "cluster_found" if find_column("cluster", objects.catalogue.columns) else "cluster"
        )
        if (clusters := saved_clusters(features.root)) is not None:
            self._show_clusters(clusters)

    def draw_map(self) -> None:
        """Compute `map`."""
        embedded = self._known(self._features.done_rows())
        rows, points = projection(self._space, embedded, _MOST_POINTS)
        self.map = StoreMap(rows, points, total=len(embedded))

    def score_novelty(self) -> None:
        """Compute the column `novelty`, as `analyze novelty` does."""
        table = novelty(store=self._features.root, features=self._features.name)
        self._objects.set_scores("novelty", table.select("id", "novelty"))

    def find_clusters(self, count: int | None) -> str:
        """Compute the columns `cluster` and `typicality`, as `analyze cluster` does."""
        table = cluster(k=count, store=self._features.root, features=self._features.name)
        self._show_clusters(table)
        return f"Found {table['cluster'].n_unique()} clusters."

    def propose(self, classes: list[str]) -> str:
        """Number the next objects to label in the column `PROPOSAL`. `classes` are the shown head's."""
        objects = self._objects
        labels = objects.labels.values()
        is_labelled = labels.is_not_null().to_numpy()
        rows = self._known(self._features.done_rows())
        unlabelled = np.random.default_rng(labels.count()).permutation(rows[~is_labelled[rows]])
        count = min(_PROPOSALS, len(unlabelled))
        is_random = np.arange(count) % _RANDOM_EVERY == _RANDOM_EVERY - 1

        proposed = unlabelled[:count].copy()
        if count:
            scores = objects.scores()
            doubt = doubt_of([scores[f"p_{name}"] for name in classes]) if classes else None
            others = np.setdiff1d(rows, proposed[is_random])
            proposed[~is_random] = pick_rows(self._space, others, is_labelled, int((~is_random).sum()), doubt)
        objects.picked_rows = proposed[~is_random]
        numbers = {"id": objects.ids.gather(proposed), PROPOSAL: np.arange(1, count + 1)}
        objects.set_scores("proposals", pl.DataFrame(numbers))
        return f"Chose {count} objects to label next." if count else "Every object has a label."

    def _show_clusters(self, table: pl.DataFrame) -> None:
        self._objects.set_scores(
            "clusters", table.select("id", pl.col("cluster").alias(self.cluster_column), "typicality")
        )

    def _known(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows without any that the store has gained since the viewer started."""
        return rows[rows < len(self._objects.ids)]
