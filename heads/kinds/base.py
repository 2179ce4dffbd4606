"""What a kind of head must supply, and the plain data that it produces."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from heads.options import KINDS
from heads.stats.tensors import Tensors
from store.messages.errors import check_choice

__all__ = [
    "FittedModel",
    "Grid",
    "Input",
    "Kind",
    "TrainingRows",
    "Traits",
    "Trial",
    "inputs_of",
    "kind_named",
]


Grid = Mapping[str, Sequence[Any]]


class Input(NamedTuple):
    """A column of one of a head's feature sets, by the name that it had in training."""

    features: str
    column: str


@dataclass(frozen=True)
class TrainingRows:
    """All that a kind may learn from. Test rows are never among it.

    `x` is float16. `y` numbers the classes in `names`, and `weights` has one for each class; for a
    regressor, `y` has a column for each of `names`. `backbone` made the features. `likeness` is the
    Gram matrix of the classes' prototypes, if a probe is to use any.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    val_x: np.ndarray
    val_y: np.ndarray
    names: tuple[str, ...]
    backbone: str
    device: str
    likeness: np.ndarray | None = None

    @property
    def outputs(self) -> int:
        """How many numbers a model gives for an object."""
        return len(self.names)


@dataclass(frozen=True)
class Traits:
    """What sets a kind of head apart, so that no other code need ask for a kind by its name.

    Attributes
    ----------
    predicts_numbers : bool
        Whether it is a regressor, and not a classifier.
    learns_from_rows : bool
        Whether it looks at the training rows. If not, hardening could teach it nothing.
    differentiable : bool
        Whether `apply` also takes torch's tensors, which heat maps need.
    choose_inputs : callable, optional
        For a kind that reads particular columns: picks them from all there are, or raises `UserError`.
    """

    predicts_numbers: bool = False
    learns_from_rows: bool = True
    differentiable: bool = False
    choose_inputs: Callable[[Sequence[Input]], tuple[Input, ...]] | None = None


class Kind(Protocol):
    """What a module of this package supplies, to be a kind of head. Its name goes into `KINDS`."""

    TRAITS: Traits

    GRID: Grid
    """The settings that are tried unless the user gives others."""

    def fit(self, rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
        """One fit for each combination of settings."""

    def apply(self, settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
        """Logits for float32 rows. It needs no torch, so that predicting starts at once.

        A probe's and an mlp's also take torch's tensors, for heat maps.
        """


def kind_named(name: str) -> Kind:
    """Only names from a fixed list are imported, whatever a saved head says."""
    check_choice("The kind of head", name, KINDS)
    return cast(Kind, importlib.import_module(f"heads.kinds.{name}"))


@dataclass(frozen=True)
class FittedModel:
    """A fit, as it is saved."""

    kind: str
    inputs: tuple[Input, ...]
    settings: dict[str, Any]
    tensors: Tensors
    temperature: float = 1.0

    def on(self, columns: Mapping[Input, np.ndarray]) -> np.ndarray:
        """`apply`, for inputs that are not yet joined."""
        return self.apply(np.hstack([columns[item] for item in self.inputs]))

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Logits for the joined inputs, computed in blocks to bound memory."""
        apply = kind_named(self.kind).apply
        blocks = np.array_split(x, len(x) // 2048 + 1)
        return np.vstack(
            [apply(self.settings, self.tensors, block.astype(np.float32, copy=False)) for block in blocks]
        )


def inputs_of(models: Sequence[FittedModel]) -> tuple[Input, ...]:
    """The columns that any of them reads."""
    return tuple(dict.fromkeys(item for model in models for item in model.inputs))


@dataclass(frozen=True)
class Trial:
    """One kind of head on one choice of columns."""

    kind: str
    inputs: tuple[Input, ...]
    grid: Grid
