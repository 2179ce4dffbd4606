"""A head's folder: finding it, writing it and reading it."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy
from upath import UPath

from heads.predictors.cascade import Cascade
from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.saved.format import from_saved, to_saved
from store.disk.files import locked
from store.disk.layout import Location, as_path, locate_store
from store.features.spec import FeatureSpec
from store.head_folder.backbones import check_backbones, copy_backbones, head_specs, remove_old_backbones
from store.head_folder.card import CARD, head_names, read_head_files, write_head_files
from store.messages.errors import DamageError, UserError, list_names
from store.messages.log import log

__all__ = ["Head", "find_head", "load_head", "save_head", "store_of"]

_WEIGHTS, _SIDES, _HELD_OUT = "weights.safetensors", "split.parquet", "held_out.parquet"
_CASCADE = "cascade.safetensors"


@dataclass(frozen=True)
class Head:
    """`sides` has each labelled object's `split` in the saved model; `held_out`, every split's test rows."""

    card: dict[str, Any]
    predictor: Classifier | Regressor
    sides: pl.DataFrame
    held_out: pl.DataFrame
    cascade: Cascade | None = None

    @property
    def specs(self) -> dict[str, FeatureSpec]:
        """What it needs of each of its feature sets, by the name that they had in training."""
        return {saved["name"]: FeatureSpec.from_json(saved) for saved in self.card["features"]}

    def leader(self, share: float | None) -> "Head":
        """What answers first: itself, or its probe in a cascade that reads a `share` of the images."""
        if share is None or self.cascade is None:
            return self
        return replace(
            self, card=self.card | {"features": self.cascade.features}, predictor=self.cascade.probe
        )


def _parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


def save_head(root: UPath, name: str, head: Head) -> UPath:
    """Publish a head. One that had the name is kept as `NAME.previous`."""
    folder = root / "heads" / name
    files = {_SIDES: _parquet(head.sides), _HELD_OUT: _parquet(head.held_out)}
    card = {**head.card, "features": [_portable(need) for need in head.card["features"]]}
    card["predictor"], files[_WEIGHTS] = _packed(head.predictor)
    if head.cascade:
        probe, files[_CASCADE] = _packed(head.cascade.probe)
        card["cascade"] = vars(head.cascade) | {"probe": probe}
    with locked(root, "heads"):
        with suppress(DamageError, FileNotFoundError):
            before = read_head_files(folder)
            _write(folder.with_name(f"{name}.previous"), *before, head_specs(folder, before[0]["features"]))
            log.info("Replacing the head %s. The old one is kept as %s.previous.", name, name)
        _write(folder, card, files, head.specs)
    return folder


def _portable(need: dict[str, Any]) -> dict[str, Any]:
    """A head's own backbone is wherever the head is."""
    if not need.get("live"):
        return need
    return need | {"recipe": need["recipe"] | {"model": need["recipe"]["model"] | {"backbone": "backbone"}}}


def _packed(predictor: Classifier | Regressor) -> tuple[dict[str, Any], bytes]:
    saved, tensors = to_saved(predictor)
    return saved, safetensors.numpy.save({key: np.ascontiguousarray(value) for key, value in tensors.items()})


def _write(
    folder: UPath, card: dict[str, Any], files: dict[str, bytes], specs: dict[str, FeatureSpec]
) -> None:
    copy_backbones(folder, specs)
    write_head_files(folder, card, files)
    remove_old_backbones(folder, specs)


def find_head(head: Location, store: Location | None) -> UPath:
    """The folder of a head given by its path, or by its name in the store."""
    path = as_path(head)
    if (path / CARD).exists():
        return path
    if len(path.parts) > 1:
        raise UserError(f"{path} is not a head: it has no {CARD}. Give a head's name, or its folder.")
    root = locate_store(store)
    if path.name and (root / "heads" / path.name).is_dir() and path.name not in head_names(root):
        raise UserError(f"The head {head} has no {CARD}: it is damaged, or was never finished. Fit it again.")
    if path.name not in (names := head_names(root)):
        others = f"It has: {list_names(names)}." if names else "Fit one with `heads fit probe`."
        raise UserError(f'{root} has no head "{head}". {others}')
    return root / "heads" / path.name


def store_of(folder: UPath, store: Location | None) -> UPath:
    """A head given by its path is applied to the store that it lies in, unless one other is at hand."""
    try:
        return locate_store(store)
    except UserError:
        if store is None and (folder.parent.parent / "store.json").exists():
            return locate_store(folder.parent.parent)
        raise


def load_head(folder: UPath) -> Head:
    """Read a head, checking its files against its card."""
    card, files = read_head_files(folder)
    try:
        predictor = from_saved(card["predictor"], safetensors.numpy.load(files[_WEIGHTS]))
        if cascade := card.get("cascade"):
            cascade = Cascade(
                **cascade | {"probe": from_saved(cascade["probe"], safetensors.numpy.load(files[_CASCADE]))}
            )
    except (KeyError, TypeError) as error:
        raise DamageError(
            f"The head in {folder} is damaged ({CARD} has been changed). Fit it again."
        ) from error
    check_backbones(folder, card["features"])
    card["features"] = [
        {"name": name, **spec.to_json()} for name, spec in head_specs(folder, card["features"]).items()
    ]
    return Head(card, predictor, pl.read_parquet(files[_SIDES]), pl.read_parquet(files[_HELD_OUT]), cascade)
