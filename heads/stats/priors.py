"""Reading the classes' true shares from a prior that the user gives."""

from collections.abc import Mapping, Sequence

import numpy as np

from heads.options import Prior
from store.messages.errors import UserError, list_names
from store.objects.labels import spelt_as_in

__all__ = ["true_shares"]

# Shares that are given for every class may miss a total of 1 by this much, as 0.333 three times does.
_ROUNDING = 0.01


def true_shares(prior: Prior, classes: Sequence[str], shares: Sequence[float]) -> list[float]:
    """Return the true share of every class, from a `prior` that may name only some, as in `lens=0.001`.

    `shares` are the classes' shares in training. The classes that the prior does not name divide the
    remainder in those proportions. A bare number is the share of the rarest class.
    """
    named = _parse_prior(prior, rarest=classes[int(np.argmin(shares))])
    named = {spelt_as_in(classes, name): share for name, share in named.items()}
    given = np.array([named.get(name, 0) for name in classes])
    unnamed = np.array(shares) * (given == 0)
    remainder = 1 - given.sum()
    adds_up = remainder > 0 if unnamed.any() else abs(remainder) < _ROUNDING
    all_positive = min(named.values(), default=0) > 0
    if not (named.keys() <= set(classes) and all_positive and adds_up):
        raise UserError(
            f"--prior takes classes' true shares, as in {classes[0]}=0.001, adding up to at most 1. "
            f"The classes are: {list_names(classes)}."
        )
    return (given + remainder * unnamed / (unnamed.sum() or 1)).tolist()


def _parse_prior(prior: Prior, rarest: str) -> dict[str, float]:
    """Return the shares that a prior gives, by class. The result is empty if any of them is not a number."""
    pairs: list[tuple[str, str | float]] = []
    if isinstance(prior, Mapping):
        pairs.extend(prior.items())
    else:
        for part in str(prior).split(","):
            name, _, number = part.rpartition("=")
            pairs.append((name, number))
    try:
        return {name.strip() or rarest: float(share) for name, share in pairs}
    except (ValueError, TypeError):
        return {}
