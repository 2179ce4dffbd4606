"""Naming and ordering the bands of a dataset in which each band is a HiPS survey of its own."""

from collections.abc import Sequence

from embedder.images.filters import filter_in, order_bands
from store.messages.errors import UserError, list_names

__all__ = ["hips_bands"]


def hips_bands(surveys: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """Return the survey of each band, from blue to red.

    A band is named after the end of its survey's id. `given` is the value of `--bands`, which chooses among
    those names or else gives a name to each survey. Bands that are not all known stay in the order given.
    """
    endings = [survey.rpartition("/")[2] for survey in surveys]
    names = [filter_in(ending) or ending for ending in endings]
    by_name = dict(zip(names if len(set(names)) == len(names) else surveys, surveys, strict=True))
    if given and set(given) <= by_name.keys():
        return {band: by_name[band] for band in given}
    if given:
        if len(set(given)) != len(surveys) or len(given) != len(surveys):
            raise UserError(f"Choose --bands from {list_names(by_name)}, or give each of those another name.")
        return dict(zip(given, surveys, strict=True))
    order = order_bands(endings) if len(by_name) == len(surveys) else None
    bands = list(by_name.items())
    return dict(bands[index] for index in order.indices) if order else by_name
