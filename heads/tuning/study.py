"""The labelled objects of a fine-tuning, and the frozen probes that it starts from and is compared with."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from cluster.check import require_stores
from cluster.workers import Workers
from embedder.inference.computed_features import ComputedFeatures
from embedder.inference.hardware import Hardware
from embedder.inference.placement import Placement, choose_placement
from embedder.inference.recipes import ModelRequest, build_network, with_tuned_backbone
from embedder.models.backbone import OWN_MODULE
from embedder.models.exporting import trained_on
from embedder.models.names import CLIP
from embedder.run.dispatch import require_images
from embedder.sources.stored import check_has_images
from heads.data.labelled import LabelledData, StoreObjects, load_labelled
from heads.data.leakage import was_trained_on
from heads.fitting.request import Request
from heads.fitting.selection import select_models
from heads.fitting.trials import check_settings, trials_of
from heads.kinds.base import FittedModel, Tensors, standardiser
from heads.tuning.plans import Plan, parse_amount
from heads.tuning.training.jobs import FinetuneJob
from heads.tuning.training.pictures import TrainingPictures
from store.disk.files import is_local
from store.features.base import Features
from store.features.search_vector import SearchVector
from store.features.spec import FeatureSpec
from store.features.stored import open_features
from store.messages.errors import UserError
from store.messages.log import log
from store.options.values import split_commas

__all__ = ["Study"]

_MOST_SAMPLED = 20_000
_NO_CLIP = "CLIP in this format cannot be fine-tuned. Give timm's: --backbone vit_base_patch32_clip_224."


@dataclass(frozen=True)
class Study:
    """`data` has one split, and one stored feature set: `base`. `cache` is the disk budget in bytes.

    Training runs on `hardware` and `workers`. Probes and scoring run here, on the request's device.
    """

    request: Request
    data: LabelledData
    base: Features
    hardware: Hardware
    workers: Workers
    cache: float
    columns: list[str] | None
    _probes: dict[str, tuple[LabelledData, FittedModel]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        request: Request,
        features: str | None,
        options: Mapping[str, Any],
        placed: Placement | None = None,
    ) -> Self:
        """`options` may have `cache` and `columns`."""
        check_settings(request.settings, ["probe"])
        hardware, workers = placed or choose_placement(None, None, request.device)
        require_stores(workers.cluster, list(request.roots))
        cache = parse_amount("--cache", options.get("cache", "10GB"))
        base = open_features(request.roots[0], features)
        data = replace(request, splits=1).load({base.name: base})
        return cls(request, data, base, hardware, workers, cache, split_commas(options.get("columns")))

    def alone(self, part: StoreObjects) -> Self:
        """The same for one of the pooled stores."""
        return replace(self, data=load_labelled([part], self.data.target, 1), _probes={})

    def check_tunable(self, backbone: Any = None) -> None:
        """Refuse stores and backbones that cannot be fine-tuned."""
        if not is_local(self.base.root):
            raise UserError(f"Fine-tuning needs a store on a file system. Copy {self.base.root} to one.")
        for features in self._bases():
            check_has_images(features, "Fine-tuning")
        backbone = self.base.spec.recipe.model.backbone if backbone is None else backbone
        if not isinstance(backbone, str | Path) or str(backbone).startswith(OWN_MODULE):
            raise UserError(
                "A saved head holds no code, so a module cannot be fine-tuned. Name a --backbone."
            )
        if str(backbone) in CLIP:
            raise UserError(_NO_CLIP)

    def with_live(self, spec: FeatureSpec, name: str) -> LabelledData:
        """The same objects and split, with features that are computed from their images."""
        return self.data.with_features(
            [{name: ComputedFeatures(base, spec, name, self.request.device)} for base in self._bases()]
        )

    def probe(
        self, spec: FeatureSpec | None = None, columns: Sequence[str] | None = None
    ) -> tuple[LabelledData, FittedModel]:
        """A probe on the stored features, or on those of `spec`, with the data that holds them."""
        if spec is not None and spec.recipe.model == self.base.spec.recipe.model:
            spec = None if set(columns or ()) <= self.base.widths.keys() else spec
        if (key := json.dumps([spec and spec.to_json(), columns])) not in self._probes:
            if spec is not None:
                log.info("The store has no such features, so the starting probe reads the labelled images.")
            data = self.data if spec is None else self.with_live(spec, Path(spec.recipe.model.backbone).name)
            trials = trials_of(
                "probe",
                list(data.features.values()),
                columns,
                check_settings(self.request.settings, ["probe"]),
            )
            self._probes[key] = data, select_models([trials], data, self.request.device)[0][0]
        return self._probes[key]

    def job(self, plan: Plan, given: Mapping[str, Any]) -> FinetuneJob:
        """`given` may have another `backbone`, `size` or `crop` than the stored features."""
        self.check_tunable(given.get("backbone"))
        spec = self._start(plan, given)
        model, split = spec.recipe.model, self.data.splits[0]
        pictures = replace(self._pictures, size=model.size, crop=model.crop)
        if (seen := trained_on(model.backbone)) is not None:
            self._check_unseen(seen)
        if plan.from_probe:
            data, probe = self.probe(spec, self.columns)
            columns = [item.column for item in probe.inputs]
            head = _conditioned(
                probe, data.read(probe.inputs)[split.train[:: len(split.train) // _MOST_SAMPLED + 1]]
            )
        else:
            columns = list(spec.columns)
            head = _blank(sum(spec.columns.values()), len(self.data.names))
        ids = self.data.table.select("part", "id", "pixel_hash", "label").write_csv()
        about = [asdict(replace(plan, views=0)), spec.recipe.to_json(), columns, self.request.settings, ids]
        key = hashlib.sha256(
            json.dumps([*about, split.train.tolist(), split.val.tolist()], default=str).encode()
        )
        folder = Path(self.base.root.path, "training", key.hexdigest()[:16]).absolute()
        weights = self.data.class_weights(split.train)
        return FinetuneJob(
            plan,
            model,
            columns,
            head,
            pictures,
            self.data.y,
            split,
            weights,
            folder,
            self.hardware,
            self.cache,
        )

    def takes(self, given: Mapping[str, Any]) -> bool:
        """Whether the backbone works in this framing."""
        try:
            self._start(Plan(from_probe=False), given)
        except UserError:
            return False
        return True

    def _check_unseen(self, seen: pl.DataFrame) -> None:
        """Refuse a backbone that an earlier fine-tuning showed this split's held-out objects."""
        split = self.data.splits[0]
        if (
            was_trained_on(self.data.table[split.test], seen).any()
            or was_trained_on(self.data.table[split.val], seen.filter(side="train")).any()
        ):
            raise UserError(
                "The backbone was fine-tuned on some of the held-out objects. Embed with it first, and give "
                "those --features, which leave them out."
            )

    @cached_property
    def _pictures(self) -> TrainingPictures:
        pictures = TrainingPictures.of(self.data, self._bases())
        for data in pictures.datasets:
            require_images(self.workers.cluster, data.source)
        return pictures

    def _bases(self) -> list[Features]:
        return [part.features[self.base.name] for part in self.data.parts]

    def _start(self, plan: Plan, given: Mapping[str, Any]) -> FeatureSpec:
        """The frozen network, with the columns that a head may read."""
        backbone = given.get("backbone")
        asked = ModelRequest(
            None if backbone is None else str(backbone), given.get("size"), given.get("crop")
        )
        asked, rendering = with_tuned_backbone(asked, self.base.root), self.base.spec.recipe.rendering
        spec = build_network(
            asked if plan.from_probe else replace(asked, views=1), rendering, self.base.spec
        )[0]
        if spec.recipe.model.architecture == "clip":
            raise UserError(_NO_CLIP)
        # Training is in floats, so its starting probe must be too.
        spec = replace(spec, recipe=replace(spec.recipe, model=replace(spec.recipe.model, quantisation=None)))
        if self.columns or not plan.from_probe:
            spec = self._with_columns(spec)
        return spec

    def _with_columns(self, spec: FeatureSpec) -> FeatureSpec:
        """Those that were named, or else what the network's own classifier reads."""
        model, last = spec.recipe.model, max(int(name.split(".")[0]) for name in spec.columns)
        pool = "cls" if model.architecture == "cvt" else "output"
        parts = [name.partition(".") for name in self.columns or [f"{last}.{pool}"]]
        if not all(layer.isdecimal() and pool for layer, _, pool in parts):
            raise UserError(
                f"--columns takes names such as 12.cls,12.core, not {','.join(self.columns or ())}."
            )
        layers, pools = [int(part[0]) for part in parts], [part[2] for part in parts]
        whole = build_network(
            ModelRequest(model.backbone, model.size, model.crop, model.views, layers, pools),
            spec.recipe.rendering,
            None,
        )[0]
        if missing := [name for part in parts if (name := "".join(part)) not in whole.columns]:
            raise UserError(f"{model.backbone} has no column {missing[0]}. Leave it out of --columns.")
        columns = {name: whole.columns[name] for name in map("".join, parts)}
        return replace(whole, columns=columns, search=SearchVector.default(list(columns)))


def _conditioned(probe: FittedModel, x: np.ndarray) -> Tensors:
    """The same logits, calibrated, from features that are standardised as `x` is."""
    own, scaling = probe.tensors, standardiser(x)[1]
    weight = own["weight"] / own["scale"] / probe.temperature
    bias = own["bias"] / probe.temperature + weight @ (scaling["mean"] - own["mean"])
    return scaling | {
        "weight": (weight * scaling["scale"]).astype(np.float32),
        "bias": bias.astype(np.float32),
    }


def _blank(width: int, classes: int) -> Tensors:
    shapes = {"mean": (width,), "weight": (classes, width), "bias": (classes,)}
    return {"scale": np.ones(width, np.float32)} | {
        name: np.zeros(shape, np.float32) for name, shape in shapes.items()
    }
