"""What only `heads fit uegmc` takes."""

from collections.abc import Sequence
from typing import TypedDict

from store.disk.layout import Location

__all__ = ["UegmcOptions"]


class UegmcOptions(TypedDict, total=False):
    """Keyword arguments of `fit("uegmc")`. Each has a flag of the same name; see docs/uncertainty.md."""

    tiny: str | None
    large: str | None
    pretraining: str | Sequence[str] | None
    complete: bool
    classes: Location | None
    text_model: str | None
    plain: bool
    boundary: str | None
    folds: int | None
    keep_families: bool
    curves: Location | None
