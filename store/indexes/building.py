"""Training a FAISS index on a sample of vectors, and filling it shard by shard."""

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

__all__ = ["add_shards", "empty_index", "number_of_lists", "row_selector", "shard_digest"]

# Up to this many vectors, the index is exact.
_MOST_EXACT = 50_000
_LISTS_PLATEAU = 4096
_SAMPLES_PER_LIST = 32
_KMEANS_ITERATIONS = 8
# The 8-bit quantiser's range is the sample's, widened by this fraction so that rare objects are not clipped.
_RANGE_MARGIN = 0.25


def number_of_lists(vectors: int) -> int:
    """Return the number of inverted lists for an index of so many vectors, which is 0 for an exact index.

    It is 4√n up to about a million vectors. It then stays at 4,096 until √n catches up, to keep the time
    that a build takes in proportion to the number of vectors.
    """
    if vectors <= _MOST_EXACT:
        return 0
    square_root = vectors**0.5
    return round(min(4 * square_root, max(_LISTS_PLATEAU, square_root)))


def empty_index(features: FeatureSet, done_rows: np.ndarray) -> Any:
    """Return a FAISS index that is ready to be filled. An approximate one is trained on some `done_rows`.

    Its ids are row numbers. It measures squared distance, which for unit vectors is twice the cosine
    distance.
    """
    faiss = load_faiss()
    width = features.widths[SEARCH]
    lists = number_of_lists(len(done_rows))
    if not lists:
        return faiss.index_factory(width, "IDMap,Flat")

    log.info("Training an index of %s lists for %s vectors.", f"{lists:,}", f"{len(done_rows):,}")
    sample_size = min(len(done_rows), _SAMPLES_PER_LIST * lists)
    sample_rows = np.random.default_rng(0).choice(done_rows, sample_size, replace=False)
    sample = unit_length(features.read([SEARCH], sample_rows)[1])
    kmeans = faiss.Kmeans(
        width,
        lists,
        niter=_KMEANS_ITERATIONS,
        spherical=True,
        min_points_per_centroid=1,
        gpu=faiss.get_num_gpus() > 0,
    )
    kmeans.train(sample)
    index = faiss.index_factory(width, f"IVF{lists},SQ8")
    index.quantizer.add(unit_length(kmeans.centroids))
    index.sq.rangestat_arg = _RANGE_MARGIN
    index.train(sample)
    return index


def shard_digest(rows: np.ndarray, vectors: np.ndarray) -> int:
    """Return a checksum of a shard's row numbers and search vectors, which is 0 if it has none."""
    return zlib.crc32(np.ascontiguousarray(vectors).tobytes(), zlib.crc32(rows.tobytes()))


def add_shards(index: Any, features: FeatureSet, numbers: Sequence[int]) -> dict[int, int]:
    """Add the shards with these `numbers` to an index, and return their digests by number."""
    from faiss.contrib.ivf_tools import add_preassigned

    is_approximate = hasattr(index, "quantizer")
    centroids = ExactIndex(index.quantizer.reconstruct_n()) if is_approximate else None
    shards = [Shard(features, number) for number in numbers]
    digests = {}
    with progress("Indexing", sum(shard.stop - shard.start for shard in shards)) as advance:
        for shard in shards:
            rows, [vectors] = shard.read([SEARCH])
            digests[shard.number] = shard_digest(rows, vectors)
            vectors = unit_length(vectors)
            if centroids is None:
                index.add_with_ids(vectors, rows)
            else:
                _, nearest_lists = centroids.search(vectors, 1)
                add_preassigned(index, vectors, nearest_lists.ravel(), rows)
            advance(shard.stop - shard.start)
    return digests


def row_selector(mask: np.ndarray) -> Any:
    """Return a boolean mask over rows as a FAISS `IDSelector`."""
    return load_faiss().IDSelectorBitmap(np.packbits(mask, bitorder="little"))
