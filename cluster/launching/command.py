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
    "check_command",
    "check_container",
    "check_shared_store",
    "check_text",
    "encode_for_any_shell",
    "program_path",
    "quote_for_bash",
    "write_launch_file",
    "write_yaml",
]

_CLUSTER_COMMANDS = (
    ("embed", "run"),
    ("embed", "distil"),
    ("heads", "sweep"),
    ("heads", "finetune"),
    ("heads", "auto"),
)
_USAGE_ERROR_EXIT_CODE = 2
_SAFE_BYTE = re.compile(rb"[\w ./-]")
# Wide enough that PyYAML never folds a command over several lines.
_YAML_LINE_WIDTH = 1 << 20


def check_command(command: Sequence[str]) -> list[str]:
    """Refuse a command that cannot use a cluster, has a mistyped flag, or has a flag that the job adds."""
    if tuple(command[:2]) not in _CLUSTER_COMMANDS:
        choices = ", ".join(f"`{' '.join(words)}`" for words in _CLUSTER_COMMANDS)
        raise UserError(f"After --, give one of {choices}, with its flags and not in quotes.")
    if reserved := [word for word in command if word.partition("=")[0] in ("--ray", "--part")]:
        raise UserError(f"Leave {reserved[0]} out of the command: the job adds it.")
    # With --help the flags are parsed and nothing is run, so a typo is found before the job waits in a queue.
    with_help = [program_path(command), command[1], "--help", *command[2:]]
    plain_output = os.environ | {"TYPER_USE_RICH": "0"}
    process = subprocess.run(with_help, capture_output=True, text=True, env=plain_output)
    if process.returncode == _USAGE_ERROR_EXIT_CODE:
        message = process.stderr.rpartition("Error: ")[2].strip()
        raise UserError(f"In `{' '.join(command[:2])}`: {message}")
    return list(command)


def program_path(command: Sequence[str]) -> str:
    """Return the path of the command's program as installed with this Python, or else its bare name."""
    return shutil.which(command[0], path=sysconfig.get_path("scripts")) or command[0]


def check_shared_store(command: Sequence[str], alternative: str = "") -> None:
    """Refuse a command that cannot work on machines that share no disk.

    `alternative` is added to the message, to offer another way out.
    """
    if command[1] in ("finetune", "auto"):
        raise UserError(f"Fine-tuning needs a disk that all nodes share. Use Slurm{alternative}.")
    if command[1] == "distil":
        raise UserError(f"Distilling needs a disk that all nodes share. Use Slurm{alternative}.")
    words = []
    for word in command:
        if word.startswith("--"):
            words.extend(word.split("=", 1))
        else:
            words.append(word)
    stores = [value for flag, value in pairwise(words) if flag == "--store"]
    if not stores or not all("://" in store for store in stores):
        raise UserError(f"The nodes share no disk. Give the command a --store s3://…{alternative}.")


def check_text(flag: str, value: str | None, pattern: str, example: str) -> None:
    """Refuse a value that does not match `pattern`, so that it cannot inject code into the launch file."""
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise UserError(f"{flag} cannot be {value!r}. Give it as in {example}.")


def check_container(image: str) -> None:
    """Refuse a value of `--container` that is not the name of a container image."""
    check_text("--container", image, r"\w[\w./:@-]{0,254}", "registry.example.org/skyembed:1")


def quote_for_bash(word: str) -> str:
    """Return a word quoted for bash, on one line even if it holds line breaks or other control characters."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = "".join(
        chr(byte) if _SAFE_BYTE.match(bytes([byte])) else f"\\x{byte:02x}" for byte in os.fsencode(word)
    )
    return f"$'{escaped}'"


def encode_for_any_shell(command: Sequence[str]) -> str:
    """Return a command line with no character that is special to a shell, to pass through several shells.

    Words that need it are percent-encoded. The line then runs through `unquote`, which decodes them again.
    """
    words = [_percent_encode(word) for word in command]
    if words != list(command):
        words.insert(0, "python -P -m cluster.launching.unquote")
    return " ".join(words)


def _percent_encode(word: str) -> str:
    if not word:
        return "%00"  # A shell would drop an empty word.
    # `quote` always leaves a tilde as it is, and a shell would expand it.
    return quote(os.fsencode(word), safe="/:,=@+").replace("~", "%7E")


def write_launch_file(out: str, text: str, command: Sequence[str]) -> Path:
    """Write `text` to the local file `out` atomically, unless `command` reads that file. Return its path."""
    from store.operations.outputs import guard_output

    path = Path(out).expanduser()
    if path.is_dir() or "://" in out:
        raise UserError(f"--out takes a file on this machine, and {out} is not one.")
    guard_output(path, [word.rpartition("=")[2] for word in command[2:]])
    write_bytes(as_path(path), text.encode())
    return path


def write_yaml(out: str, content: dict[str, Any], command: Sequence[str]) -> Path:
    """Write `content` as YAML, in the way of `write_launch_file`."""
    return write_launch_file(out, yaml.safe_dump(content, sort_keys=False, width=_YAML_LINE_WIDTH), command)
