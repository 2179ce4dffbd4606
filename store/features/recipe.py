"""A recipe as plain data: how files become pictures, and pictures become numbers."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Self

from store.messages.errors import UserError
from store.messages.log import log

__all__ = ["IMPORTED", "INT8", "ModelRecipe", "Recipe", "Rendering", "differences"]

INT8 = "int8"
IMPORTED = "imported"
"""The backbone of vectors that were made elsewhere. `weights` is then the name given to their model."""


@dataclass(frozen=True)
class Rendering:
    """Files to a picture. `stretch` applies to pixels of the kind `pixels`: `flux` or `display`.

    `found_bands` and `field_of_view` (arcseconds) describe the first image, and only serve warnings.
    """

    pixels: str
    stretch: str
    version: int
    bands: str | None = None
    hdu: str | None = None
    cutout: str | None = None
    min_cutout: str | None = None
    noise_clip: float | None = None
    per_band: bool = False
    found_bands: str | None = field(default=None, compare=False)
    field_of_view: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ModelRecipe:
    """A picture to numbers. `backbone` says where to find the weights; their hash identifies them."""

    backbone: str = field(compare=False)
    architecture: str
    weights: str
    size: int
    crop: float
    views: int
    quantisation: str | None = None


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a vector."""

    rendering: Rendering
    model: ModelRecipe

    def to_json(self) -> dict[str, Any]:
        """Return the recipe as it is saved. The keys are part of the store's format."""
        rendering, model = self.rendering, self.model
        return {
            "rendering": {
                "pixels": rendering.pixels,
                "stretch": rendering.stretch,
                "version": rendering.version,
                "bands": rendering.bands,
                "hdu": rendering.hdu,
                "cutout": rendering.cutout,
                "min_cutout": rendering.min_cutout,
                "noise_clip": rendering.noise_clip,
                "per_band": rendering.per_band,
                "found_bands": rendering.found_bands,
                "field_of_view": rendering.field_of_view,
            },
            "model": {
                "backbone": model.backbone,
                "architecture": model.architecture,
                "weights": model.weights,
                "size": model.size,
                "crop": model.crop,
                "views": model.views,
                "quantisation": model.quantisation,
            },
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read a recipe that `to_json` wrote."""
        rendering, model = saved["rendering"], saved["model"]
        return cls(
            Rendering(
                pixels=rendering["pixels"],
                stretch=rendering["stretch"],
                version=rendering["version"],
                bands=rendering["bands"],
                hdu=rendering["hdu"],
                cutout=rendering["cutout"],
                min_cutout=rendering["min_cutout"],
                noise_clip=rendering["noise_clip"],
                per_band=rendering["per_band"],
                found_bands=rendering["found_bands"],
                field_of_view=rendering["field_of_view"],
            ),
            ModelRecipe(
                backbone=model["backbone"],
                architecture=model["architecture"],
                weights=model["weights"],
                size=model["size"],
                crop=model["crop"],
                views=model["views"],
                quantisation=model["quantisation"],
            ),
        )

    def check_fits(self, other: "Recipe", ours: str, theirs: str) -> None:
        """Refuse vectors of another model, and warn of those that were rendered differently."""
        if self.model != other.model:
            raise UserError(
                f"{ours} and {theirs} use different models ({differences(self.model, other.model)}). "
                "Make matching features with `embed run --dataset … --like HEAD_OR_STORE`."
            )
        if how := differences(self.rendering, other.rendering):
            log.warning("%s and %s were rendered differently (%s). Results may suffer.", ours, theirs, how)


def differences(ours: ModelRecipe | Rendering, theirs: ModelRecipe | Rendering) -> str:
    """Say how two parts of a recipe differ."""
    pairs = ((item.name, getattr(ours, item.name), getattr(theirs, item.name)) for item in fields(ours))
    return "; ".join(
        f"{name.replace('_', ' ')} {_short(name, a)} against {_short(name, b)}"
        for name, a, b in pairs
        if a != b and not (name == "backbone" and ours == theirs) and not _same_field(name, a, b)
    )


def _same_field(name: str, ours: float | None, theirs: float | None) -> bool:
    return name == "field_of_view" and bool(ours and theirs and math.isclose(ours, theirs, rel_tol=0.1))


def _short(name: str, value: object) -> str:
    if value is None:
        return "unknown" if name in ("field_of_view", "found_bands") else "not set"
    if name == "field_of_view":
        return f"{value:.4g} arcsec"
    return str(value)[:8] if name == "weights" and len(str(value)) == 64 else str(value)
