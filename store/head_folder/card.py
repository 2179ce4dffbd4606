"""A head's folder: files named after their content, and a card that publishes them in one step."""

import hashlib
import json
from contextlib import suppress
from typing import Any

from upath import UPath

from store.disk.files import read_bytes, read_json, write_bytes, write_json
from store.disk.layout import FORMAT_VERSION
from store.messages.errors import DamageError, UserError

__all__ = ["CARD", "read_head_files", "write_head_files"]

CARD = "card.json"


def _stored_name(name: str, digest: str) -> str:
    stem, _, extension = name.partition(".")
    return f"{stem}-{digest[:12]}.{extension}"


def _checksum(card: dict[str, Any]) -> str:
    content = {key: value for key, value in card.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_head_files(folder: UPath, card: dict[str, Any], files: dict[str, bytes]) -> None:
    """Publish files under a card. Until the card is replaced, what the folder held stays whole."""
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    for name, data in files.items():
        write_bytes(folder / _stored_name(name, digests[name]), data)
    card = {**card, "version": FORMAT_VERSION, "files": digests}
    write_json(folder / CARD, {**card, "checksum": _checksum(card)})
    for name, digest in digests.items():
        for path in folder.glob(_stored_name(name, "?" * 12)):
            if path.name != _stored_name(name, digest):
                path.unlink(missing_ok=True)


def read_head_files(folder: UPath) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A card and its checked files."""
    card = read_json(folder / CARD)
    while True:
        if not {"version", "files"} <= card.keys():
            raise DamageError(f"{folder / CARD} is not a head's card. Fit the head again.")
        if card["version"] > FORMAT_VERSION:
            raise UserError(f"The head in {folder} was saved by a newer skyembed. Upgrade skyembed.")
        if card.get("checksum") != _checksum(card):
            raise DamageError(f"The head in {folder} is damaged ({CARD} has been changed). Fit it again.")
        files = {}
        for name, digest in card["files"].items():
            with suppress(FileNotFoundError):
                data = read_bytes(folder / _stored_name(UPath(name).name, digest))
                if hashlib.sha256(data).hexdigest() == digest:
                    files[name] = data
        if len(files) == len(card["files"]):
            return card, files
        # The head may have been fitted again since its card was read.
        card, before = read_json(folder / CARD), card
        if card == before:
            name = min(card["files"].keys() - files.keys())
            raise DamageError(
                f"The head in {folder} is damaged ({name} is missing or changed). Fit it again."
            )
