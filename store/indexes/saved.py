"""An index's files, and the card that says what it was built from."""

import json
import uuid
import zlib
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from upath import UPath

from store.disk.files import atomic_write, is_local, read_bytes, write_json
from store.features.search_vector import SEARCH
from store.features.stored import FeatureSet
from store.indexes.exact import load_faiss

__all__ = ["Card", "IndexFolder", "shard_stamps"]

_CARD = "index.json"
_SIGNS_OF_CHANGE = ("size", "mtime", "created", "ino", "ETag", "LastModified", "generation")


@dataclass(frozen=True)
class Card:
    """`lists` is zero for an exact index. `unmeasured` counts the vectors added since `recall` was measured.

    For each shard, `digests` has a checksum of its vectors, and `stamps` one of its files' sizes and times.
    """

    vectors: int
    lists: int
    trained_at: int
    digests: list[int]
    stamps: list[int]
    target: float
    nprobe: int = 1
    recall: float = 1.0
    unmeasured: int = 0
    file: str = ""
    file_stamp: int = 0
    file_crc32: int = 0


def _crc(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True, default=str).encode())


def _stamps_in(folder: UPath) -> dict[str, int]:
    folder.fs.invalidate_cache(folder.path)
    listed = folder.fs.ls(folder.path, detail=True) if folder.exists() else []
    return {
        entry["name"].rpartition("/")[2]: _crc([entry.get(sign) for sign in _SIGNS_OF_CHANGE])
        for entry in listed
    }


def shard_stamps(features: FeatureSet) -> list[int]:
    """From two listings, with no file read. A stamp changes whenever its shard's search vectors may have."""
    records = _stamps_in(features.root / "records" / features.name)
    arrays = _stamps_in(features.shard_file(SEARCH, 0).parent)
    return [
        _crc(
            [
                min(start + features.shard_rows, features.rows),
                records.get(f"{n:08d}.parquet"),
                arrays.get(f"c.{n}.0"),
            ]
        )
        for n, start in enumerate(range(0, features.rows, features.shard_rows))
    ]


class IndexFolder:
    """Where a feature set's index is kept."""

    def __init__(self, features: FeatureSet) -> None:
        self.path = features.root / "indexes" / features.name

    def card(self) -> Card | None:
        """None if it is missing, damaged, or of another version."""
        try:
            saved = json.loads(read_bytes(self.path / _CARD))
            return Card(**saved["index"]) if saved["crc32"] == _crc(saved["index"]) else None
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return None

    def is_untouched(self, card: Card) -> bool:
        """Whether the index file has the size and times that it had when it was last checked."""
        return _stamps_in(self.path).get(card.file) == card.file_stamp

    def is_sound(self, card: Card) -> bool:
        """Whether the index file has its checksum."""
        if not (self.path / card.file).is_file():
            return False
        crc = 0
        with (self.path / card.file).open("rb") as file:
            while data := file.read(1 << 24):
                crc = zlib.crc32(data, crc)
        return crc == card.file_crc32

    def load(self, card: Card, *, mapped: bool) -> Any:
        """A `mapped` index opens at once, and cannot be added to."""
        faiss, path = load_faiss(), self.path / card.file
        if is_local(path):
            return faiss.read_index(path.path, faiss.IO_FLAG_MMAP_IFC if mapped else 0)
        return faiss.deserialize_index(np.frombuffer(read_bytes(path), np.uint8))

    def publish(self, card: Card, index: Any | None) -> Card:
        """Write a new `index`, if there is one, and then the card. Hold the index's lock."""
        if index is not None:
            faiss, name, crc = load_faiss(), f"{uuid.uuid4().hex[:12]}.faiss", 0
            failures: list[OSError] = []
            with atomic_write(self.path / name) as file:

                def write(data: bytes) -> int:
                    nonlocal crc
                    crc = zlib.crc32(data, crc)
                    try:
                        file.write(data)
                    except OSError as error:  # FAISS would hide the cause, such as a full disk.
                        failures.append(error)
                    return len(data)

                faiss.write_index(index, faiss.PyCallbackIOWriter(write))
                if failures:
                    raise failures[0]
            card = replace(card, file=name, file_crc32=crc)
        present = _stamps_in(self.path)
        card = replace(card, file_stamp=present[card.file])
        write_json(self.path / _CARD, {"index": asdict(card), "crc32": _crc(asdict(card))})
        for name in present.keys() - {_CARD, card.file}:
            if name.endswith((".faiss", ".partial")):
                (self.path / name).unlink(missing_ok=True)
        return card
