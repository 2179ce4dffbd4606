"""The folder in which downloads, cutouts and whatever is worked out from a dataset's files are kept."""

import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO, cast

from upath import UPath

from embedder.sources.storage import Root, file_states
from store.disk.files import atomic_write, file_lock, write_bytes
from store.messages.errors import UserError

__all__ = ["cache_folder", "cache_identity_file", "derived_file", "digest_of", "make_cache_folder"]


def cache_folder() -> Path:
    """Return the cache's folder: `SKYEMBED_CACHE`, or else one in the system's cache folder."""
    import pooch

    return Path(os.environ.get("SKYEMBED_CACHE") or pooch.os_cache("skyembed")).expanduser().absolute()


def make_cache_folder(folder: Path) -> None:
    """Make a folder of the cache, and refuse one that cannot be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder} ({error.strerror}). Set SKYEMBED_CACHE to another folder."
        ) from error


def cache_identity_file() -> Path:
    """Return a file whose text tells this cache from any other at the same path on another machine."""
    path = cache_folder() / "identity"
    if not path.exists():
        make_cache_folder(path.parent)
        write_bytes(UPath(path), uuid.uuid4().hex[:8].encode())
    return path


def digest_of(*parts: object) -> str:
    """Return a hash of some text and numbers, which is safe as the name of a file."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def derived_file(root: Root, name: str, purpose: str, write: Callable[[IO[bytes]], None]) -> Path:
    """Return a file of the cache that `write` makes from the dataset's file `name`.

    It is made once for each `purpose`, and again whenever the dataset's file has changed.
    """
    state = file_states(root, [name]).get(name)
    if state is None:
        raise FileNotFoundError(f"there is no file {name}")
    folder = cache_folder() / "derived" / digest_of(str(root / name), purpose)
    path = folder / f"{digest_of(*state)}.data"
    if not path.exists():
        make_cache_folder(folder)
        with file_lock(folder / "lock"):
            if not path.exists():
                for outdated in (*folder.glob("*.data"), *folder.glob(".*.partial")):
                    outdated.unlink()
                with atomic_write(UPath(path)) as file:
                    write(cast(IO[bytes], file))
    return path
