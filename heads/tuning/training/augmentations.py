"""Data augmentation: random changes to training pictures."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from embedder.models.network import view_of

__all__ = ["REPEATABLE", "augmented"]

REPEATABLE = ("sky", "flips", "none")
"""The augmentations that depend only on the seed, the object and the view, and so can be cached."""

# A square has four rotations, each with and without a flip.
_ORIENTATIONS = 8
_MAX_ZOOM = 1.15
# The largest shift, as a fraction of the picture's width.
_MAX_SHIFT = 0.03


def augmented(name: str, pictures: Tensor, objects: np.ndarray, view: int, seed: int) -> Tensor:
    """Return `pictures`, which are uint8 of shape (batch, 3, size, size), under the augmentation `name`.

    `objects` has the number of each picture's object, and `view` numbers the augmented versions of an object.
    The augmentations that are not `REPEATABLE` ignore these and `seed`, and draw from torch's generator.
    """
    if name == "none":
        return pictures
    if name not in REPEATABLE:
        transform = _torchvision_transform(name, pictures.shape[-1])
        return torch.stack([transform(picture) for picture in pictures])

    orientations = [_orientation(seed, number, view) for number in objects]
    pictures = torch.stack(
        [view_of(picture, orientation) for picture, orientation in zip(pictures, orientations, strict=True)]
    )
    if name == "flips":
        return pictures
    matrices = torch.tensor([_affine_matrix(seed, number, view) for number in objects])
    device = "cpu" if pictures.is_mps else pictures.device  # Only the newest torch is bicubic on MPS.
    grid = affine_grid(matrices.float().to(device), list(pictures.shape), align_corners=False)
    # Bicubic interpolation keeps the grain of the noise, and reflection fills the corners with sky.
    sampled = grid_sample(pictures.to(device).float(), grid, "bicubic", "reflection", align_corners=False)
    return sampled.clamp(0, 255).to(pictures.device)


def _orientation(seed: int, number: int, view: int) -> int:
    """Return an object's flip and quarter turn in a view. Its views go through all eight before repeating."""
    order = np.random.default_rng([seed, number]).permutation(_ORIENTATIONS)
    return order[view % _ORIENTATIONS]


def _affine_matrix(seed: int, number: int, view: int) -> list[list[float]]:
    """Return an object's random zoom, shift and rotation of up to 45° in a view, as `affine_grid` wants."""
    random = np.random.default_rng([seed, number, view + 1])
    angle = random.uniform(-1, 1) * math.pi / 4
    zoom = _MAX_ZOOM ** random.uniform(-1, 1)
    x, y = random.uniform(-2, 2, 2) * _MAX_SHIFT  # In the grid's coordinates, the picture is 2 wide.
    cos = zoom * math.cos(angle)
    sin = zoom * math.sin(angle)
    return [[cos, -sin, x], [sin, cos, y]]


@cache
def _torchvision_transform(name: str, size: int) -> Callable[[Tensor], Tensor]:
    """Return one of the papers' augmentations, for a single picture of `size` pixels."""
    from torchvision.transforms import v2

    def crop(min_area: float, max_area: float = 1) -> v2.Transform:
        return v2.RandomResizedCrop(size, (min_area, max_area))

    def jitter(amount: float) -> v2.Transform:
        return v2.ColorJitter(amount, amount, amount, amount / 2)

    horizontal_flip = v2.RandomHorizontalFlip()
    vertical_flip = v2.RandomVerticalFlip()
    shift = v2.RandomCrop(size, padding=size // 14, padding_mode="reflect")
    gravit_steps = (
        v2.RandomRotation(30),
        crop(0.8, 1.2),
        v2.RandomPerspective(0.4, p=1),
        v2.GaussianBlur(5, (0.1, 2)),
    )
    steps = {
        "weak": [crop(0.7), horizontal_flip, jitter(0.2)],
        "strong": [crop(0.5), horizontal_flip, vertical_flip, v2.RandomRotation(40), jitter(0.4)],
        "rand": [v2.RandAugment(num_ops=2, magnitude=9), crop(0.6)],
        "trivial": [v2.TrivialAugmentWide(), shift, horizontal_flip],
        "gravit": [horizontal_flip, vertical_flip, *(v2.RandomApply([step]) for step in gravit_steps)],
    }
    return v2.Compose(steps[name])
