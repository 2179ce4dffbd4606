"""The descriptions, units and UCDs of the columns that a head predicts."""

from collections.abc import Sequence

from heads.predictors.classifier import SET_SEPARATOR, Classifier
from heads.saved.head import Head
from store.disk.column_forms import Descriptions
from store.disk.meanings import meaning

__all__ = ["prediction_descriptions"]

_UNCERTAINTY_KINDS = {
    "model": "a larger model would help",
    "data": "other pretraining would help",
    "modality": "the classes' definitions would help",
    "boundary": "the object lies between two classes",
}


def prediction_descriptions(head: Head, catalog: Descriptions) -> Descriptions:
    """Describe each column that the head can give. An estimate takes its target's unit from `catalog`."""
    predictor = head.predictor
    coverage = f"{100 * head.card['coverage']:.4g}% " if "coverage" in head.card else ""
    described = {
        "ood_score": meaning("How unlike the training objects this one is; higher is stranger", "stat.value"),
        "rejected": meaning(
            f"Whether ood_score is over {predictor.threshold:.4g}, too high to trust", "meta.code.qual"
        ),
        "split": meaning(
            "Whether the head trained, validated or tested on the object, or predicts it out of fold",
            "meta.code.member",
        ),
    }
    if isinstance(predictor, Classifier):
        return described | _of_classifier(predictor, coverage)
    what = "Predicted fraction of the votes for" if head.target.questions else "Estimate of"
    for target, column in zip(predictor.targets, predictor.output_columns, strict=True):
        known = {"ucd": "arith.ratio"} if head.target.questions else catalog.get(target, {})
        unit = known.get("unit", "")
        ucd = known.get("ucd", "").partition(";meta.main")[0]
        described[column] = meaning(f"{what} {target}", ucd, unit)
        for end, word, extreme in (("low", "Lower", "stat.min"), ("high", "Upper", "stat.max")):
            text = f"{word} end of the {coverage}prediction interval for {target}"
            described[f"{column}_{end}"] = meaning(text, f"{ucd or 'stat.value'};{extreme}", unit)
    return described


def _of_classifier(classifier: Classifier, coverage: str) -> Descriptions:
    shares: Sequence[float] = classifier.prior or classifier.shares
    described = {
        "prediction": meaning("The most probable class", "src.class"),
        "confidence": meaning("Calibrated probability of the most probable class", "stat.probability"),
        "prediction_set": meaning(
            f"The classes of the {coverage}conformal set, joined by {SET_SEPARATOR}", "src.class"
        ),
        "ood_energy": meaning("Energy score of the logits; higher is stranger", "stat.value"),
        "answered_by": meaning("Whether a cascade's probe or its fine-tuned model answered", "meta.code"),
        "error_risk": meaning("Calibrated probability that the prediction is wrong", "stat.probability"),
        "dominant": meaning("The kind of uncertainty that is highest, if any is", "meta.code"),
    }
    for name, column, share in zip(classifier.classes, classifier.output_columns, shares, strict=True):
        text = f"Calibrated probability of the class {name}, given a prior of {share:.3g}"
        described[column] = meaning(text, "stat.probability")
    for kind, sign in _UNCERTAINTY_KINDS.items():
        described[f"u_{kind}"] = meaning(f"UEGMC's {kind} uncertainty, high where {sign}", "stat.value")
        described[f"b_{kind}"] = meaning(
            f"The {kind} uncertainty as the whole family of models gives it", "stat.value"
        )
    return described
