"""Printing the result of a fit as tables."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from heads.options import OOD_SCORES
from heads.printing.tuning import print_tuning
from heads.printing.uncertainty import print_uncertainty
from heads.stats.text import BLOCKS_TITLE, blocks_table, columns_text, interval_text, mean_text, targets_table
from store.messages.printing import print_table

if TYPE_CHECKING:
    from heads.fitting.result import FitResult

__all__ = ["print_fit"]

_LEADERBOARD_ROWS = 15
_MOST_CLASSES_IN_CONFUSION = 20
_CLASS_SCORES = ("recall", "precision", "f1", "auc", "coverage")
_MATRIX_SCORES = ("accuracy", "auc", "macro_f1", "r2")
_OOD_HEADINGS = {"auroc": "AUROC", "ap": "average precision", "caught_5": "caught at 5%", "caught_1": "at 1%"}
# A uegmc head's scores with these prefixes are left to `print_uncertainty`.
_UNCERTAINTY_PREFIXES = ("area_", "changed_", "pearson_", "error_auroc_")


def print_fit(result: "FitResult") -> None:
    """Print a fit's tables. The most general come last, where they stay on the screen."""
    _print_object_counts(result)
    if result.per_class:
        _print_classes(result)
    if result.leaderboard:
        _print_leaderboard(result.leaderboard)
    if "ood_auroc" in result.metrics:
        _print_rejection(result.metrics)
    if result.completeness:
        _print_completeness(result)
    if result.matrix:
        _print_matrix(result)
    if result.blocks:
        _print_section(BLOCKS_TITLE, *blocks_table(result.blocks))
    if not result.per_class and len(result.classes) > 1:
        _print_section("By target (mean ± std)", *targets_table(result.classes, result.metrics))
    score_names = _test_score_names(result)
    _print_test_scores(result, score_names)
    if result.uncertainty:
        print_uncertainty(result.uncertainty, result.metrics, mean_text)
    print()
    _print_footnotes(result, score_names)
    print_tuning(result)
    for model in result.chosen[0]:
        kind, features, columns, settings = _model_cells(model)
        print(f"Saved model: {kind} on {features}, columns {columns}" + (f", {settings}" if settings else ""))
    if result.final:
        print(
            f"It is final: trained on all {result.final['objects']:,} objects, and calibrated on "
            f"{result.final['folds']} folds. The scores above are still those of the held-out splits."
        )
    print(f"Wrote {result.path} in {result.seconds:.1f} s")


def _print_section(title: str, header: list[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}")
    print_table(header, rows)


def _model_cells(model: dict[str, Any]) -> list[str]:
    """Return a model's kind, feature sets, columns and settings as text."""
    settings = ", ".join(f"{key} = {value}" for key, value in model["settings"].items())
    return [model["kind"], " + ".join(model["features"]), columns_text(model["columns"]), settings]


def _print_object_counts(result: "FitResult") -> None:
    line = f"{result.objects:,} objects, {len(result.chosen)} split(s)"
    left_out = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in result.left_out.items() if count]
    if left_out:
        line += f"; left out: {', '.join(left_out)}"
    print(line)


def _print_classes(result: "FitResult") -> None:
    """Print the scores by class, and the confusion matrix unless it is too wide."""
    rows = [
        [name, scores["objects"], *(interval_text(scores[score]) for score in _CLASS_SCORES)]
        for name, scores in result.per_class.items()
    ]
    _print_section("By class, in the first split (95% intervals)", ["class", "objects", *_CLASS_SCORES], rows)
    if len(result.classes) <= _MOST_CLASSES_IN_CONFUSION:
        numbers = [str(number) for number in range(1, len(result.classes) + 1)]
        rows = [
            [f"{number} {name}", *counts]
            for number, name, counts in zip(numbers, result.classes, result.confusion, strict=True)
        ]
        _print_section("Confusion in the first split", ["true \\ predicted", *numbers], rows)


def _print_leaderboard(leaderboard: list[dict[str, Any]]) -> None:
    title = f"The best of {len(leaderboard):,} candidates, by mean validation loss"
    header = ["kind", "features", "columns", "settings", "val loss", "val accuracy", "splits won"]
    rows = [
        [*_model_cells(entry), entry["val_loss"], entry.get("val_accuracy"), entry["wins"]]
        for entry in leaderboard[:_LEADERBOARD_ROWS]
    ]
    _print_section(title, header, rows)


def _print_rejection(metrics: dict[str, dict[str, Any]]) -> None:
    rows = [
        [score, *(mean_text(metrics[f"ood_{measure}_{score}"]) for measure in _OOD_HEADINGS)]
        for score in OOD_SCORES
    ]
    _print_section("Finding the objects of the OOD store", ["score", *_OOD_HEADINGS.values()], rows)


def _print_completeness(result: "FitResult") -> None:
    title = f"Share of held-out {result.positive} objects that would make a candidate list"
    rows = [[f"{int(length):,}", mean_text(share)] for length, share in result.completeness.items()]
    _print_section(title, ["length", "completeness"], rows)


def _print_matrix(result: "FitResult") -> None:
    """Print a table of training sets against test sets for each of the main scores."""
    test_sets = list(next(iter(result.matrix.values())))
    for score in _MATRIX_SCORES:
        if score not in result.metrics:
            continue
        rows = [
            [training_set, *(mean_text(row[test_set].get(score)) for test_set in test_sets)]
            for training_set, row in result.matrix.items()
        ]
        _print_section(f"{score}, by test set", ["trained on", *test_sets], rows)


def _test_score_names(result: "FitResult") -> list[str]:
    """Return the scores for the main table, in order. Most of those that appear elsewhere are left out."""

    def is_shown(name: str) -> bool:
        if name.endswith(OOD_SCORES):
            return name == "ood_auroc_energy"
        if ":" in name:
            return False
        if name == "top5_accuracy":
            return len(result.classes) > 5
        return name != "fpr" and not name.startswith(_UNCERTAINTY_PREFIXES)

    names = [name for name in result.metrics if is_shown(name)]
    if "ece_if_calibrated" in names:
        names.remove("ece_if_calibrated")
        names.insert(names.index("ece") + 1, "ece_if_calibrated")
    return names


def _print_test_scores(result: "FitResult", names: list[str]) -> None:
    header = ["score", "mean ± std", "first split (95%)" if result.intervals else ""]
    rows = [
        [name, mean_text(result.metrics[name]), interval_text(result.intervals.get(name))] for name in names
    ]
    _print_section("Test scores", header, rows)


def _print_footnotes(result: "FitResult", names: list[str]) -> None:
    metrics = result.metrics
    if "recall_at_fpr" in metrics:
        rate = f"{100 * metrics['fpr']['mean']:.3g}%"
        print(f"recall_at_fpr is the share of {result.positive} found when {rate} of the others pass.")
    if incomplete := [name for name in names if len(metrics[name]["values"]) < len(result.chosen)]:
        print(f"Defined in only some of the splits: {', '.join(incomplete)}.")
