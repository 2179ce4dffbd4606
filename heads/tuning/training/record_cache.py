"""A scratch file of numbered records, which several processes may fill and read."""

import zlib
from dataclasses import dataclass
from pathlib import Path

__all__ = ["RecordCache"]


@dataclass(frozen=True)
class RecordCache:
    """Holds the first `slots` records, of `width` bytes each. One that is unwritten or torn reads as None."""

    path: Path = Path()
    width: int = 0
    slots: int = 0

    @staticmethod
    def slots_in(budget: float, width: int) -> int:
        """How many records fit in so many bytes."""
        return max(int(budget // (width + 4)), 0)

    def get(self, slot: int) -> bytes | None:
        """A record, if it is there."""
        if slot >= self.slots or not self.path.exists():
            return None
        with self.path.open("rb") as file:
            file.seek(slot * (self.width + 4))
            record = file.read(self.width)
            return record if file.read(4) == _seal(record) else None

    def put(self, slot: int, record: bytes) -> None:
        """Keep a record, if it has a slot."""
        if slot < self.slots:
            self.path.touch()
            with self.path.open("r+b") as file:
                file.seek(slot * (self.width + 4))
                file.write(record + _seal(record))


def _seal(record: bytes) -> bytes:
    return zlib.crc32(record, 1).to_bytes(4)
