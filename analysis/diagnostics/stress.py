"""`stress`: how well a classifier copes when its test images are degraded."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from PIL import Image

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.search.results import Output
from embedder.images.contact_sheet import SIDE, Tile, write_sheet
from embedder.images.degradations import DEGRADATIONS, degraded
from embedder.images.render import pixel_hash, resize
from embedder.models.names import Weights
from embedder.sources.base import DEGRADATION
from embedder.sources.pictures import Picture
from embedder.sources.stored import check_has_images, map_pictures, stored_dataset
from heads.data.columns import from_pictures
from heads.stats.metrics import ece
from store.features.base import Features
from store.messages.errors import UserError, check_choice, check_range
from store.messages.log import log
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["stress"]

_CLEAN = "clean"

_MEANINGS = {
    "stress": "The degradation of the images",
    "level": "How strong the degradation is",
    "unit": "What the level is measured in",
    "objects": "Number of test objects",
    "accuracy": "Share of the objects that are classified correctly",
    "ece": "Expected calibration error",
    "rejected": "Share of the objects that are rejected as out of distribution",
    "accuracy_kept": "Accuracy on the objects that are not rejected",
}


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
    """Degrade a classifier's test images in several ways, embed them again, and score it on each.

    The images are those of the first split's test set. A trustworthy head either stays accurate on the
    degraded images, or rejects them as out of distribution.

    Parameters
    ----------
    head : str or path or FitResult
        A classifier: its name in the store, its folder, or the result of `fit`.
    only : str or list of str, optional
        The degradations to apply, out of 'noise', 'blur', 'jpeg', 'downsample', 'crop', 'rotation',
        'cosmic-rays' and 'saturation'. By default all are applied.
    sample : int, default 1000
        The most test objects to use.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    out : str or path, optional
        A file to write: a table (.csv, .parquet, .fits, .ecsv, .vot), or a contact sheet (.png) of one object
        under each degradation.
    backbone : str or path or torch.nn.Module, optional
        Where the backbone's weights are now, if they have moved since the store was embedded.
    device : str, default 'auto'
        Where the backbone runs, such as 'cpu' or 'cuda'. 'auto' uses a GPU if there is one.

    Returns
    -------
    polars.DataFrame
        A row for the clean images, and one for each `stress` and `level`, with the level's `unit`. The scores
        are the number of `objects`, the `accuracy`, the calibration error `ece`, the share `rejected`, and
        `accuracy_kept` on the objects that are not rejected.

    Examples
    --------
    >>> head = skyembed.fit("probe", store="demo.store", splits=1)
    >>> scores = skyembed.stress(head, only="blur", sample=4)
    >>> scores.select("stress", "level", "objects").rows()
    [('clean', None, 4), ('blur', 1.0, 4), ('blur', 2.0, 4), ('blur', 3.0, 4)]
    """
    names = [name.lower().replace("_", "-") for name in split_commas(only) or DEGRADATIONS]
    for name in names:
        check_choice("--only", name, DEGRADATIONS)
    check_range("--sample", sample, 1, 100_000)
    examined = ExaminedHead.open(head, store).as_scored()
    classifier = examined.classifier
    feature_sets = examined.feature_sets(device)
    first_set = next(iter(feature_sets.values()))
    check_has_images(first_set, "A stress test")
    if any(
        spec.reads_measurements and spec.recipe.rendering.stretch != "none"
        for spec in examined.head.specs.values()
    ):
        log.warning(
            "Only the pictures are degraded, and not the flux that is measured, so the scores flatter."
        )
    output = Output(first_set, out)
    test_set = _test_sample(examined, sample)
    conditions = _conditions(names)

    cases = conditions.join(test_set, how="cross", maintain_order="left_right")
    blocks = from_pictures(
        feature_sets, examined.head.specs, cases.select("id", DEGRADATION), backbone, device
    )
    outcomes = []
    for embedded, columns in blocks:
        probabilities, ood_scores = classifier.assess(columns, [classifier.ood_score])
        predictions = pl.Series(classifier.classes).gather(probabilities.argmax(axis=1))
        outcomes.append(
            cases[embedded["_place"]].with_columns(
                confidence=probabilities.max(axis=1),
                correct=predictions == pl.col("label"),
                rejected=ood_scores[classifier.ood_score] > classifier.threshold,
            )
        )
    by_condition = pl.concat(outcomes).partition_by("stress", "level")
    table = pl.concat(_score_condition(group) for group in by_condition)
    output.write_table(table, _MEANINGS)
    if out is not None and output.is_sheet:
        example_id = by_condition[0]["id"][0]
        write_sheet(_tiles(first_set, example_id, conditions[DEGRADATION], table), out)
    return table


def _test_sample(examined: ExaminedHead, size: int) -> pl.DataFrame:
    """Return the `id` and `label` of at most `size` of the first split's test objects."""
    test_set = examined.held_out().filter(split=0).select("id", "label")
    if test_set.is_empty():
        raise UserError(
            f"{examined.folder.name} has no test objects in {examined.root}. Give the --store of its fit."
        )
    if len(test_set) > size:
        log.info("Using %s of the %s test objects.", f"{size:,}", f"{len(test_set):,}")
    return test_set.sample(min(size, len(test_set)), seed=0, shuffle=True)


def _conditions(names: list[str]) -> pl.DataFrame:
    """Return a row for the clean images, and one for each level of the named degradations."""
    rows: list[tuple[str, float | None, str | None, str | None]] = [(_CLEAN, None, None, None)]
    for name in dict.fromkeys(names):
        degradation = DEGRADATIONS[name]
        rows += [(name, level, degradation.unit, f"{name}={level}") for level in degradation.levels]
    schema = {"stress": pl.String, "level": pl.Float64, "unit": pl.String, DEGRADATION: pl.String}
    return pl.DataFrame(rows, schema, orient="row")


def _score_condition(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Return the result's row for one degradation and level, given the outcome for each object."""
    each_once = np.ones((1, len(outcomes)))
    calibration_error = ece(outcomes["confidence"].to_numpy(), outcomes["correct"].to_numpy(), each_once)
    scores = outcomes.select(
        objects=pl.len(),
        accuracy=pl.mean("correct"),
        ece=pl.lit(calibration_error.item()),
        rejected=pl.mean("rejected"),
        accuracy_kept=pl.col("correct").filter(~pl.col("rejected")).mean(),
    )
    return outcomes.select("stress", "level", "unit").head(1).hstack(scores)


def _tiles(features: Features, object_id: str, degradations: pl.Series, table: pl.DataFrame) -> list[Tile]:
    """Return a tile of one object under each degradation, captioned with the scores in `table`."""

    def degraded_versions(image: Image.Image, picture: Picture) -> list[np.ndarray]:
        versions = []
        for degradation in degradations:
            version = degraded(image, degradation, pixel_hash(picture.pixels)) if degradation else image
            versions.append(resize(version, SIDE, 1))
        return versions

    [pictures] = map_pictures(stored_dataset(features), [object_id], degraded_versions)
    if isinstance(pictures, str):  # Text is the reason why there is no picture.
        raise UserError(f"{object_id}: {pictures}.")
    tiles = []
    for row, picture in zip(table.to_dicts(), pictures, strict=True):
        title = f"{row['stress']} {row['level']:g} ({row['unit']})" if row["unit"] else _CLEAN
        tiles.append(Tile(title, f"{row['accuracy']:.1%} right, {row['rejected']:.0%} rejected", picture))
    return tiles
