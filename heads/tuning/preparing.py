"""Turning a plan into a job that a worker can run, and refusing what cannot be fine-tuned."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import polars as pl

from embedder.models.backbone import OWN_MODULE
from embedder.models.exporting import trained_on
from embedder.models.names import CLIP
from embedder.sources.stored import check_has_images
from heads.data.labelled import LabelledData
from heads.data.leakage import was_trained_on
from heads.tuning.context import TuningContext
from heads.tuning.plans import Plan
from heads.tuning.starting_point import CLIP_REFUSAL, starting_features, starting_head
from heads.tuning.training.jobs import FinetuneJob
from store.disk.files import is_local
from store.features.spec import FeatureSpec
from store.messages.errors import UserError

__all__ = ["check_tunable", "prepare_job"]


def check_tunable(context: TuningContext, backbone: Any = None) -> None:
    """Refuse stores that cannot be fine-tuned on, and a `backbone` that cannot be, by default the store's."""
    base = context.base
    if not is_local(base.root):
        raise UserError(f"Fine-tuning needs a store on a file system. Copy {base.root} to one.")
    for features in context.bases:
        check_has_images(features, "Fine-tuning")
    if backbone is None:
        backbone = base.spec.recipe.model.backbone
    if not isinstance(backbone, str | Path) or str(backbone).startswith(OWN_MODULE):
        raise UserError("A saved head holds no code, so a module cannot be fine-tuned. Name a --backbone.")
    if str(backbone) in CLIP:
        raise UserError(CLIP_REFUSAL)


def prepare_job(context: TuningContext, plan: Plan, changes: Mapping[str, Any]) -> FinetuneJob:
    """Return the job for a plan. `changes` may give another `backbone`, `size` or `crop` than the store's."""
    check_tunable(context, changes.get("backbone"))
    spec = starting_features(context, plan, changes)
    model = spec.recipe.model
    pictures = replace(context.pictures, model=model)
    if (earlier_training := trained_on(model.backbone)) is not None:
        _check_no_leakage(context.data, earlier_training)
    columns, head = starting_head(context, plan, spec)
    split = context.data.splits[0]
    return FinetuneJob(
        plan=plan,
        model=model,
        columns=columns,
        head=head,
        pictures=pictures,
        y=context.data.y,
        split=split,
        weights=context.data.class_weights(split.train),
        folder=_job_folder(context, plan, spec, columns),
        hardware=context.hardware,
        cache=context.cache,
    )


def _check_no_leakage(data: LabelledData, earlier_training: pl.DataFrame) -> None:
    """Refuse a backbone to which an earlier fine-tuning showed this split's held-out objects."""
    split = data.splits[0]
    in_test = was_trained_on(data.table[split.test], earlier_training)
    in_validation = was_trained_on(data.table[split.val], earlier_training.filter(side="train"))
    if in_test.any() or in_validation.any():
        raise UserError(
            "The backbone was fine-tuned on some of the held-out objects. Embed with it first, and give "
            "those --features, which leave them out."
        )


def _job_folder(context: TuningContext, plan: Plan, spec: FeatureSpec, columns: list[str]) -> Path:
    """Return a folder named after all that decides the weights, so that only the same job resumes there."""
    split = context.data.splits[0]
    identity = [
        asdict(replace(plan, views=0)),  # The views only matter when predicting.
        spec.recipe.to_json(),
        columns,
        context.request.settings,
        context.data.table.select("part", "id", "pixel_hash", "label").write_csv(),
        split.train.tolist(),
        split.val.tolist(),
    ]
    digest = hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()
    return Path(context.base.root.path, "training", digest[:16]).absolute()
