"""Turning a job's checkpoint into a fitted model, and saving that as a head."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from embedder.models.backbone import Backbone
from embedder.models.exporting import export_backbone, trained_on
from embedder.models.names import short_name
from embedder.training.checkpoints import Progress, load_checkpoint
from heads.data.labelled import LabelledData, take_rows
from heads.fitting.assessment import Assessment, assess, assess_splits
from heads.fitting.loading import load_ood_examples, load_test_stores
from heads.fitting.publishing import publish, required_features
from heads.fitting.request import FitRequest
from heads.fitting.result import FitResult
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import trials_of
from heads.kinds.base import FittedModel, Input, inputs_of
from heads.predictors.cascade import SHARE, Cascade, cascade_scores, merged
from heads.predictors.classifier import Classifier
from heads.stats.calibration import fit_temperature
from heads.tuning.context import TuningContext
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.model import TrainableNetwork
from heads.tuning.training.schedules import peak_rate
from store.features.recipe import Recipe
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec
from store.messages.errors import DamageError

__all__ = ["FinetunedModel", "publish_finetuned"]


@dataclass(frozen=True)
class FinetunedModel:
    """The result of a fine-tuning, in the form of a probe on the fine-tuned backbone's features.

    Attributes
    ----------
    data : LabelledData
        The labelled objects, with features that the fine-tuned backbone computes from their images.
    model : FittedModel
        The calibrated linear head on those features.
    training : dict
        The summary of the training, for `FitResult.training`.
    """

    data: LabelledData
    model: FittedModel
    training: dict[str, Any]

    @classmethod
    def of(cls, context: TuningContext, job: FinetuneJob) -> Self:
        """Export the best epoch's backbone into the job's folder, and calibrate the head on it.

        Calibration uses the exported backbone, so that it sees the features that predictions will have.
        """
        checkpoint = load_checkpoint(job.folder)
        if checkpoint is None:
            raise DamageError(f"The checkpoint in {job.folder} has been lost. Run the command again.")
        state, tensors = checkpoint
        network, backbone = job.build_model()
        # The default rate follows from the starting weights, so it is found before they are replaced.
        rate = peak_rate(job.plan, network.network.parameters())
        network.load_state_dict(tensors["best"], strict=False)

        spec = _export(context, job, network, backbone)
        name = f"{short_name(job.model.backbone)}-{spec.recipe.model.weights[:8]}"
        data = context.with_computed(spec, name)
        inputs = tuple(Input(name, column) for column in job.columns)
        settings = {"unfreeze": job.plan.unfreeze, "preset": job.plan.preset, "epoch": state.best}
        model = _calibrated(FittedModel("probe", inputs, settings, network.head_tensors()), data)
        return cls(data, model, _training_summary(job, network, state, rate))


def publish_finetuned(
    name: str,
    kind: str,
    context: TuningContext,
    trained: FinetunedModel,
    started: float,
    *,
    vote: bool = False,
    **extra: Any,
) -> FitResult:
    """Score a fine-tuned model, and save it as a head together with the probe on the stored features.

    That probe is the first stage of the head's cascade. With `vote`, the head also averages the two models.
    `extra` holds further fields of the result.
    """
    request = context.request
    probe = context.probes.on_stored()
    data = trained.data.with_features_of(context.data)
    models = [trained.model, probe] if vote else [trained.model]
    features = {item.features: data.features[item.features] for item in inputs_of(models)}
    [fit] = assess_splits(request, data, [models], load_ood_examples(request, features))
    test_stores = load_test_stores(request, features)
    extra["matrix"] = extra.get("matrix", {}) | matrix_row(data, [fit], data, test_stores)

    probe_fit = assess(data, data.splits[0], [probe], request.cutoffs)
    cascade, scores_of_cascade = _build_cascade(request, data, probe, probe_fit, fit)
    scores_of_probe = {
        key: float(np.asarray(value).item()) for key, value in probe_fit.scores.items() if np.isfinite(value)
    }
    training = trained.training | {"probe": scores_of_probe, "cascade": scores_of_cascade}
    trials = [trials_of("probe", [context.base], None, {})] if vote else []
    extra = {"finetuned": True, **extra}
    return publish(name, kind, data, [fit], trials, started, cascade=cascade, training=training, **extra)


def _export(
    context: TuningContext, job: FinetuneJob, network: TrainableNetwork, backbone: Backbone
) -> FeatureSpec:
    """Write the fine-tuned backbone into the job's folder, and return the description of its features."""
    folder = job.folder / "backbone"
    model = replace(
        job.model, backbone=str(folder), views=job.plan.views, normalisation=backbone.normalisation
    )
    weights = export_backbone(backbone, folder, model, _objects_finetuned_on(context.data, job))
    model = replace(model, weights=weights)
    recipe = Recipe(context.base.spec.recipe.rendering, model)
    widths = {name: network.network.columns[name] for name in job.columns}
    return FeatureSpec(recipe, widths, SearchVector.default(job.columns), own_backbone=True)


