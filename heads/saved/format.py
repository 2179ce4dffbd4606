"""The keys under which the parts of a head are saved, in format version 1.

Every key is written out here, so a field of a class can be renamed without breaking saved heads. A key
itself may change only together with `FORMAT_VERSION`, and the old one must then still be read.

A predictor becomes plain data for the card, and tensors for a safetensors file. A tensor is saved as
`GROUP.NAME`, where the group says which part of the predictor it belongs to, as in `model0.weight`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from heads.data.questions import Question
from heads.data.targets import Target
from heads.kinds.base import FittedModel, Input, Trial
from heads.predictors.cascade import Cascade
from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.predictors.uncertainty.estimator import Estimator
from heads.predictors.uncertainty.explainer import Explainer
from heads.predictors.uncertainty.formulas import Boundary
from heads.predictors.votes import VoteRegressor
from heads.stats.tensors import Tensors
from store.head_folder.folder import decode_specs, encode_specs

__all__ = [
    "decode_cascade",
    "decode_predictor",
    "decode_target",
    "decode_trial",
    "encode_cascade",
    "encode_predictor",
    "encode_target",
    "encode_trial",
]

Json = dict[str, Any]
TensorGroups = dict[str, Tensors]


def encode_target(target: Target) -> Json:
    """Return what a head predicts, as its card has it."""
    return {
        "columns": target.columns,
        "numeric": target.numeric,
        "group": target.group,
        "drop": target.drop,
        "unlabelled_as": target.unlabelled_as,
        "balanced": target.balanced,
        **({"questions": _encode_questions(target.questions)} if target.questions else {}),
    }


def decode_target(saved: Json) -> Target:
    """Read a target that `encode_target` wrote."""
    return Target(
        columns=tuple(saved["columns"]),
        numeric=saved["numeric"],
        group=saved["group"],
        drop=tuple(saved["drop"]),
        unlabelled_as=saved["unlabelled_as"],
        balanced=saved["balanced"],
        questions=_decode_questions(saved.get("questions", ())),
    )


def encode_trial(trial: Trial) -> Json:
    """Return one of the trials that a model was chosen among, as a card has it."""
    return {"kind": trial.kind, "inputs": _encode_inputs(trial.inputs), "grid": trial.grid}


def decode_trial(saved: Json) -> Trial:
    """Read a trial that `encode_trial` wrote."""
    return Trial(kind=saved["kind"], inputs=_decode_inputs(saved["inputs"]), grid=saved["grid"])


def encode_predictor(predictor: Classifier | Regressor) -> tuple[Json, bytes]:
    """Return a predictor's entry in the card, and the content of its file of weights."""
    groups: TensorGroups = {"reference": predictor.reference}
    saved: Json = {"models": _encode_models(predictor.models, "model", groups)}
    if isinstance(predictor, Regressor):
        saved |= {
            "targets": predictor.targets,
            "margins": predictor.margins,
            "threshold": predictor.threshold,
            "false_alarms": predictor.false_alarms,
        }
        groups["spread"] = predictor.spread
        if predictor.bounds is not None:
            saved["bounds"] = list(map(str, predictor.bounds))  # JSON has no infinity.
        if isinstance(predictor, VoteRegressor):
            saved |= {"questions": _encode_questions(predictor.questions), "voters": predictor.voters}
            saved["margins"] = [min(margin, 0) for margin in predictor.margins]
    else:
        saved |= {
            "classes": predictor.classes,
            "shares": predictor.shares,
            "floors": predictor.floors,
            "temperature": predictor.temperature,
            "ood_score": predictor.ood_score,
            "threshold": predictor.threshold,
            "false_alarms": predictor.false_alarms,
            "prior": predictor.prior,
        }
        if predictor.explainer is not None:
            saved["explainer"] = _encode_explainer(predictor.explainer, groups)
    return saved, _encode_tensors(groups)


def decode_predictor(saved: Json, weights: bytes) -> Classifier | Regressor:
    """Read a predictor that `encode_predictor` wrote."""
    groups = _decode_tensors(weights)
    models = _decode_models(saved["models"], "model", groups)
    if "targets" in saved:
        regressor = Regressor(
            models=models,
            targets=saved["targets"],
            reference=groups["reference"],
            margins=saved["margins"],
            threshold=saved["threshold"],
            false_alarms=saved["false_alarms"],
            spread=groups.get("spread", {}),
            bounds=list(map(float, saved["bounds"])) if "bounds" in saved else None,
        )
        if "questions" not in saved:
            return regressor
        return VoteRegressor(
            **vars(regressor), questions=_decode_questions(saved["questions"]), voters=saved["voters"]
        )
    return Classifier(
        models=models,
        classes=saved["classes"],
        reference=groups["reference"],
        shares=saved["shares"],
        floors=saved["floors"],
        temperature=saved["temperature"],
        ood_score=saved["ood_score"],
        threshold=saved["threshold"],
        false_alarms=saved["false_alarms"],
        prior=saved["prior"],
        explainer=_decode_explainer(saved["explainer"], groups) if "explainer" in saved else None,
    )


