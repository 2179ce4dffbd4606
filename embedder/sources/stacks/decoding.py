"""Interpreting an array of numbers as one image: its channel axis, its bands, and flux or picture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from embedder.images.blanks import as_flux
from embedder.images.deep_pictures import on_black
from embedder.images.filters import order_bands
from embedder.images.pixels import DISPLAY, FLUX, BadImage, Pixels, centre_square, check_size, choose_channels
from embedder.sources.options import SourceOptions
from store.messages.errors import UserError
from store.messages.log import log
from store.options.lengths import parse_size
from store.options.values import split_commas

__all__ = ["ArrayDecoder"]


@dataclass(frozen=True)
class ArrayDecoder:
    """Makes `Pixels` of one image's array, whose channels may come first or last.

    An array of uint8 is a picture: grey or RGB, with the top row first. So are other numbers under
    `--stretch none`. Otherwise they are flux as FITS holds it: bands from blue to red, bottom row first.

    Attributes
    ----------
    bands : tuple of str
        The value of `--bands`: a name for every channel, or the numbers of those to use, from 1.
    side : int or None
        The side of the central square to keep, in pixels. None keeps the largest that fits.
    already_stretched : bool
        Whether `--stretch none` was given.
    """

    bands: tuple[str, ...]
    side: int | None
    already_stretched: bool

    @classmethod
    def from_options(cls, options: SourceOptions) -> Self:
        """Return the decoder that the source options ask for."""
        size = parse_size(options["cutout"]) if options["cutout"] else None
        if size and (size.length.angular or size.column):
            raise UserError("A stack of images has no WCS. Give --cutout in pixels, or use --crop.")
        if options["north_up"]:
            raise UserError("A stack of images has no WCS to find north by. Leave out --north-up.")
        return cls(
            bands=tuple(split_commas(options["bands"]) or ()),
            side=round(size.length.value) if size else None,
            already_stretched=options["stretch"] == "none",
        )

    def decode(self, image: np.ndarray) -> Pixels:
        """Return the central square of one image, as flux or as a picture."""
        if image.ndim not in (2, 3) or image.dtype.kind not in "uif":
            raise BadImage(f"an array of shape {image.shape} and type {image.dtype} is not an image")
        image = np.atleast_3d(image)
        if image.shape[0] < image.shape[2]:  # The channels come first.
            image = np.moveaxis(image, 0, 2)
        check_size(*image.shape[:2])
        image, names = choose_channels(image, self.bands)
        if not self._is_picture(image):
            flux = as_flux(centre_square(image, self.side)[::-1])
            order = order_bands(names) if names else None
            wavelengths = tuple(order.microns) if order and order.microns else None
            return Pixels(flux, FLUX, names, wavelengths=wavelengths, is_corrected=bool(np.isnan(flux).any()))
        image = np.ma.filled(image, 0)
        if self.bands:
            image = image[..., ::-1]  # Bands run from blue, and a picture's channels from red.
        elif image.shape[2] == 4:
            image = on_black(image)
        return Pixels(centre_square(image, self.side), DISPLAY)

    def _is_picture(self, image: np.ndarray) -> bool:
        # A fourth channel is opacity, unless the user has said that the channels are bands.
        channel_counts = (1, 3) if self.bands else (1, 3, 4)
        return (image.dtype == np.uint8 or self.already_stretched) and image.shape[2] in channel_counts

    def warn_if_flux_looks_stretched(self, read_example: Callable[[], np.ndarray]) -> None:
        """Warn if an image that will be taken for flux has the values of a finished picture."""
        try:
            image = read_example()
            low = image.min()
            high = image.max()
        except Exception:  # The object will be recorded as failed, with the reason.
            return
        looks_stretched = low >= 0 and (high <= 1 or (high <= 255 and (image == np.rint(image)).all()))
        if looks_stretched and image.dtype != np.uint8 and not self.bands:
            log.warning(
                "Taking these numbers as flux, with bands from blue to red. If they are finished RGB "
                "pictures, give --stretch none."
            )
