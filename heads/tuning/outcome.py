"""From a job's checkpoint to a model like any other, and from there to a saved head."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from embedder.models.exporting import export_backbone, trained_on
from embedder.models.names import short_name
from heads.data.labelled import LabelledData
from heads.fitting.assessment import assess, assess_splits, take_rows
from heads.fitting.loading import load_ood_examples, load_test_stores
from heads.fitting.publishing import publish, required_features
from heads.fitting.result import FitResult
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import trials_of
from heads.kinds.base import FittedModel, Input, inputs_of
from heads.predictors.cascade import SHARE, Cascade, cascade_scores, merged
from heads.predictors.classifier import Classifier
from heads.stats.calibration import fit_temperature
from heads.tuning.context import TuningContext
from heads.tuning.training.checkpoints import load_checkpoint
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.schedules import peak_rate
from store.features.recipe import Recipe
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec
from store.messages.errors import DamageError

__all__ = ["FinetunedModel", "publish_finetuned"]


@dataclass(frozen=True)
class FinetunedModel:
    """A linear `model` on the new backbone's features, which `data` reads. `training` is for the report."""

    data: LabelledData
    model: FittedModel
    training: dict[str, Any]

    @classmethod
    def of(cls, context: TuningContext, job: FinetuneJob) -> Self:
        """Export the best epoch into the job's folder, and calibrate it as it will be run."""
        if (found := load_checkpoint(job.folder)) is None:
            raise DamageError(f"The checkpoint in {job.folder} has been lost. Run the command again.")
        (state, groups), (student, backbone), plan = found, job.student(), job.plan
        rate = peak_rate(plan, student.network.parameters())
        student.load_state_dict(groups["best"], strict=False)
        folder, start = job.folder / "backbone", job.model
        weights = export_backbone(
            backbone, folder, start.size, start.crop, plan.views, _seen(context.data, job)
        )
        recipe = Recipe(
            context.base.spec.recipe.rendering,
            replace(start, backbone=str(folder), weights=weights, views=plan.views),
        )
        widths = {name: student.network.columns[name] for name in job.columns}
        called = short_name(start.backbone)
        data = context.with_computed(
            FeatureSpec(recipe, widths, SearchVector.default(job.columns), own_backbone=True),
            name := f"{called}-{weights[:8]}",
        )
        settings = {"unfreeze": plan.unfreeze, "preset": plan.preset, "epoch": state.best}
        model = FittedModel(
            "probe", tuple(Input(name, column) for column in job.columns), settings, student.head()
        )
        val = data.validating()
        weights_by_class = val.class_weights(val.splits[0].val)
        temperature = fit_temperature(model.apply(val.read(model.inputs)), val.y, weights_by_class)[0]
        training = {
            "backbone": called,
            "size": start.size,
            "crop": start.crop,
            "plan": asdict(replace(plan, learning_rate=rate)),
            "blocks": student.unfrozen,
            "parameters": sum(weight.numel() for weight in student.parameters()),
            "trained_parameters": sum(
                weight.numel() for weight in student.parameters() if weight.requires_grad
            ),
            "gflops": round(student.operations() * plan.views / 1e9, 3),
            "history": state.history,
            "best_epoch": state.best,
            "finished": state.finished,
            "cached_views": state.cached_views,
            "replicas": state.replicas,
        }
        return cls(data, replace(model, temperature=temperature), training)


def _seen(data: LabelledData, job: FinetuneJob) -> pl.DataFrame:
    table = data.table.select("store", "id", "pixel_hash", "ra", "dec")
    sides = [table[getattr(job.split, side)].with_columns(side=pl.lit(side)) for side in ("train", "val")]
    before = trained_on(job.model.backbone)
    return pl.concat(sides if before is None else [before, *sides], how="vertical_relaxed").unique(
        maintain_order=True
    )


def publish_finetuned(
    name: str,
    kind: str,
    context: TuningContext,
    tuned: FinetunedModel,
    started: float,
    *,
    vote: bool = False,
    **extra: Any,
) -> FitResult:
    """Save the fine-tuned model, or its `vote` with the stored features' probe, which leads its cascade."""
    request = context.request
    probe = context.probes.on_stored()
    data = tuned.data.beside(context.data)
    models = [tuned.model, *[probe] * vote]
    used = {item.features: data.features[item.features] for item in inputs_of(models)}
    [fit] = assess_splits(request, data, [models], load_ood_examples(request, used))
    extra["matrix"] = extra.get("matrix", {}) | matrix_row(data, [fit], data, load_test_stores(request, used))

    split = data.splits[0]
    plain = assess(data, split, [probe], request.cutoffs)
    quick = plain.predictor
    assert isinstance(quick, Classifier)
    confidences = quick.table(take_rows(data.columns(probe.inputs), split.val))["confidence"]
    cascade = Cascade(
        quick, required_features(data, quick), np.quantile(confidences, np.linspace(0, 1, 101)).tolist()
    )
    places = np.flatnonzero(cascade.unsure(plain.held_out, SHARE))
    cascade = cascade if request.prior is None else replace(cascade, probe=quick.with_prior(request.prior))
    both = merged(plain.held_out, places, fit.held_out[places])
    training = tuned.training | {
        "probe": {
            key: float(np.asarray(value).item()) for key, value in plain.scores.items() if np.isfinite(value)
        },
        "cascade": cascade_scores(both.with_columns(split=pl.lit("test"))),
    }
    return publish(
        name,
        kind,
        data,
        [fit],
        [trials_of("probe", [context.base], None, {})] * vote,
        started,
        cascade=cascade,
        training=training,
        **{"finetuned": True, **extra},
    )