def encode_cascade(cascade: Cascade) -> tuple[Json, bytes]:
    """Return a cascade's entry in the card, and the content of its probe's file of weights."""
    probe, weights = encode_predictor(cascade.probe)
    saved = {"probe": probe, "features": encode_specs(cascade.specs), "confidences": cascade.confidences}
    return saved, weights


def decode_cascade(saved: Json, weights: bytes) -> Cascade:
    """Read a cascade that `encode_cascade` wrote."""
    probe = decode_predictor(saved["probe"], weights)
    assert isinstance(probe, Classifier)
    return Cascade(probe=probe, specs=decode_specs(saved["features"]), confidences=saved["confidences"])


def _encode_explainer(explainer: Explainer, groups: TensorGroups) -> Json:
    """Return the UEGMC part of a classifier, and add its tensors to `groups`."""
    estimator = explainer.estimator
    groups["estimator"] = estimator.tensors
    families = None
    if explainer.families is not None:
        families = {
            kind: _encode_models(models, f"family_{kind}", groups)
            for kind, models in explainer.families.items()
        }
    return {
        "estimator": {
            "inputs": _encode_inputs(estimator.inputs),
            "kinds": estimator.kinds,
            "boundary": {"steps": estimator.boundary.steps, "paper": estimator.boundary.paper},
        },
        "scales": explainer.scales,
        "families": families,
    }


def _decode_explainer(saved: Json, groups: TensorGroups) -> Explainer:
    boundary = saved["estimator"]["boundary"]
    estimator = Estimator(
        inputs=_decode_inputs(saved["estimator"]["inputs"]),
        kinds=saved["estimator"]["kinds"],
        boundary=Boundary(steps=boundary["steps"], paper=boundary["paper"]),
        tensors=groups["estimator"],
    )
    families = None
    if saved["families"] is not None:
        families = {
            kind: _decode_models(models, f"family_{kind}", groups)
            for kind, models in saved["families"].items()
        }
    return Explainer(estimator=estimator, scales=saved["scales"], families=families)


def _encode_models(models: Sequence[FittedModel], prefix: str, groups: TensorGroups) -> list[Json]:
    """Return an entry for each model, and add their tensors to `groups` as `PREFIX0`, `PREFIX1` and so on."""
    for number, model in enumerate(models):
        groups[f"{prefix}{number}"] = model.tensors
    return [
        {
            "kind": model.kind,
            "inputs": _encode_inputs(model.inputs),
            "settings": model.settings,
            "temperature": model.temperature,
            **({"watched": _encode_inputs(model.watched)} if model.watched else {}),
        }
        for model in models
    ]


def _decode_models(saved: Sequence[Json], prefix: str, groups: TensorGroups) -> list[FittedModel]:
    return [
        FittedModel(
            kind=entry["kind"],
            inputs=_decode_inputs(entry["inputs"]),
            settings=entry["settings"],
            tensors=groups.get(f"{prefix}{number}", {}),
            temperature=entry["temperature"],
            watched=_decode_inputs(entry.get("watched", ())),
        )
        for number, entry in enumerate(saved)
    ]


def _encode_questions(questions: Iterable[Question]) -> list[Json]:
    return [
        {"name": question.name, "answers": question.answers, "after": question.after, "total": question.total}
        for question in questions
    ]


def _decode_questions(saved: Iterable[Json]) -> tuple[Question, ...]:
    return tuple(
        Question(entry["name"], tuple(entry["answers"]), tuple(entry["after"]), entry["total"])
        for entry in saved
    )


def _encode_inputs(inputs: Iterable[Input]) -> list[list[str]]:
    return [[item.features, item.column] for item in inputs]


def _decode_inputs(saved: Iterable[Sequence[str]]) -> tuple[Input, ...]:
    return tuple(Input(features, column) for features, column in saved)


def _encode_tensors(groups: TensorGroups) -> bytes:
    named = {
        f"{group}.{name}": np.ascontiguousarray(tensor)
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }
    return safetensors.numpy.save(named)


def _decode_tensors(content: bytes) -> TensorGroups:
    groups: TensorGroups = {}
    for key, tensor in safetensors.numpy.load(content).items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = tensor
    return groups
