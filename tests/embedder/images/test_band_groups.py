"""With --all-bands, a change in any band reaches the features."""

import numpy as np
import pytest
from astropy.io import fits
from samples import galaxy, write_survey

import skyembed
from skyembed import UserError

NOISE = np.random.default_rng(0).normal(0, 0.1, (20, 32, 32))


def vectors_of(store):
    opened = skyembed.open(store)
    return opened.embeddings(columns=["2.mean"])[1]


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 7, 12, 20])
def test_a_source_in_each_band_gives_its_own_vector(embed, count):
    cubes = NOISE[:count] + 500 * np.eye(count)[:, :, None, None] * galaxy(32, 4)
    bands = [f"{400 + 20 * band}nm" for band in range(count)]
    vectors = vectors_of(embed(cubes.astype(np.float32), bands=bands, all_bands=True, store="a.store"))
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) / np.linalg.norm(vectors[0])
    assert distances[np.triu_indices(count, 1)].min() > 0.01


def test_a_triplet_keeps_the_sign_of_its_difference(embed):
    host = 300 * galaxy(32, 5) + NOISE[:2]
    for name, sign in (("brighter", 1), ("fainter", -1), ("steady", 0)):
        images = (*host, sign * 50 * galaxy(32, 1.5) + NOISE[2])
        for role, image in zip(("sci", "ref", "diff"), images, strict=True):
            fits.writeto(f"{name}_{role}.fits", image)
    store = embed("{id}_{band}.fits", all_bands=True, measure=True, store="a.store")
    brighter, fainter, steady = vectors_of(store).reshape(3, 3, -1)
    np.testing.assert_allclose(fainter[:2], brighter[:2], atol=0.01)
    assert np.linalg.norm(fainter[2] - steady[2]) > 0.01 * np.linalg.norm(steady[2])
    fluxes = skyembed.open(store).objects()["img_flux_diff"]
    assert (fluxes - fluxes[2]).to_list() == pytest.approx([50, -50, 0], abs=1)


def test_only_a_run_that_averages_bands_says_so(embed, caplog):
    write_survey("d", 2)
    embed("d", all_bands=True)
    embed("d", bands="g,r,i", store="three.store")
    assert "averaged" not in caplog.text
    embed("d", store="plain.store")
    assert "The 5 bands are averaged into three colours. --all-bands keeps them apart." in caplog.text


def test_the_network_tells_u_from_g_only_with_all_bands(survey, embed):
    plain = embed("survey", catalog="survey.csv", store="plain.store")
    fit = {"columns": "2.mean,2.core", "splits": 2}
    assert skyembed.fit(store=survey, **fit).metrics["accuracy"]["mean"] == 1
    assert skyembed.fit(store=plain, **fit).metrics["accuracy"]["mean"] < 0.75


def test_images_with_other_bands_are_refused(survey):
    write_survey("other", 2, bands="griz")
    head = skyembed.fit(store=survey, splits=1, columns="2.mean")
    with pytest.raises(UserError, match="set up for 5 bands"):
        skyembed.predict(head, store=survey, dataset="other")
