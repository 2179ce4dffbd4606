"""The options that only `heads fit uegmc` takes, and all those of `heads fit` together."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, TypedDict

from heads.options import FitOptions
from store.options.declaration import Option, integer, one_of
from store.options.types import Location

__all__ = ["AnyKindOptions", "UegmcOptions"]

_uegmc = partial(Option, "uegmc")


class UegmcOptions(TypedDict, total=False):
    """The options of a head that says why it is uncertain. docs/uncertainty.md has the method."""

    tiny: Annotated[str | None, _uegmc("For uegmc, the feature set of the smallest model.")]
    large: Annotated[str | None, _uegmc("For uegmc, the feature set of the largest model.")]
    pretraining: Annotated[
        str | Sequence[str] | None,
        _uegmc("For uegmc, the feature sets of backbones with other pretraining.", repeatable=True),
    ]
    complete: Annotated[
        bool | None, _uegmc("For uegmc, state the cost of the missing feature sets, and then embed them.")
    ]
    classes: Annotated[
        Location | None, _uegmc("For uegmc, a TOML file of class descriptions, symbols and evolution paths.")
    ]
    text_model: Annotated[
        str | None,
        _uegmc("For uegmc, the model that embeds the class descriptions: a folder, or a Hugging Face name."),
    ]
    plain: Annotated[
        bool | None, _uegmc("For uegmc, estimate uncertainty from the features alone, as the paper does.")
    ]
    boundary: Annotated[
        str | None,
        _uegmc(
            "For uegmc, the formula of u_boundary: weighted or paper.",
            default="weighted",
            check=one_of(["weighted", "paper"]),
        ),
    ]
    folds: Annotated[
        int | None,
        _uegmc(
            "For uegmc, the number of folds for the out-of-fold Brier scores.",
            default=5,
            check=integer(2, 20),
        ),
    ]
    keep_families: Annotated[
        bool | None,
        _uegmc("For uegmc, also give the columns of UEGMC-B, which needs every feature set to predict."),
    ]
    curves: Annotated[
        Location | None, _uegmc("For uegmc, draw the replacement curves into this .png, .pdf or .svg file.")
    ]


class AnyKindOptions(FitOptions, UegmcOptions):
    """The options of `fit`, whatever the kind of head."""
