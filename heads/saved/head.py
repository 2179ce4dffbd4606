"""A head as a whole, and saving and loading it."""

import io
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl
from upath import UPath

from heads.data.targets import Target
from heads.kinds.base import Trial
from heads.predictors.cascade import Cascade
from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.saved.format import (
    decode_cascade,
    decode_predictor,
    decode_target,
    decode_trial,
    encode_cascade,
    encode_predictor,
    encode_target,
    encode_trial,
)
from store.features.spec import FeatureSpec
from store.head_folder.backbones import check_backbones
from store.head_folder.card import CARD, read_head_files
from store.head_folder.folder import adaptation_files, head_specs, replace_head, with_adaptations_in
from store.messages.errors import DamageError

__all__ = ["CrossFit", "Head", "load_head", "save_head"]

_WEIGHTS = "weights.safetensors"
_CASCADE_WEIGHTS = "cascade.safetensors"
_SIDES = "split.parquet"
_HELD_OUT = "held_out.parquet"
_PIXEL_HASHES = "pixel_hashes.parquet"
_OUT_OF_FOLD = "out_of_fold.parquet"
_SCORED_WEIGHTS = "scored.safetensors"


@dataclass(frozen=True)
class CrossFit:
    """What a final head has besides its predictor, which has seen every label.

    Attributes
    ----------
    out_of_fold : polars.DataFrame
        For every labelled object, the predictions of a model that did not train on it.
    scored : Classifier or Regressor
        The first split's predictor, which has not seen that split's test set.
    """

    out_of_fold: pl.DataFrame
    scored: Classifier | Regressor


@dataclass(frozen=True)
class Head:
    """A fitted predictor, with all that is needed to apply it and to judge it.

    Attributes
    ----------
    card : dict
        The scores and the provenance, as plain data.
    predictor : Classifier or Regressor
        The calibrated model of the first split, or in a final head that of all labels.
    specs : dict
        The recipe and the columns of each feature set that it reads, by the set's name in training.
    target : Target
        What it predicts.
    trials : list of list of Trial
        For each model of the predictor, the trials that it was chosen among.
    sides : polars.DataFrame
        For each labelled object, whether it was in the first split's training, validation or test set.
    held_out : polars.DataFrame
        The predictions for the test set of every split.
    cascade : Cascade, optional
        For a fine-tuned head, the probe that can answer for the easy objects.
    cross_fit : CrossFit, optional
        For a final head, its out-of-fold predictions.
    pixel_hashes : polars.DataFrame, optional
        The hash of each labelled object's pixels, by which it is recognised outside its store.
    """

    card: dict[str, Any]
    predictor: Classifier | Regressor
    specs: dict[str, FeatureSpec]
    target: Target
    trials: list[list[Trial]]
    sides: pl.DataFrame
    held_out: pl.DataFrame
    cascade: Cascade | None = None
    cross_fit: CrossFit | None = None
    pixel_hashes: pl.DataFrame | None = None

    def as_scored(self) -> Self:
        """Return the head with the first split's predictor, which can be tried on that split's test set."""
        if self.cross_fit is None:
            return self
        return replace(self, predictor=self.cross_fit.scored, cross_fit=None)

    def first_stage(self, share: float | None) -> Self:
        """Return the head that answers first: the probe if a cascade's `share` is given, or else this one."""
        return self if share is None else self.cascade_probe()

    def cascade_probe(self) -> Self:
        """Return the probe that a fine-tuned head carries, as a head. Any other head is returned as it is."""
        if self.cascade is None:
            return self
        return replace(self, predictor=self.cascade.probe, specs=self.cascade.specs)


def save_head(root: UPath, name: str, head: Head) -> UPath:
    """Save a head in a store, and return its folder. One that had the name is kept as `NAME.previous`."""
    card = head.card | {
        "target": encode_target(head.target),
        "trials": [[encode_trial(trial) for trial in trials] for trials in head.trials],
    }
    files = {_SIDES: _as_parquet(head.sides), _HELD_OUT: _as_parquet(head.held_out)}
    card["predictor"], files[_WEIGHTS] = encode_predictor(head.predictor)
    if head.cascade is not None:
        card["cascade"], files[_CASCADE_WEIGHTS] = encode_cascade(head.cascade)
    if head.cross_fit is not None:
        card["scored_predictor"], files[_SCORED_WEIGHTS] = encode_predictor(head.cross_fit.scored)
        files[_OUT_OF_FOLD] = _as_parquet(head.cross_fit.out_of_fold)
    if head.pixel_hashes is not None:
        files[_PIXEL_HASHES] = _as_parquet(head.pixel_hashes)
    files |= adaptation_files([*head.specs.values(), *head.cascade_probe().specs.values()])
    return replace_head(root, name, card, files, head.specs)


def load_head(folder: UPath) -> Head:
    """Read a head, and check its files against its card."""
    card, files = read_head_files(folder)
    try:
        head = Head(
            card=card,
            predictor=decode_predictor(card["predictor"], files[_WEIGHTS]),
            specs=head_specs(folder, card),
            target=decode_target(card["target"]),
            trials=[[decode_trial(trial) for trial in trials] for trials in card["trials"]],
            sides=pl.read_parquet(files[_SIDES]),
            held_out=pl.read_parquet(files[_HELD_OUT]),
            cascade=_load_cascade(folder, card, files) if "cascade" in card else None,
            cross_fit=_load_cross_fit(card, files) if _OUT_OF_FOLD in files else None,
            pixel_hashes=pl.read_parquet(files[_PIXEL_HASHES]) if _PIXEL_HASHES in files else None,
        )
    except (KeyError, TypeError) as error:
        raise DamageError(
            f"The head in {folder} is damaged ({CARD} has been changed). Fit it again."
        ) from error
    check_backbones(head.specs)
    return head


def _load_cascade(folder: UPath, card: dict[str, Any], files: dict[str, bytes]) -> Cascade:
    cascade = decode_cascade(card["cascade"], files[_CASCADE_WEIGHTS])
    return replace(cascade, specs=with_adaptations_in(folder, card, cascade.specs))


def _load_cross_fit(card: dict[str, Any], files: dict[str, bytes]) -> CrossFit:
    scored = decode_predictor(card["scored_predictor"], files[_SCORED_WEIGHTS])
    return CrossFit(pl.read_parquet(files[_OUT_OF_FOLD]), scored)


def _as_parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()
