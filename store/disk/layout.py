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
    "STORE_PARTS",
    "absolute_location",
    "as_path",
    "catalog_of",
    "check_name",
    "create_store",
    "is_store",
    "locate_store",
    "read_manifest",
    "set_source",
]

FORMAT_VERSION = 1

STORE_PARTS = {
    "store.json": "objects",
    "imports.json": "objects",
    "columns.json": "objects",
    "objects": "objects",
    "amendments": "objects",
    "catalogs": "objects",
    "labels": "labels",
    "classes.json": "labels",
    "marks": "labels",
    "splits": "labels",
    "features.zarr": "features",
    "records": "features",
    "thumbnails": "features",
    "pictures": "objects",
    "trained_on": "features",
    "adaptations": "features",
    "indexes": "indexes",
    "heads": "heads",
    "sweeps": "training",
    "training": "training",
    "clusters.parquet": "other",
    "selections": "other",
    "running": "other",
    "locks": "other",
}
"""Each file and folder at the top of a store, and the heading under which `store info` counts its size."""


def as_path(location: Location) -> UPath:
    """Return a path or URL as a `UPath`, the type through which all of a store's files are reached."""
    try:
        path = location if isinstance(location, UPath) else UPath(os.fspath(location))
        if is_local(path):
            return UPath(os.path.expanduser(path.path))
        # Other processes write there too, so directory listings must not be cached.
        path = UPath(str(path), **{**path.storage_options, "use_listings_cache": False})
        if path.protocol != "hf":  # The Hugging Face Hub has no buckets.
            _reach(path.fs, path.path.lstrip("/").partition("/")[0])
    except (ValueError, ImportError) as error:
        raise UserError(
            f"Cannot open {location} ({error}). Give a folder, or a URL that fsspec can open."
        ) from error
    return path


def absolute_location(location: Location) -> str:
    """Return a path or URL in a form that does not depend on the working folder."""
    text = str(location) if isinstance(location, UPath) else os.fspath(location)
    return text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text))


@cache
def _reach(fs: Any, bucket: str) -> None:
    """Check that a bucket can be reached, so that a wrong address or key gives a plain error at once."""
    try:
        fs.info(f"{bucket}/store.json")
    except (FileNotFoundError, PermissionError):  # Keys may be good for only a part of the bucket.
        pass
    except Exception as error:  # Each protocol has its own error classes.
        raise UserError(
            f"Cannot reach the bucket {bucket} ({error}). Check the keys and the server's address, which for "
            "S3 are in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        ) from error


def locate_store(store: Location | None = None) -> UPath:
    """Return an existing store's folder: `store`, else `SKYEMBED_STORE`, else the only `*.store` here."""
    root = as_path(store or os.environ.get("SKYEMBED_STORE") or _only_store_here())
    if not is_store(root):
        raise UserError(f"There is no store at {root}. Check --store, or make one with `embed run`.")
    read_manifest(root)  # This refuses a format that cannot be read.
    return root


def is_store(root: UPath) -> bool:
    """Return whether a folder has a store's manifest."""
    return (root / "store.json").exists()


def _only_store_here() -> str:
    """Return the name of the store in the working folder, which must hold exactly one."""
    names = sorted(path.parent.name for path in UPath().glob("*.store/store.json"))
    if not names:
        raise UserError(
            "There is no *.store in this folder. Name one with --store, "
            "or make one with `embed run --dataset FOLDER`."
        )
    if len(names) > 1:
        raise UserError(f"There are several stores here: {list_names(names)}. Choose one with --store.")
    return names[0]


def read_manifest(root: UPath) -> dict[str, Any]:
    """Return the content of `store.json`: the store's format version, its uid and its source."""
    manifest = read_json(root / "store.json")
    if manifest.get("format") != "skyembed":
        raise UserError(f"{root} is not a skyembed store. Choose another with --store.")
    if manifest["version"] > FORMAT_VERSION:
        raise UserError(
            f"{root} has format version {manifest['version']}, and this skyembed reads up to "
            f"{FORMAT_VERSION}. Upgrade skyembed."
        )
    return manifest


def catalog_of(root: UPath) -> str | None:
    """Return the catalogue file that a store's objects or labels come from, if there is one."""
    return read_manifest(root)["source"].get("catalog")


def create_store(root: UPath, source: dict[str, Any]) -> dict[str, Any]:
    """Make a store for `source` unless there is one already, and return its manifest."""
    if root.is_file():
        raise UserError(f"{root} is a file, and a store is a folder. Choose another --store.")
    entries = root.iterdir() if root.exists() else []
    visible_names = {path.name for path in entries if not path.name.startswith(".")}
    if visible_names - {"locks"} and not is_store(root):
        raise UserError(f"{root} holds other files and is not a store. Choose a new folder with --store.")
    try:
        with locked(root, "tables"):
            if not is_store(root):
                manifest = {"format": "skyembed", "version": FORMAT_VERSION, "uid": uuid.uuid4().hex}
                write_json(root / "store.json", {**manifest, "source": source})
    except FileNotFoundError as error:
        raise UserError(
            f"Cannot make {root} ({error}). Create its bucket, or choose another --store."
        ) from error
    return read_manifest(root)


def set_source(root: UPath, source: dict[str, Any]) -> None:
    """Record where a store's images are now, and how they are listed."""
    with locked(root, "tables"):
        manifest = read_manifest(root)
        if manifest["source"] != source:
            write_json(root / "store.json", {**manifest, "source": source})


def check_name(name: str, flag: str = "--name") -> str:
    """Return the name of a feature set, head or question, after checking that it can name a folder."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name) or name == "zarr.json":
        raise UserError(
            f'"{name}" cannot be a name. Give {flag} up to 100 letters, digits, dots, dashes or '
            "underscores, starting with a letter or digit."
        )
    return name
