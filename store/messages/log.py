"""The logger through which all of skyembed's messages go."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["collected_warnings", "log"]

log = logging.getLogger("skyembed")


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Give a list that collects, once each, the warnings that this thread logs. They are still logged."""
    warnings: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if (
            record.levelno == logging.WARNING
            and record.thread == thread
            and record.getMessage() not in warnings
        ):
            warnings.append(record.getMessage())
        return True

    log.addFilter(collect)
    try:
        yield warnings
    finally:
        log.removeFilter(collect)
