"""Types of arguments that declarations name. This module is light, so that `--help` starts at once."""

import os
from typing import TYPE_CHECKING

__all__ = ["Location"]

if TYPE_CHECKING:
    from upath import UPath

    Location = str | os.PathLike[str] | UPath
else:
    Location = str | os.PathLike[str]
