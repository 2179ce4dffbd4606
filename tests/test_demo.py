import shutil

import numpy as np
import polars as pl
import pytest
from astropy.io import fits
from PIL import Image
from scipy.ndimage import gaussian_filter

import skyembed
from embedder.sources.public.simulation import CLASSES, arcs, observe


@pytest.mark.slow
@pytest.mark.parametrize("size", [112, 224])
def test_the_demo_is_learnable_its_oddities_stand_out_and_its_lenses_are_known_by_their_arcs(
    size, demo, tmp_path
):
    result = skyembed.embed("demo", backbone="dinov2-small", size=size)
    assert (result.embedded + result.reused, result.failed) == (360, 0)
    head = skyembed.fit(features=result.features)
    assert 0.7 < head.metrics["accuracy"]["mean"] < 0.99
    novel = skyembed.novelty(features=result.features)
    assert novel["id"].head(15).str.starts_with("oddity_").sum() >= 4
    assert novel["ra"].is_between(149, 151).all()

    (folder := tmp_path / "lenses").mkdir()
    seeds = range(1000, 1000 + size // 7)
    for seed in seeds:
        fits.writeto(folder / f"{seed}.fits", observe(CLASSES["lens"], np.random.default_rng(seed)))
    unseen = skyembed.embed(folder, like=head)
    lights = [gaussian_filter(arcs(np.random.default_rng(seed)), 2)[::-1] for seed in seeds]
    masks = np.array([Image.fromarray(light > 0.2 * light.max()).resize((112, 112)) for light in lights])

    def share_on_arcs(head):
        heat = skyembed.explain(head, seeds, positive="lens", store=unseen)["heat_map"].to_numpy()
        return float(np.mean((heat * masks).sum(axis=(1, 2)) / heat.sum(axis=(1, 2))))

    def shuffled(seed):
        copy = skyembed.open(shutil.copytree(result.store, f"shuffled{seed}"))
        copy.label(copy.objects().drop_nulls("label").select("id", pl.col("label").shuffle(seed)))
        return skyembed.fit(store=copy, features=result.features, splits=1)

    true, by_chance = share_on_arcs(head), [share_on_arcs(shuffled(seed)) for seed in range(size // 44)]
    print(f"On the arcs, {masks.mean():.3f} of the area: {true:.3f} of the heat; shuffled, {by_chance}")
    assert true > max(np.mean(by_chance), 2 * masks.mean())
