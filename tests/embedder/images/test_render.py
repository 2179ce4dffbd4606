import numpy as np
import pytest
from PIL import Image
from samples import flux, picture

from embedder.images.pixels import FLUX, BadImage, Pixels
from embedder.images.render import render, resize
from store.features.recipe import Rendering


def test_crop_keeps_the_middle():
    image = picture("ring", side=64)
    np.testing.assert_array_equal(resize(Image.fromarray(image), 32, 0.5), image[16:48, 16:48])


@pytest.mark.parametrize("stretch", ["asinh", "sqrt", "minmax", "percentile", "lupton"])
def test_per_band_shows_each_band_as_it_would_look_alone(stretch):
    bands = np.moveaxis(flux(bands=3), 0, 2)
    together = np.asarray(render(Pixels(bands, FLUX), Rendering(FLUX, stretch, 2, per_band=True)))
    blue = np.asarray(render(Pixels(bands[..., :1], FLUX), Rendering(FLUX, stretch, 2)))
    np.testing.assert_array_equal(together[..., 2], blue[..., 0])


def test_a_stretch_with_fixed_scales_refuses_per_band():
    with pytest.raises(BadImage, match="Leave out --per-band"):
        render(Pixels(np.moveaxis(flux(bands=3), 0, 2), FLUX), Rendering(FLUX, "legacy", 2, per_band=True))
