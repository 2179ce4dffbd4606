"""Reading cutouts from the cache or else from their service, and telling a bad position from an outage."""

import threading
import time
from typing import Any, NoReturn

import polars as pl

from embedder.images.pixels import BadImage, Pixels
from embedder.sources.cutout_sizes import CutoutSizes, place_stamps
from embedder.sources.services.client import RESUME_ADVICE, NoAnswer, ServerError, Unavailable
from embedder.sources.services.cutout_cache import CutoutCache, reason_as_files
from embedder.sources.services.service import Cutout, NotCovered, Service, check_covered
from store.messages.errors import OutageError, UserError

__all__ = ["ServiceReader"]

# A service that has never given a cutout is given up after failing for this many positions.
_MOST_FAILURES_AT_FIRST = 10
# For this long after an outage is found, nothing is asked. The threads that were waiting then end at once.
_SECONDS_AFTER_OUTAGE = 30
# A service that has lost its disks may say that it has no data. So it is checked after so many
# such answers in a row.
_MOST_WITHOUT_DATA = 10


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
        # The answers without data since the service was last seen to work.
        self._doubtful: dict[Cutout, dict[str, bytes]] = {}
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
        return self.files_and_pixels(self.cutout_at(location))[1]

    def files_and_pixels(self, cutout: Cutout) -> tuple[dict[str, bytes], Pixels]:
        """Return a cutout's files and its pixels. They are fetched and cached if the cache lacks them."""
        files = self.cache.load(cutout)
        if not files:
            # A reply is judged before its connection is given up, so that an outage is seen while it lasts.
            with self.service.politeness.connection():
                # Another object or worker may have had the same position meanwhile.
                files = self.cache.load(cutout)
                if not files:
                    return self._fetch(cutout)
        return files, self._pixels(files, cutout)

    def _pixels(self, files: dict[str, bytes], cutout: Cutout) -> Pixels:
        return check_covered(self.service.decode(files, cutout))

    def _fetch(self, cutout: Cutout) -> tuple[dict[str, bytes], Pixels]:
        """Fetch and cache a usable cutout. Answers without data are cached too, but no error is."""
        self._raise_recent_outage()
        earlier = list(self._doubtful)  # A good cutout vouches only for answers from before its request.
        files = None
        try:
            files = self.service.fetch(cutout)
            pixels = self._pixels(files, cutout)
        except NoAnswer as failure:
            self._check_service_works(failure)
            raise
        except BadImage as answer:
            if isinstance(answer, NotCovered):
                files = reason_as_files(answer)
            if files is not None:
                self._note_no_data(cutout, files)
            raise
        except (OutageError, UserError) as error:
            self._outage = time.monotonic(), error
            raise
        self.cache.save(cutout, files)
        with self._checking:
            self._trust(earlier)
        return files, pixels

    def _note_no_data(self, cutout: Cutout, files: dict[str, bytes]) -> None:
        """Cache an answer without data, and stop the run if the service now gives no others.

        Such answers are not cached before the service has given any cutout at all.
        """
        with self._checking:
            self._raise_recent_outage()
            self._doubtful[cutout] = files
            known = self.cache.last_good()
            if known is None:
                return
            self.cache.save_no_data(cutout, files)
            if len(self._doubtful) < _MOST_WITHOUT_DATA:
                return
            if not self._gives(known):
                self._stop(
                    OutageError(f"{self.name} now has no data even where it had some. {RESUME_ADVICE}")
                )
            self._trust(list(self._doubtful))

    def _trust(self, cutouts: list[Cutout]) -> None:
        """Take the doubtful answers for some `cutouts` as true, and cache any that are not cached yet."""
        for cutout in cutouts:
            files = self._doubtful.pop(cutout, None)
            if files is not None and cutout not in self.cache:
                self.cache.save_no_data(cutout, files)

    def _stop(self, error: Exception) -> NoReturn:
        """Raise an error here and in the threads that follow, and forget the doubtful answers."""
        for cutout in self._doubtful:
            self.cache.forget_no_data(cutout)
        self._doubtful.clear()
        self._outage = time.monotonic(), error
        raise error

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
            self._stop(error)

    def _gives(self, cutout: Cutout) -> bool:
        try:
            self._pixels(self.service.fetch(cutout), cutout)
        except BadImage:
            return False
        return True
