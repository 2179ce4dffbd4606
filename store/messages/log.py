"""The logger through which all of skyembed's messages go."""

import logging

__all__ = ["log"]

log = logging.getLogger("skyembed")
