"""The errors that reach a user as one message, without a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

__all__ = [
    "RELOCATE_ADVICE",
    "DamageError",
    "OutageError",
    "UserError",
    "check_choice",
    "check_range",
    "did_you_mean",
    "first_line",
    "flag_name",
    "is_disk_full",
    "list_names",
]

RELOCATE_ADVICE = "If the images have moved, say where with `store relocate PATH`."

_MAX_QUOTED_CHARACTERS = 200


class UserError(Exception):
    """Raised for a problem that the caller can put right, such as a missing file or an invalid option.

    The message names the cause and the fix. It spells options as on the command line, so ``--id-column``
    means the keyword `id_column`. A command prints the message without a traceback, and exits with code 2.
    """


class DamageError(Exception):
    """Raised when a file of a store or a head is missing, or differs from what was written.

    The message names the damaged part and says how to repair it. `Store.verify` lists all the damage in a
    store. A command prints the message without a traceback, and exits with code 1.
    """


class OutageError(ConnectionError):
    """Raised when a server that holds the images fails for all of them, and not only for one.

    Finished work is kept. A command prints the message without a traceback, and exits with code 1.
    """


def first_line(error: object) -> str:
    """Return the first line of a library's error, cut short enough to quote in a message."""
    return str(error).strip().partition("\n")[0][:_MAX_QUOTED_CHARACTERS]


def is_disk_full(error: BaseException) -> bool:
    """Return whether an error says that the disk is full, or that the user's quota is used up."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def flag_name(keyword: str) -> str:
    """Return the command-line flag of a keyword argument, such as `--id-column` for `id_column`."""
    return "-k" if keyword == "k" else f"--{keyword.replace('_', '-')}"


def list_names(names: Iterable[object], limit: int = 12) -> str:
    """Return names joined by commas for a message. Those beyond `limit` are only counted.

    >>> list_names(range(5), limit=2)
    '0, 1 and 3 more'
    """
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests similar names, with a space before it, or "" if there are none."""
    close = get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def check_range(name: str, value: int, least: int, most: int) -> None:
    """Refuse a flag's number that is too small, too large or not whole."""
    if not least <= value <= most:
        raise UserError(f"{name} must be from {least:,} to {most:,}, not {value:,}.")
    if value % 1:
        raise UserError(f"{name} must be a whole number, not {value:,}.")


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a flag's value that is not among its choices."""
    choices = list(choices)
    if value not in choices:
        raise UserError(f"{name} cannot be {value}. Choose from: {list_names(choices, limit=20)}.")
