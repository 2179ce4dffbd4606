"""Finding a store's objects by their position on the sky."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl

from store.messages.errors import UserError
from store.objects.groups import arcseconds, sky_vectors
from store.options.lengths import parse_angle

if TYPE_CHECKING:
    from astropy.coordinates import SkyCoord

__all__ = [
    "ARCSEC_PER_DEGREE",
    "Coordinates",
    "nearest_object",
    "rows_at",
    "sky_position",
    "split_by_presence",
]

Position: TypeAlias = str | Sequence[float | str]
"""RA and Dec, in degrees or sexagesimal, as text such as "150.25,-2.5" or as a pair."""

Coordinates: TypeAlias = "Position | Sequence[Position] | np.ndarray | SkyCoord"
"""One position or several."""

ARCSEC_PER_DEGREE = 3600

_J_NAME = re.compile(
    r"""
    J\ ?(?P<hours>\d\d)(?P<minutes>\d\d)(?P<seconds>\d\d(?:\.?\d+)?)?
    (?P<degrees>[+-]\d\d)(?P<arcminutes>\d\d)(?P<arcseconds>\d\d(?:\.?\d+)?)?$
    """,
    re.VERBOSE | re.IGNORECASE,
)


def rows_at(objects: pl.DataFrame, coords: Coordinates, match: str | float) -> list[int]:
    """Return the row of the object nearest to each position, which must lie within the angle `match`."""
    return [_row_at(objects, position, parse_angle(match)) for position in _as_positions(coords)]


def split_by_presence(
    objects: pl.DataFrame, coords: Coordinates, match: str | float
) -> tuple[list[Position], list[tuple[float, float]]]:
    """Return the positions within the angle `match` of an object, and the others' RA and Dec in degrees."""
    present = []
    absent = []
    for position in _as_positions(coords):
        _, separation = nearest_object(objects, sky_position(position))
        if separation <= parse_angle(match):
            present.append(position)
        else:
            absent.append(_in_degrees(position))
    return present, absent


def sky_position(position: Position) -> np.ndarray:
    """Return the unit vector that points to a position on the sky."""
    ra, dec = _in_degrees(position)
    return sky_vectors(np.array([ra]), np.array([dec]))


def _in_degrees(position: Position) -> tuple[float, float]:
    from store.objects.catalogs.catalog import read_catalog
    from store.objects.catalogs.columns import ColumnNames

    text = position if isinstance(position, str) else ",".join(map(str, position))
    words = _without_j_name(text).strip("()[] ").split()
    parts = re.split(r"[,;]", " ".join(words))
    if len(parts) == 1:  # Without a separator, the first half of the words is RA and the second is Dec.
        parts = [" ".join(half) for half in np.array_split(words, 2)]
    unreadable = UserError(
        f'"{text}" is no position. Give RA,DEC, as in 150.25,-2.5 or "10:01:00 -02:30:00".'
    )
    if len(parts) != 2:
        raise unreadable
    try:
        table = read_catalog(pl.DataFrame({"ra": parts[:1], "dec": parts[1:]}), ColumnNames()).table
    except UserError as error:
        raise unreadable from error
    if len(table.drop_nulls()) != 1:
        raise unreadable
    return table["ra"].item(), table["dec"].item()


def _without_j_name(text: str) -> str:
    """Return the position in a name such as "SDSS J100100.5-023000" as RA,DEC, or other text as it is."""
    name = _J_NAME.search(text.strip().replace("\N{MINUS SIGN}", "-"))
    if name is None:
        return text
    parts = name.groupdict("00")
    for key in ("seconds", "arcseconds"):  # 2MASS leaves out the decimal point.
        parts[key] = f"{parts[key][:2]}.{parts[key][2:].lstrip('.') or 0}"
    return "{hours}:{minutes}:{seconds},{degrees}:{arcminutes}:{arcseconds}".format(**parts)


def nearest_object(objects: pl.DataFrame, direction: np.ndarray) -> tuple[int, float]:
    """Return the row of the object nearest to a unit vector on the sky, and its separation in arcseconds."""
    located = objects.select("ra", "dec").with_row_index("row").drop_nulls()
    if located.is_empty():
        raise UserError("The store has no positions. Search by id, or embed with a --catalog that has them.")
    directions = sky_vectors(located["ra"].to_numpy(), located["dec"].to_numpy())
    chords = np.linalg.norm(directions - direction, axis=1)
    return located["row"][int(chords.argmin())], float(arcseconds(chords.min()))


def _as_positions(coords: Any) -> Sequence[Position]:
    """Return any form of `Coordinates` as a sequence of positions."""
    if hasattr(coords, "icrs"):  # A SkyCoord, recognised without importing astropy.
        return list(zip(np.ravel(coords.icrs.ra.deg), np.ravel(coords.icrs.dec.deg), strict=True))
    is_single = isinstance(coords, str) or (len(coords) and isinstance(coords[0], Real))
    return [coords] if is_single else coords


def _row_at(objects: pl.DataFrame, position: Position, match_arcsec: float) -> int:
    row, separation = nearest_object(objects, sky_position(position))
    if separation > match_arcsec:
        away = f"{separation:,.1f} arcsec"
        if separation > ARCSEC_PER_DEGREE:
            away += f" ({separation / ARCSEC_PER_DEGREE:.2f} degrees)"
        raise UserError(
            f"Nothing lies within {match_arcsec:g} arcsec of {position}. The nearest, {objects['id'][row]}, "
            f"is {away} away. Give its --id, or a wider --match."
        )
    return row
