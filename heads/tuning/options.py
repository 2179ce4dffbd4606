"""The flags of `heads finetune` and `heads auto`."""

from typing import Any

from store.options.flags import with_flags

__all__ = ["PLAN_FLAGS", "with_plan_flags", "with_resource_flags"]

PLAN_FLAGS: dict[str, tuple[Any, str]] = {
    "unfreeze": (str | None, "What learns: head, a number of blocks (4 by default), half or all."),
    "preset": (str | None, "default, or a paper's: celestial-eye or gravit."),
    "backbone": (str | None, "Another backbone than that of the features."),
    "size": (int | None, "Another picture size."),
    "crop": (float | None, "Another share of the width to keep."),
    "augment": (str | None, "sky (the default), flips, none, weak, strong, rand, trivial or gravit."),
    "loss": (str | None, "cross-entropy, smoothed or focal."),
    "epochs": (int | None, "The most epochs."),
    "patience": (int | None, "Stop after so many epochs without a better validation score."),
    "batch_size": (int | None, "Objects in a step, over all workers; 32 by default."),
    "views": (int | None, "Flips and turns to average when predicting: 1, 2, 4 or 8."),
    "seed": (str | None, "Of the order and the augmentations."),
}

with_plan_flags = with_flags({"Fine-tuning": PLAN_FLAGS})
with_resource_flags = with_flags(
    {
        "Speed": {
            "cache": (str | None, "Disk for cached pictures and tokens; 10GB by default."),
            "precision": (str | None, "auto, fp32, bf16 or fp16, in training."),
        }
    }
)
