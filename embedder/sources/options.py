"""The options that say how a dataset is listed, read and shown.

Commands import this module to build their flags, so it imports nothing heavy until a value is checked.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, cast
from urllib.parse import urlsplit

from store.messages.errors import UserError, check_choice
from store.options.declaration import Option, checked_options
from store.options.lengths import Length, parse_size
from store.options.values import drop_unset, split_commas

if TYPE_CHECKING:
    from store.features.recipe import Rendering
    from store.objects.catalogs.columns import ColumnNames

__all__ = [
    "LISTING",
    "READING",
    "SHOWING",
    "SourceOptions",
    "check_url",
    "column_names",
    "fill_unset",
    "options_set",
    "reads_same_pixels",
    "source_options",
    "token_variable",
]

_source = partial(Option, "Source")


def _absolute_if_path(flag: str, catalog: Any) -> Any:
    from upath import UPath

    from store.disk.layout import absolute_location

    return absolute_location(catalog) if isinstance(catalog, str | os.PathLike | UPath) else catalog


def check_url(flag: str, url: str) -> str:
    """Return a service's address, and refuse one that is no HTTP address or that holds a secret."""
    try:
        parts = urlsplit(url.strip())
        is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_http = False
    if not is_http:
        raise UserError(f"{flag} takes an address that starts with https:// or http://.")
    if parts.username or re.search(r"(?i)token|password|secret|key=", parts.query):
        raise UserError(
            f"The address of {flag} holds a secret, which the store would remember. "
            f"Take it out, and put a token in the environment variable {token_variable(url)}."
        )
    return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()


def token_variable(url: str) -> str:
    """Return the name of the environment variable that holds the token for the host of an address."""
    return "SKYEMBED_TOKEN_" + re.sub(r"[^A-Z0-9]", "_", (urlsplit(url.strip()).hostname or "").upper())


def _joined_by_commas(flag: str, items: Any) -> str | None:
    return ",".join(split_commas(items) or ()) or None


def _size_rule(flag: str, size: str | int) -> str:
    return str(parse_size(size))


def _length(flag: str, size: str | int) -> str:
    return str(Length.parse(size, flag))


def _stretch_name(flag: str, name: str) -> str:
    from embedder.images.stretch import STRETCHES

    check_choice(flag, name.lower(), STRETCHES)
    return name.lower()


def _sigmas(flag: str, sigmas: float) -> float:
    if not sigmas > 0:
        raise UserError(f"{flag} is a number of sigmas above zero, as in {flag} 3.")
    return sigmas


class _ListingOptions(TypedDict, total=False):
    """Which objects a dataset has, and what is known of them. A store remembers these."""

    catalog: Annotated[
        Any,
        _source(
            "A table of the objects: a CSV, FITS, Parquet, VOTable, .xlsx or other table file, "
            "a HATS folder, or in Python a polars, pandas or astropy table.",
            check=_absolute_if_path,
        ),
    ]
    id_column: Annotated[
        str | None, _source("The catalogue's column of ids, unless it is called id, name, objid or the like.")
    ]
    file_column: Annotated[str | None, _source("The catalogue's column of image file names.")]
    label_column: Annotated[str | None, _source("The catalogue's column of classes.")]
    no_labels: Annotated[bool | None, _source("Take no labels from folder names or from columns.")]
    ra_column: Annotated[str | None, _source("The catalogue's column of right ascensions.")]
    dec_column: Annotated[str | None, _source("The catalogue's column of declinations.")]
    service_url: Annotated[
        str | None, _source("The address of a mirror of the dataset's cutout service.", check=check_url)
    ]


class _ReadingOptions(TypedDict, total=False):
    """Which pixels of a file make an object's image. These are part of a recipe."""

    bands: Annotated[
        str | Sequence[str | int] | None,
        _source(
            "The bands to use, from blue to red, as in g,r,i; or planes by their number, from 1.",
            check=_joined_by_commas,
        ),
    ]
    hdu: Annotated[
        str | int | Sequence[str | int] | None,
        _source(
            "The FITS extensions to read, by name or by number from 0, as in SCI or 1,3,5; "
            "or the name of the stack, column or field that holds the images of a file with several.",
            check=_joined_by_commas,
        ),
    ]
    cutout: Annotated[
        str | int | None,
        _source(
            "The side of the square to cut out: 64 (pixels), 12arcsec, or 3*COLUMN for a multiple of a "
            "catalogue column.",
            check=_size_rule,
        ),
    ]
    min_cutout: Annotated[
        str | int | None, _source("The smallest side to cut out, in pixels or as an angle.", check=_length)
    ]
    north_up: Annotated[
        bool | None, _source("Resample FITS images so that north is exactly up, and not only to within 45°.")
    ]


class _ShowingOptions(TypedDict, total=False):
    """How the pixels become the picture that a backbone sees. These are part of a recipe."""

    stretch: Annotated[
        str | None,
        _source(
            "How flux is mapped to brightness: asinh (the default for FITS), sqrt, minmax, percentile, "
            "lupton, legacy, or none (the default for pictures).",
            check=_stretch_name,
        ),
    ]
    noise_clip: Annotated[
        float | None,
        _source("Blank the pixels below this many sigmas, as is usual for radio maps.", check=_sigmas),
    ]
    per_band: Annotated[bool | None, _source("Stretch each band by itself, which loses the colour.")]


class SourceOptions(_ListingOptions, _ReadingOptions, _ShowingOptions, total=False):
    """The options of every function and command that takes a dataset."""

    ids: Annotated[
        Sequence[str] | None,
        _source("For images in memory, an id for each. Without them, ids are row numbers.", python_only=True),
    ]
    labels: Annotated[
        Sequence[str | None] | None,
        _source("For images in memory, the class of each, or None where it is unknown.", python_only=True),
    ]


LISTING = tuple(_ListingOptions.__annotations__)
READING = tuple(_ReadingOptions.__annotations__)
SHOWING = tuple(_ShowingOptions.__annotations__)


def source_options(**given: Any) -> SourceOptions:
    """Return every source option, with those that are `given` checked and in their standard spelling."""
    return checked_options(SourceOptions, given)


def options_set(options: SourceOptions, names: Sequence[str]) -> dict[str, Any]:
    """Return those of the options in `names` that have been set."""
    return drop_unset({name: options.get(name) for name in names})


def fill_unset(options: SourceOptions, defaults: Mapping[str, Any], names: Sequence[str]) -> SourceOptions:
    """Return the options, with those in `names` that are not set taken from `defaults`."""
    taken = {name: defaults[name] for name in names if name in defaults}
    return cast(SourceOptions, {**options, **taken, **options_set(options, names)})


def column_names(options: SourceOptions) -> "ColumnNames":
    """Return the catalogue columns that the options name."""
    from store.objects.catalogs.columns import ColumnNames

    return ColumnNames(
        id=options["id_column"],
        file=options["file_column"],
        label=options["label_column"],
        ra=options["ra_column"],
        dec=options["dec_column"],
    )


def reads_same_pixels(first: "Rendering", second: "Rendering") -> bool:
    """Return whether two renderings take the same pixels from a file, such as the same bands and cutout."""
    return all(getattr(first, name) == getattr(second, name) for name in READING)
