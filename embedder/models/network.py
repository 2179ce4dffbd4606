"""Pictures in, every column out: normalising, views and pools around a backbone."""

from collections.abc import Sequence

import torch
from torch import nn

from embedder.models.backbone import Backbone
from embedder.models.depths import Depth, Depths
from embedder.models.int8 import linear_layers
from store.messages.errors import UserError, check_choice, first_line, list_names

__all__ = ["POOLS", "VIEWS", "Network", "view_of"]

# The σ of each Gaussian-weighted mean, as a share of the picture's width.
_SIGMAS = {"mean": float("inf"), "wide": 0.15, "core": 0.07}
POOLS = ("cls", *_SIGMAS, "clip", "output")
VIEWS = (1, 2, 4, 8)

_FLIPS = ((), (-1,), (-2,), (-2, -1))


class Network(nn.Module):
    """Takes uint8 pictures (batch, size, size, 3) and returns `columns` joined end to end, in float32.

    `dtype` is what `depths` runs in. Normalising and pooling stay in float32. An engine applies `int8`.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        backbone: Backbone,
        size: int,
        views: int = 1,
        layers: Sequence[int] | None = None,
        pools: Sequence[str] | None = None,
        *,
        int8: bool = False,
    ) -> None:
        super().__init__()
        check_choice("--views", views, VIEWS)
        for pool in pools or ():
            check_choice("--pools", pool, POOLS)
        _check_patches(backbone, size)
        if int8 and not linear_layers(backbone.module):
            raise UserError(
                f"{backbone.name} has no transformer layers to run in int8. Leave out --precision."
            )
        self.size, self.views, self.dtype, self.int8 = size, views, torch.float32, int8
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(backbone.std).view(-1, 1, 1))
        example = torch.zeros(1, 3, size, size)
        try:
            with torch.no_grad():
                module = backbone.module.eval().requires_grad_(False)
                self.depths = Depths(
                    module, example, list(layers) if layers else None, whole="output" in (pools or ())
                )
                found = self.pool(self.depths(example))
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"{backbone.name} cannot take colour pictures of {size} px ({first_line(error)}). "
                "Try another --size."
            ) from error
        self.columns = {
            name: vectors.shape[1]
            for name, vectors in found.items()
            if name.split(".")[1] in (pools or POOLS)
        }
        if absent := set(pools or ()) - {name.split(".")[1] for name in found}:
            raise UserError(
                f"{backbone.name} has no pool {list_names(sorted(absent))}. Leave it out of --pools."
            )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        pixels = self.normalised(pictures.permute(0, 3, 1, 2))
        if self.views > 1:
            pixels = torch.cat([view_of(pixels, view) for view in range(self.views)])
        pooled = self.pool(self.depths(pixels))
        joined = torch.cat([pooled[name] for name in self.columns], dim=1)
        return joined.unflatten(0, (self.views, -1)).mean(0)

    def normalised(self, pictures: torch.Tensor) -> torch.Tensor:
        """What `depths` takes, from pictures (batch, 3, size, size) of 0 to 255."""
        return ((pictures.float() - self.mean) / self.std).to(self.dtype)

    def pool(self, depths: list[Depth]) -> dict[str, torch.Tensor]:
        """Every column that the depths give."""
        pooled = {}
        for layer, (token, grid, projected, output) in zip(self.depths.layers, depths, strict=True):
            if token is not None:
                pooled[f"{layer}.cls"] = token.float()
            if grid is not None:
                means = grid.flatten(2).float() @ _pool_weights(grid.shape[2], grid.shape[3], grid.device)
                pooled |= {f"{layer}.{pool}": means[..., place] for place, pool in enumerate(_SIGMAS)}
            if projected is not None:
                pooled[f"{layer}.clip"] = projected.float()
            if output is not None:
                pooled[f"{layer}.output"] = output.float()
        return pooled


def view_of(pictures: torch.Tensor, view: int) -> torch.Tensor:
    """One of the eight flips and quarter turns of the last two axes. The first four are the flips."""
    return (pictures.mT if view >= 4 else pictures).flip(_FLIPS[view % 4])


def _pool_weights(rows: int, columns: int, device: torch.device) -> torch.Tensor:
    y, x = ((torch.arange(side, device=device) + 0.5) / side - 0.5 for side in (rows, columns))
    squared = (y[:, None] ** 2 + x**2).flatten()
    return torch.stack([(-squared / (2 * sigma**2)).softmax(0) for sigma in _SIGMAS.values()], dim=1)


def _check_patches(backbone: Backbone, size: int) -> None:
    """A ViT drops the pixels past its last whole patch, which would move the object off the centre."""
    patch = getattr(getattr(backbone.module, "patch_embed", None), "patch_size", None)
    patch = patch[0] if isinstance(patch, tuple) else patch
    if isinstance(patch, int) and size % patch:
        below = max(size // patch, 1) * patch
        raise UserError(
            f"{backbone.name} needs a --size that is a multiple of {patch}, "
            f"such as {below} or {below + patch}."
        )
