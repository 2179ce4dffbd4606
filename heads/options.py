"""The kinds of head, and the options of every function and command that fits one.

Commands import this module to build their flags, so it imports nothing heavy.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, TypedDict

from store.messages.errors import UserError
from store.options.declaration import Option, fraction, one_of
from store.options.types import Location
from store.options.values import split_commas

__all__ = [
    "KINDS",
    "OOD_SCORES",
    "ClassOptions",
    "FitOptions",
    "HeadOptions",
    "Prior",
    "RegressorOptions",
    "SettingOptions",
    "VoteOptions",
]

KINDS = ("probe", "mlp", "knn", "regressor", "zeroshot", "votes")
"""The modules of `heads.kinds`. A saved head can name no other code than these."""

OOD_SCORES = ("knn", "mahalanobis", "energy", "msp")
"""The measures of how far out of distribution an object is."""

Prior = str | float | Mapping[str, float]
"""The true shares of classes: "lens=0.001", a dictionary of them, or the share of the rarest class alone."""

_Numbers = float | str | Sequence[float | str] | None

_labels = partial(Option, "Labels")
_calibration = partial(Option, "Calibration and rejection")
_regression = partial(Option, "Regressors")
_votes = partial(Option, "Votes")
_setting = partial(Option, "Settings to choose among, separated by commas")


def _numbers(kind: type, least: float, most: float) -> Callable[[str, Any], list[Any]]:
    """Return a check for one or more numbers of a `kind`, int or float, from `least` to `most`."""

    def check(flag: str, value: Any) -> list[Any]:
        try:
            numbers = [kind(text) for text in split_commas(value) or ()]
        except ValueError:
            numbers = []
        if not numbers or not all(least <= number <= most for number in numbers):
            raise UserError(
                f"{flag} takes numbers from {least:g} to {most:g}, separated by commas, not {value}."
            )
        return numbers

    return check


def _bounds(flag: str, value: Any) -> list[float]:
    try:
        low, high = map(float, split_commas(value) or ())
    except ValueError:
        low = high = 0
    if not low < high:
        raise UserError(f"{flag} takes the least and the greatest value, as in 0,1 or 0,inf, not {value}.")
    return [low, high]


def _prompts(flag: str, value: str | Sequence[str]) -> list[str]:
    prompts = [value] if isinstance(value, str) else list(value)
    if not all("{}" in prompt for prompt in prompts):
        raise UserError(f"{flag} needs {{}} where the class's name goes, as in 'an image of {{}}'.")
    return prompts


class _TargetOptions(TypedDict, total=False):
    """What is learnt, and where it is tested."""

    label_column: Annotated[
        str | Sequence[str] | None,
        _labels(
            "Learn this catalogue column in place of the store's labels. "
            "A regressor takes several, and votes one for each answer."
        ),
    ]
    group_column: Annotated[
        str | None,
        _labels(
            "Keep objects that share a value of this column together, in the training, validation or "
            "test set."
        ),
    ]
    test_store: Annotated[
        Location | Sequence[Location] | None,
        _labels("Also score the head on the labelled objects of these stores.", repeatable=True),
    ]


class ClassOptions(TypedDict, total=False):
    """The options that mean something only for a classifier."""

    drop_class: Annotated[
        str | Sequence[str] | None, _labels("Leave out the objects of these classes.", repeatable=True)
    ]
    unlabelled_as: Annotated[
        str | None, _labels("Take unlabelled objects, up to 50,000, as a class of this name.")
    ]
    class_weight: Annotated[
        str | None,
        _labels(
            "none (the default), or balanced to give every class the same total weight.",
            check=one_of(["none", "balanced"]),
        ),
    ]
    per_class_sets: Annotated[
        bool | None, _calibration("Make prediction sets reach --coverage in every class, not only overall.")
    ]
    prior: Annotated[
        Prior | None, _calibration("Correct the probabilities to the classes' true shares, as in lens=0.001.")
    ]
    positive: Annotated[
        str | None, _calibration("The class that you are searching for. By default it is the rarest.")
    ]
    ood_score: Annotated[
        str | None,
        _calibration(
            f"The out-of-distribution score by which objects are rejected: {', '.join(OOD_SCORES)}.",
            default="knn",
            check=one_of(OOD_SCORES),
        ),
    ]
    ood_store: Annotated[
        Location | None,
        _calibration("A store of objects that should be rejected, on which rejection is measured."),
    ]


class HeadOptions(_TargetOptions, ClassOptions, total=False):
    """The options of everything that makes a head: `fit`, `sweep`, `finetune` and `auto`."""

    coverage: Annotated[
        float | None,
        _calibration(
            "How often a prediction set or interval should hold the truth.", default=0.9, check=fraction
        ),
    ]
    fpr: Annotated[
        float | None,
        _calibration(
            "The false-positive rate at which recall_at_fpr is read. It is raised if the test set is too "
            "small to show it.",
            default=0.01,
            check=fraction,
        ),
    ]
    false_alarms: Annotated[
        float | None,
        _calibration(
            "The share of validation objects that are rejected as out of distribution.",
            default=0.05,
            check=fraction,
        ),
    ]
    youden: Annotated[
        bool | None,
        _calibration("Set the rejection threshold by Youden's J statistic, on half of --ood-store."),
    ]
    final: Annotated[
        bool | None,
        _labels(
            "After scoring, train the saved head on every label, and calibrate it by cross-fitting. Labelled "
            "objects then get out-of-fold predictions. A head that is fine-tuned or uegmc cannot be final."
        ),
    ]
    device: Annotated[str | None, Option("Speed", "auto, cpu, cuda, cuda:N or mps.", default="auto")]


class SettingOptions(TypedDict, total=False):
    """The hyperparameters of all kinds of head. A kind lists those that it has in its `GRID`."""

    c: Annotated[
        _Numbers,
        _setting(
            "The inverse strengths of the penalty to try, for a probe or a regressor.",
            check=_numbers(float, 1e-8, 1e8),
        ),
    ]
    k: Annotated[
        _Numbers, _setting("The numbers of neighbours to try, for a knn head.", check=_numbers(int, 1, 1000))
    ]
    hidden: Annotated[
        _Numbers, _setting("The widths of hidden layer to try, for an mlp.", check=_numbers(int, 1, 16_384))
    ]
    dropout: Annotated[
        _Numbers, _setting("The dropout rates to try, for an mlp.", check=_numbers(float, 0, 0.95))
    ]
    learning_rate: Annotated[
        _Numbers,
        _setting(
            "The learning rates to try, for an mlp or a sweep of fine-tunings.",
            check=_numbers(float, 1e-7, 1),
        ),
    ]
    prompt: Annotated[
        str | Sequence[str] | None,
        _setting(
            "The sentences to try, for a zeroshot head, each with {} where the class's name goes.",
            check=_prompts,
            repeatable=True,
        ),
    ]


class RegressorOptions(TypedDict, total=False):
    """The options that mean something only for a regressor."""

    per_object_intervals: Annotated[
        bool | None, _regression("Give each object an interval that is as wide as its own expected error.")
    ]
    bounds: Annotated[
        _Numbers,
        _regression("Keep estimates and intervals between two values, as in 0,1 or 0,inf.", check=_bounds),
    ]
    redshift: Annotated[
        bool | None,
        _regression(
            "Also score the bias, sigma_nmad and outlier_share of (estimate - z) / (1 + z). A column with a "
            "name like redshift or z_spec gets them anyway."
        ),
    ]


class VoteOptions(TypedDict, total=False):
    """The options that mean something only for a head of the kind votes."""

    count_column: Annotated[
        str | None, _votes("The column of each object's number of voters, if the answers hold fractions.")
    ]
    tree: Annotated[
        Location | None,
        _votes("A TOML file of several questions, with their answers and what leads to them."),
    ]


class FitOptions(HeadOptions, RegressorOptions, VoteOptions, SettingOptions, total=False):
    """The options of `fit` and `sweep`, which choose among settings in several splits."""

    inputs: Annotated[
        str | Sequence[str] | None,
        _labels(
            "Catalogue columns to read beside the images, as in mag_r,field. They may hold numbers or "
            "categories, and have missing values."
        ),
    ]
    splits: Annotated[
        int | None,
        _labels("How many 70/15/15 splits into training, validation and test sets to score on.", default=5),
    ]
