"""How a fine-tuning is done: the presets, and the options that change them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from heads.tuning.options import SingleRunOptions
from store.messages.errors import UserError, check_choice
from store.options.declaration import given_options

__all__ = ["PRESETS", "Plan", "parse_amount", "plan_of"]

_UNITS: dict[str, tuple[dict[str, float], str]] = {
    "--budget": ({"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}, "90s, 20m or 2h"),
    "--cache": ({"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "m": 1e6, "g": 1e9}, "500MB, 10GB or 0"),
}


@dataclass(frozen=True)
class Plan:
    """Everything but the data and the backbone that decides the weights.

    The first `head_epochs` train the head alone, at `head_rate`. After them `schedule` is `cosine`,
    `constant`, or `plateau`, which cuts the rate tenfold. `watch` is the validation score that picks the best
    epoch and ends training. Each block learns at `layer_decay` times the rate of the one above. Without a
    `learning_rate`, it follows the size of the weights. `views` are averaged when predicting.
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


_FRESH = Plan(from_probe=False, loss="cross-entropy", layer_decay=1, clip=None, batch_statistics=True)
PRESETS = {
    "default": Plan(),
    "celestial-eye": replace(
        _FRESH,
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
        _FRESH,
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
    """Seconds of `--budget`, or bytes of `--cache`. Only a number from Python, or 0, may lack its unit."""
    units, examples = _UNITS[flag]
    if not isinstance(value, str) and value >= 0:
        return value
    text, number = str(value).lower().replace(" ", ""), r"(\d+\.?\d*|\.\d+)([a-z]+)"
    found = re.findall(number, text)
    if text != "0" and not (re.fullmatch(f"({number})+", text) and all(unit in units for _, unit in found)):
        raise UserError(f"{flag} cannot be {value}. Give it as in {examples}.")
    return sum(float(amount) * units[unit] for amount, unit in found)
