"""Searching a feature set through an index that is never stale."""

import errno
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from store.disk.files import locked
from store.features.search_vector import unit_length
from store.features.stored import FeatureSet
from store.indexes.building import selector
from store.indexes.exact import MOST_ON_GPU, load_faiss
from store.indexes.saved import Card, IndexFolder, shard_stamps
from store.indexes.updating import updated
from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["Index", "open_index", "refresh_index"]

_FEWEST_FOR_GPUS = 1024


@dataclass(frozen=True)
class Index:
    """`action` is what had to be done to it just now."""

    card: Card
    action: str
    _faiss: Any

    def summary(self) -> dict[str, Any]:
        """What `store index` reports."""
        card = self.card
        return {
            "action": self.action,
            "kind": f"IVF{card.lists},SQ8" if card.lists else "Flat",
            "vectors": card.vectors,
            "nprobe": card.nprobe if card.lists else None,
            "recall": card.recall,
            "target": card.target,
        }

    def search(
        self, queries: np.ndarray, k: int, among: np.ndarray | None = None, nprobe: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cosine distances and rows, nearest first. A row is −1 where there are no more.

        `among` is a mask over rows. What it lets through may lie in any list, so then all are read.
        """
        k, lists = min(k, self.card.vectors), self.card.lists
        usual = self.card.nprobe if among is None else lists
        # The lists that hold ten neighbours do not hold a thousand.
        wanted = min(lists, nprobe or round(usual * max(1, k / 11) ** 0.5))
        squares, rows = self._search(unit_length(queries), k, among, wanted)
        if wanted < lists and not nprobe and (rows < 0).any():
            squares, rows = self._search(unit_length(queries), k, among, lists)
        return (squares / 2).clip(0, 2), rows

    def _search(
        self, queries: np.ndarray, k: int, among: np.ndarray | None, nprobe: int
    ) -> tuple[np.ndarray, np.ndarray]:
        faiss, options = load_faiss(), {} if among is None else {"sel": selector(among)}
        if not nprobe:
            return self._faiss.search(queries, k, params=faiss.SearchParameters(**options))
        fits_gpus = among is None and len(queries) >= _FEWEST_FOR_GPUS and max(k, nprobe) <= MOST_ON_GPU
        if fits_gpus and faiss.get_num_gpus():
            faiss.GpuParameterSpace().set_index_parameter(self._on_gpus, "nprobe", nprobe)
            return self._on_gpus.search(queries, k)
        return self._faiss.search(queries, k, params=faiss.SearchParametersIVF(nprobe=nprobe, **options))

    @cached_property
    def _on_gpus(self) -> Any:
        return load_faiss().index_cpu_to_all_gpus(self._faiss)


def refresh_index(features: FeatureSet, recall: float | None = None, *, mapped: bool = True) -> Index:
    """Check the index whole, and build, extend or tune it as needed."""
    if recall is not None and not 0 < recall < 1:
        raise UserError(f"--recall is a fraction between 0 and 1, not {recall}.")
    folder = IndexFolder(features)
    with locked(features.root, f"index-{features.name}"):
        card, index, action = updated(features, recall)
        card = folder.publish(card, index)
        return Index(card, action, folder.load(card, mapped=mapped))


def open_index(features: FeatureSet, *, mapped: bool = True) -> Index:
    """The saved index, at once if no file has been touched. Read the objects table after this.

    One that is not `mapped` is read whole, which spares a server the wait for the disk at each search.
    """
    folder = IndexFolder(features)
    card = folder.card()
    if card and card.stamps == shard_stamps(features) and folder.is_untouched(card):
        # Another process may have replaced the file just now.
        with suppress(RuntimeError, FileNotFoundError):
            return Index(card, "unchanged", folder.load(card, mapped=mapped))
    try:
        return refresh_index(features, mapped=mapped)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    card, index, action = updated(features, None)
    if index is not None and card.lists:
        log.warning(
            "%s is read-only, so its index is not saved. Its owner can run `store index`.", features.root
        )
    return Index(card, action, index or folder.load(card, mapped=mapped))
