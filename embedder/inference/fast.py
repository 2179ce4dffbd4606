"""The settings of `--fast`: one small posed picture of each object, through half a backbone."""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from embedder.models.backbone import Backbone

__all__ = ["FAST_BACKBONE", "FAST_SIZE", "fast_settings"]

FAST_BACKBONE = "dinov2-small"
FAST_SIZE = 70
"""The side of a picture for that backbone."""

# A posed object fills its picture, so few patches are needed. Four across lost three points.
_PATCHES_ACROSS = 5
_SIZE_WITHOUT_PATCHES = 96
# The depths that are read, as fractions of a transformer's blocks.
_DEPTHS = (3 / 12, 5 / 12, 6 / 12, 7 / 12)
_POOLS = ("wide", "core")
_LEAST_PATCH_SIZE = 8  # A network with smaller patches has stages, and shrinks its grid as it goes.


def fast_settings(backbone: "Backbone") -> dict[str, Any]:
    """Return the fields of a `ModelRequest` that `--fast` sets for a backbone."""
    blocks = getattr(backbone.module, "blocks", None)
    patch = backbone.patch_size or 0
    if blocks is None or patch < _LEAST_PATCH_SIZE:
        return {"posed": True, "size": _SIZE_WITHOUT_PATCHES}
    layers = sorted({math.ceil(round(depth * len(blocks), 6)) for depth in _DEPTHS})
    return {"posed": True, "size": _PATCHES_ACROSS * patch, "layers": layers, "pools": _POOLS}
