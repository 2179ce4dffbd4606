"""`report`: one self-contained HTML page about a store and a head."""

import html
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import jinja2
import matplotlib
from upath import UPath

from analysis.diagnostics.examined_head import ExaminedHead, features_to_show, heads_latest_first
from analysis.reporting.blocks import Section
from analysis.reporting.contents import make_sections
from heads.saved.provenance import command_line
from heads.stats import plots
from store.disk.figures import data_url
from store.disk.files import write_bytes
from store.disk.layout import as_path, locate_store
from store.messages.errors import UserError, check_choice
from store.messages.log import log
from store.operations.health import summarise
from store.operations.outputs import guard_output
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["ReportResult", "report"]

_SKIPPABLE = ("layers", "map", "novelty", "duplicates", "pictures")
# The metrics at the top of the page, with their titles and number formats.
_HEADLINES = {
    "accuracy": ("accuracy", ".1%"),
    "auc": ("AUC", ".3f"),
    "ece": ("calibration error", ".1%"),
    "r2": ("R²", ".3f"),
    "rmse": ("RMS error", ".3f"),
}


@dataclass(frozen=True)
class ReportResult:
    """The files of a report. This can be used as the page's path, and a notebook shows the page itself.

    Attributes
    ----------
    out : str
        The path of the HTML page.
    figures : list of str
        The paths of the figures that were saved beside the page.
    head : str or None
        The name of the head that the report is about, or None if the store has no head.
    """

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
    """Write one self-contained HTML page about a store and a head.

    The page shows the head's scores, calibration and most confident mistakes, a map of the store, its most
    novel objects and its duplicates, a paragraph for a paper's methods, and the commands that reproduce it.

    Parameters
    ----------
    head : str or path or FitResult, optional
        The head: its name in the store, its folder, or the result of `fit`. By default it is the store's
        latest. If the store has no head, the report has only the sections that need none.
    out : str or path, default 'report.html'
        The HTML file to write.
    figures : str, default 'png'
        The format in which the figures are also saved, in a folder beside the page: 'png', 'pdf' or 'none'.
    ood_store : str or path, optional
        A store of out-of-distribution objects, whose scores are shown beside those of the test objects.
    skip : str or list of str, optional
        Slow parts to leave out: 'layers', 'map', 'novelty', 'duplicates' or 'pictures'.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set to show. By default it is one that the head reads, or else the store's default.

    Returns
    -------
    ReportResult
        The paths of the page and of its figures.

    Examples
    --------
    >>> head = skyembed.fit("probe", store="demo.store", splits=1)
    >>> page = skyembed.report(head, out="probe.html", figures="none", skip="layers,map,duplicates")
    >>> page.head, page.figures
    ('probe', [])
    """
    figure_format = figures.lower()
    check_choice("--figures", figure_format, ("png", "pdf", "none"))
    skipped = [name.lower() for name in split_commas(skip) or ()]
    for name in skipped:
        check_choice("--skip", name, _SKIPPABLE)
    path = as_path(out)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"Cannot write a report to {out}. Give --out a file name ending in .html.")

    if not head:
        heads = heads_latest_first(locate_store(store))
        head = heads[0]["name"] if heads else None
    examined = None if head is None else ExaminedHead.open(head, store)
    if ood_store is not None and examined is None:
        raise UserError("--ood-store needs a head. Fit one with `heads fit probe`.")
    root = examined.root if examined else locate_store(store)
    guard_output(path, root, ood_store)
    feature_set = features_to_show(root, features, examined)
    info = summarise(root)
    feature_set.check_coverage(info["features"][feature_set.name]["done"], info["objects"])

    staleness = examined.staleness() if examined else None
    if staleness:
        log.warning("%s", staleness)

    arguments = {
        "head": head,
        "store": root,
        "features": feature_set.name,
        "ood_store": ood_store and locate_store(ood_store),
        "skip": skip,
    }
    command = command_line("analyze report", arguments)
    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The font may lack a letter of a class's name.
        sections = make_sections(examined, feature_set, info, skipped, ood_store, command)
        figure_paths = _write_files(
            path,
            figure_format,
            sections,
            root,
            info=info,
            headlines=_headlines(examined, info),
            warning=staleness,
        )
    return ReportResult(str(path), figure_paths, examined.folder.name if examined else None)


def _headlines(examined: ExaminedHead | None, info: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the title and formatted value of the number of classes, and of each headline metric."""
    classes = examined.head.card["classes"] if examined else info["labels"]
    has_classes = classes and not (examined and examined.head.target.numeric)
    metrics = examined.head.card["metrics"] if examined else {}
    return ([("classes", f"{len(classes):,}")] if has_classes else []) + [
        (f"test {title}", format(metrics[name]["mean"], number_format))
        for name, (title, number_format) in _HEADLINES.items()
        if name in metrics
    ]


def _write_files(
    path: UPath, figure_format: str, sections: list[Section], root: UPath, **header: Any
) -> list[str]:
    """Write the figures and then the page, and return the figures' paths.

    `header` holds the template's variables for the top of the page.
    """
    all_plots = [plot for section in sections for plot in section.plots]
    pngs = {plot.name: plot.encode("png") for plot in all_plots}
    figure_files = {}
    if figure_format != "none":
        folder = path.with_name(f"{path.stem}-figures")
        for plot in all_plots:
            content = pngs[plot.name] if figure_format == "png" else plot.encode(figure_format)
            figure_files[folder / f"{plot.name}.{figure_format}"] = content

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    page = templates.get_template("page.html").render(
        root=root,
        sections=sections,
        pictures={name: data_url(content, "png") for name, content in pngs.items()},
        today=datetime.now(UTC).date(),
        **header,
    )
    for file in figure_files:
        guard_output(file, root)
    for file, content in figure_files.items():
        write_bytes(file, content)
    write_bytes(path, page.encode())
    return [str(file) for file in figure_files]
