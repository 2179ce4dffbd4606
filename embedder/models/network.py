"""A backbone with the steps around it: normalising pictures, averaging over views, and pooling."""

from collections.abc import Sequence

import torch
from torch import nn

from embedder.models.backbone import Backbone
from embedder.models.int8 import linear_layers
from embedder.models.layer_outputs import IntermediateOutputs, LayerOutput
from store.messages.errors import UserError, check_choice, first_line, list_names

__all__ = ["POOLS", "VIEWS", "Network", "pooled_map", "undo_view", "view_of"]

# The σ of each Gaussian-weighted mean, as a fraction of the picture's width.
_SIGMAS = {"mean": float("inf"), "wide": 0.15, "core": 0.07}
POOLS = ("cls", *_SIGMAS, "clip", "output")
VIEWS = (1, 2, 4, 8)

# The axes that each of the first four views flips. The other four do the same after transposing.
_FLIPS = ((), (-1,), (-2,), (-2, -1))


class Network(nn.Module):
    """Takes uint8 pictures (batch, size, size, 3) and returns `columns` joined end to end, in float32.

    Attributes
    ----------
    size : int
        The side of a picture, in pixels.
    views : int
        How many flips and quarter turns of a picture are averaged.
    layer_outputs : IntermediateOutputs
        The backbone, cut off after the last layer that is read. Its name is in fine-tuning checkpoints.
    columns : dict
        The width of each column, by name.
    dtype : torch.dtype
        The type that the backbone runs in. Normalising and pooling stay in float32.
    int8 : bool
        Whether the linear layers are to run in 8-bit integers. It is an `Engine` that converts them.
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
        requested_pools = pools or ()
        check_choice("--views", views, VIEWS)
        for pool in requested_pools:
            check_choice("--pools", pool, POOLS)
        _check_whole_patches(backbone, size)
        if int8 and not linear_layers(backbone.module):
            raise UserError(
                f"{backbone.name} has no transformer layers to run in int8. Leave out --precision."
            )
        self.size = size
        self.views = views
        self.dtype = torch.float32
        self.int8 = int8
        self.register_buffer("mean", 255 * torch.tensor(backbone.normalisation.mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(backbone.normalisation.std).view(-1, 1, 1))

        # A blank picture shows which columns the backbone gives, and how wide they are.
        blank = torch.zeros(1, 3, size, size)
        try:
            with torch.no_grad():
                module = backbone.module.eval().requires_grad_(False)
                self.layer_outputs = IntermediateOutputs(
                    module, blank, list(layers) if layers else None, run_to_end="output" in requested_pools
                )
                available = self.pool(self.layer_outputs(blank))
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"{backbone.name} cannot take colour pictures of {size} px ({first_line(error)}). "
                "Try another --size."
            ) from error
        self.columns = {
            name: vectors.shape[1]
            for name, vectors in available.items()
            if _pool_of(name) in (requested_pools or POOLS)
        }
        if missing := set(requested_pools) - {_pool_of(name) for name in available}:
            raise UserError(
                f"{backbone.name} has no pool {list_names(sorted(missing))}. Leave it out of --pools."
            )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        pixels = self.normalised(pictures.permute(0, 3, 1, 2))
        if self.views > 1:
            pixels = torch.cat([view_of(pixels, view) for view in range(self.views)])
        pooled = self.pool(self.layer_outputs(pixels))
        joined = torch.cat([pooled[name] for name in self.columns], dim=1)
        return joined.unflatten(0, (self.views, -1)).mean(0)

    def normalised(self, pictures: torch.Tensor) -> torch.Tensor:
        """Return the backbone's input for pictures (batch, 3, size, size) with values from 0 to 255."""
        return ((pictures.float() - self.mean) / self.std).to(self.dtype)

    def pool(self, outputs: list[LayerOutput]) -> dict[str, torch.Tensor]:
        """Return every column that can be pooled from the layers' outputs, by name."""
        pooled = {}
        for layer, (token, grid, projected, output) in zip(self.layer_outputs.layers, outputs, strict=True):
            if token is not None:
                pooled[f"{layer}.cls"] = token.float()
            if grid is not None:
                means = grid.flatten(2).float() @ _pool_weights(grid.shape[2], grid.shape[3], grid.device)
                pooled |= {f"{layer}.{pool}": means[..., index] for index, pool in enumerate(_SIGMAS)}
            if projected is not None:
                pooled[f"{layer}.clip"] = projected.float()
            if output is not None:
                pooled[f"{layer}.output"] = output.float()
        return pooled


def view_of(pictures: torch.Tensor, view: int) -> torch.Tensor:
    """Return one of the eight flips and quarter turns of the last two axes. Views 0 to 3 are the flips."""
    if view >= 4:
        pictures = pictures.mT
    return pictures.flip(_FLIPS[view % 4])


def undo_view(pictures: torch.Tensor, view: int) -> torch.Tensor:
    """Return pictures in the orientation that they had before `view_of`."""
    flipped_back = view_of(pictures, view % 4)
    return flipped_back.mT if view >= 4 else flipped_back


def pooled_map(grid: torch.Tensor, pool: str) -> torch.Tensor:
    """Return one of the Gaussian pools of a feature map (batch, width, rows, columns), in float32."""
    weights = _pool_weights(grid.shape[2], grid.shape[3], grid.device)
    return grid.flatten(2).float() @ weights[:, list(_SIGMAS).index(pool)]


def _pool_of(column: str) -> str:
    return column.split(".")[1]


def _pool_weights(rows: int, columns: int, device: torch.device) -> torch.Tensor:
    """Return each patch's weight in each Gaussian pool, as a matrix (patches, pools)."""
    y = _patch_centres(rows, device)
    x = _patch_centres(columns, device)
    squared_radius = (y[:, None] ** 2 + x**2).flatten()
    weights = [(-squared_radius / (2 * sigma**2)).softmax(0) for sigma in _SIGMAS.values()]
    return torch.stack(weights, dim=1)


def _patch_centres(count: int, device: torch.device) -> torch.Tensor:
    """Return the centres of `count` patches along an axis that runs from -0.5 to 0.5."""
    return (torch.arange(count, device=device) + 0.5) / count - 0.5


def _check_whole_patches(backbone: Backbone, size: int) -> None:
    """Refuse a size that is not a whole number of patches.

    A ViT drops the pixels past its last whole patch, which would move the object off the centre.
    """
    patch = backbone.patch_size
    if patch and size % patch:
        below = max(size // patch, 1) * patch
        raise UserError(
            f"{backbone.name} needs a --size that is a multiple of {patch}, "
            f"such as {below} or {below + patch}."
        )
