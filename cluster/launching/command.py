"""The command that is launched, and how its words reach the job unchanged."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from store.errors import UserError
from store.files import write_bytes
from store.layout import as_path

__all__ = [
    "IMAGE",
    "check_command",
    "check_text",
    "for_any_shell",
    "for_bash",
    "write_launch_file",
    "write_yaml",
]

IMAGE = (r"\w[\w./:@-]{0,254}", "registry.example.org/skyembed:1")
"""The form of a container image's name, and an example."""

_SPREADING = (("embed", "run"), ("heads", "sweep"), ("heads", "finetune"), ("heads", "auto"))


def check_command(command: Sequence[str]) -> list[str]:
    """Refuse one that cannot use a cluster, or that says itself where it runs."""
    if tuple(command[:2]) not in _SPREADING:
        choices = ", ".join(f"`{' '.join(words)}`" for words in _SPREADING)
        raise UserError(f"After --, give one of {choices}, with its flags and not in quotes.")
    if own := [word for word in command if word.partition("=")[0] in ("--ray", "--part")]:
        raise UserError(f"Leave {own[0]} out of the command: the job adds it.")
    return list(command)


def check_text(flag: str, value: str | None, pattern: str, example: str) -> None:
    """Refuse a value that could be more than text in the file that is written."""
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise UserError(f"{flag} cannot be {value!r}. Give it as in {example}.")


def for_bash(word: str) -> str:
    """Quoted, on one line."""
    if word.isprintable():
        return shlex.quote(word)
    plain = re.compile(rb"[\w ./-]")
    letters = (chr(byte) if plain.match(bytes([byte])) else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(letters)}'"


def for_any_shell(command: Sequence[str]) -> str:
    """A line with no character that a shell reads, for tools that pass it through several.

    Words that need it are percent-encoded, and `unquote` decodes them again.
    """
    words = [quote(os.fsencode(word), safe="/:,=@+").replace("~", "%7E") or "%00" for word in command]
    return " ".join(words if words == list(command) else ["python -P -m cluster.launching.unquote", *words])


def write_launch_file(out: str, text: str) -> Path:
    """Replace the file in one step."""
    if (path := Path(out).expanduser()).is_dir() or "://" in out:
        raise UserError(f"--out takes a file on this machine, and {out} is not one.")
    write_bytes(as_path(path), text.encode())
    return path


def write_yaml(out: str, content: dict[str, Any]) -> Path:
    """The same for a configuration."""
    return write_launch_file(out, yaml.safe_dump(content, sort_keys=False, width=1 << 20))
