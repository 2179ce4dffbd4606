"""What a notebook displays, and the thumbnails of a store that is made from arrays."""

import base64
import io
import pickle
import re

import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import clusters, picture, quick_fit

import skyembed


def pictures(result):
    found = re.findall(r'base64,([^"]+)"', result._repr_html_())
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in found]


def test_results_show_their_pictures_and_stay_ordinary_tables(store):
    head = quick_fit()
    similar = skyembed.similar("ring/0", k=3)
    results = [
        similar,
        skyembed.novelty(top=4),
        skyembed.rank(propose=5),
        skyembed.predict(head),
        skyembed.cluster(k=2),
    ]
    assert [len(pictures(result)) for result in results] == [3, 4, 5, 12, 36]
    assert f"distance: {similar['distance'][0]:.4f}" in similar._repr_html_()
    assert isinstance(similar, pl.DataFrame)
    assert type(copy := pickle.loads(pickle.dumps(similar))) is pl.DataFrame
    assert copy.equals(similar)
    assert pictures(similar.tail(1)) == []
    assert len(pictures(skyembed.show(similar.tail(1)))) == 1
    assert "<b>x" not in skyembed.show(similar.with_columns(label=pl.lit("<b>x")))._repr_html_()
    with pytest.raises(skyembed.UserError, match="nobody"):
        skyembed.show(["nobody"])


def test_a_fit_has_plots_until_its_head_is_replaced():
    clusters(z=np.linspace(0, 1, 300))
    first = skyembed.fit(splits=1, c=1)
    assert [
        len(pictures(head)) for head in (first, skyembed.fit("regressor", label_column="z", splits=1))
    ] == [2, 1]
    skyembed.fit(splits=2, c=1)
    assert pictures(first) == []
    assert "No pictures" in skyembed.similar("data0")._repr_html_()


def test_arrays_keep_thumbnails_which_follow_updates_and_merges(embed):
    def shown(name):
        return pictures(skyembed.show(name, store="a.store"))[0].astype(int)

    def resized(image):
        return np.asarray(Image.fromarray(image).resize((128, 128), Image.Resampling.BICUBIC))

    images = [picture(kind) for kind in ("ring", "bar", "blob")]
    embed(images[:2], ids=["x", "y"], store="a.store")
    assert "thumbnails=True" in skyembed.show("x", store="a.store")._repr_html_()
    embed(images[:2], ids=["x", "y"], store="a.store", thumbnails=True)
    embed([images[2], images[0]], ids=["z", "y"], store="a.store")
    skyembed.open("a.store").merge(embed([images[1]], ids=["w"], store="b.store", thumbnails=True))
    for name, expected in zip("xyzw", (0, 0, 2, 1), strict=True):
        assert np.argmin([abs(shown(name) - resized(image)).mean() for image in images]) == expected

    skyembed.similar("x", store="a.store", out="similar.png")
    assert Image.open("similar.png").width > 224
