"""`python:NAME`: cutouts that a function of the user's own makes, such as one that reads a Rubin Butler."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from embedder.images.pixels import Pixels
from embedder.sources.cache import cache_folder, digest_of
from embedder.sources.files.decoding import FileDecoder
from embedder.sources.options import SourceOptions
from embedder.sources.services.client import NoAnswer, quoted_reply
from embedder.sources.services.politeness import Politeness
from embedder.sources.services.service import NOT_COVERED, Cutout, NotCovered, Terms, checked_fits
from embedder.sources.services.source import service_kind
from store.disk.layout import check_name
from store.messages.errors import UserError, check_range, first_line

__all__ = ["PLUGGED_IN", "register_source"]

Fetch = Callable[[float, float, float], Any]

_MOST_THREADS = 32
_registered: dict[str, tuple[Fetch, int]] = {}


def register_source(name: str, fetch: Callable[[float, float, float], Any], *, threads: int = 1) -> str:
    """Make a dataset of your own function that returns the cutout at a position.

    The dataset works like a cutout service: give it with a `catalog` of positions and a `cutout` size. Each
    cutout is cached under `name`, so the function is called once for it, and commands and the viewer need
    no function later on. Use a new name whenever the function's images change.

    Parameters
    ----------
    name : str
        The name of the source, of letters, digits, dots, dashes and underscores.
    fetch : callable
        Takes the RA and Dec in degrees and the side in arcseconds. It returns an astropy HDU or HDUList, an
        array of flux as FITS would hold it, or the bytes of a FITS file. It returns None for a position that
        the survey does not cover. If it raises an error, the object is recorded as failed. The run stops if
        it also fails for a position that has worked before.
    threads : int, default 1
        How many calls of the function may run at a time, in all workers together.

    Returns
    -------
    str
        The name to give as `dataset`, which is "python:" and then `name`.

    Examples
    --------
    >>> import numpy as np, polars as pl
    >>> def noise(ra, dec, arcsec):
    ...     return np.random.default_rng(int(ra)).normal(size=(3, 64, 64))
    >>> dataset = skyembed.register_source("noise", noise)
    >>> targets = pl.DataFrame({"id": ["a", "b"], "ra": [10.0, 20.0], "dec": [-5.0, 5.0]})
    >>> skyembed.preview(dataset, catalog=targets, cutout="20arcsec", bands="g,r,i")
    ['a', 'b']
    """
    check_name(name, "the source")
    check_range("threads", threads, 1, _MOST_THREADS)
    if not callable(fetch):
        raise UserError("fetch must be a function that takes RA, Dec and a side in arcseconds.")
    _registered[name] = fetch, threads
    return f"python:{name}"


class PluggedIn:
    """A registered function. In a process that has not registered it, only cached cutouts can be read."""

    url = ""
    bands = ()
    terms = Terms()

    def __init__(self, name: str, options: SourceOptions) -> None:
        self._name = name
        self._fetch: Fetch | None
        self._fetch, threads = _registered.get(name, (None, 1))
        self.politeness = Politeness(cache_folder() / "servers" / digest_of("python", name), threads)
        self._decoder = FileDecoder.from_options(options)

    def fetch(self, cutout: Cutout) -> dict[str, bytes]:
        if self._fetch is None:
            raise UserError(
                f"The cache lacks a cutout of python:{self._name}, which only its function can make. "
                f"In Python, first call skyembed.register_source({self._name!r}, …)."
            )
        try:
            image = self._fetch(cutout.ra, cutout.dec, cutout.arcsec)
        except Exception as error:
            raise NoAnswer(
                f"the function raised {type(error).__name__}: {quoted_reply(first_line(error))}"
            ) from error
        if image is None:
            raise NotCovered(NOT_COVERED)
        return {"cutout.fits": checked_fits(_as_fits(image))}

    def decode(self, files: dict[str, bytes], cutout: Cutout) -> Pixels:
        return replace(self._decoder.decode(files["cutout.fits"], ()), bands_vary=True)


def _as_fits(image: Any) -> bytes:
    """Return what a registered function has returned as the bytes of a FITS file."""
    from astropy.io import fits

    if isinstance(image, bytes):
        return image
    if isinstance(image, np.ndarray) and image.ndim in (2, 3):
        flux = np.ma.filled(image.astype(np.float32), np.nan)
        has_bands_last = flux.ndim == 3 and flux.shape[2] < flux.shape[0]
        image = fits.PrimaryHDU(np.moveaxis(flux, 2, 0) if has_bands_last else flux)
    if not isinstance(image, fits.HDUList | fits.PrimaryHDU | fits.ImageHDU | fits.CompImageHDU):
        raise UserError(
            f"A source's function has returned a {type(image).__name__}. Return an HDU, an HDUList, "
            "an array of two or three axes, the bytes of a FITS file, or None."
        )
    buffer = io.BytesIO()
    image.writeto(buffer, output_verify="silentfix+ignore")
    return buffer.getvalue()


PLUGGED_IN = service_kind("python", lambda name: check_name(name, "the source"), PluggedIn, needs_angle=True)
