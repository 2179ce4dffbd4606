"""Decoding one image file, which may lie on disk, in an archive or in a cell of a table."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from embedder.images.picture_files import read_picture
from embedder.images.pixels import BadImage, Pixels
from embedder.sources.options import SourceOptions
from embedder.sources.stacks.decoding import ArrayDecoder
from store.options.lengths import Length
from store.options.values import split_commas

if TYPE_CHECKING:
    from embedder.images.fits.file import FilePlane

__all__ = ["FileDecoder"]

_FITS_SIGNATURES = (
    b"SIMPLE",
    b"\x1f\x8b",
    b"BZh",
)  # Of the formats that are read, only FITS is compressed whole.
_NPY_SIGNATURE = b"\x93NUMPY"


@dataclass(frozen=True)
class FileDecoder:
    """Makes `Pixels` of files. In its methods, `sides` are sizes of which the largest is to be cut out.

    Attributes
    ----------
    hdus, bands : tuple of str
        The values of `--hdu` and `--bands`.
    already_stretched : bool
        Whether `--stretch none` was given.
    north_up : bool
        Whether `--north-up` was given.
    """

    hdus: tuple[str, ...]
    bands: tuple[str, ...]
    already_stretched: bool
    north_up: bool

    @classmethod
    def from_options(cls, options: SourceOptions) -> Self:
        """Return the decoder that the source options ask for."""
        return cls(
            hdus=tuple(split_commas(options["hdu"]) or ()),
            bands=tuple(split_commas(options["bands"]) or ()),
            already_stretched=options["stretch"] == "none",
            north_up=bool(options["north_up"]),
        )

    def decode(
        self, content: bytes, sides: tuple[Length, ...], position: tuple[float, float] | None = None
    ) -> Pixels:
        """Decode the content of a file, whose first bytes say what format it has."""
        if not content:
            raise BadImage("the file is empty")
        if content.startswith(_FITS_SIGNATURES):
            return self.cut_out(self.fits_planes(content), sides, position)
        return self.picture_or_array(content, sides, is_array=content.startswith(_NPY_SIGNATURE))

    def fits_planes(self, file: str | bytes) -> "list[FilePlane]":
        """Open a FITS file by its path or content, and return the plane of each band, from blue to red."""
        from embedder.images.fits.file import FitsFile

        fits_file = FitsFile(file)
        return [(fits_file, plane) for plane in fits_file.planes(self.hdus, self.bands)]

    def cut_out(
        self,
        planes: "list[FilePlane]",
        sides: tuple[Length, ...],
        position: tuple[float, float] | None = None,
    ) -> Pixels:
        """Cut a square out of FITS planes, about an RA and Dec or else about their centre."""
        from embedder.images.fits.cutouts import CutoutRequest, make_cutout

        return make_cutout(planes, CutoutRequest(sides, position, self.north_up))

    def picture_or_array(self, file: str | bytes, sides: tuple[Length, ...], *, is_array: bool) -> Pixels:
        """Decode a picture file or a `.npy` file, which is given by its path or its content."""
        if self.north_up:
            raise BadImage("has no WCS to find north by. Leave out --north-up")
        if any(side.angular for side in sides):
            raise BadImage("has no WCS to measure an angle by. Give --cutout in pixels, or use --crop")
        side = round(max(side.value for side in sides)) if sides else None
        if not is_array:
            return read_picture(file, side, self.bands)
        array = np.load(io.BytesIO(file)) if isinstance(file, bytes) else np.load(file, mmap_mode="r")
        return ArrayDecoder(self.bands, side, self.already_stretched).decode(array)
