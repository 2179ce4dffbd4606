"""The flags that `heads fit` and `heads sweep` share."""

from store.console import with_flags

__all__ = ["with_fit_flags"]

with_fit_flags = with_flags(
    {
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
            "fpr": (float | None, "The false-positive rate of recall_at_fpr; 0.01 by default."),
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
            "learning_rate": (str | None, "Of an mlp."),
            "prompt": (list[str] | None, "A zeroshot sentence, with {} for the class. Repeatable."),
        },
        "Speed": {"device": (str | None, "auto, cpu, cuda, cuda:N or mps.")},
    }
)
