"""A paragraph on how a head was made, for a paper's methods section, with the works to cite."""

from typing import Any

from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.saved.head import Head
from heads.stats.text import columns_text
from store.features.recipe import IMPORTED, STUDENT
from store.features.spec import FeatureSpec

__all__ = ["methods_text"]

# Each work as the text cites it, with its title and where to find it.
_WORKS = {
    "Dosovitskiy et al. 2021": "An Image is Worth 16x16 Words, ICLR, arXiv:2010.11929",
    "Guo et al. 2017": "On Calibration of Modern Neural Networks, ICML, arXiv:1706.04599",
    "He et al. 2016": "Deep Residual Learning for Image Recognition, CVPR, arXiv:1512.03385",
    "Hinton et al. 2015": "Distilling the Knowledge in a Neural Network, arXiv:1503.02531",
    "Lei et al. 2018": "Distribution-Free Predictive Inference for Regression, JASA, arXiv:1604.04173",
    "Liu et al. 2020": "Energy-based Out-of-distribution Detection, NeurIPS, arXiv:2010.03759",
    "Oquab et al. 2024": (
        "DINOv2: Learning Robust Visual Features without Supervision, TMLR, arXiv:2304.07193"
    ),
    "Radford et al. 2021": (
        "Learning Transferable Visual Models From Natural Language Supervision, arXiv:2103.00020"
    ),
    "Sadinle et al. 2019": (
        "Least Ambiguous Set-Valued Classifiers With Bounded Error Levels, arXiv:1609.00451"
    ),
    "Sun et al. 2022": "Out-of-Distribution Detection with Deep Nearest Neighbors, ICML, arXiv:2204.06507",
    "Vovk 2015": (
        "Cross-conformal predictors, Annals of Mathematics and Artificial Intelligence, arXiv:1208.0806"
    ),
    "Walmsley et al. 2022": "Galaxy Zoo DECaLS, MNRAS 509, 3966, arXiv:2102.08414",
    "Walmsley et al. 2023": "Zoobot: Adaptable Deep Learning Models for Galaxy Morphology, JOSS 8, 5312",
    "Wightman 2019": "PyTorch Image Models, doi:10.5281/zenodo.4414861",
}
# The first of these words that a backbone's name or architecture holds gives its paper.
_BACKBONES = {
    "zoobot": "Walmsley et al. 2023",
    "dinov2": "Oquab et al. 2024",
    "clip": "Radford et al. 2021",
    "resnet": "He et al. 2016",
    "vit_": "Dosovitskiy et al. 2021",
}
_MODELS = {
    "probe": "a multinomial logistic regression",
    "mlp": "a neural network with two hidden layers",
    "knn": "a vote of nearest neighbours",
    "regressor": "a ridge regression",
    "zeroshot": "a zero-shot classifier (Radford et al. 2021)",
    "votes": "a linear Dirichlet-multinomial model of the votes (as in Walmsley et al. 2022)",
    "finetuned": "a linear classifier, trained together with the backbone",
}
_OOD_SCORES = {
    "knn": "distance to their nearest training objects (Sun et al. 2022)",
    "energy": "energy score (Liu et al. 2020)",
    "mahalanobis": "Mahalanobis distance to the nearest class",
    "msp": "doubt of their likeliest class",
}
_SCORES = {
    "accuracy": "accuracy",
    "auc": "AUC",
    "rmse": "RMS error",
    "sigma_nmad": "σ_NMAD",
    "coverage": "coverage",
}


def methods_text(head: Head) -> tuple[str, list[str]]:
    """Return the paragraph, and the reference for each work that it cites."""
    predictor = head.predictor
    sentences = [
        f"We used skyembed {head.card['versions'].get('skyembed', '')}.",
        *map(_features, head.specs.values()),
        _learning(head),
        _protocol(head),
        *_final(head),
        *(_classifier(head, predictor) if isinstance(predictor, Classifier) else _regressor(head, predictor)),
        f"Objects are flagged as out of distribution if their "
        f"{_OOD_SCORES[predictor.ood_score if isinstance(predictor, Classifier) else 'knn']} is "
        "above that of "
        f"{100 * (1 - predictor.false_alarms):.3g}% of the calibration objects.",
    ]
    text = " ".join(dict.fromkeys(sentences))
    return text, [f"{work}: {reference}" for work, reference in _WORKS.items() if work in text]


