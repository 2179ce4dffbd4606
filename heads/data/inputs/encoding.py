"""Encoding a column of a table, which may have text and missing values, as numbers that a head can read."""

import numpy as np
import polars as pl

from store.features.encodings import Encoding
from store.objects.catalogs.numbers import as_number

__all__ = ["choose_encoding", "encode", "is_unknown"]

# Catalogues write these, with either sign, in place of a missing value.
_SENTINELS = (99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999)
_LEAST_HUGE_SENTINEL = 1e20
# A value is clipped if it lies further beyond the outer quantiles than they lie from each other.
_QUANTILES = np.linspace(0.02, 0.98, 25)
_LEAST_SHARE_OF_NUMBERS = 0.9  # A column of text is taken for numbers if this much of it is.
_MOST_CODES = 12  # A column with no more whole numbers than this may hold codes, such as those of fields.
_MOST_CATEGORIES = 200
# The variance of a rank from -0.5 to 0.5 is 1/12.
_RANK_SCALE = 12**0.5


def choose_encoding(values: pl.Series) -> Encoding:
    """Choose the encoding that suits a column's `values`."""
    texts = _as_categories(values).drop_nulls()
    numbers = _as_numbers(values)
    numbers = numbers[np.isfinite(numbers)]
    is_numeric = values.dtype.is_numeric() or len(numbers) >= _LEAST_SHARE_OF_NUMBERS * len(texts)
    quantiles: tuple[float, ...] = ()
    if is_numeric and len(numbers):
        ordinary = numbers[~_is_sentinel(numbers)]
        if len(np.unique(ordinary)) > 1:
            numbers = ordinary
        levels = np.quantile(numbers, _QUANTILES, method="nearest")
        if levels[0] == levels[-1]:  # Nearly all are equal, so only the rare values tell anything.
            levels[[0, -1]] = numbers.min(), numbers.max()
        quantiles = tuple(levels.tolist())
    are_codes = not values.dtype.is_float() and 2 < len(np.unique(numbers)) <= _MOST_CODES
    if is_numeric and not are_codes:
        return Encoding(values.name, quantiles or (0.0, 0.0))
    counts = texts.alias("value").value_counts().filter(pl.col("count") > 1)
    commonest = counts.sort("count", "value", descending=[True, False]).head(_MOST_CATEGORIES)
    return Encoding(values.name, quantiles, tuple(commonest["value"]))


def encode(encoding: Encoding, values: pl.Series) -> np.ndarray:
    """Return a row of float16 features for each of the `values`."""
    features = []
    if encoding.quantiles:
        features += _encode_numbers(encoding, _usable_numbers(encoding, values))
    if encoding.categories:
        indices = _category_indices(encoding, values)
        features += [indices == index for index in range(len(encoding.categories) + 2)]
    return np.column_stack(features).astype(np.float16)


def is_unknown(encoding: Encoding, values: pl.Series) -> np.ndarray:
    """Return a mask of the `values` that are missing, far out of range, or of no known category."""
    if encoding.quantiles:
        return _usable_numbers(encoding, values) != _as_numbers(values)
    return _category_indices(encoding, values) >= len(encoding.categories)


def _usable_numbers(encoding: Encoding, values: pl.Series) -> np.ndarray:
    """Return the values with outliers clipped, and with NaN for those that stand for a missing one."""
    numbers = _as_numbers(values)
    low, high = encoding.quantiles[0], encoding.quantiles[-1]
    clipped = numbers.clip(2 * low - high, 2 * high - low)
    return np.where(_is_sentinel(numbers) & (clipped != numbers), np.nan, clipped)


def _encode_numbers(encoding: Encoding, numbers: np.ndarray) -> list[np.ndarray]:
    quantiles = np.array(encoding.quantiles)
    scaled = (numbers - quantiles.mean()) / (quantiles.std() or 1)
    # Equal quantiles share their mean rank.
    levels, groups = np.unique(quantiles, return_inverse=True)
    ranks = np.bincount(groups, np.linspace(-0.5, 0.5, len(quantiles))) / np.bincount(groups)
    is_missing = np.isnan(numbers)
    ranked = _RANK_SCALE * np.interp(numbers, levels, ranks)
    return [np.where(is_missing, 0, scaled), np.where(is_missing, 0, ranked), is_missing]


def _category_indices(encoding: Encoding, values: pl.Series) -> np.ndarray:
    """Return each value's index among the categories. Those for any other, and for none, come after."""
    count = len(encoding.categories)
    texts = _as_categories(values)
    indices = texts.replace_strict(encoding.categories, range(count), default=count, return_dtype=pl.Int32)
    return np.where(texts.is_null().to_numpy(), count + 1, indices.fill_null(count).to_numpy())


def _as_numbers(values: pl.Series) -> np.ndarray:
    """Return the values as floats, with NaN for infinities and text. True is 1, as a word too."""
    if values.dtype.is_temporal():
        values = values.cast(pl.Datetime("ms")).to_physical()
    elif not values.dtype.is_numeric():
        values = values.cast(pl.String).str.to_lowercase().replace({"true": "1", "false": "0"})
    numbers = as_number(values).to_numpy()
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _as_categories(values: pl.Series) -> pl.Series:
    """Return the values as text in which case, outer spaces and a number's ".0" make no difference."""
    if values.dtype.is_float():
        values = values.fill_nan(None)
    texts = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    return texts.str.replace(r"^(-?\d+)\.0$", "$1").replace("", None)


def _is_sentinel(numbers: np.ndarray) -> np.ndarray:
    sizes = np.abs(numbers)
    is_listed = np.isclose(sizes[:, None], _SENTINELS, rtol=1e-6, atol=0).any(axis=1)
    return is_listed | (sizes >= _LEAST_HUGE_SENTINEL)
