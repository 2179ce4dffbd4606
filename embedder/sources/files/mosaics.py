"""Choosing the tile from which each position of a catalogue is cut."""

import numpy as np
import polars as pl
from scipy.ndimage import binary_fill_holes, distance_transform_edt, map_coordinates
from scipy.spatial import KDTree

from embedder.images.fits_file import FitsFile
from embedder.images.pixels import BadImage
from embedder.images.planes import Plane
from embedder.images.sky import Sky, quietly
from embedder.sources.base import PROBLEM
from embedder.sources.files.listing import Listing
from embedder.sources.files.reader import FileReader
from embedder.sources.pictures import failure_reason
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.progress import progress
from store.objects.catalogs.catalog import Catalog, position_names
from store.objects.file_names import FITS_SUFFIX
from store.objects.groups import sky_vectors

__all__ = ["on_tiles"]

_COVERAGE_SIDE = 200


def on_tiles(catalog: Catalog, listing: Listing, reader: FileReader) -> tuple[pl.DataFrame, list[str]]:
    """Objects in order of their tiles, so that a worker opens each once, and notes for the user."""
    table = (
        catalog.table if "id" in catalog.table else catalog.table.with_columns(position_names(catalog.table))
    )
    catalog.check_ids(table["id"])
    ra, dec = table["ra"].to_numpy(), table["dec"].to_numpy()
    placed = np.flatnonzero(np.isfinite(ra))
    tree = KDTree(sky_vectors(ra[placed], dec[placed]), balanced_tree=False)
    files = listing.files["file"]
    tile, margin = np.full(len(table), len(files)), np.full(len(table), -np.inf)
    footprints: dict[tuple[float, ...], str] = {}
    unusable = {}

    with progress("Reading tiles' headers", len(files)) as advance:
        for number, file in enumerate(files):
            advance(1)
            try:
                opened, plane = _open(reader, file)
                sky, shape, centre, radius, scale = _footprint(opened, plane)
                step = max(shape) // _COVERAGE_SIDE + 1
                covered = opened.coverage(plane, step) if len(files) > 1 else np.ones((1, 1), bool)
            except Exception as error:
                unusable[file] = failure_reason(error)
                continue
            if (twin := footprints.setdefault((*centre.round(7), *shape), file)) != file:
                raise UserError(
                    f"{twin} and {file} cover the same sky. If they are bands, give --dataset a pattern "
                    "such as "
                    "'tiles/{tile}_{band}.fits'. If one is a weight map, leave it out with a glob."
                )
            near = placed[tree.query_ball_point(centre, radius)]
            if len(near):
                with quietly():
                    x, y = sky.to_pixels(ra[near], dec[near])
                room = scale * np.min([x + 0.5, y + 0.5, shape[1] - 0.5 - x, shape[0] - 0.5 - y], axis=0)
                if not covered.all():
                    room = np.minimum(room, scale * _to_blank_border(covered, step, x, y))
                better = (room > 0) & (room > margin[near])
                tile[near[better]], margin[near[better]] = number, room[better]

    reasons = list_names((f"{file}: {why}" for file, why in unusable.items()), limit=3)
    if not footprints:
        raise UserError(f"There is no mosaic to cut from. {reasons}.")
    if unusable:
        log.warning("Not used as tiles: %s.", reasons)
    outside = pl.Series(tile == len(files))
    if outside.all():
        raise UserError(
            f"No position of {catalog.raw.name} lies on a tile; the first is RA {ra[0]:.5f}, Dec "
            f"{dec[0]:.5f}. "
            "Check that they are in degrees, or choose them with --ra-column and --dec-column."
        )
    why = (
        pl.when(pl.col("ra").is_null())
        .then(pl.lit("has no position"))
        .otherwise(pl.lit("is outside every tile"))
    )
    table = table.with_columns(
        pl.when(outside).then(why).alias(PROBLEM), file=files.extend_constant(None, 1)[tile]
    )
    note = f"Cutting from {len(footprints):,} tile(s); {outside.sum():,} object(s) are on none."
    return table[np.argsort(tile, kind="stable")], [note]


def _to_blank_border(covered: np.ndarray, step: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Roughly how many pixels lie between positions and the blank around the data. Never quite zero."""
    distances = step * distance_transform_edt(np.pad(binary_fill_holes(covered), 1))
    return map_coordinates(distances, np.nan_to_num([y, x]) / step + 1, order=1) + 1e-3


def _open(reader: FileReader, file: str) -> tuple[FitsFile, Plane]:
    if not FITS_SUFFIX.search(file):
        raise BadImage("is not FITS")
    return reader.planes(file)[0]


def _footprint(opened: FitsFile, plane: Plane) -> tuple[Sky, tuple[int, int], np.ndarray, float, float]:
    """A tile's WCS and shape, its centre as a unit vector, a chord that encloses it, and its pixel scale."""
    sky, (rows, columns) = opened.sky(plane), opened.shape(plane)
    with quietly():
        spot = sky.spot((columns - 1) / 2, (rows - 1) / 2) if sky else None
        if sky is None or spot is None:
            raise BadImage("has no celestial WCS")
        x, y = np.meshgrid(np.linspace(-1, columns, 9), np.linspace(-1, rows, 9))
        points = sky_vectors(*sky.to_sky(x.ravel(), y.ravel()))
    centre = sky_vectors(np.array([spot.ra]), np.array([spot.dec]))[0]
    # In an all-sky projection the corners are nowhere, and any position may be inside.
    radius = 1.1 * np.nan_to_num(np.linalg.norm(points - centre, axis=1), nan=2).max()
    return sky, (rows, columns), centre, float(radius), spot.scale
