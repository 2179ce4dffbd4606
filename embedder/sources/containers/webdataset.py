"""Recognising the samples of a WebDataset among the members of tar files."""

import json
from typing import Any

import polars as pl

from store.messages.errors import UserError, list_names
from store.objects.file_names import IMAGE_SUFFIX

__all__ = ["CLASS_COLUMN", "KEY", "samples_of"]

KEY = "key"
"""The column of a sample's name: the path that its members share."""

CLASS_COLUMN = "cls"

_SAMPLE = ("_archive", KEY)
_IS_IMAGE = ("." + pl.col("field")).str.contains(IMAGE_SUFFIX.pattern)
_UNLABELLED = "-1"
# A WebDataset's key ends at the first dot. Astronomers' names have dots, and then it ends at the extension.
_NAMES = (
    r"^(?<key>(?:.*/)?[^./]*)\.(?<field>[^/]*)$",
    r"(?i)^(?<key>.*?)\.(?<field>[^./]*(?:\.(?:gz|bz2|fz))?)$",
)


def samples_of(members: pl.DataFrame, wanted: str | None) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """Return the member that is each sample's image, with its `KEY`, and the columns of its sidecars.

    The result is None if the members are plain files, whose names may have more dots. `wanted` is the value
    of `--hdu`, which chooses among several fields that hold images.
    A sample without an image has a null place.
    """
    splits = (members.hstack(members["member"].str.extract_groups(name).struct.unnest()) for name in _NAMES)
    members = max((split.drop_nulls(KEY) for split in splits), key=_count_described)
    if not _has_samples(members):
        return None
    images = members.filter(_IS_IMAGE)
    if images.select(_SAMPLE).is_duplicated().any():
        fields = images["field"].unique(maintain_order=True).to_list()
        if wanted not in fields:
            raise UserError(f"The samples have the images {list_names(fields)}. Choose one with --hdu NAME.")
        images = images.filter(field=wanted)
    described = members.filter(_IS_IMAGE | pl.col("field").is_in([CLASS_COLUMN, "json"]))
    keys = described.select(_SAMPLE).unique(maintain_order=True)
    samples = keys.join(images, on=_SAMPLE, how="left", maintain_order="left")

    def texts_of(field: str) -> pl.Series:
        texts = members.filter(field=field).unique(_SAMPLE, keep="last").select(*_SAMPLE, "text")
        return samples.select(_SAMPLE).join(texts, on=_SAMPLE, how="left", maintain_order="left")["text"]

    columns = _json_columns(texts_of("json"), samples[KEY]) | {KEY: samples[KEY]}
    classes = texts_of(CLASS_COLUMN).str.strip_chars()
    if classes.count():
        columns[CLASS_COLUMN] = classes.replace(_UNLABELLED, None)
    return samples, pl.DataFrame(columns)


def _by_sample(members: pl.DataFrame) -> pl.DataFrame:
    """Return, for each sample that has images, their `fields` and `count`, and whether it `has_sidecar`."""
    samples = members.group_by(_SAMPLE).agg(
        fields=pl.col("field").filter(_IS_IMAGE).sort().str.join("/"),
        count=_IS_IMAGE.sum(),
        has_sidecar=pl.col("field").is_in([CLASS_COLUMN, "json"]).any(),
    )
    return samples.filter(pl.col("count") > 0)


def _count_described(members: pl.DataFrame) -> int:
    return int(_by_sample(members)["has_sidecar"].sum())


def _has_samples(members: pl.DataFrame) -> bool:
    """Return whether most images have a sidecar, or all of several names have the same several images."""
    by_sample = _by_sample(members)
    if by_sample["has_sidecar"].sum() > len(by_sample) / 2:
        return True
    return len(by_sample) > 1 and by_sample["fields"].n_unique() == 1 and by_sample["count"][0] > 1


def _json_columns(texts: pl.Series, keys: pl.Series) -> dict[str, pl.Series]:
    """Return a column for each number or text that the samples' JSON objects hold."""
    values: dict[str, list[Any]] = {}
    for row, text in enumerate(texts):
        try:
            parsed = json.loads(text or "{}")
        except ValueError as error:
            raise UserError(f"{keys[row]}.json is not JSON ({error}). Its labels would be lost.") from error
        for name, value in parsed.items() if isinstance(parsed, dict) else ():
            if value is not None and not isinstance(value, dict | list):
                if name not in values:
                    values[name] = [None] * len(texts)
                values[name][row] = value
    return {name: _typed(column) for name, column in values.items()}


def _typed(values: list[Any]) -> pl.Series:
    """Return JSON values as numbers or booleans if all are, and else as text, so no id is rounded."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool} or (kinds == {int} and all(abs(value or 0) < 2**63 for value in values)):
        return pl.Series(values)
    if kinds in ({float}, {int, float}):
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
