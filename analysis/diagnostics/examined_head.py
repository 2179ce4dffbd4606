"""A saved head, together with the store that it is examined on."""

from dataclasses import dataclass
from typing import Self

import polars as pl
from upath import UPath

from heads.compare import list_heads
from heads.data.matching import matching_features
from heads.predictors.classifier import Classifier
from heads.saved.head import Head, load_head
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.stored import FeatureSet, feature_names, open_features
from store.head_folder.folder import find_head, is_previous, store_of
from store.messages.errors import UserError
from store.options.types import Location

__all__ = ["ExaminedHead", "latest_first", "shown_features"]


@dataclass(frozen=True)
class ExaminedHead:
    """`folder` holds the `head`, and `root` is the store."""

    folder: UPath
    head: Head
    root: UPath

    @classmethod
    def open(cls, head: Location, store: Location | None) -> Self:
        """By its name in the store, or its folder."""
        return cls(folder := find_head(head, store), load_head(folder), store_of(folder, store))

    @property
    def classifier(self) -> Classifier:
        """A regressor is refused."""
        if not isinstance(self.head.predictor, Classifier):
            raise UserError(f"{self.folder.name} predicts numbers. Give a head that predicts classes.")
        return self.head.predictor

    def feature_sets(self, device: str = "auto") -> dict[str, Features]:
        """The store's, by the names that the head knows them by."""
        owner = f"The head {self.folder.name}"
        return {
            n: matching_features(self.root, spec, n, owner, device=device)
            for n, spec in self.head.specs.items()
        }

    def held_out(self) -> pl.DataFrame:
        """Every split's test predictions for objects of this store."""
        return self.head.held_out.filter(store=read_manifest(self.root)["uid"])


def latest_first(root: UPath) -> list[dict]:
    """A store's sound heads, without those that have been replaced."""
    heads = [h for h in list_heads(store=root) if "problem" not in h and not is_previous(h["name"])]
    return sorted(heads, key=lambda head: head["fitted"], reverse=True)


def shown_features(root: UPath, name: str | None, subject: ExaminedHead | None) -> FeatureSet:
    """The feature set of that name, or one that the head reads, or the only one."""
    if name is None and subject is not None:
        read = subject.head.first_stage(0).specs
        name = next((own for own in read if own in feature_names(root)), None)
    return open_features(root, name)
