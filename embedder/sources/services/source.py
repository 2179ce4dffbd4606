"""Making a kind of dataset of a cutout service."""

from collections.abc import Callable
from urllib.parse import urlsplit

from embedder.sources.base import Source, SourceKind
from embedder.sources.options import SourceOptions
from embedder.sources.positions import list_positions
from embedder.sources.services.cutout_cache import CutoutCache
from embedder.sources.services.reader import ServiceReader
from embedder.sources.services.service import Service
from store.messages.errors import UserError

__all__ = ["base_url", "service_kind"]


def service_kind(
    prefix: str,
    spelling_of: Callable[[str], str],
    service_of: Callable[[str, SourceOptions], Service],
    *,
    needs_angle: bool = False,
) -> SourceKind:
    """Return the kind of dataset whose names are `prefix:SURVEY`, or only `prefix`.

    Parameters
    ----------
    prefix : str
        The name of the service.
    spelling_of : callable
        Checks what the user typed after the colon, and returns it in its standard spelling.
    service_of : callable
        Takes that text and the source options, and returns the service. It must not ask the service anything.
    needs_angle : bool, default False
        Whether the service has no pixel scale in which to count a cutout's side.
    """

    def name_of(text: str) -> str | None:
        start, _, survey = text.strip().partition(":")
        if start.lower() != prefix:
            return None
        return f"{prefix}:{spelling_of(survey.strip())}".removesuffix(":")

    def open_service(name: str, options: SourceOptions) -> Source | None:
        start, _, survey = name.partition(":")
        if start != prefix:
            return None
        objects, catalog, sizes = list_positions(name, options)
        lengths = (sizes.rule and sizes.rule.length, sizes.minimum)
        if needs_angle and not all(length.angular for length in lengths if length):
            raise UserError(f"{name} has no fixed size of pixel. Give an angle, as in --cutout 30arcsec.")
        service = service_of(survey, options)
        reader = ServiceReader(name, service, CutoutCache(name, options["service_url"], service.bands), sizes)
        notes = [catalog.note, f"Cutouts are kept in {reader.cache.folder}"]
        return Source(name, objects, reader, notes=notes, catalog=catalog, may_be_mixed=not service.bands)

    return SourceKind(open_service, name_of, covers_the_sky=True)


def base_url(usual: str, options: SourceOptions, *endpoints: str) -> str:
    """Return the address under which a service's `endpoints` lie: the `usual` one, or that of a mirror.

    A mirror may be given as its host alone, as its base, or as one of the endpoints.
    """
    mirror = options["service_url"]
    if mirror is None:
        return usual
    if not urlsplit(mirror).path:
        return mirror + urlsplit(usual).path
    folder, _, last = mirror.rpartition("/")
    return folder if last in endpoints else mirror
