"""An adaptation as data: the linear map that `--adapt` has learned, and what it is applied to."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.numpy
from upath import UPath

from store.disk.files import read_bytes
from store.messages.errors import DamageError

__all__ = ["ADAPTED", "ADAPTED_WIDTH", "POSES", "Adaptation"]

ADAPTED = "adapted"
"""The name of the column that an adaptation gives."""

ADAPTED_WIDTH = 128

POSES = ((5.5, True, True), (8.0, False, False), (11.0, False, True))
"""For each posed view: its width in σ of the major axis, and whether it is turned by 180° and mirrored.

They are part of the store's format.
"""


@dataclass(frozen=True)
class Adaptation:
    """How the `ADAPTED` column is made. Without a `digest`, it is asked for and has not been learned yet.

    Attributes
    ----------
    inputs : tuple of str
        The backbone's columns that the map reads. Those of one layer are averaged.
    sample : int
        The most objects that it was to be learned from.
    typical_size : float or None
        The median σ of the objects' major axes, as a fraction of an image's width. With it, the map reads
        the mean of an object's posed views. Without it, the map reads the unadapted columns. Until the
        sample has been measured, any number stands in for it.
    objects : int
        How many objects it was learned from.
    digest : str
        The SHA-256 of the file that holds the map.
    file : bytes or UPath or None
        The content of that file, or where it is. `==` ignores it.
    """

    inputs: tuple[str, ...]
    sample: int
    typical_size: float | None = None
    objects: int = 0
    digest: str = ""
    file: bytes | UPath | None = field(default=None, compare=False, repr=False)

    @property
    def is_posed(self) -> bool:
        """Whether the backbone sees each object in the `POSES`, besides its unadapted picture."""
        return self.typical_size is not None

    @property
    def inputs_by_layer(self) -> list[list[str]]:
        """The `inputs`, in the groups that are averaged."""
        layers = dict.fromkeys(name.partition(".")[0] for name in self.inputs)
        return [[name for name in self.inputs if name.partition(".")[0] == layer] for layer in layers]

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        """The `mean` that is subtracted from the inputs, and the `matrix` that they are multiplied by."""
        return safetensors.numpy.load(self.content())

    def content(self) -> bytes:
        """Return the content of the map's file, after checking it against the digest."""
        try:
            content = read_bytes(self.file) if isinstance(self.file, UPath) else self.file
        except FileNotFoundError:
            content = None
        if content is None or hashlib.sha256(content).hexdigest() != self.digest:
            raise DamageError(
                f"The adaptation in {self.file!s} is missing or damaged. Restore it from a backup."
            )
        return content

    def learned(self, mean: np.ndarray, matrix: np.ndarray, objects: int) -> Self:
        """Return the adaptation with a map that was learned from so many `objects`."""
        arrays = {"mean": mean, "matrix": matrix}
        content = safetensors.numpy.save(
            {name: np.ascontiguousarray(values, np.float32) for name, values in arrays.items()}
        )
        return replace(self, objects=objects, digest=hashlib.sha256(content).hexdigest(), file=content)

    def is_met_by(self, other: "Adaptation | None") -> bool:
        """Return whether `other` is this adaptation, or one of its kind if this is still to be learned."""
        if self.digest or other is None:
            return self == other
        return (self.is_posed, self.sample) == (other.is_posed, other.sample)

    def input_vectors(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the vectors that the map reads, joined along the last axis of the `columns`."""
        by_layer = [
            np.mean([columns[name] for name in names], axis=0, dtype=np.float32)
            for names in self.inputs_by_layer
        ]
        return np.concatenate(by_layer, axis=-1)

    def project(self, vectors: np.ndarray, *, threads: bool = True) -> np.ndarray:
        """Return the adapted column for rows of `input_vectors`. Without `threads`, it avoids BLAS."""
        if not self.digest:  # A dry run embeds a few images without having learned anything.
            return np.zeros((len(vectors), ADAPTED_WIDTH), np.float32)
        return np.einsum(
            "ij,jk->ik", vectors - self.tensors["mean"], self.tensors["matrix"], optimize=threads
        )

    def to_json(self) -> dict[str, Any]:
        """Return the adaptation as it is saved. The keys are part of the store's format."""
        return {
            "inputs": self.inputs,
            "sample": self.sample,
            "typical_size": self.typical_size,
            "objects": self.objects,
            "digest": self.digest,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Read an adaptation that `to_json` wrote."""
        return cls(
            tuple(saved["inputs"]), saved["sample"], saved["typical_size"], saved["objects"], saved["digest"]
        )
