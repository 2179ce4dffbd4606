"""The command that is launched, and how its words reach the job unchanged."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from store.disk.files import write_bytes
from store.disk.layout import as_path
from store.messages.errors import UserError

__all__ = [
    "IMAGE",
    "check_command",
    "check_shared_store",
    "check_text",
    "for_any_shell",
    "for_bash",
    "program_of",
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
    # With --help its flags are parsed and nothing is run, so a typo does not wait in a queue.
    asked = [program_of(command), command[1], "--help", *command[2:]]
    done = subprocess.run(asked, capture_output=True, text=True, env=os.environ | {"TYPER_USE_RICH": "0"})
    if done.returncode == 2:
        raise UserError(f"In `{' '.join(command[:2])}`: {done.stderr.rpartition('Error: ')[2].strip()}")
    return list(command)


def program_of(command: Sequence[str]) -> str:
    """The one that is installed with this Python."""
    return shutil.which(command[0], path=sysconfig.get_path("scripts")) or command[0]


def check_shared_store(command: Sequence[str], otherwise: str = "") -> None:
    """Refuse what cannot work on machines that share no disk."""
    if command[1] in ("finetune", "auto"):
        raise UserError(f"Fine-tuning needs a disk that all nodes share. Use Slurm{otherwise}.")
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    stores = [value for flag, value in pairwise(words) if flag == "--store"]
    if not stores or not all("://" in store for store in stores):
        raise UserError(f"The nodes share no disk. Give the command a --store s3://…{otherwise}.")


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
