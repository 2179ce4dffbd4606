"""How a fine-tuning is done: the presets, and the options that change them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from heads.tuning.options import SingleRunOptions
from store.messages.errors import UserError, check_choice
from store.options.declaration import given_options

__all__ = ["PRESETS", "Plan", "parse_amount", "plan_of"]

# For each flag, its units in seconds or bytes, and the examples that an error message gives.
_UNITS: dict[str, tuple[dict[str, float], str]] = {
    "--budget": ({"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}, "90s, 20m or 2h"),
    "--cache": ({"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "m": 1e6, "g": 1e9}, "500MB, 10GB or 0"),
}
_NUMBER_AND_UNIT = r"(\d+\.?\d*|\.\d+)([a-z]+)"


@dataclass(frozen=True)
class Plan:
    """The settings of a fine-tuning, apart from its data and its backbone. The fields are saved by name.

    Attributes
    ----------
    preset : str
        The name of the preset that the plan is based on.
    from_probe : bool
        Whether the head starts as the fitted probe, and not as a new linear layer.
    unfreeze : str
        The part that is trained: "head", a number of last blocks, "half" or "all".
    augment : str
        The name of the data augmentation.
    loss : str
        The name of the loss.
    balanced : bool
        Whether all classes are sampled equally often.
    head_epochs : int
        The number of first epochs that train the head alone.
    head_rate : float
        The learning rate in those epochs.
    epochs : int
        The most epochs to train for after those.
    learning_rate : float, optional
        The peak learning rate of the last block. By default it follows the size of the weights.
    layer_decay : float
        The ratio of each block's learning rate to that of the block after it.
    weight_decay : float
        AdamW's weight decay.
    schedule : str
        How the rate changes after the head's epochs: "cosine" (with a warm-up), "constant", or "plateau",
        which divides it by ten whenever the watched score stalls.
    watch : str
        The validation score that picks the best epoch and stops the training: "val_loss" (the log loss after
        calibration), "val_raw_loss" or "val_accuracy".
    patience : int
        The number of epochs without a better score after which training stops.
    batch_size : int
        The number of objects in one step, over all workers.
    clip : float, optional
        The norm to which gradients are clipped.
    drop_path : float
        The rate of stochastic depth.
    batch_statistics : bool
        Whether unfrozen batch norms use the statistics of each batch, and update their running ones.
    imagenet_statistics : bool
        Whether pictures are normalised by ImageNet's mean and standard deviation, and not the backbone's.
    views : int
        The number of flips and quarter turns that are averaged when predicting.
    seed : int
        The seed of the objects' order and of the augmentations.
    """

    preset: str = "default"
    from_probe: bool = True
    unfreeze: str = "4"
    augment: str = "sky"
    loss: str = "smoothed"
    balanced: bool = False
    head_epochs: int = 0
    head_rate: float = 0
    epochs: int = 8
    learning_rate: float | None = None
    layer_decay: float = 0.85
    weight_decay: float = 0.05
    schedule: str = "cosine"
    watch: str = "val_loss"
    patience: int = 8
    batch_size: int = 32
    clip: float | None = 1.0
    drop_path: float = 0
    batch_statistics: bool = False
    imagenet_statistics: bool = False
    views: int = 4
    seed: int = 0


# The settings that the two papers have in common.
_PAPERS = Plan(from_probe=False, loss="cross-entropy", layer_decay=1, clip=None, batch_statistics=True)
PRESETS = {
    "default": Plan(),
    "celestial-eye": replace(
        _PAPERS,
        augment="rand",
        balanced=True,
        head_epochs=5,
        head_rate=3e-4,
        epochs=20,
        learning_rate=3e-5,
        weight_decay=1e-4,
        schedule="constant",
        watch="val_accuracy",
        patience=5,
        views=2,
    ),
    "gravit": replace(
        _PAPERS,
        unfreeze="all",
        augment="gravit",
        epochs=100,
        learning_rate=1e-4,
        weight_decay=1e-2,
        schedule="plateau",
        watch="val_raw_loss",
        patience=20,
        drop_path=0.1,
        imagenet_statistics=True,
        views=1,
    ),
}


def plan_of(options: Mapping[str, Any]) -> Plan:
    """Return the plan of the chosen preset, with the changes that the other `options` ask for."""
    given = given_options(SingleRunOptions, options)
    changes: dict[str, Any] = {name: value for name, value in given.items() if name in Plan.__annotations__}
    preset = changes.get("preset", "default")
    check_choice("--preset", preset, PRESETS)
    if options.get("class_weight") is not None:
        changes["balanced"] = options["class_weight"] == "balanced"
    return replace(PRESETS[preset], **changes)


def parse_amount(flag: str, value: str | float) -> float:
    """Return the seconds in a `--budget` such as "1h30m", or the bytes in a `--cache` such as "10GB".

    Only "0", or a number that is passed from Python, may lack its unit.
    """
    units, examples = _UNITS[flag]
    if not isinstance(value, str) and value >= 0:
        return value
    text = str(value).lower().replace(" ", "")
    terms = re.findall(_NUMBER_AND_UNIT, text)
    is_valid = re.fullmatch(f"({_NUMBER_AND_UNIT})+", text) and all(unit in units for _, unit in terms)
    if text != "0" and not is_valid:
        raise UserError(f"{flag} cannot be {value}. Give it as in {examples}.")
    return sum(float(number) * units[unit] for number, unit in terms)
