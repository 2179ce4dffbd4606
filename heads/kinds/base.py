"""What a kind of head must supply, and the plain data that it produces."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from heads.options import KINDS
from heads.stats.tensors import Tensors
from store.features.adaptation import ADAPTED
from store.messages.errors import check_choice

__all__ = [
    "CATALOG",
    "MEASUREMENTS",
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
"""The values to try for each setting (hyperparameter)."""

# The blocks of inputs that come from a table. Their columns are named as in `catalog:mag_r`.
CATALOG = "catalog"
MEASUREMENTS = "measurements"
_ADAPTED_BLOCK = "adapted features"  # With its space, this cannot be the name of a feature set.

# Models are applied to at most this many rows at a time, to bound memory.
_BLOCK_ROWS = 2048


class Input(NamedTuple):
    """A column that a head reads. `features` is the name that its feature set had in training."""

    features: str
    column: str

    @property
    def is_from_table(self) -> bool:
        """Whether the column encodes catalogue values or measurements, and is not a backbone's."""
        return ":" in self.column

    @property
    def is_plain(self) -> bool:
        """Whether the column is a backbone's own, and is neither adapted nor from a table."""
        return self.column != ADAPTED and not self.is_from_table

    @property
    def block(self) -> str:
        """The column's block of inputs: `CATALOG`, `MEASUREMENTS`, the adapted one, or its set's name."""
        if self.column == ADAPTED:
            return _ADAPTED_BLOCK
        return self.column.partition(":")[0] if self.is_from_table else self.features


@dataclass(frozen=True)
class TrainingRows:
    """All that a kind of head may learn from. The test set is never part of it.

    Attributes
    ----------
    x : numpy.ndarray
        The features of the training set, in float16.
    y : numpy.ndarray
        Each training object's class, as an index into `names`. For a regressor, a column for each target.
    weights : numpy.ndarray, optional
        A weight for each class.
    val_x, val_y : numpy.ndarray
        The same as `x` and `y`, for the validation set.
    names : tuple of str
        The names of the classes, or of a regressor's targets.
    backbone : str
        The backbone that made the features.
    device : str
        Where the fitting runs.
    likeness : numpy.ndarray, optional
        The Gram matrix of the classes' prototypes, if a probe is to use prototypes.
    scale : numpy.ndarray, optional
        What `standardiser` is to divide each feature by, where blocks of inputs have been weighed.
    asked : numpy.ndarray, optional
        If `y` holds counts of votes, the matrix that says which question each answer belongs to.
    earlier : Tensors, optional
        For a final head, which has no validation set: the tensors of a fit with the same settings that had
        one. A kind that stops early reads from them when to stop.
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
    scale: np.ndarray | None = None
    asked: np.ndarray | None = None
    earlier: Tensors | None = None

    @property
    def outputs(self) -> int:
        """The number of classes or targets, which is how many numbers a model gives for an object."""
        return len(self.names)


@dataclass(frozen=True)
class Traits:
    """What sets a kind of head apart, so that no other code need ask for a kind by its name.

    Attributes
    ----------
    predicts_numbers : bool
        Whether it is a regressor, and not a classifier.
    learns_votes : bool
        Whether its targets are counts of votes, and its predictions their fractions.
    learns_from_rows : bool
        Whether it looks at the training rows. If not, hardening could teach it nothing.
    differentiable : bool
        Whether `apply` also takes torch's tensors, which heat maps need.
    is_linear : bool
        Whether it has a probe's tensors, so that several of its models can be blended into one.
    choose_inputs : callable, optional
        For a kind that reads particular columns: a function that picks them from all the columns, or raises
        `UserError`.
    """

    predicts_numbers: bool = False
    learns_votes: bool = False
    learns_from_rows: bool = True
    differentiable: bool = False
    is_linear: bool = False
    choose_inputs: Callable[[Sequence[Input]], tuple[Input, ...]] | None = None


class Kind(Protocol):
    """What a module of this package supplies, to be a kind of head. Its name goes into `KINDS`."""

    TRAITS: Traits

    GRID: Grid
    """The settings that are tried unless the user gives others."""

    def fit(self, rows: TrainingRows, grid: Grid) -> Iterator[tuple[dict[str, Any], Tensors]]:
        """Yield the settings and the fitted tensors for each combination of settings in `grid`."""

    def apply(self, settings: dict[str, Any], tensors: Tensors, x: np.ndarray) -> np.ndarray:
        """Return the logits, or a regressor's estimates, for float32 rows of features.

        This must not import torch, so that predicting starts at once. If the kind is `differentiable`, it
        must nevertheless work on torch's tensors too.
        """


def kind_named(name: str) -> Kind:
    """Return the module of a kind of head. Only those in `KINDS` are imported, whatever a saved head says."""
    check_choice("The kind of head", name, KINDS)
    return cast(Kind, importlib.import_module(f"heads.kinds.{name}"))


@dataclass(frozen=True)
class FittedModel:
    """A single fitted model, as plain data that can be saved.

    Attributes
    ----------
    kind : str
        The kind of head, whose `apply` interprets the tensors.
    inputs : tuple of Input
        The columns that the model reads, in the order in which they are concatenated.
    settings : dict
        The value of each setting.
    tensors : Tensors
        The fitted arrays.
    temperature : float
        Dividing the logits by this calibrates them. The methods below leave that to the caller.
    watched : tuple of Input
        For a model that reads no plain column, the plain ones by which odd images are still rejected.
    parts : tuple of (float, FittedModel)
        For a blend, the factor on each model's outputs, and the model without its tensors. It is not saved.
    """

    kind: str
    inputs: tuple[Input, ...]
    settings: dict[str, Any]
    tensors: Tensors
    temperature: float = 1.0
    watched: tuple[Input, ...] = ()
    parts: tuple[tuple[float, "FittedModel"], ...] = ()

    def apply_to_columns(self, columns: Mapping[Input, np.ndarray]) -> np.ndarray:
        """Return the logits or estimates for separate `columns`, which must include the model's inputs."""
        return self.apply(np.hstack([columns[item] for item in self.inputs]))

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return the logits or estimates for `x`, which is the model's inputs concatenated."""
        apply = kind_named(self.kind).apply
        blocks = np.array_split(x, len(x) // _BLOCK_ROWS + 1)
        return np.vstack(
            [apply(self.settings, self.tensors, block.astype(np.float32, copy=False)) for block in blocks]
        )


def inputs_of(models: Sequence[FittedModel]) -> tuple[Input, ...]:
    """Return the columns that any of the models reads or watches, each once."""
    return tuple(dict.fromkeys(item for model in models for item in (*model.inputs, *model.watched)))


@dataclass(frozen=True)
class Trial:
    """A kind of head to try on one choice of columns, with every combination of the settings in `grid`."""

    kind: str
    inputs: tuple[Input, ...]
    grid: Grid

    @property
    def blocks(self) -> frozenset[str]:
        """The blocks of inputs that it reads."""
        return frozenset(item.block for item in self.inputs)
