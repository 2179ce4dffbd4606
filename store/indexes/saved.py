"""The files of a saved index: the FAISS file, and the card that says what it was built from."""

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

__all__ = ["IndexCard", "IndexFolder", "shard_stamps"]

_CARD = "index.json"
# The entries of an fsspec listing that change when a file is rewritten, on a disk or in an object store.
_STAMP_KEYS = ("size", "mtime", "created", "ino", "ETag", "LastModified", "generation")
_BYTES_PER_READ = 1 << 24


@dataclass(frozen=True)
class IndexCard:
    """What an index was built from, and how it is tuned. The fields are the keys of `index.json`.

    A stamp is a checksum of files' sizes and times, which shows a change without the files being read.

    Attributes
    ----------
    vectors : int
        The number of vectors in the index.
    lists : int
        The number of inverted lists, which is 0 for an exact index.
    trained_at : int
        The number of vectors that there were when the index was built.
    digests : list of int
        For each shard, the checksum of its search vectors.
    stamps : list of int
        For each shard, the stamp of its files.
    target : float
        The recall@10 that the index is tuned for.
    nprobe : int
        The number of lists that a search reads.
    recall : float
        The recall@10 that was measured at that `nprobe`.
    unmeasured : int
        The number of vectors added since the recall was measured.
    file : str
        The name of the FAISS file.
    file_stamp, file_crc32 : int
        The stamp and the checksum of that file.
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


def _json_checksum(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True, default=str).encode())


def _file_stamps(folder: UPath) -> dict[str, int]:
    """Return the stamp of each file in a folder, by name."""
    folder.fs.invalidate_cache(folder.path)
    entries = folder.fs.ls(folder.path, detail=True) if folder.exists() else []
    stamps = {}
    for entry in entries:
        name = entry["name"].rpartition("/")[2]
        stamps[name] = _json_checksum([entry.get(key) for key in _STAMP_KEYS])
    return stamps


def shard_stamps(features: FeatureSet) -> list[int]:
    """Return a stamp for each shard, which changes whenever the shard's search vectors may have changed.

    This lists two folders, and reads no file.
    """
    record_stamps = _file_stamps(features.root / "records" / features.name)
    array_stamps = _file_stamps(features.shard_file(SEARCH, 0).parent)
    stamps = []
    for number, start in enumerate(range(0, features.rows, features.shard_rows)):
        stop = min(start + features.shard_rows, features.rows)
        record_stamp = record_stamps.get(f"{number:08d}.parquet")
        array_stamp = array_stamps.get(f"c.{number}.0")
        stamps.append(_json_checksum([stop, record_stamp, array_stamp]))
    return stamps


class IndexFolder:
    """The folder in which a feature set's index is kept."""

    def __init__(self, features: FeatureSet) -> None:
        self.path = features.root / "indexes" / features.name

    def read_card(self) -> IndexCard | None:
        """Return the saved card, or None if it is missing, damaged, or from another version."""
        try:
            saved = json.loads(read_bytes(self.path / _CARD))
            if saved["crc32"] != _json_checksum(saved["index"]):
                return None
            return IndexCard(**saved["index"])
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return None

    def is_untouched(self, card: IndexCard) -> bool:
        """Return whether the FAISS file has the size and times that it had when it was last verified."""
        return _file_stamps(self.path).get(card.file) == card.file_stamp

    def is_intact(self, card: IndexCard) -> bool:
        """Return whether the FAISS file exists and matches its checksum. This reads the whole file."""
        path = self.path / card.file
        if not path.is_file():
            return False
        crc = 0
        with path.open("rb") as file:
            while data := file.read(_BYTES_PER_READ):
                crc = zlib.crc32(data, crc)
        return crc == card.file_crc32

    def load(self, card: IndexCard, *, mapped: bool) -> Any:
        """Return the FAISS index. A memory-`mapped` one opens at once, but cannot be added to."""
        faiss = load_faiss()
        path = self.path / card.file
        if is_local(path):
            return faiss.read_index(path.path, faiss.IO_FLAG_MMAP_IFC if mapped else 0)
        return faiss.deserialize_index(np.frombuffer(read_bytes(path), np.uint8))

    def save(self, card: IndexCard, index: Any | None) -> IndexCard:
        """Write a new `index` if there is one, then write the card, and then delete the older files.

        Return the card as it was saved. The caller must hold the index's lock.
        """
        if index is not None:
            name = f"{uuid.uuid4().hex[:12]}.faiss"
            crc = _write_faiss_file(self.path / name, index)
            card = replace(card, file=name, file_crc32=crc)
        stamps = _file_stamps(self.path)
        card = replace(card, file_stamp=stamps[card.file])
        write_json(self.path / _CARD, {"index": asdict(card), "crc32": _json_checksum(asdict(card))})
        for name in stamps.keys() - {_CARD, card.file}:
            if name.endswith((".faiss", ".partial")):
                (self.path / name).unlink(missing_ok=True)
        return card


def _write_faiss_file(path: UPath, index: Any) -> int:
    """Write a FAISS index atomically, and return the file's CRC-32."""
    faiss = load_faiss()
    crc = 0
    failures: list[OSError] = []
    with atomic_write(path) as file:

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
    return crc
