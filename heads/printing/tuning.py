"""Printing what fine-tuning and `auto` add to the report of a fit."""

from typing import TYPE_CHECKING, Any

from store.messages.errors import list_names
from store.messages.printing import print_table

if TYPE_CHECKING:
    from heads.fitting.result import FitResult

__all__ = ["print_tuning"]


def print_tuning(result: "FitResult") -> None:
    """Print the steps and advice of `auto`, and the summary of a fine-tuning, if the result has them."""
    if result.steps:
        _print_steps(result.steps, result.advice)
        _print_advice(result.advice)
        print()
    if result.training:
        _print_training(result.training)


def _print_steps(steps: list[dict[str, Any]], advice: dict[str, Any]) -> None:
    print(f"Decisions, on the validation side, for {advice['metric']} of {advice['target']:g}")
    rows = []
    for step in steps:
        seconds = round(step["seconds"]) if step["seconds"] else None
        rows.append([step["step"], step["score"], seconds, step["reason"]])
    print_table(["step", advice["metric"], "seconds", "decision"], rows)


def _print_advice(advice: dict[str, Any]) -> None:
    """Print whether the target is met, which classes miss it, and what more labels would add."""
    print(f"\nThe target is {'met' if advice['met'] else 'not met'}: validation gives {advice['score']:.3f}.")
    if short_classes := advice["short_classes"]:
        listed = list_names(f"{name} ({score:.2f})" for name, score in short_classes.items())
        print(f"Classes that fall short: {listed}.")
    if advice["met"]:
        return
    curve = ", ".join(f"{point['score']:.3f} with {point['labels']:,}" for point in advice["learning_curve"])
    line = (
        f"The probe scores {curve} labels. Twice as many should add about {advice['gain_per_doubling']:.3f}"
    )
    if advice["gain_from_steps"] is not None:
        verdict = "more" if advice["more_labels_help_more"] else "no more"
        line += f", which is {verdict} than the {advice['gain_from_steps']:.3f} that the steps above gained"
    print(f"{line}.")


def _print_training(training: dict[str, Any]) -> None:
    """Print the fine-tuned model's cost and best epoch, and the scores of the probe and the cascade."""
    epochs = len(training["history"]) - 1  # The history starts with epoch 0, before any training.
    print(
        f"{training['backbone']} at {training['size']} px: "
        f"{training['parameters'] / 1e6:.1f} million parameters, "
        f"{training['gflops']:.3g} GFLOP an image. "
        f"Epoch {training['best_epoch']} of {epochs} was best on validation."
    )
    probe = training["probe"]
    scores = ", ".join(f"{name} {probe[name]:.4f}" for name in ("accuracy", "auc", "nll") if name in probe)
    print(f"The frozen probe, on the same test objects: {scores}.")
    cascade = training["cascade"]
    print(
        f"With `heads predict --cascade`: accuracy {cascade['accuracy']:.4f}, "
        f"reading {cascade['share']:.0%} of the images."
    )
