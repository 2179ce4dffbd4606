"""Check on simulated ugriz galaxies that every band, brightness and catalogue values are used, and time it.

    python benchmarks/pixels.py [--images 600] [--rounds 7]

The baselines are the default run, and for reading FITS the first release, which is taken from git.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from astropy.io import fits
from measured_accuracy import check_blocks
from measuring import median_ratio, seconds
from scipy.ndimage import gaussian_filter

import skyembed

SIDE = 96
SPLITS = 10
REQUIRED_ACCURACY = 0.95
REQUIRED_R2 = 0.95
MOST_TIME_WITH_MEASURE = 1.10
MOST_TIME_OF_FITS = 1.03  # Two timings of the same code differ by about this much.
TIMED_IMAGES = 64
FIRST_RELEASE = "ca88479"
CHECKOUT = Path(__file__).parents[1]
# This prints the seconds that a second run takes, once the first has loaded every library.
TIMED_RUN = """
import sys, tempfile, skyembed
for _ in range(2):
    with tempfile.TemporaryDirectory() as folder:
        result = skyembed.embed(sys.argv[1], store=folder + "/a.store", backbone="dinov2-small")
print(result.seconds)
"""


def write_survey(folder: Path, count: int, bands: str = "ugriz") -> pl.DataFrame:
    """Write cubes of galaxies from magnitude 16 to 21, and return their catalogue.

    The two classes differ only in how the light of the two bluest bands is shared. `mixed` depends on both a
    galaxy's axis ratio and the column `listed`, which its image does not show.
    """
    rng = np.random.default_rng(0)
    folder.mkdir()
    y, x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    header = {"BANDS": bands, "BUNIT": "nanomaggy", "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}
    header |= {"CRPIX1": SIDE / 2, "CRPIX2": SIDE / 2, "CDELT1": -0.4 / 3600, "CDELT2": 0.4 / 3600}
    rows = []
    for number in range(count):
        magnitude, axis_ratio, radius, sersic = rng.uniform([16, 0.3, 3, 0.7], [21, 1, 9, 3])
        turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
        distance = np.hypot(turned.real, turned.imag / axis_ratio) / radius
        light = gaussian_filter(np.exp(-(2 * sersic - 1 / 3) * distance ** (1 / sersic)), 1.3)
        fluxes = 10 ** (0.4 * (22.5 - magnitude)) * rng.lognormal(0, 0.15, len(bands))
        share = rng.uniform(0.6, 0.8) if number % 2 else rng.uniform(0.2, 0.4)
        fluxes[:2] = fluxes[:2].sum() * np.array([share, 1 - share])
        cube = rng.normal(fluxes[:, None, None] * light / light.sum(), 0.005).astype(np.float32)
        fits.writeto(folder / f"{number}.fits", cube, fits.Header(header | {"CRVAL1": number / 100}))
        listed, noise, junk = rng.normal(size=3)
        rows.append(
            {
                "id": str(number),
                "label": "u" if number % 2 else "g",
                "mag_r": 22.5 - 2.5 * np.log10(fluxes[bands.index("r")]),
                "axis_ratio": axis_ratio,
                "listed": listed,
                "mixed": 3 * axis_ratio + listed + 0.3 * noise,
                "junk": junk,
            }
        )
    return pl.DataFrame(rows)


def check_information(store: Path) -> bool:
    """Return whether u is told from g and magnitudes are recovered, and print the default's scores too."""
    met = True
    for name in ("default", "all-bands", "measured"):
        common = {"store": store, "features": name, "splits": SPLITS}
        accuracy = skyembed.fit(**common).metrics["accuracy"]["mean"]
        r2 = skyembed.fit("regressor", label_column="mag_r", **common).metrics["r2"]["mean"]
        print(f"{name}: u against g {accuracy:.1%}, R² of the magnitude {r2:.3f}", flush=True)
        met &= name == "default" or accuracy >= REQUIRED_ACCURACY
        met &= name != "measured" or r2 >= REQUIRED_R2
    return met


def check_joins(store: Path) -> bool:
    """Return whether every join is nearly as good as its best block, or better."""
    joins = {
        "a column that helps": {"label_column": "mixed", "features": "default", "inputs": "listed"},
        "columns that do not": {"label_column": "axis_ratio", "features": "default", "inputs": "listed,junk"},
        "two feature sets": {"label_column": "axis_ratio", "features": ["default", "all-bands"]},
        "three blocks": {"label_column": "mag_r", "features": "measured", "inputs": "junk"},
    }
    results = {
        name: skyembed.fit("regressor", store=store, splits=SPLITS, **options)
        for name, options in joins.items()
    }
    verdicts = [check_blocks(name, result, "r2") for name, result in results.items()]
    return all(verdicts)


def check_time_of_measuring(images: Path, work: Path, backbone: str, rounds: int) -> bool:
    """Time runs with and without --measure in turns. Return whether the median ratio is low enough."""

    def run(measure: bool) -> float:
        store = Path(tempfile.mkdtemp(dir=work), "timed.store")
        return seconds(lambda: skyembed.embed(images, store=store, backbone=backbone, measure=measure))

    run(True)  # This loads every library.
    ratio = median_ratio(lambda: run(True), lambda: run(False), rounds)
    print(f"time with --measure, {backbone}: {ratio:.3f} of that without", flush=True)
    return ratio <= MOST_TIME_WITH_MEASURE


def check_time_of_fits(images: Path, work: Path, rounds: int) -> bool:
    """Time plain FITS cubes here and in the first release. Return whether they are no slower here."""
    released = work / "released"
    subprocess.run(["git", "archive", "-o", work / "released.tar", FIRST_RELEASE], cwd=CHECKOUT, check=True)
    released.mkdir()
    subprocess.run(["tar", "-xf", work / "released.tar", "-C", released], check=True)

    def run(code: Path) -> float:
        environment = os.environ | {"PYTHONPATH": str(code)}
        command = [sys.executable, "-c", TIMED_RUN, str(images)]
        return float(subprocess.check_output(command, cwd=code, env=environment))

    ratio = median_ratio(lambda: run(CHECKOUT), lambda: run(released), rounds)
    print(f"time of plain FITS cubes: {ratio:.3f} of the first release's", flush=True)
    return ratio <= MOST_TIME_OF_FITS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        store = work / "ugriz.store"
        survey = {"dataset": work / "ugriz", "catalog": write_survey(work / "ugriz", options.images)}
        recipes = {"default": {}, "all-bands": {"all_bands": True}, "measured": {"measure": True}}
        for name, recipe in recipes.items():
            skyembed.embed(**survey, store=store, name=name, backbone="dinov2-small", size=112, **recipe)
        met = check_information(store)
        met &= check_joins(store)

        write_survey(work / "timed", TIMED_IMAGES)
        met &= check_time_of_measuring(work / "timed", work, "dinov2-base", options.rounds)
        # The requirement is for the default backbone. The smallest one shows the most that measuring can add.
        check_time_of_measuring(work / "timed", work, "dinov2-small", options.rounds)
        write_survey(work / "gri", 2 * TIMED_IMAGES, "gri")
        met &= check_time_of_fits(work / "gri", work, options.rounds)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
