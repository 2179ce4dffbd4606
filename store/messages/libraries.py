"""Keeping other libraries' messages away from the user."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["silent_astropy"]


@contextmanager
def silent_astropy() -> Iterator[None]:
    """Silence astropy's warnings, and its log, which writes to stdout."""
    from astropy import log

    was_disabled = log.disabled
    log.disabled = True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.disabled = was_disabled
