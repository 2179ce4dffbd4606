"""How a worker shows that it is getting on, so that one which hangs can be told from one which is slow."""

import os

from store.messages.errors import UserError

__all__ = ["beat", "stall_seconds"]

beats = 0


def beat() -> None:
    """Call after each small piece of work, such as an image or a step."""
    global beats
    beats += 1


def stall_seconds(default: float = 600) -> float:
    """How long a worker may go without a beat."""
    text = os.environ.get("SKYEMBED_STALL_SECONDS", "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise UserError(f"SKYEMBED_STALL_SECONDS must be a whole number above zero, not {text}.")
    return int(text) if text else default
