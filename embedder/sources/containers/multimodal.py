"""The HDF5 files of the Multimodal Universe."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from embedder.images.pixels import Pixels
from embedder.sources.base import Source, SourceKind
from embedder.sources.containers.band_cubes import CubeDecoder
from embedder.sources.containers.describing import described
from embedder.sources.options import SourceOptions
from embedder.sources.stacks.arrays import INDEX
from embedder.sources.stacks.decoding import ArrayDecoder
from embedder.sources.stacks.formats import open_arrays
from embedder.sources.stacks.galaxy10 import GALAXY10_CLASS_COLUMN, GALAXY10_CLASSES
from embedder.sources.stacks.reader import StackReader, describe_stack
from embedder.sources.stacks.source import find_stacks
from embedder.sources.storage import Root, parse_location
from store.messages.errors import UserError
from store.objects.file_names import STACK_SUFFIX

__all__ = ["MULTIMODAL"]

_CUBES = ("image_array", "image_flux")
_TRIPLET = "image_triplet"
_TRIPLET_BANDS = "science,reference,difference"
_PICTURES = "images"  # Its copy of Galaxy10 has these.
_MASK = "image_mask"
_BANDS = "_bands"
_SCALE = "_scale"
_PLAIN = ArrayDecoder((), None, already_stretched=False)


@dataclass(frozen=True)
class _CubeReader:
    """Reads each object's `flux` and any `mask`, and takes its bands and its scale from the listing."""

    flux: StackReader
    mask: StackReader | None
    decoder: CubeDecoder
    columns = ("file", INDEX, _BANDS, _SCALE)
    is_remote = False

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        return self.flux.stamps(objects)

    def read(self, location: dict[str, Any]) -> Pixels:
        place = location["file"], location[INDEX]
        flux = self.flux.read_array(*place)
        if self.flux.stack_name == _TRIPLET:
            flux = np.moveaxis(flux, 2, 0)
        is_good = self.mask.read_array(*place) if self.mask else None
        return self.decoder.decode(flux, location[_BANDS].split(","), is_good, location[_SCALE])


def _open(path: str, options: SourceOptions) -> Source | None:
    """List the files if they have this layout. With `--hdu`, they are left to be read as plain stacks."""
    found = None if options["hdu"] else find_stacks(path)
    if found is None:
        return None
    root, files = found
    stack, has_mask = _layout_of(root / files[0], in_folder=parse_location(path).is_dir())
    if stack is None:
        return None
    parts = [_list_file(root, file, stack) for file in files]
    objects = pl.concat(located for located, _ in parts)
    stored = pl.concat((columns for _, columns in parts), how="diagonal_relaxed")
    if stack == _PICTURES:
        classes = pl.col(GALAXY10_CLASS_COLUMN).cast(pl.Int64)
        stored = stored.with_columns(classes.replace_strict(dict(enumerate(GALAXY10_CLASSES)), default=None))
        source = Source(path, objects, StackReader(root, stack, ArrayDecoder.from_options(options)), root)
    else:
        mask = StackReader(root, _MASK, _PLAIN) if has_mask else None
        reader = _CubeReader(StackReader(root, stack, _PLAIN), mask, CubeDecoder.from_options(options))
        source = Source(path, objects, reader, root)
    label_column = GALAXY10_CLASS_COLUMN if stack == _PICTURES else None
    return described(source, stored, options, containers=objects["file"], label_column=label_column)


def _layout_of(path: Root, *, in_folder: bool) -> tuple[str | None, bool]:
    """Return the name of a file's images if it has this layout, and whether they have a mask."""
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return None, False
    try:
        with open_arrays(path) as arrays:
            names = set(arrays)
    except OSError:  # The reader of plain stacks says what is wrong with it.
        return None, False
    if "object_id" not in names:
        return None, False
    # A file of Galaxy10 that is named by itself or by a glob is a plain stack, whose ids must not change.
    if {_PICTURES, GALAXY10_CLASS_COLUMN} <= names and (in_folder or "pxscale" not in names):
        return _PICTURES, False
    stacks = (*_CUBES, _TRIPLET) if "image_band" in names else (_TRIPLET,)
    return next((name for name in stacks if name in names), None), _MASK in names


def _list_file(root: Root, file: str, stack: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return where each object of a file lies, with its bands and its scale, and the columns beside them."""
    _, count, columns = describe_stack(root / file, stack)
    index = pl.int_range(count)
    objects = pl.select(
        index.alias(INDEX), id=f"{STACK_SUFFIX.sub('', file)}/" + index.cast(pl.String), file=pl.lit(file)
    )
    if stack == _PICTURES:
        return objects, columns
    with open_arrays(root / file) as arrays:
        if stack == _TRIPLET:
            bands = [_TRIPLET_BANDS] * count
        elif "image_band" in arrays:
            bands = [b",".join(np.atleast_1d(row)).decode() for row in arrays["image_band"][:]]
        else:
            raise UserError(f"{file} has no image_band, as the other files have. Leave it out with a glob.")
        has_scale = "image_scale" in arrays and count > 0
        scales = arrays["image_scale"][:].reshape(count, -1)[:, 0].tolist() if has_scale else [None] * count
    per_object = pl.DataFrame({_BANDS: bands, _SCALE: scales}, {_BANDS: pl.String, _SCALE: pl.Float64})
    return objects.hstack(per_object), columns


MULTIMODAL = SourceKind(_open)
