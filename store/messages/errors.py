"""The errors that reach a user as one message, without a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

__all__ = [
    "RELOCATE_ADVICE",
    "DamageError",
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


class UserError(Exception):
    """Something the caller can put right. The message names the cause and the fix."""


class DamageError(Exception):
    """A file of a store or a head is not what was written."""


def first_line(error: object) -> str:
    """What a library's error says, short enough for a message of ours."""
    return str(error).strip().partition("\n")[0][:200]


def is_disk_full(error: BaseException) -> bool:
    """Or the user's quota."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def flag_name(keyword: str) -> str:
    """A keyword argument as it is typed in a shell."""
    return "-k" if keyword == "k" else f"--{keyword.replace('_', '-')}"


def list_names(names: Iterable[object], limit: int = 12) -> str:
    """List names for a message, cutting a long list short.

    >>> some(range(5), limit=2)
    '0, 1 and 3 more'
    """
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests close names, or nothing when there are none."""
    close = get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def check_range(name: str, value: int, least: int, most: int) -> None:
    """Refuse a flag's number that is too small or too large."""
    if not least <= value <= most:
        raise UserError(f"{name} must be from {least:,} to {most:,}, not {value:,}.")


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a flag's value that is not among its choices."""
    choices = list(choices)
    if value not in choices:
        raise UserError(f"{name} cannot be {value}. Choose from: {list_names(choices, limit=20)}.")
