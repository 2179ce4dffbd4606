"""What fine-tuning and `auto` add to a fit's report, for people."""

from typing import TYPE_CHECKING, Any

from store.messages.errors import list_names
from store.messages.printing import print_table

if TYPE_CHECKING:
    from heads.fitting.result import FitResult

__all__ = ["print_tuning"]


def print_tuning(result: "FitResult") -> None:
    """Nothing, for other heads."""
    if result.steps:
        print(
            f"Decisions, on the validation side, for {result.advice['metric']} of {result.advice['target']:g}"
        )
        print_table(
            ["step", result.advice["metric"], "seconds", "decision"],
            (
                [s["step"], s["score"], round(s["seconds"]) if s["seconds"] else None, s["reason"]]
                for s in result.steps
            ),
        )
        _print_advice(result.advice)
        print()
    if training := result.training:
        probe, cascade, epochs = training["probe"], training["cascade"], len(training["history"]) - 1
        print(
            f"{training['backbone']} at {training['size']} px: "
            f"{training['parameters'] / 1e6:.1f} million parameters, "
            f"{training['gflops']:.3g} GFLOP an image. "
            f"Epoch {training['best_epoch']} of {epochs} was best on validation."
        )
        scores = ", ".join(
            f"{name} {probe[name]:.4f}" for name in ("accuracy", "auc", "nll") if name in probe
        )
        print(f"The frozen probe, on the same test objects: {scores}.")
        print(
            f"With `heads predict --cascade`: accuracy {cascade['accuracy']:.4f}, "
            f"reading {cascade['share']:.0%} of the images."
        )


def _print_advice(advice: dict[str, Any]) -> None:
    print(f"\nThe target is {'met' if advice['met'] else 'not met'}: validation gives {advice['score']:.3f}.")
    if short := advice["short_classes"]:
        print(
            f"Classes that fall short: {list_names(f'{name} ({score:.2f})' for name, score in short.items())}."
        )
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
