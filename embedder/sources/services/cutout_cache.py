"""The files in which each cutout is kept as its service sent it, so that it is asked for only once."""

import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

from upath import UPath

from embedder.sources.cache import cache_folder, digest_of, make_cache_folder
from embedder.sources.services.service import Cutout, NotCovered
from store.disk.files import write_bytes
from store.options.lengths import Length

__all__ = ["CutoutCache", "reason_as_files", "share_with_mirror"]

_REASON = "not-covered.txt"
_NO_DATA = "no-data"
_MIRRORS = "mirrors.json"
_LAST_GOOD = "last-good.json"


class CutoutCache:
    """The cutouts in some `bands` of the `dataset`, as sent by its usual service or by `service_url`.

    Each cutout is a zip file without compression, which gives every FITS file in it a checksum.
    Answers without a usable image are in a folder of their own, which a user may delete to ask again.
    """

    def __init__(self, dataset: str, service_url: str | None, bands: tuple[str, ...]) -> None:
        self.folder = _folder_of(dataset, service_url)
        self._bands = bands
        sources = [self.folder, *map(self.folder.with_name, _mirrors_of(self.folder))]
        self._searched = [*sources, self.folder / _NO_DATA]
        self._has_noted_good = False

    def __contains__(self, cutout: Cutout) -> bool:
        return any((folder / self._name(cutout)).exists() for folder in self._searched)

    def load(self, cutout: Cutout) -> dict[str, bytes] | None:
        """Return a cutout's files, or None if they are absent or damaged. It may raise `NotCovered`."""
        name = self._name(cutout)
        for folder in self._searched:
            try:
                content = (folder / name).read_bytes()
            except (FileNotFoundError, NotADirectoryError):
                continue
            files = _unpacked(content, name)
            if files and _REASON in files:
                raise NotCovered(files[_REASON].decode())
            if files:
                return files
        return None

    def save(self, cutout: Cutout, files: dict[str, bytes]) -> None:
        """Keep a cutout's files, and note the first of a run as one that the service is known to give."""
        name = self._name(cutout)
        self._write(name, _packed(files, name))
        if not self._has_noted_good:
            self._has_noted_good = True
            sides = [(side.value, side.angular) for side in cutout.sides]
            self._write(self._last_good_name, json.dumps([cutout.ra, cutout.dec, sides]).encode())

    def save_no_data(self, cutout: Cutout, files: dict[str, bytes]) -> None:
        """Keep an answer that shows that the survey lacks data: a blank image, or `reason_as_files`."""
        name = self._name(cutout)
        self._write(f"{_NO_DATA}/{name}", _packed(files, name))

    def forget_no_data(self, cutout: Cutout) -> None:
        """Delete what `save_no_data` has kept."""
        (self.folder / _NO_DATA / self._name(cutout)).unlink(missing_ok=True)

    def last_good(self) -> Cutout | None:
        """Return a cutout that the service has given before, if there is one."""
        with suppress(FileNotFoundError, ValueError, TypeError):
            ra, dec, sides = json.loads((self.folder / self._last_good_name).read_bytes())
            return Cutout(ra, dec, tuple(Length(*side) for side in sides))
        return None

    @property
    def _last_good_name(self) -> str:
        return f"{digest_of(self._bands)}-{_LAST_GOOD}"

    def _name(self, cutout: Cutout) -> str:
        sides = [(float(side.value), side.angular) for side in cutout.sides]
        digest = digest_of(float(cutout.ra), float(cutout.dec), sides, self._bands)
        return f"{digest[:3]}/{digest}.zip"

    def _write(self, name: str, content: bytes) -> None:
        make_cache_folder((self.folder / name).parent)
        write_bytes(UPath(self.folder / name), content)


def reason_as_files(answer: NotCovered) -> dict[str, bytes]:
    """Return the files from which `CutoutCache.load` raises the same `answer` again."""
    return {_REASON: str(answer).encode()}


def share_with_mirror(dataset: str, earlier_url: str | None, url: str | None) -> None:
    """Let the cutouts that came from a store's `earlier_url` serve for its new `url` too."""
    earlier = _folder_of(dataset, earlier_url)
    folder = _folder_of(dataset, url)
    names = {earlier.name, *_mirrors_of(earlier), *_mirrors_of(folder)} - {folder.name}
    make_cache_folder(folder)
    write_bytes(UPath(folder / _MIRRORS), json.dumps(sorted(names)).encode())


def _folder_of(dataset: str, service_url: str | None) -> Path:
    kind = dataset.partition(":")[0]
    return cache_folder() / "cutouts" / f"{kind}-{digest_of(dataset, service_url)}"


def _mirrors_of(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return json.loads((folder / _MIRRORS).read_bytes())
    return []


def _comment(name: str, count: int) -> bytes:
    """Return the comment of a zip file, which shows that it is the right one and that no member is lost."""
    return f"{name} {count}".encode()


def _packed(files: dict[str, bytes], name: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = _comment(name, len(files))
        for member, content in files.items():
            archive.writestr(member, content)
    return buffer.getvalue()


def _unpacked(content: bytes, name: str) -> dict[str, bytes] | None:
    """Return the members of the zip file that was saved as `name`, or None if it is damaged."""
    # Damage to a header can look like another version, compression or encoding, each with its own error.
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = {member: archive.read(member) for member in archive.namelist()}
        return files if archive.comment == _comment(name, len(files)) else None
    return None
