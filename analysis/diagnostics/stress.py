"""`stress`: how a head fares when its test pictures are made worse."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.search.results import Output
from embedder.images.contact_sheet import SIDE, Tile, write_sheet
from embedder.images.degradations import DEGRADATIONS, degraded
from embedder.images.render import pixel_hash, resize
from embedder.models.names import Weights
from embedder.sources.base import DEGRADATION
from embedder.sources.stored import check_has_images, each_picture, stored_dataset
from heads.data.columns import from_pictures
from heads.stats.metrics import ece
from store.features.base import Features
from store.messages.errors import UserError, check_choice, check_range
from store.messages.log import log
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["stress"]

_CLEAN = "clean"


def stress(
    head: Location,
    *,
    only: str | Sequence[str] | None = None,
    sample: int = 1000,
    store: Location | None = None,
    out: Location | None = None,
    backbone: Weights = None,
    device: str = "auto",
) -> pl.DataFrame:
    """By `stress` and `level`: `accuracy`, `ece`, the share `rejected`, and the rest's `accuracy_kept`.

    The objects are the first split's test side, or a `sample` of it. `only` names some of the stresses. `out`
    is a table, or a picture of one object under each.
    """
    names = [name.lower().replace("_", "-") for name in split_commas(only) or DEGRADATIONS]
    for name in names:
        check_choice("--only", name, DEGRADATIONS)
    check_range("--sample", sample, 1, 100_000)
    subject = ExaminedHead.open(head, store)
    classifier, sets = subject.classifier, subject.feature_sets(device)
    check_has_images(first := next(iter(sets.values())), "A stress test")
    output, tested = Output(first, out), _test_side(subject, sample)
    levels = [(name, level) for name in dict.fromkeys(names) for level in DEGRADATIONS[name].levels]
    suite = pl.DataFrame(
        [(_CLEAN, None, None, None), *((n, v, DEGRADATIONS[n].unit, f"{n}={v}") for n, v in levels)],
        {"stress": pl.String, "level": pl.Float64, "unit": pl.String, DEGRADATION: pl.String},
        orient="row",
    )
    cases, answers = suite.join(tested, how="cross", maintain_order="left_right"), []
    for found, columns in from_pictures(
        sets, subject.head.specs, cases.select("id", DEGRADATION), backbone, device
    ):
        probabilities, strangeness = classifier.assess(columns, [classifier.ood_score])
        answers.append(
            cases[found["_place"]].with_columns(
                confidence=probabilities.max(axis=1),
                right=pl.Series(classifier.classes).gather(probabilities.argmax(axis=1)) == pl.col("label"),
                rejected=strangeness[classifier.ood_score] > classifier.threshold,
            )
        )
    groups = pl.concat(answers).partition_by("stress", "level")
    table = output.written(pl.concat(group[:1, :3].hstack(_scores(group)) for group in groups))
    if out is not None and output.is_sheet:
        write_sheet(_tiles(first, groups[0]["id"][0], suite[DEGRADATION], table), out)
    return table


def _test_side(subject: ExaminedHead, sample: int) -> pl.DataFrame:
    tested = subject.held_out().filter(split=0).select("id", "label")
    if tested.is_empty():
        raise UserError(
            f"{subject.folder.name} has no test objects in {subject.root}. Give the --store of its fit."
        )
    if len(tested) > sample:
        log.info("Using %s of the %s test objects.", f"{sample:,}", f"{len(tested):,}")
    return tested.sample(min(sample, len(tested)), seed=0, shuffle=True)


def _scores(answers: pl.DataFrame) -> pl.DataFrame:
    error = ece(answers["confidence"].to_numpy(), answers["right"].to_numpy(), np.ones((1, len(answers))))
    return answers.select(
        objects=pl.len(),
        accuracy=pl.mean("right"),
        ece=pl.lit(error.item()),
        rejected=pl.mean("rejected"),
        accuracy_kept=pl.col("right").filter(~pl.col("rejected")).mean(),
    )


def _tiles(features: Features, name: str, suite: pl.Series, table: pl.DataFrame) -> list[Tile]:
    def shown(picture: Any, pixels: Any) -> list[np.ndarray]:
        return [
            resize(degraded(picture, how, pixel_hash(pixels)) if how else picture, SIDE, 1) for how in suite
        ]

    [pictures] = each_picture(stored_dataset(features), [name], shown)
    if isinstance(pictures, str):
        raise UserError(f"{name}: {pictures}.")
    return [
        Tile(
            f"{row['stress']} {row['level']:g} ({row['unit']})" if row["unit"] else _CLEAN,
            f"{row['accuracy']:.1%} right, {row['rejected']:.0%} rejected",
            picture,
        )
        for row, picture in zip(table.to_dicts(), pictures, strict=True)
    ]
