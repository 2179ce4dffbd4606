"""Training an index on a sample, and filling it shard by shard."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from store.features.search_vector import SEARCH, unit_length
from store.features.shards import Shard
from store.features.stored import FeatureSet
from store.indexes.exact import ExactIndex, load_faiss
from store.messages.log import log
from store.messages.progress import progress

__all__ = ["digest_of", "empty_index", "fill", "lists_for", "selector"]

_MOST_EXACT = 50_000
_SAMPLE_PER_LIST, _ROUNDS = 32, 8
# The sample's range is widened by this share, so that rare objects are not clipped.
_MARGIN = 0.25


def lists_for(vectors: int) -> int:
    """Zero for an exact index. Past a million vectors the number waits, to keep the build's time in step."""
    root = vectors**0.5
    return 0 if vectors <= _MOST_EXACT else round(min(4 * root, max(4096, root)))


def empty_index(features: FeatureSet, done: np.ndarray) -> Any:
    """Its ids are row numbers. Between unit vectors, its squared distance is twice the cosine distance."""
    faiss, width = load_faiss(), features.widths[SEARCH]
    if not (lists := lists_for(len(done))):
        return faiss.index_factory(width, "IDMap,Flat")
    log.info("Training an index of %s lists for %s vectors.", f"{lists:,}", f"{len(done):,}")
    drawn = np.random.default_rng(0).choice(done, min(len(done), _SAMPLE_PER_LIST * lists), replace=False)
    sample = unit_length(features.read([SEARCH], drawn)[1])
    means = faiss.Kmeans(
        width, lists, niter=_ROUNDS, spherical=True, min_points_per_centroid=1, gpu=faiss.get_num_gpus() > 0
    )
    means.train(sample)
    index = faiss.index_factory(width, f"IVF{lists},SQ8")
    index.quantizer.add(unit_length(means.centroids))
    index.sq.rangestat_arg = _MARGIN
    index.train(sample)
    return index


def digest_of(rows: np.ndarray, vectors: np.ndarray) -> int:
    """A checksum of what a shard holds. Zero if that is nothing."""
    return zlib.crc32(np.ascontiguousarray(vectors).tobytes(), zlib.crc32(rows.tobytes()))


def fill(index: Any, features: FeatureSet, numbers: Sequence[int]) -> dict[int, int]:
    """Add the shards with these `numbers`, and return their digests."""
    from faiss.contrib.ivf_tools import add_preassigned

    centres = ExactIndex(index.quantizer.reconstruct_n()) if hasattr(index, "quantizer") else None
    digests, shards = {}, [Shard(features, number) for number in numbers]
    with progress("Indexing", sum(shard.stop - shard.start for shard in shards)) as advance:
        for shard in shards:
            rows, [vectors] = shard.read([SEARCH])
            digests[shard.number], vectors = digest_of(rows, vectors), unit_length(vectors)
            if centres is None:
                index.add_with_ids(vectors, rows)
            else:
                add_preassigned(index, vectors, centres.search(vectors, 1)[1].ravel(), rows)
            advance(shard.stop - shard.start)
    return digests


def selector(chosen: np.ndarray) -> Any:
    """FAISS's form of a mask over rows."""
    return load_faiss().IDSelectorBitmap(np.packbits(chosen, bitorder="little"))
