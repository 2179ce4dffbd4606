"""Image files' names, and matching them to what a catalogue calls them."""

import re
import unicodedata

import polars as pl

__all__ = ["BAND", "FITS_SUFFIX", "IMAGE_SUFFIX", "match_names", "without_suffix"]

BAND = "{band}"
"""In an object's `file`, this stands for each of its bands."""

FITS_SUFFIX = re.compile(r"(?i)(\.(fits|fit|fts)(\.(gz|bz2|fz))?|\.fz)$")
IMAGE_SUFFIX = re.compile(FITS_SUFFIX.pattern + r"|\.(jpe?g|png|tiff?|webp|bmp|npy)$")


def without_suffix(name: str) -> str:
    """A file's name less its image extension. Other dots stay."""
    return unicodedata.normalize("NFC", IMAGE_SUFFIX.sub("", name))


def match_names(names: pl.Series, known: pl.DataFrame, folder: str = "") -> pl.Series:
    """For each name, the row of `known` (`id`, perhaps `file`) that it means, or null.

    A name may be an id or a file, with or without its extension or its folders, and may include the
    dataset's own `folder`. It is never matched where it could mean two rows, or names another folder.
    """
    name = pl.col("name")
    path = name.str.replace_all("\\", "/", literal=True).str.replace(r"^(\./)+", "")
    inside = path.str.replace(f"^(.*/)?{pl.escape_regex(folder)}/", "")
    file = pl.col("file" if "file" in known else "id")
    pairs = [(name, pl.col("id")), (path, file), (inside, file), (inside, pl.col("id"))]
    pairs += [(path, _last(file)), (path, _last(pl.col("id")))]
    if "file" in known and not known["file"].str.contains("/", literal=True).any():
        pairs.append((pl.when(_last(path).is_unique()).then(_last(path)), file))
    exact = len(pairs)
    pairs += [
        (ours.str.to_lowercase(), theirs.str.to_lowercase()) for ours, theirs in pairs if "file" in known
    ]
    table, rows = names.alias("name").to_frame(), pl.repeat(None, len(names), dtype=pl.UInt32, eager=True)
    for number, (ours, theirs) in enumerate(pairs):
        if rows.null_count() > names.null_count():
            keys = known.select(key=theirs).with_row_index().unique("key", keep="none")
            if number >= exact:  # Another letter case is no claim on what is already taken.
                keys = keys.filter(~pl.col("index").is_in(rows.drop_nulls().implode()))
            rows = rows.fill_null(
                table.select(key=ours).join(keys, "key", "left", maintain_order="left")["index"]
            )
    return rows


def _last(path: pl.Expr) -> pl.Expr:
    return path.str.replace("^.*/", "")
