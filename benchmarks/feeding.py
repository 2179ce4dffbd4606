"""Measure how many cutouts of a mosaic one core can feed to a backbone, which decides whether a GPU waits.

    python benchmarks/feeding.py [--objects 20000]

The backbone does next to nothing, and the run is pinned to one core. The baseline is a plain loop that cuts
with astropy's `Cutout2D` and stretches with `make_lupton_rgb`, and neither hashes nor saves anything.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.visualization import make_lupton_rgb
from astropy.wcs import WCS
from measuring import seconds
from torch import nn

import skyembed

BANDS = "gri"
TILE_SIDE = 4000
DEGREES_PER_PIXEL = 1e-4
CUTOUT_SIDE = 64
BASELINE_OBJECTS = 2000
AIM = 1000


def write_survey(folder: Path, count: int) -> pl.DataFrame:
    """Write one tile with a file for each band, and return `count` positions on it."""
    rng = np.random.default_rng(0)
    header = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150, "CRVAL2": 2, "BUNIT": "nanomaggy"}
    header |= {"CRPIX1": TILE_SIDE / 2, "CRPIX2": TILE_SIDE / 2}
    header |= {"CDELT1": -DEGREES_PER_PIXEL, "CDELT2": DEGREES_PER_PIXEL}
    for band in BANDS:
        noise = rng.standard_normal((TILE_SIDE, TILE_SIDE), np.float32)
        fits.writeto(folder / f"tile_{band}.fits", noise, fits.Header(header))
    reach = DEGREES_PER_PIXEL * (TILE_SIDE / 2 - CUTOUT_SIDE)
    ra, dec = rng.uniform(-reach, reach, (2, count))
    return pl.DataFrame({"id": np.arange(count), "ra": 150 + ra, "dec": 2 + dec})


def plain_loop(folder: Path, positions: pl.DataFrame) -> None:
    """Cut and stretch each object as a script would."""
    hdus = [fits.open(folder / f"tile_{band}.fits")[0] for band in reversed(BANDS)]
    wcs = WCS(hdus[0].header)
    for centre in wcs.all_world2pix(positions.select("ra", "dec").to_numpy(), 0):
        make_lupton_rgb(*(Cutout2D(hdu.data, centre, CUTOUT_SIDE, wcs=wcs).data for hdu in hdus))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--objects", type=int, default=20_000)
    count = parser.parse_args().objects
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        positions = write_survey(folder, count)
        backbone = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten())
        options = {"dataset": folder / "{tile}_{band}.fits", "cutout": CUTOUT_SIDE, "size": CUTOUT_SIDE}
        skyembed.embed(**options, backbone=backbone, catalog=positions.head(64), store=folder / "warm.store")
        run = skyembed.embed(**options, backbone=backbone, catalog=positions, store=folder / "timed.store")
        baseline = BASELINE_OBJECTS / seconds(lambda: plain_loop(folder, positions.head(BASELINE_OBJECTS)))
    rate = run.embedded / run.seconds
    print(f"{rate:,.0f} cutouts/s on one core (aim: {AIM:,})")
    print(f"The plain loop does {baseline:,.0f}/s, so the ratio is {rate / baseline:.2f}")


if __name__ == "__main__":
    main()
