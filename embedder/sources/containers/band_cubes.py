"""The images of the Multimodal Universe: a cube of flux, with named bands, a mask and a pixel scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from embedder.images.blanks import as_flux
from embedder.images.filters import filter_in, order_bands
from embedder.images.pixels import FLUX, UNNAMED_ORDER, BadImage, Pixels, centre_square, check_size
from embedder.sources.options import SourceOptions
from store.messages.errors import UserError, list_names
from store.options.lengths import Length
from store.options.values import split_commas

__all__ = ["CubeDecoder"]

_NANOMAGGY = (
    3.63078e-6  # In janskys. It is the unit of the Legacy Surveys, whose bands are called DES-G and so on.
)


@dataclass(frozen=True)
class CubeDecoder:
    """Makes `Pixels` of a cube. `bands` is the value of `--bands`, and `side` that of `--cutout`."""

    bands: tuple[str, ...]
    side: Length | None

    @classmethod
    def from_options(cls, options: SourceOptions) -> Self:
        """Return the decoder that the source options ask for."""
        if options["north_up"]:
            raise UserError("These images have no WCS to find north by. Leave out --north-up.")
        side = Length.parse(options["cutout"], "--cutout") if options["cutout"] else None
        return cls(tuple(split_commas(options["bands"]) or ()), side)

    def decode(
        self, flux: np.ndarray, stated: Sequence[str], is_good: np.ndarray | None, scale: float | None
    ) -> Pixels:
        """Return the central square of `flux`, whose axes are band, row from the bottom, and column.

        `stated` names the bands. `is_good` is one mask for all bands or one for each.
        `scale` is in arcseconds.
        """
        flux = flux.reshape(-1, *flux.shape[-2:])
        check_size(*flux.shape[1:])
        if len(stated) != len(flux):
            raise BadImage(f"has {len(flux)} planes, and names {len(stated)} bands")
        names = [_short_name(name) for name in stated]
        chosen = self._choose(stated, names)
        if is_good is not None:
            flux = np.ma.array(flux, mask=np.broadcast_to(~is_good.astype(bool), flux.shape))
        cube = flux[chosen].transpose(1, 2, 0)
        data = as_flux(centre_square(cube, self._side_in_pixels(scale))[::-1])
        if np.isnan(data).all():
            raise BadImage("every pixel is masked")
        bands = tuple(names[index] for index in chosen)
        order = order_bands(bands)
        return Pixels(
            data,
            FLUX,
            bands,
            field_of_view=len(data) * scale if scale else None,
            wavelengths=tuple(order.microns) if order and order.microns else None,
            jansky=_NANOMAGGY if all(name.upper().startswith("DES-") for name in stated) else None,
            doubts=() if order or self.bands or len(bands) == 1 else (UNNAMED_ORDER,),
        )

    def _choose(self, stated: Sequence[str], names: list[str]) -> list[int]:
        """Return the indices of the bands to use, from blue to red."""
        if not self.bands:
            order = order_bands(names)
            return order.indices if order else list(range(len(names)))
        numbers = [str(number) for number in range(1, len(names) + 1)]
        index_by_name = {
            name.casefold(): index
            for spelling in (numbers, names, stated)
            for index, name in enumerate(spelling)
        }
        if missing := [band for band in self.bands if band.casefold() not in index_by_name]:
            raise BadImage(f"has no band {list_names(missing)}. Choose --bands from: {list_names(names)}")
        return [index_by_name[band.casefold()] for band in self.bands]

    def _side_in_pixels(self, scale: float | None) -> int | None:
        if self.side is None:
            return None
        if not self.side.angular:
            return round(self.side.value)
        if not scale:
            raise BadImage("has no pixel scale to measure an angle by. Give --cutout in pixels")
        return round(self.side.value / scale)


def _short_name(stated: str) -> str:
    """Return a band's name as a FITS file would give it: `g` for DES-G or HSC-G, which are Sloan-like."""
    name = filter_in(stated.strip()) or stated.strip()
    return name.lower() if stated.upper().startswith(("DES-", "HSC-")) else name
