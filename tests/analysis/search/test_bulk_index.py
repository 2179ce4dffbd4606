import numpy as np
import pytest

from analysis.search.bulk_index import BulkIndex
from store.indexes.exact import ExactIndex


@pytest.mark.parametrize(("count", "k"), [(0, 3), (1, 3), (33, 40), (1000, 11), (1000, 257)])
def test_it_finds_what_faiss_does(count, k):
    rng = np.random.default_rng(count)
    # Every cosine is negative, so the padding would win if it were not left out.
    vectors, queries = rng.random((count, 24)), -rng.random((200, 24))
    distances, indices = BulkIndex(vectors).search(queries, k)
    expected_distances, expected_indices = ExactIndex(vectors).search(queries, k)
    np.testing.assert_allclose(distances, expected_distances, atol=1e-5)
    assert (indices != expected_indices).sum() <= 0.01 * indices.size  # Rounding may swap near ties.
