"""Reading the cells of a Parquet file's image column, a row group at a time."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from cachetools import LRUCache, cached

from cluster.pulse import beat
from embedder.sources.cache import derived_file
from embedder.sources.storage import Root, open_file

__all__ = ["RowGroups", "open_parquet"]

# Hugging Face aims at row groups of up to 100 MB. A larger one is copied into the cache, in small batches.
MOST_GROUP_BYTES = 128_000_000

_ROWS_PER_BATCH = 64
_BUFFER_BYTES = 1 << 20
_BLOCKS_CACHED = 4  # A worker's two shards may each straddle a boundary between blocks.


@contextmanager
def open_parquet(path: Root, metadata: Any = None) -> Iterator[Any]:
    """Yield a `ParquetFile` that reads no more than it is asked for."""
    from pyarrow.parquet import ParquetFile

    with ExitStack() as stack:
        source = str(path) if isinstance(path, Path) else stack.enter_context(open_file(path))
        yield stack.enter_context(
            ParquetFile(source, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        )


class RowGroups:
    """The cells of one column in the files under `root`. Of a nested column, only the `leaves` are read."""

    def __init__(self, root: Root, leaves: list[str]) -> None:
        self._root = root
        self._leaves = leaves
        # The condition makes threads that want the same block wait for the one that is reading it.
        self._block = cached(LRUCache(_BLOCKS_CACHED), condition=threading.Condition())(self._read_block)
        self._metadata = cached(LRUCache(_BLOCKS_CACHED), condition=threading.Condition())(
            self._read_metadata
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without its caches."""
        return RowGroups, (self._root, self._leaves)

    def cell(self, file: str, group: int, row: int) -> Any:
        """Return Arrow's scalar for a `row`, which is counted from the start of its row `group`."""
        _, oversized = self._metadata(file)
        if group in oversized:
            batch, row = divmod(row, _ROWS_PER_BATCH)
            return self._block(file, group, batch)[row]
        return self._block(file, group, None)[row]

    def _read_metadata(self, file: str) -> tuple[Any, set[int]]:
        """Return a file's metadata, and the numbers of its row groups that are too large for memory."""
        with open_parquet(self._root / file) as parquet:
            metadata = parquet.metadata
        wanted = [
            index
            for index in range(metadata.num_columns)
            if metadata.schema.column(index).path in self._leaves
        ]
        sizes = (
            sum(metadata.row_group(group).column(index).total_uncompressed_size for index in wanted)
            for group in range(metadata.num_row_groups)
        )
        return metadata, {group for group, size in enumerate(sizes) if size > MOST_GROUP_BYTES}

    def _read_block(self, file: str, group: int, batch: int | None) -> Any:
        """Return the column of a whole row group, or of one `batch` of an oversized one."""
        import pyarrow

        if batch is None:
            with open_parquet(self._root / file, self._metadata(file)[0]) as parquet:
                return parquet.read_row_group(group, self._leaves, use_threads=False).column(0)
        copy = derived_file(self._root, file, repr((group, self._leaves)), partial(self._copy, file, group))
        with pyarrow.OSFile(str(copy)) as source:
            return pyarrow.ipc.open_file(source).get_batch(batch).column(0)

    def _copy(self, file: str, group: int, destination: IO[bytes]) -> None:
        """Write a row group as an Arrow file, of which any batch can be read by itself."""
        import pyarrow

        with open_parquet(self._root / file) as parquet, ExitStack() as stack:
            writer = None
            remaining = parquet.metadata.row_group(group).num_rows
            for batch in parquet.iter_batches(_ROWS_PER_BATCH, [group], self._leaves, use_threads=False):
                if len(batch) != min(remaining, _ROWS_PER_BATCH):
                    raise ValueError(f"{_ROWS_PER_BATCH} of its images do not fit in one batch")
                writer = writer or stack.enter_context(pyarrow.ipc.new_file(destination, batch.schema))
                writer.write_batch(batch)
                remaining -= len(batch)
                beat()
