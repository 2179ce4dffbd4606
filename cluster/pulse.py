"""A worker's heartbeat, by which the driver tells a worker that hangs from one that is only slow."""

import os

from store.messages.errors import UserError

__all__ = ["DEFAULT_STALL_SECONDS", "beat", "stall_seconds"]

DEFAULT_STALL_SECONDS = 600

# The actor in actor_slots.py looks this counter up by name, so neither it nor this module may be renamed.
beats = 0


def beat() -> None:
    """Record a heartbeat. Call this after each small piece of work, such as an image or a step."""
    global beats
    beats += 1


def stall_seconds(default: float = DEFAULT_STALL_SECONDS) -> float:
    """Return how long a worker may go without a heartbeat: `SKYEMBED_STALL_SECONDS`, or else `default`."""
    text = os.environ.get("SKYEMBED_STALL_SECONDS", "").strip()
    if not text:
        return default
    if not text.isdecimal() or int(text) == 0:
        raise UserError(f"SKYEMBED_STALL_SECONDS must be a whole number above zero, not {text}.")
    return int(text)
