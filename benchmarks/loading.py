"""Measure the speed of reading a Galaxy10-layout HDF5 file, and the memory that a large catalogue needs.

The baselines are h5py reading row by row, and `polars.read_csv`.

    python benchmarks/loading.py [--rows 1000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import polars as pl
from astropy.io import fits
from measuring import in_new_process, peak_gigabytes
from upath import UPath

from embedder.sources.dataset import open_dataset
from embedder.sources.opening import open_source
from embedder.sources.options import source_options
from embedder.sources.pictures import read_pixels

CHUNKS = (555, 16, 16, 1)
REQUIRED_SPEEDUP = 50
MAX_GIGABYTES = 2  # For each million rows, if there are more than a million.


def stack_rates(path: Path) -> tuple[float, float]:
    """Return the images per second of h5py on single rows, and of skyembed on all rows, listing included."""
    count = 2 * CHUNKS[0]
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        noise = rng.integers(0, 60, (count, 256, 256, 3), dtype=np.uint8)
        file.create_dataset("images", data=noise, chunks=CHUNKS, compression="gzip")
        file.update({name: np.zeros(count) for name in ("ans", "ra", "dec", "redshift", "pxscale")})
    started = time.perf_counter()
    with h5py.File(path) as file:
        rows = [file["images"][row] for row in range(10)]
    baseline = len(rows) / (time.perf_counter() - started)
    started = time.perf_counter()
    source = open_source(path, source_options())
    same = [
        np.array_equal(read_pixels(source.reader, where).data, noise[where["index"]])
        for where in source.locations.to_dicts()
    ]
    assert all(same)
    return baseline, count / (time.perf_counter() - started)


def write_survey(folder: Path, rows: int) -> None:
    """Write a mosaic, and a CSV of 18-digit ids, positions on the mosaic, labels and 16 numeric columns."""
    rng = np.random.default_rng(0)
    header = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150, "CRVAL2": 2}
    header |= {"CRPIX1": 1000, "CRPIX2": 1000, "CDELT1": -0.001, "CDELT2": 0.001}
    fits.writeto(
        folder / "mosaic.fits", rng.normal(size=(2000, 2000)).astype(np.float32), fits.Header(header)
    )
    columns = {"objid": np.arange(rows) + 587 * 10**15, "label": rng.choice(["spiral", "smooth", ""], rows)}
    columns |= {"ra": rng.uniform(149.1, 150.9, rows), "dec": rng.uniform(1.1, 2.9, rows)}
    columns |= {f"mag_{number}": rng.normal(20, 2, rows).round(4) for number in range(16)}
    pl.DataFrame(columns).write_csv(folder / "catalog.csv")


def register_survey(folder: Path) -> tuple[float, float]:
    """Parse the catalogue, place its objects on the mosaic, and write the objects and their labels.

    Return the seconds taken and the process's peak memory in gigabytes.
    """
    from embedder.run.intake import register_dataset

    flags = source_options(catalog=folder / "catalog.csv", cutout=64)
    started = time.perf_counter()
    register_dataset(
        UPath(folder / "survey.store"), open_dataset(folder / "mosaic.fits", flags).source, flags
    )
    return time.perf_counter() - started, peak_gigabytes()


def read_with_polars(folder: Path) -> tuple[float, float]:
    """Read the catalogue, and return the seconds taken and the process's peak memory in gigabytes."""
    started = time.perf_counter()
    pl.read_csv(folder / "catalog.csv")
    return time.perf_counter() - started, peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        baseline, ours = in_new_process(stack_rates, Path(name, "galaxy10.h5"))
        print(
            f"HDF5: h5py by rows {baseline:.1f}/s, skyembed {ours:.0f}/s: "
            f"{ours / baseline:.0f}× (required: {REQUIRED_SPEEDUP}×)"
        )
        in_new_process(write_survey, Path(name), rows)
        baseline_seconds, baseline_peak = in_new_process(read_with_polars, Path(name))
        print(
            f"catalogue of {rows:,} rows: polars.read_csv alone "
            f"{baseline_seconds:.1f} s, {baseline_peak:.2f} GB"
        )
        peaks = []
        for run in ("first run", "rerun"):
            seconds, peak = in_new_process(register_survey, Path(name))
            peaks.append(peak)
            print(
                f"  {run}: {seconds:.1f} s, {peak:.2f} GB, {peak / baseline_peak:.1f}× its memory "
                f"(required: {MAX_GIGABYTES} GB)"
            )
    raise SystemExit(ours < REQUIRED_SPEEDUP * baseline or max(peaks) > MAX_GIGABYTES * max(1, rows / 1e6))


if __name__ == "__main__":
    main()
