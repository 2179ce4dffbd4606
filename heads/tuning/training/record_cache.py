"""A cache file of numbered records of one size, which several processes may fill and read."""

import zlib
from dataclasses import dataclass
from pathlib import Path

__all__ = ["RecordCache"]

_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class RecordCache:
    """A file in which each record has a fixed slot, and is followed by its checksum.

    A record that was never written, or only in part, fails its checksum and reads as missing. The default
    cache has no slots, and so holds nothing.

    Attributes
    ----------
    path : Path
        The file, which is created by the first write.
    record_bytes : int
        The size of every record.
    slots : int
        The number of records that the file may hold. Records with higher numbers are not cached.
    """

    path: Path = Path()
    record_bytes: int = 0
    slots: int = 0

    @staticmethod
    def slots_in(budget: float, record_bytes: int) -> int:
        """Return the number of records that fit in `budget` bytes, with their checksums."""
        return max(int(budget // (record_bytes + _CHECKSUM_BYTES)), 0)

    @property
    def file_bytes(self) -> int:
        """The size of the file when every slot is filled."""
        return self._offset(self.slots)

    def get(self, slot: int) -> bytes | None:
        """Return the record in a slot, or None if it is not cached."""
        if slot >= self.slots or not self.path.exists():
            return None
        with self.path.open("rb") as file:
            file.seek(self._offset(slot))
            record = file.read(self.record_bytes)
            return record if file.read(_CHECKSUM_BYTES) == _checksum(record) else None

    def put(self, slot: int, record: bytes) -> None:
        """Write a record, unless its slot lies beyond the end of the cache."""
        if slot < self.slots:
            self.path.touch()
            with self.path.open("r+b") as file:
                file.seek(self._offset(slot))
                file.write(record + _checksum(record))

    def _offset(self, slot: int) -> int:
        return slot * (self.record_bytes + _CHECKSUM_BYTES)


def _checksum(record: bytes) -> bytes:
    return zlib.crc32(record, 1).to_bytes(_CHECKSUM_BYTES)
