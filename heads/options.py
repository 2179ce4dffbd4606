"""The flags that `heads fit` and `heads sweep` share, and those of `heads fit uegmc`."""

from typing import Any

from store.options.flags import with_flags

__all__ = ["with_classifier_flags", "with_fit_flags", "with_uegmc_flags"]

_FIT: dict[str, dict[str, tuple[Any, str]]] = {
    "Labels": {
        "label_column": (str | None, "Learn this column of the objects table; for a regressor, several."),
        "group_column": (
            str | None,
            "Keep objects with one value of this column on one side of a split.",
        ),
        "drop_class": (list[str] | None, "Leave a class out. Repeatable."),
        "unlabelled_as": (str | None, "Take unlabelled objects, up to 50,000, as a class of this name."),
        "class_weight": (str | None, "none (the default) or balanced."),
        "test_store": (list[str] | None, "Also score on this store. Repeatable."),
        "splits": (int | None, "How many 70/15/15 splits to score on; 5 by default."),
    },
    "Calibration and rejection": {
        "coverage": (float | None, "How often a set or interval should hold the truth; 0.9 by default."),
        "per_class_sets": (bool, "Give that coverage to every class, and not only overall."),
        "prior": (str | None, "Correct probabilities to true shares, as in lens=0.001."),
        "positive": (str | None, "The class that is searched for; the rarest by default."),
        "fpr": (float | None, "The false-positive rate of recall_at_fpr: 0.01, or the least that shows."),
        "ood_score": (
            str | None,
            "What rejection goes by: knn (the default), mahalanobis, energy or msp.",
        ),
        "false_alarms": (float | None, "The share of validation objects to reject; 0.05 by default."),
        "ood_store": (str | None, "A store of objects that should be rejected, to measure that on."),
        "youden": (bool, "Set the threshold by Youden's J, on half of --ood-store."),
    },
    "Settings to choose among, separated by commas": {
        "c": (str | None, "Inverse strength of a probe's or regressor's penalty."),
        "k": (str | None, "Neighbours of a knn head."),
        "hidden": (str | None, "Width of an mlp's layers."),
        "dropout": (str | None, "Of an mlp."),
        "learning_rate": (str | None, "Of an mlp, or of a fine-tuning."),
        "prompt": (list[str] | None, "A zeroshot sentence, with {} for the class. Repeatable."),
    },
    "Speed": {"device": (str | None, "auto, cpu, cuda, cuda:N or mps.")},
}

_OF_OTHER_KINDS = ("splits", "c", "k", "hidden", "dropout", "learning_rate", "prompt")

with_fit_flags = with_flags(_FIT)
with_classifier_flags = with_flags(
    {
        panel: {n: flag for n, flag in flags.items() if n not in _OF_OTHER_KINDS}
        for panel, flags in _FIT.items()
    }
)

with_uegmc_flags = with_flags(
    {
        "uegmc": {
            "tiny": (str | None, "The feature set of the smallest model."),
            "large": (str | None, "The feature set of the largest model."),
            "pretraining": (list[str] | None, "A feature set with other pretraining. Repeatable."),
            "complete": (bool, "State the cost of the missing feature sets, and embed them."),
            "classes": (str | None, "A TOML file of class descriptions, symbols and evolution paths."),
            "text_model": (str | None, "What embeds the descriptions: a folder, or a Hugging Face name."),
            "plain": (bool, "Estimate from the features alone, as the paper does."),
            "boundary": (str | None, "The formula of u_boundary: weighted (the default) or paper."),
            "folds": (int | None, "Folds for the out-of-fold Brier scores; 5 by default."),
            "keep_families": (bool, "Also predict UEGMC-B, which needs every feature set."),
            "curves": (str | None, "Draw the replacement curves: .png, .pdf or .svg."),
        }
    }
)
