"""Finding, creating and recognising a store."""

import os
import re
import uuid
from functools import cache
from typing import Any

from upath import UPath

from store.disk.files import is_local, locked, read_json, write_json
from store.messages.errors import UserError, list_names
from store.options.types import Location

__all__ = [
    "FORMAT_VERSION",
    "absolute_location",
    "as_path",
    "catalog_of",
    "check_name",
    "create_store",
    "locate_store",
    "read_manifest",
    "set_source",
]

FORMAT_VERSION = 1


def as_path(location: Location) -> UPath:
    """The one path type that all of a store's I/O goes through."""
    try:
        path = location if isinstance(location, UPath) else UPath(os.fspath(location))
        if is_local(path):
            return UPath(os.path.expanduser(path.path))
        # Others write there too, so no listing is remembered.
        path = UPath(str(path), **{**path.storage_options, "use_listings_cache": False})
        _reach(path.fs, path.path.lstrip("/").partition("/")[0])
    except (ValueError, ImportError) as error:
        raise UserError(
            f"Cannot open {location} ({error}). Give a folder, or a URL that fsspec can open."
        ) from error
    return path


def absolute_location(location: Location) -> str:
    """A path or URL that means the same from any folder."""
    text = str(location) if isinstance(location, UPath) else os.fspath(location)
    return text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text))


@cache
def _reach(fs: Any, bucket: str) -> None:
    """Say once, and plainly, that a server or its keys are wrong. Each protocol has errors of its own."""
    try:
        fs.info(f"{bucket}/store.json")
    except (FileNotFoundError, PermissionError):  # Keys may be good for only a part of the bucket.
        pass
    except Exception as error:
        raise UserError(
            f"Cannot reach the bucket {bucket} ({error}). Check the keys and the server's address, which for "
            "S3 are in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        ) from error


def locate_store(store: Location | None = None) -> UPath:
    """Find an existing store: the one given, else `SKYEMBED_STORE`, else the only `*.store` here."""
    root = as_path(store or os.environ.get("SKYEMBED_STORE") or _only_store_here())
    if not (root / "store.json").exists():
        raise UserError(f"There is no store at {root}. Check --store, or make one with `embed run`.")
    read_manifest(root)
    return root


def _only_store_here() -> str:
    found = sorted(path.parent.name for path in UPath().glob("*.store/store.json"))
    if not found:
        raise UserError(
            "There is no *.store in this folder. Name one with --store, "
            "or make one with `embed run --dataset FOLDER`."
        )
    if len(found) > 1:
        raise UserError(f"There are several stores here: {list_names(found)}. Choose one with --store.")
    return found[0]


def read_manifest(root: UPath) -> dict[str, Any]:
    """A store's format version, identity and source."""
    content = read_json(root / "store.json")
    if content.get("format") != "skyembed":
        raise UserError(f"{root} is not a skyembed store. Choose another with --store.")
    if content["version"] > FORMAT_VERSION:
        raise UserError(
            f"{root} has format version {content['version']}, and this skyembed reads up to "
            f"{FORMAT_VERSION}. Upgrade skyembed."
        )
    return content


def catalog_of(root: UPath) -> str | None:
    """The catalogue file that a store's objects or labels come from."""
    return read_manifest(root)["source"].get("catalog")


def create_store(root: UPath, source: dict[str, Any]) -> dict[str, Any]:
    """Make a store for `source` unless there is one already, and return its manifest."""
    if root.is_file():
        raise UserError(f"{root} is a file, and a store is a folder. Choose another --store.")
    names = {path.name for path in root.iterdir() if path.name[0] != "."} if root.exists() else set()
    if names - {"locks"} and not (root / "store.json").exists():
        raise UserError(f"{root} holds other files and is not a store. Choose a new folder with --store.")
    try:
        with locked(root, "tables"):
            if not (root / "store.json").exists():
                content = {"format": "skyembed", "version": FORMAT_VERSION, "uid": uuid.uuid4().hex}
                write_json(root / "store.json", {**content, "source": source})
    except FileNotFoundError as error:
        raise UserError(
            f"Cannot make {root} ({error}). Create its bucket, or choose another --store."
        ) from error
    return read_manifest(root)


def set_source(root: UPath, source: dict[str, Any]) -> None:
    """Record where a store's images are now, and how they are listed."""
    with locked(root, "tables"):
        content = read_manifest(root)
        if content["source"] != source:
            write_json(root / "store.json", {**content, "source": source})


def check_name(name: str, flag: str = "--name") -> str:
    """Refuse a name of a feature set or head that would not be one plain folder."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name) or name == "zarr.json":
        raise UserError(
            f'"{name}" cannot be a name. Give {flag} up to 100 letters, digits, dots, dashes or '
            "underscores, starting with a letter or digit."
        )
    return name
