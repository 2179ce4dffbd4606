"""The options of a fine-tuning.

Commands import this module to build their flags, so it imports nothing heavy.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, TypedDict

from heads.options import FitOptions, HeadOptions
from store.messages.errors import UserError, check_choice
from store.options.declaration import Option, integer
from store.options.types import Location

__all__ = [
    "AUGMENTATIONS",
    "AXES",
    "LOSSES",
    "FinetuneOptions",
    "PlanOptions",
    "ResourceOptions",
    "SingleRunOptions",
    "SweepOptions",
]

AUGMENTATIONS = ("sky", "flips", "none", "weak", "strong", "rand", "trivial", "gravit")
LOSSES = ("cross-entropy", "smoothed", "focal")
AXES = ("backbone", "unfreeze", "augment", "loss", "learning_rate", "seed")
"""The options of which a sweep of fine-tunings may try several values."""

_tuning = partial(Option, "Fine-tuning")


def _word(flag: str, value: object) -> str:
    """Return a name in lower case, with dashes between its parts."""
    return str(value).strip().lower().replace("_", "-")


def _word_among(choices: Sequence[str]) -> Callable[[str, Any], str]:
    def check(flag: str, value: object) -> str:
        word = _word(flag, value)
        check_choice(flag, word, choices)
        return word

    return check


def _depth(flag: str, value: object) -> str:
    depth = _word(flag, value)
    if not (depth.isdecimal() or depth in ("head", "half", "all")):
        raise UserError(f"{flag} takes head, a number of blocks, half or all, not {depth}.")
    return depth


def _views(flag: str, value: object) -> int:
    views = str(value).strip()
    check_choice(flag, views, ("1", "2", "4", "8"))
    return int(views)


def _rate(flag: str, value: object) -> float:
    try:
        rate = float(str(value))
    except ValueError:
        raise UserError(f"{flag} takes one number, not {value}.") from None
    if not 0 < rate < float("inf"):
        raise UserError(f"{flag} must be above 0, not {rate}.")
    return rate


class PlanOptions(TypedDict, total=False):
    """What a fine-tuning starts from, and the settings that override its preset."""

    preset: Annotated[
        str | None,
        _tuning(
            "The training recipe, which sets whatever is not given: default, or the celestial-eye or gravit "
            "paper's.",
            check=_word,
        ),
    ]
    unfreeze: Annotated[
        int | str | Sequence[int | str] | None,
        _tuning(
            "The part that is trained: head, a number of last blocks (4 by default), half or all.",
            check=_depth,
        ),
    ]
    backbone: Annotated[
        Location | Sequence[str] | None, _tuning("Start from this backbone, not that of the stored features.")
    ]
    size: Annotated[
        int | None, _tuning("Train on pictures of this side in pixels, not that of the stored features.")
    ]
    crop: Annotated[
        float | None, _tuning("Keep this share of each picture's width, not that of the stored features.")
    ]
    augment: Annotated[
        str | Sequence[str] | None,
        _tuning(
            f"The data augmentation, by default sky: {', '.join(AUGMENTATIONS)}.",
            check=_word_among(AUGMENTATIONS),
        ),
    ]
    loss: Annotated[
        str | Sequence[str] | None,
        _tuning(f"The loss, by default smoothed: {', '.join(LOSSES)}.", check=_word_among(LOSSES)),
    ]
    epochs: Annotated[int | None, _tuning("The most epochs to train for.", check=integer(0, 10_000))]
    patience: Annotated[
        int | None,
        _tuning("Stop after this many epochs without a better validation score.", check=integer(1, 10_000)),
    ]
    batch_size: Annotated[
        int | None,
        _tuning("The objects in one step, over all workers; 32 by default.", check=integer(2, 65_536)),
    ]
    views: Annotated[
        int | None,
        _tuning("How many flips and turns to average when predicting: 1, 2, 4 or 8.", check=_views),
    ]
    seed: Annotated[
        int | str | Sequence[int | str] | None,
        _tuning("The seed of the objects' order and of the augmentations.", check=integer(0, 2**32 - 1)),
    ]


class SingleRunOptions(PlanOptions, total=False):
    """The plan of one fine-tuning, which has one learning rate where a sweep has several."""

    learning_rate: Annotated[
        float | str | None,
        _tuning(
            "The peak learning rate of the last block. By default it follows the size of the weights.",
            check=_rate,
        ),
    ]


class ResourceOptions(TypedDict, total=False):
    """What a fine-tuning may use of the machine."""

    cache: Annotated[
        str | float | None,
        Option("Speed", "The disk space that fine-tuning may use for pictures and tokens.", default="10GB"),
    ]
    precision: Annotated[
        str | None, Option("Speed", "The precision of fine-tuning: auto, fp32, bf16 or fp16.", default="auto")
    ]


class FinetuneOptions(HeadOptions, SingleRunOptions):
    """The options of `finetune`."""


class SweepOptions(FitOptions, PlanOptions, ResourceOptions):
    """The options of `sweep`, which tries either heads on stored features or fine-tunings."""
