"""Choosing the tile from which each position of a catalogue is cut."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.ndimage import distance_transform_edt, label, map_coordinates
from scipy.spatial import KDTree

from embedder.images.fits.file import FilePlane
from embedder.images.fits.sky import CelestialWcs, quiet_astropy
from embedder.images.pixels import BadImage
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

__all__ = ["assign_tiles"]

_COVERAGE_SIDE = 200  # A tile's blank border is found on a grid of at most this many samples across.
_LEAST_GAP_SAMPLES = 4  # Fewer blank samples than this are bad pixels, and no reason to choose another tile.
_OUTLINE_SAMPLES = 9  # A tile's extent on the sky is measured at this many points across.
_RADIUS_MARGIN = 1.1  # The tile may bulge between those points.
_LONGEST_CHORD = 2  # The distance between opposite points of the unit sphere.


@dataclass(frozen=True)
class _Footprint:
    """The part of the sky that one band of a tile covers.

    Attributes
    ----------
    wcs : CelestialWcs
        The tile's WCS.
    shape : tuple of int
        Its numbers of rows and columns.
    pixel_scale : float
        The side of its central pixel, in arcseconds.
    centre : ndarray
        Its centre, as a unit vector.
    radius : float
        A distance from `centre`, as a chord of the unit sphere, that encloses the tile.
    coverage : ndarray
        A coarse mask of where the tile holds data.
    coverage_step : int
        The number of pixels between the samples of `coverage`.
    """

    wcs: CelestialWcs
    shape: tuple[int, int]
    pixel_scale: float
    centre: np.ndarray
    radius: float
    coverage: np.ndarray
    coverage_step: int

    def margins(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        """Return the arcseconds from each position to the nearest edge or blank border.

        The margin of a position outside the tile is negative or NaN.
        """
        with quiet_astropy():
            x, y = self.wcs.to_pixels(ra, dec)
        rows, columns = self.shape
        to_edge = np.min([x + 0.5, y + 0.5, columns - 0.5 - x, rows - 0.5 - y], axis=0)
        margins = self.pixel_scale * to_edge
        if self.coverage.all():
            return margins
        return np.minimum(margins, self.pixel_scale * self._pixels_to_blank_border(x, y))

    def _pixels_to_blank_border(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return roughly how far pixels are from the blank around the data, or from a gap in it.

        The result is never quite zero, so a position in the blank still counts as being on the tile.
        """
        gaps, _ = label(~self.coverage)
        is_speck = (np.bincount(gaps.ravel()) < _LEAST_GAP_SAMPLES)[gaps]
        padded = np.pad(self.coverage | is_speck, 1)
        distances = self.coverage_step * distance_transform_edt(padded)
        coordinates = np.nan_to_num([y, x]) / self.coverage_step + 1
        return map_coordinates(distances, coordinates, order=1) + 1e-3


def assign_tiles(catalog: Catalog, listing: Listing, reader: FileReader) -> tuple[pl.DataFrame, list[str]]:
    """Return the catalogue's rows as objects whose `file` is their tile, and notes for the user.

    The objects are sorted by tile, so that a worker opens each tile once.
    """
    table = catalog.table
    if "id" not in table:
        table = table.with_columns(position_names(table))
    catalog.check_ids(table["id"])
    ra = table["ra"].to_numpy()
    dec = table["dec"].to_numpy()
    files = listing.files["file"]
    tile_indices, usable_count = _best_tiles(ra, dec, files, reader)

    on_no_tile = pl.Series(tile_indices == len(files))
    if on_no_tile.all():
        raise UserError(
            f"No position of {catalog.raw.name} lies on a tile; the first is RA {ra[0]:.5f}, "
            f"Dec {dec[0]:.5f}. Check that they are in degrees, or choose them with --ra-column and "
            "--dec-column."
        )
    reason = (
        pl.when(pl.col("ra").is_null())
        .then(pl.lit("has no position"))
        .otherwise(pl.lit("is outside every tile"))
    )
    files_and_null = files.extend_constant(None, 1)
    problem = pl.when(on_no_tile).then(reason)
    table = table.with_columns(problem.alias(PROBLEM), file=files_and_null[tile_indices])
    note = f"Cutting from {usable_count:,} tile(s); {on_no_tile.sum():,} object(s) are on none."
    return table[np.argsort(tile_indices, kind="stable")], [note]


