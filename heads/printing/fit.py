"""Results of fitting, for people."""

from typing import TYPE_CHECKING, Any

from heads.options import OOD_SCORES
from heads.printing.tuning import print_tuning
from heads.printing.uncertainty import print_uncertainty
from heads.stats.text import interval_text, mean_text
from store.messages.printing import print_table

if TYPE_CHECKING:
    from heads.fitting.result import FitResult

__all__ = ["print_fit"]

_BOARD_ROWS = 15
_MOST_CLASSES_IN_CONFUSION = 20


def _choice(model: dict[str, Any]) -> list[str]:
    settings = ", ".join(f"{key} = {value}" for key, value in model["settings"].items())
    return [model["kind"], " + ".join(model["features"]), ",".join(model["columns"]), settings]


def _section(title: str, header: list[str], rows: Any) -> None:
    print(f"\n{title}")
    print_table(header, rows)


def print_fit(result: "FitResult") -> None:
    """The most general comes last, where it stays on the screen."""
    left_out = ", ".join(
        f"{count:,} {why.replace('_', ' ')}" for why, count in result.left_out.items() if count
    )
    print(
        f"{result.objects:,} objects, {len(result.chosen)} "
        f"split(s){f'; left out: {left_out}' * bool(left_out)}"
    )
    if result.per_class:
        _print_classes(result)
    if result.leaderboard:
        rows = (
            [*_choice(e), e["val_loss"], e.get("val_accuracy"), e["wins"]]
            for e in result.leaderboard[:_BOARD_ROWS]
        )
        title = f"The best of {len(result.leaderboard):,} candidates, by mean validation loss"
        _section(
            title, ["kind", "features", "columns", "settings", "val loss", "val accuracy", "splits won"], rows
        )
    metrics = result.metrics
    if "ood_auroc" in metrics:
        measures = {
            "auroc": "AUROC",
            "ap": "average precision",
            "caught_5": "caught at 5%",
            "caught_1": "at 1%",
        }
        rows = ([score, *(mean_text(metrics[f"ood_{m}_{score}"]) for m in measures)] for score in OOD_SCORES)
        _section("Finding the objects of the OOD store", ["score", *measures.values()], rows)
    if result.completeness:
        rows = ([f"{int(length):,}", mean_text(share)] for length, share in result.completeness.items())
        _section(
            f"Share of held-out {result.positive} objects that would make a candidate list",
            ["length", "completeness"],
            rows,
        )
    if result.matrix:
        tests = list(next(iter(result.matrix.values())))
        for name in [name for name in ("accuracy", "auc", "macro_f1", "r2") if name in metrics]:
            rows = (
                [train, *(mean_text(row[test].get(name)) for test in tests)]
                for train, row in result.matrix.items()
            )
            _section(f"{name}, by test set", ["trained on", *tests], rows)
    shown = [name for name in metrics if not name.endswith(OOD_SCORES) or name == "ood_auroc_energy"]
    shown = [name for name in shown if name != "fpr" and (name != "top5_accuracy" or len(result.classes) > 5)]
    shown = [name for name in shown if not name.startswith(("area_", "changed_", "pearson_", "error_auroc_"))]
    if "ece_if_calibrated" in shown:
        shown.insert(shown.index("ece") + 1, shown.pop(shown.index("ece_if_calibrated")))
    rows = ([name, mean_text(metrics[name]), interval_text(result.intervals.get(name))] for name in shown)
    _section("Test scores", ["score", "mean ± std", "first split (95%)" * bool(result.intervals)], rows)
    if result.uncertainty:
        print_uncertainty(result.uncertainty, metrics, mean_text)
    print()
    if "recall_at_fpr" in metrics:
        rate = f"{100 * metrics['fpr']['mean']:.3g}%"
        print(f"recall_at_fpr is the share of {result.positive} found when {rate} of the others pass.")
    if partial := [name for name in shown if len(metrics[name]["values"]) < len(result.chosen)]:
        print(f"Defined in only some of the splits: {', '.join(partial)}.")
    print_tuning(result)
    for model in result.chosen[0]:
        print("Saved model: {} on {}, columns {}, {}".format(*_choice(model)))
    print(f"Wrote {result.path} in {result.seconds:.1f} s")


def _print_classes(result: "FitResult") -> None:
    scores = ("recall", "precision", "f1", "auc", "coverage")
    rows = (
        [name, row["objects"], *(interval_text(row[s]) for s in scores)]
        for name, row in result.per_class.items()
    )
    _section("By class, in the first split (95% intervals)", ["class", "objects", *scores], rows)
    if len(result.classes) <= _MOST_CLASSES_IN_CONFUSION:
        numbers = [str(number) for number in range(1, len(result.classes) + 1)]
        rows = (
            [f"{n} {name}", *row]
            for n, name, row in zip(numbers, result.classes, result.confusion, strict=True)
        )
        _section("Confusion in the first split", ["true \\ predicted", *numbers], rows)
