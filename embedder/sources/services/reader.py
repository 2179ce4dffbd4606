"""Reading cutouts from the cache or else from their service, and telling a bad position from an outage."""

import threading
import time
from typing import Any

import polars as pl

from embedder.images.pixels import BadImage, Pixels
from embedder.sources.cutout_sizes import CutoutSizes, place_stamps
from embedder.sources.services.client import RESUME_ADVICE, NoAnswer, ServerError, Unavailable
from embedder.sources.services.cutout_cache import CutoutCache
from embedder.sources.services.service import Cutout, NotCovered, Service, check_covered
from store.messages.errors import OutageError, UserError

__all__ = ["ServiceReader"]

# A service that has never given a cutout is given up after failing for this many positions.
_MOST_FAILURES_AT_FIRST = 10
# For this long after an outage is found, nothing is asked. The threads that were waiting then end at once.
_SECONDS_AFTER_OUTAGE = 30


class ServiceReader:
    """Reads the cutout of the given `sizes` about each object's position, for the dataset called `name`."""

    is_remote = True

    def __init__(self, name: str, service: Service, cache: CutoutCache, sizes: CutoutSizes) -> None:
        self.name = name
        self.service = service
        self.cache = cache
        self._sizes = sizes
        self.columns = ("ra", "dec", *sizes.columns)
        self._checking = threading.Lock()
        self._failures_at_first = 0
        self._outage: tuple[float, Exception] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the reader without its lock."""
        return ServiceReader, (self.name, self.service, self.cache, self._sizes)

    def stamps(self, objects: pl.DataFrame) -> pl.DataFrame:
        """Return stamps that change only with a position or a size, since a data release is fixed."""
        constant = pl.lit(0, pl.Int64)
        return place_stamps(objects, self.columns).to_frame().select("place", size=constant, mtime=constant)

    def cutout_at(self, location: dict[str, Any]) -> Cutout:
        """Return the square on the sky that an object's row stands for."""
        return Cutout(location["ra"], location["dec"], self._sizes.sides(location))

    def read(self, location: dict[str, Any]) -> Pixels:
        cutout = self.cutout_at(location)
        return check_covered(self.service.decode(self.files_of(cutout), cutout))

    def files_of(self, cutout: Cutout) -> dict[str, bytes]:
        """Return a cutout's files, which are fetched and cached if the cache lacks them."""
        if files := self.cache.load(cutout):
            return files
        with self.service.politeness.connection():
            # Another object or worker may have had the same position meanwhile.
            return self.cache.load(cutout) or self._fetch(cutout)

    def _fetch(self, cutout: Cutout) -> dict[str, bytes]:
        self._raise_recent_outage()
        try:
            files = self.service.fetch(cutout)
        except NotCovered as answer:
            self.cache.save_not_covered(cutout, str(answer))
            raise
        except NoAnswer as failure:
            self._check_service_works(failure)
            raise
        except (OutageError, UserError) as error:
            self._outage = time.monotonic(), error
            raise
        self.cache.save(cutout, files)
        return files

    def _raise_recent_outage(self) -> None:
        if self._outage and time.monotonic() - self._outage[0] < _SECONDS_AFTER_OUTAGE:
            raise type(self._outage[1])(*self._outage[1].args)

    def _check_service_works(self, failure: NoAnswer) -> None:
        """Stop the run, unless the `failure` is only that of one position.

        It is, if the service still gives a cutout that it has given before.
        """
        with self._checking:
            self._raise_recent_outage()
            known = self.cache.last_good()
            if known is None:
                self._failures_at_first += 1
                works = (
                    not isinstance(failure, Unavailable) and self._failures_at_first < _MOST_FAILURES_AT_FIRST
                )
            else:
                works = self._gives(known)
            if works:
                return
            if known or isinstance(failure, Unavailable | ServerError):
                error: Exception = OutageError(f"{self.name} is not available: {failure}. {RESUME_ADVICE}")
            else:
                error = UserError(
                    f"{self.name} gave none of the first {_MOST_FAILURES_AT_FIRST} cutouts: {failure}. "
                    "Check its name, and any --service-url."
                )
            self._outage = time.monotonic(), error
            raise error

    def _gives(self, cutout: Cutout) -> bool:
        try:
            self.service.fetch(cutout)
        except BadImage:
            return False
        return True
