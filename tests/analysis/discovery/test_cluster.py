import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import cloud, clusters, vector_store
from sklearn.metrics import adjusted_mutual_info_score

import skyembed


def agreement(table):
    return adjusted_mutual_info_score(table["label"], table["cluster"])


@pytest.mark.parametrize(("sizes", "apart"), [((300, 150, 40), 12), ((80, 80), 8), ((60,) * 7, 6)])
def test_the_number_of_clusters_is_found_and_the_largest_is_first(sizes, apart):
    clusters(sizes=sizes, apart=apart)
    table = skyembed.cluster()
    assert table["cluster"].unique(maintain_order=True).to_list() == list(range(1, len(sizes) + 1))
    assert table["cluster"].unique_counts().is_sorted(descending=True)
    assert agreement(table) > 0.95
    assert table.equals(skyembed.cluster())


def test_objects_outside_the_sample_join_their_kind_and_a_filter_holds(monkeypatch, run):
    monkeypatch.setattr("analysis.discovery.cluster._SAMPLE_SIZE", 150)
    clusters(sizes=(400, 300, 200, 100), apart=8)
    said = run(
        "analyze", "cluster", "-k", 3, "--where", "label != 'd'", "--out", "clusters.csv", "--json"
    ).json
    assert [(row["objects"], row["commonest_label"]) for row in said["results"]] == [
        (400, "a"),
        (300, "b"),
        (200, "c"),
    ]
    assert agreement(pl.read_csv("clusters.csv")) == pytest.approx(1)


def test_copies_stay_together_and_too_few_objects_are_refused(caplog):
    vector_store(np.tile(cloud(3), (10, 1)))
    assert skyembed.cluster(k=5)["cluster"].unique_counts().to_list() == [10, 10, 10]
    assert "only 3 clusters" in caplog.text
    for options, message in (
        ({"k": 31}, "at least 31 objects"),
        ({"k": 1}, "-k"),
        ({"where": "id = 'v0'"}, "at least 4"),
    ):
        with pytest.raises(skyembed.UserError, match=message):
            skyembed.cluster(**options)


@pytest.mark.parametrize("count", [4, 5, 9])
def test_a_handful_of_objects_can_be_clustered(count):
    vector_store(cloud(count))
    assert [len(skyembed.cluster(k=k)) for k in (None, 2, count - 1, count)] == [count] * 4


def test_the_sheet_has_a_row_for_each_cluster(store):
    skyembed.cluster(k=12, out="clusters.png")
    width, height = Image.open("clusters.png").size
    assert (width // 232, height // 286) == (8, 12)