def _best_tiles(
    ra: np.ndarray, dec: np.ndarray, files: pl.Series, reader: FileReader
) -> tuple[np.ndarray, int]:
    """Return the index of the file in which each position lies furthest from an edge, and the usable count.

    The band whose edge is nearest counts. A position on no tile gets the index `len(files)`. The count is of
    the files that can serve as tiles.
    """
    with_position = np.flatnonzero(np.isfinite(ra))
    tree = KDTree(sky_vectors(ra[with_position], dec[with_position]), balanced_tree=False)
    best_tile = np.full(len(ra), len(files))
    best_margin = np.full(len(ra), -np.inf)
    file_by_area: dict[tuple[float, ...], str] = {}
    failures = {}

    with progress("Reading tiles' headers", len(files)) as advance:
        for index, file in enumerate(files):
            advance(1)
            try:
                footprints = _read_footprints(reader, file, find_blank_border=len(files) > 1)
            except Exception as error:
                failures[file] = failure_reason(error)
                continue
            footprint = footprints[0]
            area = (*footprint.centre.round(7), *footprint.shape)
            first_file = file_by_area.setdefault(area, file)
            if first_file != file:
                raise UserError(
                    f"{first_file} and {file} cover the same sky. If they are bands, give --dataset a "
                    "pattern such as 'tiles/{tile}_{band}.fits'. If one is a weight map, leave it out with a "
                    "glob."
                )
            nearby = with_position[tree.query_ball_point(footprint.centre, footprint.radius)]
            if len(nearby):
                margins = np.min([band.margins(ra[nearby], dec[nearby]) for band in footprints], axis=0)
                is_better = (margins > 0) & (margins > best_margin[nearby])
                best_tile[nearby[is_better]] = index
                best_margin[nearby[is_better]] = margins[is_better]

    reasons = list_names((f"{file}: {reason}" for file, reason in failures.items()), limit=3)
    if not file_by_area:
        raise UserError(f"There is no mosaic to cut from. {reasons}.")
    if failures:
        log.warning("Not used as tiles: %s.", reasons)
    return best_tile, len(file_by_area)


def _read_footprints(reader: FileReader, file: str, *, find_blank_border: bool) -> list[_Footprint]:
    """Return the footprint of each band of a tile.

    Finding a blank border takes reading pixels, which is worth it only if there are tiles to choose between.
    """
    if not FITS_SUFFIX.search(file):
        raise BadImage("is not FITS")
    planes = reader.open_planes(file)
    own_wcs = [fits_file.wcs(plane) for fits_file, plane in planes]
    shared = next(filter(None, own_wcs), None)
    return [
        _footprint(band, wcs or shared, find_blank_border) for band, wcs in zip(planes, own_wcs, strict=True)
    ]


def _footprint(band: FilePlane, wcs: CelestialWcs | None, find_blank_border: bool) -> _Footprint:
    fits_file, plane = band
    rows, columns = fits_file.shape(plane)
    with quiet_astropy():
        frame = wcs.local_frame((columns - 1) / 2, (rows - 1) / 2) if wcs else None
        if wcs is None or frame is None:
            raise BadImage("has no celestial WCS")
        x, y = np.meshgrid(
            np.linspace(-1, columns, _OUTLINE_SAMPLES), np.linspace(-1, rows, _OUTLINE_SAMPLES)
        )
        points = sky_vectors(*wcs.to_sky(x.ravel(), y.ravel()))
    centre = sky_vectors(np.array([frame.ra]), np.array([frame.dec]))[0]
    # In an all-sky projection the corners are off the sky, and any position may be inside.
    chords = np.nan_to_num(np.linalg.norm(points - centre, axis=1), nan=_LONGEST_CHORD)
    radius = float(_RADIUS_MARGIN * chords.max())
    step = max(rows, columns) // _COVERAGE_SIDE + 1
    coverage = fits_file.coverage(plane, step) if find_blank_border else np.ones((1, 1), bool)
    return _Footprint(wcs, (rows, columns), frame.pixel_scale, centre, radius, coverage, step)
