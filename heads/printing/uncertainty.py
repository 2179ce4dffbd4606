"""The four kinds' results, for people."""

import shlex
from collections.abc import Callable
from typing import Any

from heads.uegmc.methods import METHODS, metric
from store.messages.printing import print_table

__all__ = ["print_uncertainty"]

_FEWEST_CHANGED = 20


def print_uncertainty(found: dict[str, Any], metrics: dict[str, Any], mean: Callable[[Any], str]) -> None:
    """`mean` formats a metric."""
    kinds = found["kinds"]
    for title, stems in (
        ("Correlation with the oracle (Pearson's r)", {kind: f"pearson_{kind}" for kind in kinds}),
        (
            "Area under each replacement curve (1 is the best ranking), and AUROC for finding errors",
            {kind: f"area_{kind}" for kind in kinds} | {"errors": "error_auroc"},
        ),
    ):
        rows = [
            [name, *(mean(metrics.get(metric(s, m))) for s in stems.values())] for m, name in METHODS.items()
        ]
        if rows := [row for row in rows if any(row[1:])]:
            print(f"\n{title}")
            print_table(["ranked by", *stems], rows)
    print("The oracle, and UEGMC-B's boundary, see the test labels.")
    print(f"\nBase: {found['base']}. The estimators have {found['parameters']:,} parameters.")
    for kind, entry in kinds.items():
        print(f"{kind}: {_family(kind, entry['family'], found)}\n  {_verdict(kind, entry, metrics)}")
    for note in found["notes"]:
        print(note)
    for kind, entry in found["missing"].items():
        print(
            f"{kind}: not fitted, so u_{kind} is empty. {entry['why']}"
            + " Add it with:" * bool(entry["commands"])
        )
        for command in entry["commands"]:
            print(f"  {command}")
    if any(entry["commands"] for entry in found["missing"].values()):
        print(
            f"Then fit again with --features {shlex.quote(found['base'])}. "
            "Or give --complete, which does it all."
        )


def _family(kind: str, family: list[Any], found: dict[str, Any]) -> str:
    if kind != "boundary":
        return (" → " if kind == "model" else ", ").join(family)
    steps = ", ".join(" → ".join(step) for step in family)
    return (
        steps
        + " (no path is given, so these are the pairs that validation confuses most)"
        * found["paths_from_confusion"]
    )


def _verdict(kind: str, entry: dict[str, Any], metrics: dict[str, Any]) -> str:
    changed = metrics[f"changed_{kind}"]
    splits, lines = len(changed["values"]), []
    if kind != "boundary":
        lines.append(
            f"On validation this family does better in {entry['splits_with_gain']} of {splits} split(s)."
        )
    if not entry["gain"]:
        lines[0] = f"No gain in the saved split, so it is never dominant. {lines[0]}"
    if (best := entry["best_baseline"]) is None:
        return "\n  ".join([*lines, "Replacing changes no test object, so there is no area."])
    ours, theirs = (metrics[metric(f"area_{kind}", method)]["mean"] for method in ("p", best))
    verb = "beats" if entry["beats_best_baseline"] else "does not beat"
    lines.append(
        f"It {verb} the best baseline, {METHODS[best]}: {ours:.3f} against {theirs:.3f}, "
        f"ahead in {entry['splits_won']} of {splits} split(s)."
    )
    if changed["mean"] < _FEWEST_CHANGED:
        lines.append(
            f"That may be chance: replacing changes only {changed['mean']:.0f} test object(s) in a split."
        )
    return "\n  ".join(lines)
