"""A saved head, together with the store that it is examined on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl
from upath import UPath

from heads.compare import describe_heads
from heads.data.matching import matching_features
from heads.predictors.classifier import Classifier
from heads.saved.head import Head, load_head
from heads.saved.staleness import staleness
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.stored import FeatureSet, feature_names, open_features
from store.head_folder.folder import find_head, is_previous, store_of
from store.messages.errors import UserError
from store.options.types import Location

__all__ = ["ExaminedHead", "features_to_show", "heads_latest_first"]


@dataclass(frozen=True)
class ExaminedHead:
    """A saved head and the store that it is examined on.

    Attributes
    ----------
    folder : UPath
        The folder in which the head is saved.
    head : Head
        The loaded head.
    root : UPath
        The store, which need not be the one that the head was fitted on.
    """

    folder: UPath
    head: Head
    root: UPath

    @classmethod
    def open(cls, head: Location, store: Location | None) -> Self:
        """Load a head, given its name in the store or its folder."""
        folder = find_head(head, store)
        return cls(folder, load_head(folder), store_of(folder, store))

    def as_scored(self) -> Self:
        """Return the head with the first split's predictor, even if it is final."""
        return replace(self, head=self.head.as_scored())

    @property
    def classifier(self) -> Classifier:
        """The head's classifier. For a regressor, this raises a `UserError`."""
        if not isinstance(self.head.predictor, Classifier):
            raise UserError(f"{self.folder.name} predicts numbers. Give a head that predicts classes.")
        return self.head.predictor

    def feature_sets(self, device: str = "auto") -> dict[str, Features]:
        """Return the store's feature sets that the head reads, under the head's names for them."""
        owner = f"The head {self.folder.name}"
        return {
            name: matching_features(self.root, spec, name, owner, device=device)
            for name, spec in self.head.specs.items()
        }

    @cached_property
    def learnt_store_labels(self) -> bool:
        """Whether the head was fitted on this store's labels, and not on a column or on another store."""
        return not self.head.target.columns and read_manifest(self.root)["uid"] in self.head.card["stores"]

    def staleness(self) -> str | None:
        """Return a warning if the head's scores no longer describe the store, or else None."""
        return staleness(self.root, self.folder.name, self.head.card)

    def held_out(self) -> pl.DataFrame:
        """Return the saved test predictions of every split, for the objects of this store."""
        return self.head.held_out.filter(store=read_manifest(self.root)["uid"])


def heads_latest_first(root: UPath) -> list[dict]:
    """Return the summaries of a store's heads, newest first, without damaged or replaced heads."""
    usable = [
        head for head in describe_heads(root) if "problem" not in head and not is_previous(head["name"])
    ]
    return sorted(usable, key=lambda head: head["fitted"], reverse=True)


def features_to_show(root: UPath, name: str | None, examined: ExaminedHead | None) -> FeatureSet:
    """Return the feature set `name`, or else one that the head reads, or else the store's only one."""
    if name is None and examined is not None:
        read_by_head = examined.head.cascade_probe().specs
        name = next((candidate for candidate in read_by_head if candidate in feature_names(root)), None)
    return open_features(root, name)
