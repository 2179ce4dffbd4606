"""The lessons of a student: a sample's pictures, each with the vectors that the teacher gave its object."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
from PIL import Image

from embedder.images.render import pixel_hash
from embedder.inference.views import main_pictures
from embedder.sources.dataset import Dataset
from embedder.sources.pictures import Picture
from embedder.sources.stored import map_pictures
from store.features.adaptation import ADAPTED
from store.features.recipe import ModelRecipe
from store.features.search_vector import SearchVector
from store.features.stored import FeatureSet
from store.messages.errors import RELOCATE_ADVICE, UserError
from store.messages.log import log
from store.messages.progress import progress
from store.objects.table import read_objects

__all__ = ["LEAST_OBJECTS", "Lessons", "choose_objects", "default_columns", "taught_widths", "write_lessons"]

LEAST_OBJECTS = 100

_HELD_OUT_SHARE = 0.1
_LEAST_HELD_OUT = 30
_MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class Lessons:
    """Pictures and their target vectors, in files of a `folder` that every worker maps into memory.

    Attributes
    ----------
    folder : Path
        Where the files are.
    taught, held_out : numpy.ndarray
        The rows that the student is trained on, and those on which it is compared with the teacher.
    """

    folder: Path
    taught: np.ndarray
    held_out: np.ndarray

    @property
    def pictures(self) -> np.ndarray:
        """The pictures, as uint8 of shape (objects, size, size, 3)."""
        return np.load(self.folder / "pictures.npy", mmap_mode="r")

    @property
    def targets(self) -> np.ndarray:
        """The teacher's columns, joined end to end, in float16."""
        return np.load(self.folder / "targets.npy", mmap_mode="r")


def default_columns(teacher: FeatureSet) -> list[str]:
    """Return the columns that searches and novelty read: each layer's central pool, and any adapted one."""
    return [*SearchVector.default(list(teacher.spec.columns)).columns, *teacher.spec.adapted_columns]


def taught_widths(teacher: FeatureSet, columns: list[str]) -> list[int]:
    """Return the width of the student's column for each of the teacher's.

    The adapted column is centred, so it gets a constant 1 at its end, as it does in a search vector.
    """
    return [teacher.widths[name] + (name == ADAPTED) for name in columns]


def choose_objects(teacher: FeatureSet, count: int) -> pl.DataFrame:
    """Return the `row`, `id` and `pixel_hash` of a random sample of the objects that have vectors."""
    done = teacher.done(["pixel_hash"])
    _check_enough(len(done), f"{teacher.name} has vectors for")
    sample = done[np.sort(np.random.default_rng(0).permutation(len(done))[:count])]
    return sample.with_columns(read_objects(teacher.root, [])["id"].gather(sample["row"]))


def write_lessons(
    teacher: FeatureSet,
    columns: list[str],
    objects: pl.DataFrame,
    data: Dataset,
    model: ModelRecipe,
    folder: Path,
) -> Lessons:
    """Write the pictures that the student `model` sees of some `objects` in `data`, and their vectors."""
    _write_targets(teacher, columns, objects, folder / "targets.npy")
    is_usable = _write_pictures(data, objects, model, folder / "pictures.npy")
    usable = np.random.default_rng(0).permutation(np.flatnonzero(is_usable))
    _check_enough(
        len(usable), "of the sample, the images that are as they were embedded number", RELOCATE_ADVICE
    )
    if left_out := len(objects) - len(usable):
        log.warning(
            "Leaving out %s image(s) that have gone or changed since they were embedded.", f"{left_out:,}"
        )
    held_out = int(np.clip(_HELD_OUT_SHARE * len(usable), _LEAST_HELD_OUT, _MOST_HELD_OUT))
    return Lessons(folder, np.sort(usable[held_out:]), np.sort(usable[:held_out]))


def _write_targets(teacher: FeatureSet, columns: list[str], objects: pl.DataFrame, path: Path) -> None:
    rows = objects["row"].to_numpy()
    ends = np.cumsum([teacher.widths[name] for name in columns])
    constants = [end for end, name in zip(ends, columns, strict=True) if name == ADAPTED]
    with path.open("wb") as file:
        _write_header(file, np.float16, (len(rows), sum(taught_widths(teacher, columns))))
        written = 0
        for found, vectors in teacher.blocks(columns, rows):
            if not np.array_equal(found, rows[written : written + len(found)]):
                break
            file.write(np.insert(vectors, constants, 1, axis=1).tobytes())
            written += len(found)
    if written != len(rows):
        raise UserError(f"{teacher.name} is being changed by another run. Wait for that, and distil again.")


def _write_pictures(data: Dataset, objects: pl.DataFrame, model: ModelRecipe, path: Path) -> np.ndarray:
    """Write each object's picture, and return whether its image is still the one that was embedded."""

    def hash_and_picture(image: Image.Image, picture: Picture) -> tuple[int, np.ndarray]:
        return pixel_hash(picture.pixels), main_pictures(image, [image], model)[0]

    blank = np.zeros((model.size, model.size, 3), np.uint8)
    is_usable = []
    results = map_pictures(data, objects["id"], hash_and_picture)
    with path.open("wb") as file, progress("Reading images", len(objects)) as advance:
        _write_header(file, np.uint8, (len(objects), *blank.shape))
        for embedded_hash, result in zip(objects["pixel_hash"], results, strict=True):
            found_hash, picture = (None, blank) if isinstance(result, str) else result
            is_usable.append(found_hash == embedded_hash)
            file.write(picture.tobytes())
            advance(1)
    return np.array(is_usable)


def _write_header(file: IO[bytes], dtype: type, shape: tuple[int, ...]) -> None:
    """Begin a .npy file. Its rows are then written plainly, since a full disk would crash a memory map."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _check_enough(count: int, what: str, advice: str = "Embed more of the images first.") -> None:
    if count < LEAST_OBJECTS:
        raise UserError(f"Distilling needs at least {LEAST_OBJECTS} objects, and {what} {count}. {advice}")
