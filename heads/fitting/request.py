"""The options that `fit` and `sweep` share, and the data and assessment that they call for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np
from upath import UPath

from heads.data.labelled import LabelledData, StoreObjects, load_labelled, load_store_objects
from heads.data.matching import matching_features
from heads.data.targets import Target, class_names, with_vectors
from heads.fitting.assessment import Assessment, assess
from heads.fitting.trials import NUMERIC_SETTINGS
from heads.kinds.base import FittedModel
from heads.predictors.classifier import Classifier, Cutoffs
from heads.stats.out_of_distribution import OOD_SCORES
from heads.stats.priors import Prior, true_shares
from store.disk.layout import Location, locate_store, read_manifest
from store.features.base import Features
from store.messages.errors import UserError, check_choice, check_keywords, flag_name, list_names
from store.messages.log import log
from store.options.values import drop_unset, split_commas

__all__ = ["FitOptions", "HeadOptions", "Request", "listed"]

_MOST_STRANGERS = 50_000


class HeadOptions(TypedDict, total=False):
    """Keyword arguments of all that makes a head. Each is a flag too; see docs/classifying.md."""

    label_column: str | Sequence[str] | None
    group_column: str | None
    drop_class: str | Sequence[str] | None
    unlabelled_as: str | None
    class_weight: str | None
    test_store: Location | Sequence[Location] | None
    coverage: float
    per_class_sets: bool
    prior: Prior | None
    positive: str | None
    fpr: float
    ood_store: Location | None
    ood_score: str
    false_alarms: float
    youden: bool
    device: str


class FitOptions(HeadOptions, total=False):
    """Those of `fit` and `sweep`."""

    splits: int
    c: Any
    k: Any
    hidden: Any
    dropout: Any
    learning_rate: Any
    prompt: str | Sequence[str] | None


def listed(value: Any) -> list[Any]:
    """One value or several, as a list. Commas mean nothing here, since paths and classes may hold them."""
    if value is None:
        return []
    return [value] if isinstance(value, str | os.PathLike | UPath) else list(value)


@dataclass(frozen=True)
class Request:
    """`FitOptions`, checked."""

    roots: list[UPath]
    target: Target
    cutoffs: Cutoffs
    splits: int
    prior: Prior | None
    test_stores: list[UPath]
    ood_store: Location | None
    settings: dict[str, Any]
    device: str

    @classmethod
    def checked(cls, store: Any, options: Mapping[str, Any], *, numeric: bool) -> Self:
        """Refuse what cannot be right, before any work is done."""
        from embedder.inference.hardware import choose_hardware

        check_keywords(options, FitOptions)
        flags = drop_unset(options)
        for name in flags.keys() & {"coverage", "fpr", "false_alarms"}:
            if not 0 < flags[name] < 1:
                raise UserError(f"{flag_name(name)} is a fraction between 0 and 1, not {flags[name]}.")
        check_choice("--ood-score", flags.get("ood_score", "knn"), OOD_SCORES)
        check_choice("--class-weight", flags.get("class_weight", "none"), ["none", "balanced"])
        if "youden" in flags and "ood_store" not in flags:
            raise UserError("--youden sets the threshold from examples. Give them with --ood-store.")
        for_classes = {
            "unlabelled_as",
            "class_weight",
            "prior",
            "positive",
            "ood_store",
            "ood_score",
            "per_class_sets",
            "drop_class",
        }
        if numeric and (unused := flags.keys() & for_classes):
            raise UserError(f"{flag_name(min(unused))} is for classifiers. Leave it out.")
        target = Target(
            tuple(split_commas(flags.get("label_column")) or ()),
            numeric,
            flags.get("group_column"),
            tuple(listed(flags.get("drop_class"))),
            flags.get("unlabelled_as"),
            flags.get("class_weight") == "balanced",
        )
        cutoffs = Cutoffs(
            per_class="per_class_sets" in flags,
            **{
                name: flags[name]
                for name in flags.keys()
                & {"coverage", "ood_score", "false_alarms", "youden", "fpr", "positive"}
            },
        )
        roots = list(
            {read_manifest(root)["uid"]: root for root in map(locate_store, listed(store) or [None])}.values()
        )
        settings = {name: flags.get(name) for name in (*NUMERIC_SETTINGS, "prompt")}
        device = choose_hardware(flags.get("device", "auto")).device
        splits, tests = (
            flags.get("splits", 5),
            [locate_store(other) for other in listed(flags.get("test_store"))],
        )
        return cls(
            roots,
            target,
            cutoffs,
            splits,
            flags.get("prior"),
            tests,
            flags.get("ood_store"),
            settings,
            device,
        )

    def features_in(self, root: UPath, features: dict[str, Features]) -> dict[str, Features]:
        """Another store's counterparts of the first store's feature sets."""
        return {
            name: matching_features(root, ours.spec, name, f"The feature set {name}", device=self.device)
            for name, ours in features.items()
        }

    def load(self, features: dict[str, Features]) -> LabelledData:
        """The training data of every store."""
        sets = [features, *(self.features_in(root, features) for root in self.roots[1:])]
        parts = [
            load_store_objects(root, own, self.target) for root, own in zip(self.roots, sets, strict=True)
        ]
        if self.target.drop:
            classes = sorted({name for root in self.roots for name in class_names(root, self.target)})
            if unknown := [name for name in self.target.drop if name not in classes]:
                raise UserError(
                    f"There is no class {list_names(unknown)} to drop. The classes are: {list_names(classes)}."
                )
        data = load_labelled(parts, self.target, self.splits)
        if self.cutoffs.positive is not None:
            check_choice("--positive", self.cutoffs.positive, data.names)
        if self.prior is not None:
            true_shares(self.prior, data.names, (np.bincount(data.y) / len(data.y)).tolist())
        return data

    def strangers(self, features: dict[str, Features]) -> StoreObjects | None:
        """The objects of `ood_store`, or a sample of them."""
        if self.ood_store is None:
            return None
        theirs = self.features_in(root := locate_store(self.ood_store), features)
        if read_manifest(root)["uid"] in (read_manifest(own)["uid"] for own in self.roots):
            raise UserError(f"{root} is what the head learns from. Give --ood-store objects of other kinds.")
        table = with_vectors(root, list(theirs.values())).filter("done")
        if len(table) < 2:
            raise UserError(f"{root} needs at least two embedded objects to serve as --ood-store.")
        return StoreObjects(
            root, theirs, table.sample(min(len(table), _MOST_STRANGERS), seed=0).sort("row"), {}, {}
        )

    def test_parts(self, features: dict[str, Features]) -> list[StoreObjects]:
        """The labelled objects of each `test_store`."""
        plain = replace(self.target, group=None, unlabelled_as=None)
        return [
            load_store_objects(root, self.features_in(root, features), plain) for root in self.test_stores
        ]

    def assess_all(
        self, data: LabelledData, chosen: list[list[FittedModel]], strange: StoreObjects | None
    ) -> list[Assessment]:
        """Every split's scores, which are taken before any prior."""
        fits = [
            assess(data, split, models, self.cutoffs, strange=strange, in_detail=number == 0)
            for number, (split, models) in enumerate(zip(data.splits, chosen, strict=True))
        ]
        if isinstance(first := fits[0].predictor, Classifier):
            if always := [name for name, floor in zip(first.classes, first.floors, strict=True) if not floor]:
                log.warning(
                    "There are too few validation objects for a coverage of %g, so every set holds %s. "
                    "Label more, or lower --coverage.",
                    *(self.cutoffs.coverage, list_names(always)),
                )
            if self.prior is not None:
                fits[0] = replace(fits[0], predictor=first.with_prior(self.prior))
        return fits
