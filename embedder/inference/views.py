"""Every picture of an object that the backbone sees, and sorting their features out again."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from embedder.adaptation.posing import Frame, framed, frames_of, level_frame
from embedder.images.render import resize
from embedder.sources.pictures import Picture
from store.features.recipe import STUDENT, ModelRecipe
from store.features.spec import FeatureSpec

__all__ = ["backbone_pictures", "by_view", "main_frame", "main_pictures", "posed_frames"]


def main_frame(image: Image.Image, model: ModelRecipe) -> Frame:
    """Return the part of an image from which the unadapted columns are computed."""
    return level_frame(image, model.crop) if model.posed else Frame(model.crop, 0, is_mirrored=False)


def main_pictures(image: Image.Image, groups: Sequence[Image.Image], model: ModelRecipe) -> list[np.ndarray]:
    """Return what the `main_frame` of an `image` shows of each of the pictures of its `groups` of bands."""
    if not model.posed:
        return [
            resize(group, model.size, model.crop, rough=model.architecture == STUDENT) for group in groups
        ]
    frame = main_frame(image, model)
    return [framed(group, frame, model.size, rough=True) for group in groups]


def posed_frames(image: Image.Image, spec: FeatureSpec) -> list[Frame]:
    """Return the frames of an object's posed views, of which there are none unless `spec` asks for them."""
    typical = spec.adaptation.typical_size if spec.adaptation else None
    return [] if typical is None else frames_of(image, typical, spec.recipe.model.crop)


def backbone_pictures(picture: Picture, image: Image.Image, spec: FeatureSpec) -> list[np.ndarray]:
    """Return the unadapted picture of each group of bands, and then the same for each posed view.

    `image` is the result of `picture.image()`.
    """
    model = spec.recipe.model
    groups = picture.of_band_groups(model.band_groups) if model.band_groups else [image]
    return main_pictures(image, groups, model) + [
        framed(group, frame, model.size) for frame in posed_frames(image, spec) for group in groups
    ]


def by_view(values: np.ndarray, spec: FeatureSpec) -> np.ndarray:
    """Reshape a column, which has a row for each of the `backbone_pictures`, to (objects, views, width).

    View 0 is the unadapted one. The groups of bands lie end to end along the last axis.
    """
    return values.reshape(-1, spec.views_per_picture, spec.recipe.model.pictures * values.shape[-1])
