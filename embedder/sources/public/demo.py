"""The demo datasets: simulated cutouts, written to the cache on first use."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embedder.sources.public.downloads import cache_folder
from store.messages.log import log

__all__ = ["DEMOS", "demo_folder"]


class Demo(NamedTuple):
    """The random `seed` of a demo dataset, and its `seeing` as a multiple of the usual."""

    seed: int
    seeing: float


DEMOS = {
    "demo": Demo(seed=0, seeing=1.0),
    "demo-blurred": Demo(seed=1, seeing=1.6),
}

_LABELLED_PER_CLASS = 100
_UNLABELLED = 55
_NANOMAGGIES_PER_SIGMA = 0.004


def demo_folder(name: str) -> Path:
    """Return the folder of a demo dataset, after simulating it if it is not in the cache.

    It has a subfolder for each class. Unlabelled objects and a few unusual ones lie beside those.
    """
    folder = cache_folder() / f"{name}-1"
    if not folder.exists():
        log.info("Simulating the demo's galaxies in %s.", folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            unfinished = Path(scratch, "demo")
            _simulate(unfinished, DEMOS[name])
            with suppress(OSError):  # Another process may have been quicker.
                unfinished.rename(folder)
    return folder


def _simulate(folder: Path, demo: Demo) -> None:
    """Write a FITS cube for each object of a demo dataset, at a random position."""
    from astropy.io import fits

    from embedder.sources.public.simulation import CLASSES, ODDITIES, PIXEL_SCALE, SIDE, observe

    rng = np.random.default_rng(demo.seed)
    scenes = {}
    for label, scene in CLASSES.items():
        for number in range(_LABELLED_PER_CLASS):
            scenes[f"{label}/{number:03d}"] = scene
    for number in range(_UNLABELLED):
        scenes[f"unlabelled_{number:03d}"] = CLASSES[rng.choice(list(CLASSES))]
    for name, scene in ODDITIES.items():
        scenes[f"oddity_{name}"] = scene

    for object_id, scene in scenes.items():
        header = {
            "ORIGIN": "skyembed simulation",
            "BUNIT": "nanomaggy",
            "BANDS": "gri",
            "RADESYS": "ICRS",
            "CTYPE1": "RA---TAN",
            "CRVAL1": rng.uniform(149, 151),
            "CDELT1": -PIXEL_SCALE / 3600,
            "CTYPE2": "DEC--TAN",
            "CRVAL2": rng.uniform(1, 3),
            "CDELT2": PIXEL_SCALE / 3600,
            "CRPIX1": (SIDE + 1) / 2,
            "CRPIX2": (SIDE + 1) / 2,
        }
        cube = observe(scene, rng, demo.seeing) * _NANOMAGGIES_PER_SIGMA
        path = folder / f"{object_id}.fits"
        path.parent.mkdir(parents=True, exist_ok=True)
        fits.writeto(path, cube, fits.Header(header))
