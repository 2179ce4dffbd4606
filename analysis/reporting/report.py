"""`report`: one self-contained HTML page on a store and a head."""

import html
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import jinja2
import matplotlib
from upath import UPath

from analysis.diagnostics.examined_head import ExaminedHead, latest_first, shown_features
from analysis.reporting import measured, of_head, of_store, plots
from analysis.reporting.blocks import Section, data_url
from embedder.sources.dataset import Dataset
from embedder.sources.stored import stored_dataset
from heads.predictors.classifier import Classifier
from heads.saved.provenance import command_line
from store.disk.files import write_bytes
from store.disk.layout import as_path, locate_store
from store.features.stored import FeatureSet
from store.head_folder.folder import head_path, read_card
from store.messages.errors import UserError, check_choice
from store.messages.log import log
from store.operations.health import summarise
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["ReportResult", "report"]

_SLOW = ("layers", "map", "novelty", "duplicates", "pictures")
_HEADLINES = {
    "accuracy": "accuracy",
    "auc": "AUC",
    "ece": "calibration error",
    "r2": "R²",
    "rmse": "RMS error",
}


@dataclass(frozen=True)
class ReportResult:
    """The files that were written, and the `head` that they are about. It serves as the page's path."""

    out: str
    figures: list[str]
    head: str | None

    def __fspath__(self) -> str:
        return self.out

    def _repr_html_(self) -> str:
        page = html.escape(as_path(self.out).read_text("utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 700px; border: 0"></iframe>'


def report(
    head: Location | None = None,
    *,
    out: Location = "report.html",
    figures: str = "png",
    ood_store: Location | None = None,
    skip: str | Sequence[str] | None = None,
    store: Location | None = None,
    features: str | None = None,
) -> ReportResult:
    """Write the page, about `head` or else the store's latest, if it has any.

    `figures` is png, pdf or none: the format of the copies in a folder beside it. `skip` names slow parts to
    leave out: layers, map, novelty, duplicates or pictures.
    """
    check_choice("--figures", figures := figures.lower(), ("png", "pdf", "none"))
    for name in (skipped := [name.lower() for name in split_commas(skip) or ()]):
        check_choice("--skip", name, _SLOW)
    if (path := as_path(out)).suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"Cannot write a report to {out}. Give --out a file name ending in .html.")
    head = head or next((own["name"] for own in latest_first(locate_store(store))), None)
    subject = None if head is None else ExaminedHead.open(head, store)
    if ood_store is not None and subject is None:
        raise UserError("--ood-store needs a head. Fit one with `heads fit probe`.")
    root = subject.root if subject else locate_store(store)
    shown, info = shown_features(root, features, subject), summarise(root)
    shown.check_coverage(info["features"][shown.name]["done"], info["objects"])
    again = {
        "store": root,
        "features": shown.name,
        "ood_store": ood_store and locate_store(ood_store),
        "skip": skip,
    }
    last = command_line("analyze report", {"head": head, **again})
    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        sections = _sections(subject, shown, info, skipped, ood_store, last)
        written = _write(path, figures, sections, root=root, info=info, headlines=_headlines(subject))
    return ReportResult(str(path), written, subject.folder.name if subject else None)


def _sections(
    subject: ExaminedHead | None,
    shown: FeatureSet,
    info: dict[str, Any],
    skipped: list[str],
    ood_store: Location | None,
    last: str,
) -> list[Section]:
    data = None if "pictures" in skipped else _pictures(shown)
    makers: dict[str, Callable[[], Section | None]] = {"data": partial(of_store.data_section, info)}
    cards = [subject.head.card] if subject else []
    if subject:
        makers["scores"] = partial(of_head.scores_section, subject)
        if is_classifier := isinstance(subject.head.predictor, Classifier):
            makers["classes"] = partial(of_head.classes_section, subject)
            makers["confidence"] = partial(of_head.calibration_section, subject)
        else:
            makers["estimates"] = partial(of_head.estimates_section, subject)
        makers["rejection"] = partial(measured.rejection_section, subject, ood_store)
        makers["layers"] = partial(measured.layers_section, subject, shown)
        if is_classifier:
            name, card = _explaining(subject)
            cards += [card] * (card is not subject.head.card)
            makers["uncertainty"] = partial(of_head.uncertainty_section, name, card)
            makers["mistakes"] = partial(of_head.mistakes_section, subject, data)
    names = [shown.name, *(need["name"] for card in cards for need in card["features"])]
    names = [name for name in dict.fromkeys(names) if name in info["features"]]
    makers |= {
        "map": partial(of_store.map_section, shown),
        "novelty": partial(of_store.novelty_section, shown, data),
        "duplicates": partial(of_store.duplicates_section, shown, data),
        "reproduce": partial(of_store.reproduce_section, info, names, cards, last),
    }
    return [
        section for name, make in makers.items() if name not in skipped and (section := _tried(name, make))
    ]


def _tried(name: str, make: Callable[[], Section | None]) -> Section | None:
    """One part that cannot be made, as for want of images, does not cost the whole page."""
    try:
        return make()
    except UserError as error:
        log.warning("The report has no part on %s. %s", name, error)
        return Section(name.capitalize(), f"This part could not be made. {error}")


def _pictures(features: FeatureSet) -> Dataset | None:
    try:
        return stored_dataset(features)
    except UserError as error:
        log.warning("The report has no pictures. %s", error)
        return None


def _explaining(subject: ExaminedHead) -> tuple[str | None, dict[str, Any]]:
    """The name and card of the head, if it has UEGMC, or else of the latest that has."""
    if subject.head.card["kind"] == "uegmc":
        return subject.folder.name, subject.head.card
    name = next((own["name"] for own in latest_first(subject.root) if own["kind"] == "uegmc"), None)
    return name, read_card(head_path(subject.root, name)) if name else subject.head.card


def _headlines(subject: ExaminedHead | None) -> list[tuple[str, str]]:
    metrics = subject.head.card["metrics"] if subject else {}
    return [
        (title, format(metrics[name]["mean"], ".1%" if name in ("accuracy", "ece") else ".3f"))
        for name, title in _HEADLINES.items()
        if name in metrics
    ]


def _write(path: UPath, format: str, sections: list[Section], **about: Any) -> list[str]:
    every = [plot for section in sections for plot in section.plots]
    pictures = {plot.name: plot.encoded("png") for plot in every}
    files = {
        path.with_name(f"{path.stem}-figures") / f"{plot.name}.{format}": pictures[plot.name]
        if format == "png"
        else plot.encoded(format)
        for plot in every * (format != "none")
    }
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    page = pages.get_template("page.html").render(
        sections=sections,
        pictures={name: data_url(content, "png") for name, content in pictures.items()},
        today=datetime.now(UTC).date(),
        **about,
    )
    for file, content in {**files, path: page.encode()}.items():
        write_bytes(file, content)
    return list(map(str, files))
