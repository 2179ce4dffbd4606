"""How a fine-tuning is done: the presets, and the options that change them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from store.messages.errors import UserError, check_choice, check_range, flag_name

__all__ = ["AUGMENTATIONS", "AXES", "LOSSES", "PRESETS", "Plan", "PlanOptions", "parse_amount", "plan_of"]

AUGMENTATIONS = ("sky", "flips", "none", "weak", "strong", "rand", "trivial", "gravit")
LOSSES = ("cross-entropy", "smoothed", "focal")
AXES = ("backbone", "unfreeze", "augment", "loss", "learning_rate", "seed")
"""What a sweep of fine-tunings may vary."""

_UNITS: dict[str, tuple[dict[str, float], str]] = {
    "--budget": ({"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}, "90s, 20m or 2h"),
    "--cache": ({"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "m": 1e6, "g": 1e9}, "500MB, 10GB or 0"),
}


class PlanOptions(TypedDict, total=False):
    """Keyword arguments of `finetune` that override its preset. See docs/finetuning.md."""

    preset: str
    unfreeze: Any
    augment: Any
    loss: Any
    epochs: int
    patience: int
    batch_size: int
    seed: Any
    backbone: Any
    size: int
    crop: float
    views: int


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


def plan_of(given: Mapping[str, Any]) -> Plan:
    """The preset, changed by those of `given` that are its fields."""
    own = {key: given[key] for key in Plan.__dataclass_fields__ if given.get(key) is not None}
    for key in own.keys() & {"preset", "unfreeze", "augment", "loss"}:
        own[key] = str(own[key]).strip().lower().replace("_", "-")
    check_choice("--preset", own.get("preset", "default"), PRESETS)
    for key in own.keys() & {"epochs", "patience", "batch_size", "seed", "views", "learning_rate"}:
        try:
            own[key] = (float if key == "learning_rate" else int)(str(own[key]))
        except ValueError:
            raise UserError(f"{flag_name(key)} takes one number, not {own[key]}.") from None
    if given.get("class_weight") is not None:
        own["balanced"] = given["class_weight"] == "balanced"
    plan = replace(PRESETS[own.get("preset", "default")], **own)
    if not (plan.unfreeze.isdecimal() or plan.unfreeze in ("head", "half", "all")):
        raise UserError(f"--unfreeze takes head, a number of blocks, half or all, not {plan.unfreeze}.")
    check_choice("--augment", plan.augment, AUGMENTATIONS)
    check_choice("--loss", plan.loss, LOSSES)
    check_choice("--views", plan.views, (1, 2, 4, 8))
    check_range("--epochs", plan.epochs, 0, 10_000)
    check_range("--patience", plan.patience, 1, 10_000)
    check_range("--batch-size", plan.batch_size, 2, 65_536)
    check_range("--seed", plan.seed, 0, 2**32 - 1)
    if plan.learning_rate is not None and not 0 < plan.learning_rate < float("inf"):
        raise UserError(f"--learning-rate must be above 0, not {plan.learning_rate}.")
    return plan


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
