"""Searching a feature set through its index, which is brought up to date whenever it is opened."""

import errno
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from store.disk.files import locked
from store.features.search_vector import unit_length
from store.features.stored import FeatureSet
from store.indexes.building import row_selector
from store.indexes.exact import MAX_K_ON_GPU, load_faiss
from store.indexes.saved import IndexCard, IndexFolder, shard_stamps
from store.indexes.tuning import NEIGHBOURS_SEARCHED
from store.indexes.updating import updated
from store.messages.errors import UserError, is_disk_full
from store.messages.log import log

__all__ = ["Index", "open_index", "refresh_index"]

# Fewer queries than this are searched on the CPU, which saves copying the index to the GPUs.
_MIN_QUERIES_FOR_GPUS = 1024


@dataclass(frozen=True)
class Index:
    """The search index of a feature set.

    Attributes
    ----------
    card : IndexCard
        What the index was built from, and how it is tuned.
    action : str
        What was done to bring it up to date: built, extended, retuned or unchanged.
    """

    card: IndexCard
    action: str
    _faiss_index: Any

    def summary(self) -> dict[str, Any]:
        """Return what `store index` reports."""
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
        """Return the cosine distances and the row numbers of each query's `k` neighbours, nearest first.

        A row number is −1 where there are no more neighbours. `among` is a mask of the rows that may be
        returned. They may lie in any inverted list, so all lists are then read. `nprobe` overrides the
        number of lists to read.
        """
        k = min(k, self.card.vectors)
        all_lists = self.card.lists
        usual_lists = self.card.nprobe if among is None else all_lists
        # The lists that hold ten neighbours do not hold a thousand, so a larger k reads more of them.
        scale = max(1, k / NEIGHBOURS_SEARCHED) ** 0.5
        lists_to_read = min(all_lists, nprobe or round(usual_lists * scale))
        squared_distances, rows = self._search(unit_length(queries), k, among, lists_to_read)
        if lists_to_read < all_lists and not nprobe and (rows < 0).any():
            # Those lists held fewer than k vectors.
            squared_distances, rows = self._search(unit_length(queries), k, among, all_lists)
        return (squared_distances / 2).clip(0, 2), rows

    def _search(
        self, queries: np.ndarray, k: int, among: np.ndarray | None, nprobe: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return FAISS's squared distances and row numbers. `nprobe` is 0 for an exact index."""
        faiss = load_faiss()
        options = {} if among is None else {"sel": row_selector(among)}
        if not nprobe:
            return self._faiss_index.search(queries, k, params=faiss.SearchParameters(**options))
        suits_gpus = (
            among is None and len(queries) >= _MIN_QUERIES_FOR_GPUS and max(k, nprobe) <= MAX_K_ON_GPU
        )
        if suits_gpus and faiss.get_num_gpus():
            faiss.GpuParameterSpace().set_index_parameter(self._on_gpus, "nprobe", nprobe)
            return self._on_gpus.search(queries, k)
        parameters = faiss.SearchParametersIVF(nprobe=nprobe, **options)
        return self._faiss_index.search(queries, k, params=parameters)

    @cached_property
    def _on_gpus(self) -> Any:
        return load_faiss().index_cpu_to_all_gpus(self._faiss_index)


def refresh_index(features: FeatureSet, recall: float | None = None, *, mapped: bool = True) -> Index:
    """Verify the index's checksum, build, extend or tune it as needed, and save it.

    `recall` is a new target to tune it for. `open_index` explains `mapped`.
    """
    if recall is not None and not 0 < recall < 1:
        raise UserError(f"--recall is a fraction between 0 and 1, not {recall}.")
    folder = IndexFolder(features)
    with locked(features.root, f"index-{features.name}"):
        card, new_index, action = updated(features, recall)
        card = folder.save(card, new_index)
        return Index(card, action, folder.load(card, mapped=mapped))


def open_index(features: FeatureSet, *, mapped: bool = True) -> Index:
    """Return a feature set's index. It opens at once if no file has changed, and is refreshed otherwise.

    Read the objects table after this, so that it has every row that the index has. A `mapped` index is
    memory-mapped. Otherwise it is read whole, which spares a server the wait for the disk at each search.
    """
    folder = IndexFolder(features)
    card = folder.read_card()
    if card and card.stamps == shard_stamps(features) and folder.is_untouched(card):
        # Another process may have replaced the file just now.
        with suppress(RuntimeError, FileNotFoundError):
            return Index(card, "unchanged", folder.load(card, mapped=mapped))
    try:
        return refresh_index(features, mapped=mapped)
    except OSError as error:
        if not is_disk_full(error) and error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        obstacle = "is on a full disk" if is_disk_full(error) else "is read-only"

    # Nothing can be written, so the index is updated in memory alone.
    card, new_index, action = updated(features, None)
    if new_index is not None and card.lists:
        log.warning("%s %s, so its index is not saved. `store index` saves it.", features.root, obstacle)
    return Index(card, action, new_index or folder.load(card, mapped=mapped))