def _features(spec: FeatureSpec) -> str:
    model = spec.recipe.model
    if model.backbone == IMPORTED:
        return f"Feature vectors were imported from the model {model.weights}."
    rendering = spec.recipe.rendering
    steps = [f"resized to {model.size} pixels"]
    if model.posed:
        steps.insert(0, "turned so that the object's major axis is level, cropped to eight times its σ")
    if model.crop < 1:
        steps.insert(0, f"cropped to the central {model.crop:.0%}")
    if rendering.stretch != "none":
        steps.insert(0, f"shown with the {rendering.stretch} stretch")
    text = (
        f"Images were {', '.join(steps)}, and embedded with {_backbone(spec)}, "
        "as timm runs it (Wightman 2019)."
    )
    additions = [
        (model.views > 1, f"Features were averaged over {model.views} mirrored or turned views."),
        (model.band_groups, "Every band was shown to the backbone, in overlapping groups of three."),
        (
            spec.adaptation,
            "The features were adapted by a linear map, learnt without labels from the survey.",
        ),
        (spec.reads_measurements, "Fluxes, colours and shapes measured on the images were further inputs."),
        (spec.catalog_columns, f"The catalogue's {', '.join(spec.catalog_columns)} served as input too."),
    ]
    return " ".join([text, *(sentence for applies, sentence in additions if applies)])


def _backbone(spec: FeatureSpec) -> str:
    model = spec.recipe.model
    state = "fine-tuned" if spec.own_backbone else "frozen"
    if model.architecture == STUDENT:
        return (
            f"a small {state} network that had been distilled (Hinton et al. 2015) from the features of a "
            "larger one (please add the teacher, which distilled.json names)"
        )
    is_file = model.backbone.startswith(("/", "."))
    name = model.architecture if is_file or spec.own_backbone else model.backbone
    papers = [work for word, work in _BACKBONES.items() if word in f"{name} {model.architecture}".lower()]
    return f"the {state} backbone {name} ({papers[0] if papers else 'please add its paper'})"


def _learning(head: Head) -> str:
    card = head.card
    models = [
        f"{_MODELS.get(model['kind'], model['kind'])} on the features {columns_text(model['columns'])}"
        for model in card["chosen"][0]
    ]
    what = models[0] if len(models) == 1 else f"the mean of {len(models)} models ({'; '.join(models)})"
    names = ", ".join(card["classes"]) if len(card["classes"]) <= 12 else f"{len(card['classes'])} in all"
    text = (
        f"The {'targets' if head.target.numeric else 'classes'} ({names}) were learnt from "
        f"{card['objects']:,} "
        f"objects by {what}."
    )
    if head.target.unlabelled_as:
        text += f" Unlabelled objects served as the class {head.target.unlabelled_as}."
    if head.target.balanced:
        text += " The classes were given equal weight."
    return text


def _protocol(head: Head) -> str:
    card = head.card
    splits = len(card["chosen"])
    sizes = [f"{(head.sides['split'] == side).sum():,}" for side in ("train", "val", "test")]
    scores = [
        f"{title} {_score(card['metrics'][name])}"
        for name, title in _SCORES.items()
        if name in card["metrics"]
    ]
    return (
        f"{'One split' if splits == 1 else f'Each of {splits} splits'} divided the objects into training, "
        f"validation and test sets ({', '.join(sizes)} objects{'' if splits == 1 else ' in the first'}), and "
        f"chose its settings on the validation set. On the test set{'' if splits == 1 else 's'} we find "
        f"{', '.join(scores)}{'' if splits == 1 else ' (mean and standard deviation)'}."
    )


def _score(score: dict[str, Any]) -> str:
    return f"{score['mean']:.3g}" + (f" ± {score['std']:.2g}" if len(score["values"]) > 1 else "")


def _final(head: Head) -> list[str]:
    if head.cross_fit is None:
        return ["The catalogue comes from the first split's model, calibrated on its validation set."]
    return [
        "The catalogue comes from a model with the first split's settings that was trained on "
        "all the labels, "
        f"and calibrated by {head.card['final']['folds']}-fold cross-fitting (Vovk 2015). For the labelled "
        "objects it lists the out-of-fold predictions."
    ]


def _coverage(head: Head) -> str:
    coverage = head.card.get("coverage")
    return f" with a nominal coverage of {100 * coverage:.4g}%" if coverage else ""


def _classifier(head: Head, classifier: Classifier) -> list[str]:
    sentences = [
        "Probabilities were calibrated by temperature scaling (Guo et al. 2017), and come with conformal "
        f"prediction sets{_coverage(head)} (Sadinle et al. 2019)."
    ]
    if classifier.prior:
        shares = ", ".join(
            f"{name} {share:.3g}" for name, share in zip(classifier.classes, classifier.prior, strict=True)
        )
        sentences.append(f"They were corrected to the class shares {shares}.")
    return sentences


def _regressor(head: Head, regressor: Regressor) -> list[str]:
    width = ", scaled to each object's expected error," if regressor.spread or head.target.questions else ""
    return [f"Prediction intervals{width} are conformal{_coverage(head)} (Lei et al. 2018)."]
