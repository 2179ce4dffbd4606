import numpy as np
from PIL import Image
from samples import picture

from embedder.images.render import resize


def test_crop_keeps_the_middle():
    image = picture("ring", side=64)
    np.testing.assert_array_equal(resize(Image.fromarray(image), 32, 0.5), image[16:48, 16:48])
