"""Reading and writing a head's files, together with the card that lists them and their checksums.

Each file has a hash of its content in its name, so new files never overwrite the old head's. Replacing the
card then switches from the old head to the new one atomically.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from upath import UPath

from store.disk.files import read_bytes, read_json, write_bytes, write_json
from store.disk.layout import FORMAT_VERSION
from store.messages.errors import DamageError, UserError

__all__ = ["CARD", "has_hashed_name", "path_of_content", "read_head_files", "write_head_files"]

CARD = "card.json"

_HASH_DIGITS = 12


def _stored_name(name: str, digest: str) -> str:
    """Return a file's name on disk, which has the start of its hash before the extension."""
    stem, _, extension = name.partition(".")
    return f"{stem}-{digest[:_HASH_DIGITS]}.{extension}"


def path_of_content(folder: UPath, card: Mapping[str, Any], digest: str) -> UPath:
    """Return the path of the one among a head's files that has this SHA-256."""
    names = {listed: name for name, listed in card["files"].items()}
    return folder / _stored_name(UPath(names[digest]).name, digest)


def has_hashed_name(path: UPath) -> bool:
    """Return whether a file is named as a head's files are, with a hash before the extension."""
    return re.search(rf"-[0-9a-f]{{{_HASH_DIGITS}}}$", path.stem) is not None


def _checksum(card: dict[str, Any]) -> str:
    """Return the SHA-256 of a card, apart from its `checksum` entry."""
    content = {key: value for key, value in card.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_head_files(folder: UPath, card: dict[str, Any], files: dict[str, bytes]) -> None:
    """Write a head's files, then its card, and then delete the older versions of those files."""
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    for name, data in files.items():
        write_bytes(folder / _stored_name(name, digests[name]), data)
    card = {**card, "version": FORMAT_VERSION, "files": digests}
    write_json(folder / CARD, {**card, "checksum": _checksum(card)})
    for name, digest in digests.items():
        any_version = _stored_name(name, "?" * _HASH_DIGITS)
        for path in folder.glob(any_version):
            if path.name != _stored_name(name, digest):
                path.unlink(missing_ok=True)


def read_head_files(folder: UPath) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return a head's card and the content of its files by name, all verified against their checksums."""
    card = read_json(folder / CARD)
    while True:
        _check_card(folder, card)
        files = _read_intact_files(folder, card["files"])
        if len(files) == len(card["files"]):
            return card, files
        # The head may have been fitted again since its card was read. If so, try again.
        latest = read_json(folder / CARD)
        if latest == card:
            name = min(card["files"].keys() - files.keys())
            raise DamageError(
                f"The head in {folder} is damaged ({name} is missing or changed). Fit it again."
            )
        card = latest


def _check_card(folder: UPath, card: dict[str, Any]) -> None:
    """Refuse a card that is incomplete, changed, or in a newer format."""
    if not {"version", "files"} <= card.keys():
        raise DamageError(f"{folder / CARD} is not a head's card. Fit the head again.")
    if card["version"] > FORMAT_VERSION:
        raise UserError(f"The head in {folder} was saved by a newer skyembed. Upgrade skyembed.")
    if card.get("checksum") != _checksum(card):
        raise DamageError(f"The head in {folder} is damaged ({CARD} has been changed). Fit it again.")


def _read_intact_files(folder: UPath, digests: dict[str, str]) -> dict[str, bytes]:
    """Return the content of the files that exist and have the SHA-256 which `digests` gives for them."""
    files = {}
    for name, digest in digests.items():
        with suppress(FileNotFoundError):
            data = read_bytes(folder / _stored_name(UPath(name).name, digest))
            if hashlib.sha256(data).hexdigest() == digest:
                files[name] = data
    return files