def _objects_finetuned_on(data: LabelledData, job: FinetuneJob) -> pl.DataFrame:
    """Return the training and validation objects of this and any earlier fine-tuning of the backbone.

    They are saved with the backbone, to prevent leakage into the test sets of later heads.
    """
    identities = data.table.select("store", "id", "pixel_hash", "ra", "dec")
    tables = [
        identities[job.split.train].with_columns(side=pl.lit("train")),
        identities[job.split.val].with_columns(side=pl.lit("val")),
    ]
    earlier = trained_on(job.model.backbone)
    if earlier is not None:
        tables.insert(0, earlier)
    return pl.concat(tables, how="vertical_relaxed").unique(maintain_order=True)


def _calibrated(model: FittedModel, data: LabelledData) -> FittedModel:
    """Return the model with the temperature that fits the validation set."""
    validation = data.validation_only()
    class_weights = validation.class_weights(validation.splits[0].val)
    logits = model.apply(validation.read(model.inputs))
    temperature, _ = fit_temperature(logits, validation.y, class_weights)
    return replace(model, temperature=temperature)


def _training_summary(
    job: FinetuneJob, network: TrainableNetwork, state: Progress, learning_rate: float
) -> dict[str, Any]:
    parameters = list(network.parameters())
    return {
        "backbone": short_name(job.model.backbone),
        "size": job.model.size,
        "crop": job.model.crop,
        "plan": asdict(replace(job.plan, learning_rate=learning_rate)),
        "blocks": network.unfrozen,
        "parameters": sum(parameter.numel() for parameter in parameters),
        "trained_parameters": sum(parameter.numel() for parameter in parameters if parameter.requires_grad),
        "gflops": round(network.count_flop() * job.plan.views / 1e9, 3),
        "history": state.history,
        "best_epoch": state.best,
        "finished": state.finished,
        "cached_views": state.cached_views,
        "replicas": state.replicas,
    }


def _build_cascade(
    request: FitRequest, data: LabelledData, probe: FittedModel, probe_fit: Assessment, head_fit: Assessment
) -> tuple[Cascade, dict[str, Any]]:
    """Return the cascade in which the probe answers first, and its test scores at the default share."""
    classifier = probe_fit.predictor
    assert isinstance(classifier, Classifier)
    val_columns = take_rows(data.columns(probe.inputs), data.splits[0].val)
    confidences = classifier.table(val_columns)["confidence"]
    percentiles = np.quantile(confidences, np.linspace(0, 1, 101)).tolist()
    cascade = Cascade(classifier, required_features(data, classifier), percentiles)

    unsure_rows = np.flatnonzero(cascade.unsure(probe_fit.held_out, SHARE))
    predictions = merged(probe_fit.held_out, unsure_rows, head_fit.held_out[unsure_rows])
    scores = cascade_scores(predictions.with_columns(split=pl.lit("test")))
    if request.prior is not None:
        cascade = replace(cascade, probe=classifier.with_prior(request.prior))
    return cascade, scores
