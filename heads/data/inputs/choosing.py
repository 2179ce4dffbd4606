"""`--inputs`: choosing the catalogue columns and measurements that a head reads beside the images."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from upath import UPath

from heads.data.inputs.encoding import choose_encoding
from heads.data.inputs.features import EncodedFeatures
from heads.data.targets import Target
from heads.kinds.base import CATALOG, MEASUREMENTS, Input
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.measured_objects import MeasuredObjects
from store.features.stored import FeatureSet, open_features
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.catalogs.numbers import as_number
from store.objects.labels import with_labels
from store.objects.table import find_column, find_columns, object_columns, read_objects

__all__ = ["open_with_inputs", "table_inputs"]

_MOST_INPUTS = 200
_MOST_SAMPLED_OBJECTS = 50_000  # An encoding is chosen from this many objects, labelled or not.
# An input is a copy of the target if it has the same value for this share of the labelled objects.
_SHARE_EQUAL_IN_A_COPY = 0.98
_CORRELATION_OF_A_COPY = 0.9999
_LEAST_OBJECTS_COMPARED = 20


def table_inputs(
    feature_sets: Sequence[Features], names: Sequence[str], target: Target, *, all_measurements: bool
) -> list[Input]:
    """Return the inputs for the columns that a user named, and with `all_measurements` for any there are.

    They count as columns of the first feature set that has measurements, or else of the first.
    """
    features = max(feature_sets, key=lambda candidate: candidate.spec.measuring is not None)
    measuring = features.spec.measuring
    inputs = []
    if len(names) > _MOST_INPUTS:
        raise UserError(
            f"--inputs takes up to {_MOST_INPUTS} columns. Bring long vectors in with `store import`, and "
            "join them with --features."
        )
    if names:
        measurements = list(measuring.columns) if measuring else []
        catalog = [name for name in object_columns(features.root) if not name.startswith("_")]
        _refuse_label(features.root, names, target)
        columns = find_columns(names, list(dict.fromkeys([*catalog, *measurements])), "--inputs")
        _refuse_copies_of_target(features.root, columns, target)
        inputs += [Input(features.name, f"{CATALOG}:{name}") for name in columns]
    if measuring and all_measurements:
        inputs += [Input(features.name, f"{MEASUREMENTS}:{kind}") for kind in measuring.groups]
    return inputs


def open_with_inputs(root: UPath, inputs: Iterable[Input]) -> dict[str, Features]:
    """Open the feature sets that the `inputs` name, each with those of its columns that come from a table."""
    encoded_by_set: dict[str, list[Input]] = {}
    for item in dict.fromkeys(inputs):
        encoded_by_set.setdefault(item.features, [])
        if item.is_from_table:
            encoded_by_set[item.features].append(item)
    return {name: _with_encodings(open_features(root, name), items) for name, items in encoded_by_set.items()}


def _with_encodings(features: FeatureSet, inputs: list[Input]) -> Features:
    """Return the feature set with further columns, whose encodings suit a sample of the store's objects."""
    if not inputs:
        return features
    groups = features.spec.measuring.groups if features.spec.measuring else {}
    sources = {}
    for item in inputs:
        name = item.column.partition(":")[2]
        sources[item.column] = groups.get(name, [name]) if item.block == MEASUREMENTS else [name]
    wanted = [name for names in sources.values() for name in names]
    rows = features.done_rows()
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_SAMPLED_OBJECTS])
    table = MeasuredObjects(features.root, features.name).read(wanted, rows)
    find_columns(wanted, table.columns, "--inputs")  # An ensemble's saved member may name one that has gone.

    encodings = {}
    for item in inputs:
        values = [table.get_column(name) for name in sources[item.column]]
        if item.block == CATALOG:
            _refuse_unusable(values[0])
        encodings[item.column] = tuple(map(choose_encoding, values))
    widths = {column: sum(encoding.width for encoding in items) for column, items in encodings.items()}
    spec = replace(features.spec, columns=features.spec.columns | widths, encodings=encodings)
    return EncodedFeatures(features, spec)


def _refuse_unusable(values: pl.Series) -> None:
    """Refuse a catalogue column from which no head could learn."""
    name = values.name
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        raise UserError(f"{name} holds lists, not numbers or categories. Leave it out of --inputs.")
    if (values.fill_nan(None) if values.dtype.is_float() else values).is_null().all():
        raise UserError(f"{name} has no value for any embedded object. Leave it out of --inputs.")
    if not choose_encoding(values).width:
        raise UserError(f"{name} is text that differs for every object. Leave it out of --inputs.")


def _refuse_label(root: UPath, names: Sequence[str], target: Target) -> None:
    """Refuse the names of the target, of the column that the labels came from, and of the ids."""
    answers = list(target.columns)
    if not answers:
        answers = ["label", read_manifest(root)["source"].get("label_column") or "label"]
    for name in names:
        if find_column(name, answers):
            raise UserError(f"{name} is the label, which the head is to predict. Leave it out of --inputs.")
        if find_column(name, ["id"]):
            raise UserError("An id says nothing about a new object. Leave it out of --inputs.")


def _refuse_copies_of_target(root: UPath, columns: Sequence[str], target: Target) -> None:
    """Refuse a column that repeats the target under another name, and warn of one that only recodes it."""
    objects = with_labels(root, read_objects(root, [*columns, *target.columns]))
    answers = [objects.get_column(name) for name in target.columns or ["label"] if name in objects]
    for column in (objects.get_column(name) for name in columns if name in objects):
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            continue
        for answer in answers:
            is_copy, is_recoded = (_compare_numbers if target.numeric else _compare_classes)(column, answer)
            if is_copy:
                raise UserError(
                    f"{column.name} is a copy of the label, {answer.name}, which the head is to predict. "
                    "Leave it out of --inputs."
                )
            if is_recoded:
                log.warning(
                    "%s gives away %s exactly. If it was worked out from that, the scores mean nothing.",
                    column.name,
                    answer.name,
                )


def _compare_numbers(column: pl.Series, answer: pl.Series) -> tuple[bool, bool]:
    """Return whether a column equals a numeric target, and whether it at least ranks objects just as that."""
    pairs = pl.DataFrame({"x": as_number(column), "y": as_number(answer)}).drop_nulls()
    if len(pairs) < _LEAST_OBJECTS_COMPARED:
        return False, False
    is_copy = np.isclose(pairs["x"], pairs["y"], rtol=1e-5, atol=0).mean() >= _SHARE_EQUAL_IN_A_COPY
    correlation = pairs.select(pl.corr("x", "y", method="spearman")).item()
    return bool(is_copy), abs(correlation) >= _CORRELATION_OF_A_COPY


def _compare_classes(column: pl.Series, answer: pl.Series) -> tuple[bool, bool]:
    """Return whether a column names the same classes, and whether it at least has one value for each."""
    texts = pl.all().cast(pl.String).str.strip_chars().str.to_lowercase()
    pairs = pl.DataFrame({"x": column, "y": answer}).select(texts).drop_nulls()
    if len(pairs) < _LEAST_OBJECTS_COMPARED or pairs["y"].n_unique() < 2:
        return False, False
    is_copy = (pairs["x"] == pairs["y"]).sum() >= _SHARE_EQUAL_IN_A_COPY * len(pairs)
    return is_copy, pairs.n_unique() == pairs["x"].n_unique() == pairs["y"].n_unique()
