"""A recipe as plain data: how files become pictures, and how pictures become vectors."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Self

from store.features.normalisation import UNNORMALISED, Normalisation
from store.messages.errors import UserError
from store.messages.log import log
from store.options.values import drop_unset

__all__ = [
    "IMPORTED",
    "INT8",
    "STUDENT",
    "UNNAMED_MODEL",
    "BandGroups",
    "ModelRecipe",
    "Recipe",
    "Rendering",
    "differences",
]

UNNAMED_MODEL = "unnamed"
"""The name of the model of imported vectors, if the user gave none."""

STUDENT = "student"
"""The `architecture` of a distilled backbone, which is also the `model_type` in its configuration."""

INT8 = "int8"
IMPORTED = "imported"
"""The `backbone` of vectors that were made elsewhere. `weights` is then the name given to their model."""

BandGroups = tuple[tuple[int, ...], ...]
"""For each of an object's pictures, the indices of the bands that it shows."""

# Fields of view that differ by less than this fraction are not worth a warning.
_FIELD_OF_VIEW_TOLERANCE = 0.1
_SHA256_DIGITS = 64
_HASH_DIGITS_SHOWN = 8


@dataclass(frozen=True)
class Rendering:
    """The part of a recipe that turns an image file into a picture.

    Attributes
    ----------
    pixels : str
        The kind of pixels that the stretch applies to: `flux` or `display`.
    stretch : str
        The name of the stretch.
    version : int
        The oldest version of the rendering that any vector may have come from. `==` ignores it, since most
        images are the same in every version, and each row's record says whether its own is.
    bands, hdu, cutout, min_cutout, noise_clip, per_band, north_up
        The options of `embed` that have these names.
    deep_pictures : str or None
        The kind of pixels that all picture files of more than 8 bits are taken for. It is None if none was
        seen, and `==` ignores it.
    found_bands : str or None
        The bands of a typical image. They serve only for warnings, and `==` ignores them.
    field_of_view : float or None
        The side of that image in arcseconds. It too serves only for warnings.
    """

    pixels: str
    stretch: str
    version: int = field(compare=False)
    bands: str | None = None
    hdu: str | None = None
    cutout: str | None = None
    min_cutout: str | None = None
    noise_clip: float | None = None
    per_band: bool = False
    north_up: bool = False
    deep_pictures: str | None = field(default=None, compare=False)
    found_bands: str | None = field(default=None, compare=False)
    field_of_view: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ModelRecipe:
    """The part of a recipe that turns a picture into vectors.

    Attributes
    ----------
    backbone : str
        Where to find the weights. `==` ignores it, since weights can move.
    architecture : str
        The kind of network.
    weights : str
        The hash of the weights, which is what identifies them.
    size : int
        The side, in pixels, of the picture that the backbone sees.
    crop : float
        The central fraction of the picture's width that is kept.
    views : int
        The number of flips and quarter turns that are averaged over.
    quantisation : str or None
        `INT8` if the backbone is quantised.
    band_groups : tuple of tuple of int, or None
        With `--all-bands`, the bands that make each picture, counted from 0. A column then holds the vectors
        of all an object's pictures, end to end. Otherwise there is one picture, of all the bands.
    posed : bool
        Whether the picture shows the object turned level and cropped to its size, and not the whole `crop`.
    normalisation : Normalisation
        How the picture's values are scaled for the backbone.
    """

    backbone: str = field(compare=False)
    architecture: str
    weights: str
    size: int
    crop: float
    views: int
    quantisation: str | None = None
    band_groups: BandGroups | None = None
    posed: bool = False
    normalisation: Normalisation = field(default_factory=Normalisation)

    @property
    def pictures(self) -> int:
        """How many pictures of each object the backbone sees."""
        return len(self.band_groups) if self.band_groups else 1


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a vector: how the picture is rendered, and the model that embeds it."""

    rendering: Rendering
    model: ModelRecipe

    @property
    def is_imported(self) -> bool:
        """Whether the vectors were made elsewhere, so that there are no pictures behind them."""
        return self.model.backbone == IMPORTED

    def to_json(self) -> dict[str, Any]:
        """Return the recipe as it is saved. The keys are part of the store's format."""
        rendering = self.rendering
        model = self.model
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
                **drop_unset({"north_up": rendering.north_up, "deep_pictures": rendering.deep_pictures}),
            },
            "model": {
                "backbone": model.backbone,
                "architecture": model.architecture,
                "weights": model.weights,
                "size": model.size,
                "crop": model.crop,
                "views": model.views,
                "quantisation": model.quantisation,
                **model.normalisation.to_json(),
                **drop_unset({"band_groups": model.band_groups, "posed": model.posed}),
            },
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read a recipe that `to_json` wrote."""
        rendering = saved["rendering"]
        model = saved["model"]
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
                north_up=rendering.get("north_up", False),
                deep_pictures=rendering.get("deep_pictures"),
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
                band_groups=tuple(map(tuple, model.get("band_groups") or ())) or None,
                posed=model.get("posed", False),
                normalisation=_normalisation_in(model),
            ),
        )

    def check_fits(self, other: "Recipe", name: str, other_name: str) -> None:
        """Refuse a recipe with another model, and warn if it renders pictures differently.

        The messages call this recipe `name`, and the other `other_name`.
        """
        if self.model != other.model:
            raise UserError(
                f"{name} and {other_name} use different models ({differences(self.model, other.model)}). "
                "Make matching features with `embed run --dataset … --like HEAD_OR_STORE`."
            )
        if how := differences(self.rendering, other.rendering):
            log.warning(
                "%s and %s were rendered differently (%s). Results may suffer.", name, other_name, how
            )


def _normalisation_in(model: dict[str, Any]) -> Normalisation:
    """Return the normalisation of a saved model, or else what the release that saved it applied."""
    if "mean" not in model and "zoobot" in model["backbone"].lower():
        return UNNORMALISED
    return Normalisation.from_json(model)


def differences(first: ModelRecipe | Rendering, second: ModelRecipe | Rendering) -> str:
    """Describe how two models or two renderings differ, as in "size 224 against 112", or return ""."""
    phrases = []
    for name in (item.name for item in fields(first)):
        first_value = getattr(first, name)
        second_value = getattr(second, name)
        if first_value == second_value or name == "version":
            continue
        if name == "deep_pictures" and None in (first_value, second_value):
            continue
        if name == "backbone" and first == second:  # The same weights, in another place.
            continue
        if name == "field_of_view" and _similar_fields_of_view(first_value, second_value):
            continue
        phrases.append(
            f"{name.replace('_', ' ')} {_describe(name, first_value)} against {_describe(name, second_value)}"
        )
    return "; ".join(phrases)


def _similar_fields_of_view(first: float | None, second: float | None) -> bool:
    if not first or not second:
        return False
    return math.isclose(first, second, rel_tol=_FIELD_OF_VIEW_TOLERANCE)


def _describe(name: str, value: object) -> str:
    """Return the value of the field `name` as a message shows it."""
    if value is None:
        return "unknown" if name in ("field_of_view", "found_bands") else "not set"
    if name == "field_of_view":
        return f"{value:.4g} arcsec"
    if name == "band_groups" and isinstance(value, tuple):
        return f"of --all-bands on {max(map(max, value)) + 1} bands"
    text = str(value)
    if name == "weights" and len(text) == _SHA256_DIGITS:
        return text[:_HASH_DIGITS_SHOWN]
    return text
