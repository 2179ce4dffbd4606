"""The classes' true shares, as users give them."""

from collections.abc import Mapping, Sequence

import numpy as np

from heads.options import Prior
from store.messages.errors import UserError, list_names

__all__ = ["true_shares"]


def true_shares(prior: Prior, classes: Sequence[str], shares: Sequence[float]) -> list[float]:
    """From those of some classes, as in `lens=0.001`. The others divide the rest as they do in `shares`.

    A bare number is for the rarest class.
    """
    if isinstance(prior, Mapping):
        pairs = list(prior.items())
    else:
        pairs = [part.rpartition("=")[::2] for part in str(prior).split(",")]  # type: ignore[misc]
    try:
        named = {name.strip() or classes[int(np.argmin(shares))]: float(value) for name, value in pairs}
    except (ValueError, TypeError):
        named = {}
    given = np.array([named.get(name, 0) for name in classes])
    rest, left = np.array(shares) * (given == 0), 1 - given.sum()
    fits = left > 0 if rest.any() else abs(left) < 0.01
    if not (named.keys() <= set(classes) and min(named.values(), default=0) > 0 and fits):
        raise UserError(
            f"--prior takes classes' true shares, as in {classes[0]}=0.001, adding up to at most 1. "
            f"The classes are: {list_names(classes)}."
        )
    return (given + left * rest / (rest.sum() or 1)).tolist()
