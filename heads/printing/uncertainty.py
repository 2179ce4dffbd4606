"""Printing how well a UEGMC head estimates each kind of uncertainty."""

import shlex
from collections.abc import Callable
from typing import Any

from heads.uegmc.methods import METHODS, metric
from store.messages.printing import print_table

__all__ = ["print_uncertainty"]

# If replacement changes the outcome of fewer test objects than this, a comparison of areas may be chance.
_MIN_CHANGED_OBJECTS = 20


def print_uncertainty(
    report: dict[str, Any], metrics: dict[str, Any], format_metric: Callable[[Any], str]
) -> None:
    """Print the scores of every method, a verdict on each fitted kind, and how to add the missing kinds.

    `report` is `FitResult.uncertainty`. `format_metric` turns an entry of `metrics`, or None, into text.
    """
    kinds = report["kinds"]
    correlations = {kind: f"pearson_{kind}" for kind in kinds}
    _print_scores("Correlation with the oracle (Pearson's r)", correlations, metrics, format_metric)
    areas = {kind: f"area_{kind}" for kind in kinds} | {"errors": "error_auroc"}
    title = "Area under each replacement curve (1 is the best ranking), and AUROC for finding errors"
    _print_scores(title, areas, metrics, format_metric)
    print("The oracle, and UEGMC-B's boundary, see the test labels.")

    print(f"\nBase: {report['base']}. The estimators have {report['parameters']:,} parameters.")
    for kind, entry in kinds.items():
        print(f"{kind}: {_family_text(kind, entry['family'], report)}")
        for line in _verdict_lines(kind, entry, metrics):
            print(f"  {line}")
    for note in report["notes"]:
        print(note)
    _print_missing_kinds(report)


def _print_scores(
    title: str, stems: dict[str, str], metrics: dict[str, Any], format_metric: Callable[[Any], str]
) -> None:
    """Print a table with a row for each method that has scores. `stems` maps headings to metrics."""
    rows = []
    for method, label in METHODS.items():
        cells = [format_metric(metrics.get(metric(stem, method))) for stem in stems.values()]
        if any(cells):
            rows.append([label, *cells])
    if rows:
        print(f"\n{title}")
        print_table(["ranked by", *stems], rows)


def _print_missing_kinds(report: dict[str, Any]) -> None:
    """Print why each missing kind was not fitted, and the commands that would add it."""
    for kind, entry in report["missing"].items():
        line = f"{kind}: not fitted, so u_{kind} is empty. {entry['why']}"
        if entry["commands"]:
            line += " Add it with:"
        print(line)
        for command in entry["commands"]:
            print(f"  {command}")
    if any(entry["commands"] for entry in report["missing"].values()):
        print(
            f"Then fit again with --features {shlex.quote(report['base'])}. "
            "Or give --complete, which does it all."
        )


def _family_text(kind: str, family: list[Any], report: dict[str, Any]) -> str:
    """Return the members of a family as text. For boundary, they are the steps between classes."""
    if kind == "model":
        return " → ".join(family)
    if kind != "boundary":
        return ", ".join(family)
    text = ", ".join(" → ".join(step) for step in family)
    if report["paths_from_confusion"]:
        text += " (no path is given, so these are the pairs that validation confuses most)"
    return text


def _verdict_lines(kind: str, entry: dict[str, Any], metrics: dict[str, Any]) -> list[str]:
    """Return the lines that say whether the family helps, and whether UEGMC-P beats the baselines."""
    changed = metrics[f"changed_{kind}"]
    splits = len(changed["values"])
    lines = []
    if kind != "boundary":  # Boundary is not tested for a gain.
        line = f"On validation this family does better in {entry['splits_with_gain']} of {splits} split(s)."
        if not entry["gain"]:
            line = f"No gain in the saved split, so it is never dominant. {line}"
        lines.append(line)

    baseline = entry["best_baseline"]
    if baseline is None:
        return [*lines, "Replacing changes no test object, so there is no area."]
    area = metrics[metric(f"area_{kind}", "p")]["mean"]
    baseline_area = metrics[metric(f"area_{kind}", baseline)]["mean"]
    verb = "beats" if entry["beats_best_baseline"] else "does not beat"
    lines.append(
        f"It {verb} the best baseline, {METHODS[baseline]}: {area:.3f} against {baseline_area:.3f}, "
        f"ahead in {entry['splits_won']} of {splits} split(s)."
    )
    if changed["mean"] < _MIN_CHANGED_OBJECTS:
        lines.append(
            f"That may be chance: replacing changes only {changed['mean']:.0f} test object(s) in a split."
        )
    return lines
