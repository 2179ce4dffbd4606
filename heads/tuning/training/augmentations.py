"""Random changes to training pictures, which are uint8 (batch, 3, size, size)."""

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
"""Those whose result is set by the object and the view's number, so that it can be cached."""

_MOST_ZOOM, _MOST_SHIFT = 1.15, 0.03


def augmented(name: str, pictures: Tensor, objects: np.ndarray, view: int, seed: int) -> Tensor:
    """The papers' augmentations draw from torch's generator instead."""
    if name == "none":
        return pictures
    if name not in REPEATABLE:
        return torch.stack([_of_a_paper(name, pictures.shape[-1])(picture) for picture in pictures])
    turns = [np.random.default_rng([seed, number]).permutation(8)[view % 8] for number in objects]
    pictures = torch.stack([view_of(picture, turn) for picture, turn in zip(pictures, turns, strict=True)])
    if name == "flips":
        return pictures
    moves = torch.tensor([_move(np.random.default_rng([seed, number, view + 1])) for number in objects])
    grid = affine_grid(moves.float().to(pictures.device), list(pictures.shape), align_corners=False)
    # Bicubic keeps the grain of the noise, and reflection fills the corners with sky.
    return grid_sample(pictures.float(), grid, "bicubic", "reflection", align_corners=False).clamp(0, 255)


def _move(random: np.random.Generator) -> list[list[float]]:
    angle, zoom = random.uniform(-1, 1) * math.pi / 4, _MOST_ZOOM ** random.uniform(-1, 1)
    x, y = random.uniform(-2, 2, 2) * _MOST_SHIFT
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    return [[cos, -sin, x], [sin, cos, y]]


@cache
def _of_a_paper(name: str, size: int) -> Callable[[Tensor], Tensor]:
    from torchvision.transforms import v2

    def crop(least: float, most: float = 1) -> v2.Transform:
        return v2.RandomResizedCrop(size, (least, most))

    def jitter(amount: float) -> v2.Transform:
        return v2.ColorJitter(amount, amount, amount, amount / 2)

    across, down = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
    sometimes = (
        v2.RandomRotation(30),
        crop(0.8, 1.2),
        v2.RandomPerspective(0.4, p=1),
        v2.GaussianBlur(5, (0.1, 2)),
    )
    steps = {
        "weak": [crop(0.7), across, jitter(0.2)],
        "strong": [crop(0.5), across, down, v2.RandomRotation(40), jitter(0.4)],
        "rand": [v2.RandAugment(2, 9), crop(0.6)],
        "trivial": [v2.TrivialAugmentWide(), v2.RandomCrop(size, size // 14, padding_mode="reflect"), across],
        "gravit": [across, down, *(v2.RandomApply([step]) for step in sometimes)],
    }
    return v2.Compose(steps[name])
