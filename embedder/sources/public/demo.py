"""The demo datasets: simulated cutouts, written to the cache on first use."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from embedder.sources.cache import cache_folder
from store.messages.log import log

__all__ = ["CATALOG", "DEMOS", "demo_folder"]

CATALOG = "catalog.csv"
"""The name of a demo's catalogue in its folder, if it has one."""

_LABELLED_PER_CLASS = 100
_UNLABELLED = 55
_NANOMAGGIES_PER_SIGMA = 0.004
_WITH_REDSHIFT = 300
_WITHOUT_REDSHIFT = 60


def demo_folder(name: str) -> Path:
    """Return the folder of a demo dataset, after simulating it if it is not in the cache."""
    folder = cache_folder() / f"{name}-1"
    if not folder.exists():
        log.info("Simulating the demo's galaxies in %s.", folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            unfinished = Path(scratch, "demo")
            DEMOS[name](unfinished)
            with suppress(OSError):  # Another process may have been quicker.
                unfinished.rename(folder)
    return folder


def _simulate_classes(folder: Path, seed: int, seeing: float) -> None:
    """Write a subfolder for each class, with unlabelled objects and a few unusual ones beside them.

    `seeing` is a multiple of the usual.
    """
    from embedder.sources.public.simulation import CLASSES, ODDITIES, PIXEL_SCALE, observe

    rng = np.random.default_rng(seed)
    scenes = {}
    for label, scene in CLASSES.items():
        for number in range(_LABELLED_PER_CLASS):
            scenes[f"{label}/{number:03d}"] = scene
    for number in range(_UNLABELLED):
        scenes[f"unlabelled_{number:03d}"] = CLASSES[rng.choice(list(CLASSES))]
    for name, scene in ODDITIES.items():
        scenes[f"oddity_{name}"] = scene

    for object_id, scene in scenes.items():
        position = _random_position(rng)
        cube = observe(scene, rng, seeing) * _NANOMAGGIES_PER_SIGMA
        _write_cube(folder / f"{object_id}.fits", cube, "gri", position, PIXEL_SCALE)


def _simulate_redshifts(folder: Path) -> None:
    """Write galaxies in five bands, and a catalogue that has the redshifts of most."""
    import polars as pl

    from embedder.sources.public.distant_galaxies import BANDS, PIXEL_SCALE, distant_galaxy

    rng = np.random.default_rng(2)
    rows = []
    for number in range(_WITH_REDSHIFT + _WITHOUT_REDSHIFT):
        cube, row = distant_galaxy(rng)
        _write_cube(folder / f"g{number:03d}.fits", cube, BANDS, _random_position(rng), PIXEL_SCALE)
        withheld = {} if number < _WITH_REDSHIFT else {"redshift": None}
        rows.append({"id": f"g{number:03d}", **row, **withheld})
    pl.DataFrame(rows).write_csv(folder / CATALOG)


def _random_position(rng: np.random.Generator) -> tuple[float, float]:
    return rng.uniform(149, 151), rng.uniform(1, 3)


def _write_cube(
    path: Path, cube: np.ndarray, bands: str, position: tuple[float, float], pixel_scale: float
) -> None:
    """Write a cube of nanomaggies, which is centred on `position` with north up."""
    from astropy.io import fits

    middle = (cube.shape[-1] + 1) / 2
    header = {
        "ORIGIN": "skyembed simulation",
        "BUNIT": "nanomaggy",
        "BANDS": bands,
        "RADESYS": "ICRS",
        "CTYPE1": "RA---TAN",
        "CRVAL1": position[0],
        "CDELT1": -pixel_scale / 3600,
        "CTYPE2": "DEC--TAN",
        "CRVAL2": position[1],
        "CDELT2": pixel_scale / 3600,
        "CRPIX1": middle,
        "CRPIX2": middle,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    fits.writeto(path, cube, fits.Header(header))


DEMOS: dict[str, Callable[[Path], None]] = {
    "demo": partial(_simulate_classes, seed=0, seeing=1.0),
    "demo-blurred": partial(_simulate_classes, seed=1, seeing=1.6),
    "demo-redshifts": _simulate_redshifts,
}
"""For each demo's name, the function that writes it into a folder."""
