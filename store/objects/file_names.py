"""The names of image files, and matching them to the names that a catalogue gives."""

import re
import unicodedata

import polars as pl

__all__ = [
    "ARCHIVE_PREFIX",
    "ARCHIVE_SUFFIX",
    "BAND",
    "FITS_SUFFIX",
    "IMAGE_SUFFIX",
    "PARQUET_SUFFIX",
    "STACK_SUFFIX",
    "match_names",
    "without_suffix",
]

BAND = "{band}"
"""In an object's `file`, this stands for each of its bands."""

FITS_SUFFIX = re.compile(r"(?i)(\.(fits|fit|fts)(\.(gz|bz2|fz))?|\.fz)$")
IMAGE_SUFFIX = re.compile(FITS_SUFFIX.pattern + r"|\.(jpe?g|png|tiff?|webp|bmp|npy)$")
STACK_SUFFIX = re.compile(r"(?i)\.(h5|hdf5?|npy|npz|zarr)$")
PARQUET_SUFFIX = re.compile(r"(?i)\.(parquet|pq)$")
_ARCHIVE = r"\.(?:zip|tgz|tar(?:\.(?:gz|bz2|xz))?)"
ARCHIVE_SUFFIX = re.compile(f"(?i){_ARCHIVE}$")

ARCHIVE_PREFIX = f"(?i)^(.*?{_ARCHIVE})/"
"""The start of the `file` of an image in an archive, such as `cutouts.zip/spiral/1.jpg`."""


def without_suffix(name: str) -> str:
    """Return a file's name without its image extension. Any other dots stay."""
    return unicodedata.normalize("NFC", IMAGE_SUFFIX.sub("", name))


def match_names(names: pl.Series, known: pl.DataFrame, folder: str = "") -> pl.Series:
    """Return, for each name, the row of `known` that it means, or null.

    `known` has `id`, and perhaps `file`. A name may be an id or a file, with or without its extension or its
    folders, and may include the dataset's `folder`. It is never matched if it could mean two rows, or if it
    names another folder.
    """
    exact_rules = _matching_rules(known, folder)
    rules = list(exact_rules)
    if "file" in known:
        rules += [(name.str.to_lowercase(), key.str.to_lowercase()) for name, key in exact_rules]

    table = names.alias("name").to_frame()
    rows = pl.repeat(None, len(names), dtype=pl.UInt32, eager=True)
    for number, (name_key, known_key) in enumerate(rules):
        if rows.null_count() <= names.null_count():  # Every name is matched.
            break
        unique_keys = known.select(key=known_key).with_row_index().unique("key", keep="none")
        ignores_case = number >= len(exact_rules)
        if ignores_case:  # A match in another letter case may not take a row that is matched already.
            unique_keys = unique_keys.filter(~pl.col("index").is_in(rows.drop_nulls().implode()))
        matches = table.select(key=name_key).join(unique_keys, "key", "left", maintain_order="left")
        rows = rows.fill_null(matches["index"])
    return rows


def _matching_rules(known: pl.DataFrame, folder: str) -> list[tuple[pl.Expr, pl.Expr]]:
    """Return the ways to match, strictest first. Each pairs a form of the name with a key from `known`."""
    name = pl.col("name")
    path = name.str.replace_all("\\", "/", literal=True).str.replace(r"^(\./)+", "")
    path_in_folder = path.str.replace(f"^(.*/)?{pl.escape_regex(folder)}/", "")
    known_id = pl.col("id")
    known_file = pl.col("file" if "file" in known else "id")
    rules = [
        (name, known_id),
        (path, known_file),
        (path_in_folder, known_file),
        (path_in_folder, known_id),
        (path, _base_name(known_file)),
        (path, _base_name(known_id)),
    ]
    if "file" in known and known["file"].str.contains(ARCHIVE_PREFIX).any():
        rules.append((path, known_file.str.replace(ARCHIVE_PREFIX, "")))
    if "file" in known and not known["file"].str.contains("/", literal=True).any():
        # The dataset has no subfolders, so a name's folders can be ignored if what is left is unique.
        unique_base_name = pl.when(_base_name(path).is_unique()).then(_base_name(path))
        rules.append((unique_base_name, known_file))
    return rules


def _base_name(path: pl.Expr) -> pl.Expr:
    return path.str.replace("^.*/", "")
