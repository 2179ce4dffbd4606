"""The demo datasets: simulated cutouts, written to the cache on first use."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from embedder.sources.public.downloads import cache_folder
from store.messages.log import log

__all__ = ["DEMOS", "demo_folder"]

DEMOS = {"demo": (0, 1.0), "demo-blurred": (1, 1.6)}
"""Each one's seed, and its seeing beside the first's."""

_LABELLED_PER_CLASS = 100
_UNLABELLED = 55
_NANOMAGGIES_PER_SIGMA = 0.004


def demo_folder(name: str) -> Path:
    """A folder per class, with unlabelled objects and a few oddities beside them."""
    folder = cache_folder() / f"{name}-1"
    if not folder.exists():
        log.info("Simulating the demo's galaxies in %s.", folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            _simulate(Path(scratch, "demo"), *DEMOS[name])
            with suppress(OSError):  # Another process may have been quicker.
                Path(scratch, "demo").rename(folder)
    return folder


def _simulate(folder: Path, seed: int, seeing: float) -> None:
    from astropy.io import fits

    from embedder.sources.public.simulation import CLASSES, ODDITIES, PIXEL_SCALE, SIDE, observe

    rng = np.random.default_rng(seed)
    scenes = {f"{name}/{n:03d}": scene for name, scene in CLASSES.items() for n in range(_LABELLED_PER_CLASS)}
    scenes |= {f"unlabelled_{n:03d}": CLASSES[rng.choice(list(CLASSES))] for n in range(_UNLABELLED)}
    scenes |= {f"oddity_{name}": scene for name, scene in ODDITIES.items()}
    for name, scene in scenes.items():
        header = {
            **{"ORIGIN": "skyembed simulation", "BUNIT": "nanomaggy", "BANDS": "gri", "RADESYS": "ICRS"},
            **{"CTYPE1": "RA---TAN", "CRVAL1": rng.uniform(149, 151), "CDELT1": -PIXEL_SCALE / 3600},
            **{"CTYPE2": "DEC--TAN", "CRVAL2": rng.uniform(1, 3), "CDELT2": PIXEL_SCALE / 3600},
            **{"CRPIX1": (SIDE + 1) / 2, "CRPIX2": (SIDE + 1) / 2},
        }
        path = folder / f"{name}.fits"
        path.parent.mkdir(parents=True, exist_ok=True)
        fits.writeto(path, observe(scene, rng, seeing) * _NANOMAGGIES_PER_SIGMA, fits.Header(header))
