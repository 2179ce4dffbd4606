"""`selection`: the completeness and purity of the objects that a head selects."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from embedder.images.contact_sheet import is_sheet
from heads.catalogues.provenance import head_provenance
from heads.options import Prior
from heads.predictors.classifier import Classifier
from heads.saved.head import Head, load_head
from heads.saved.held_out import describe_held_out, held_out_once, with_prior_applied
from heads.saved.provenance import provenance, recorded
from heads.saved.staleness import staleness
from heads.selecting.bins import ALL, Bin, bins_of
from heads.selecting.counts import survey_counts
from heads.selecting.cuts import DESCRIPTIONS, Sample
from heads.stats.priors import true_shares
from store.disk.figures import check_figure_path
from store.disk.layout import read_manifest
from store.disk.meanings import meaning
from store.disk.tables import write_table
from store.features.measured_objects import MeasuredObjects
from store.head_folder.folder import find_head, store_of
from store.messages.errors import UserError, check_choice, list_names
from store.messages.log import log
from store.messages.notebook import as_html
from store.objects.labels import picked_ids, spelt_as_in
from store.objects.table import find_columns, indices_of
from store.operations.outputs import guard_output
from store.options.types import Location

__all__ = ["SelectionResult", "selection"]

_DEFAULT_THRESHOLD = 0.5
_THRESHOLDS_DRAWN = 60


@dataclass(frozen=True)
class SelectionResult:
    """The completeness and purity of a selection. All intervals are of 95%.

    Attributes
    ----------
    positive : str
        The class that is selected.
    threshold : float
        The least probability of that class which is selected, as `predict` gives it without a `prior`.
    threshold_with_prior : float or None
        The same cut, on the probabilities that `predict` gives with this call's `prior`. It is None without
        one, or if the prior changes the order of the objects.
    share : float
        The share of the class among all objects, for which the purity holds.
    measured_on : str
        Words for the held-out predictions that the figures come from.
    table : polars.DataFrame
        A row for all objects, and then one for each `bin`. It has the numbers of `objects`, of `members` of
        the class, of `selected` ones and of `selected_members`, and `completeness` and `purity`, each with
        `_low` and `_high`. A figure that a bin is too empty for is null.
    counts : list of dict
        For each "class", its estimated "count" among the store's unlabelled objects, with "low" and "high".
        It is empty if there are none, or if the head took them all for one class.
    """

    positive: str
    threshold: float
    threshold_with_prior: float | None
    share: float
    measured_on: str
    table: pl.DataFrame
    counts: list[dict[str, Any]]

    def _repr_html_(self) -> str:
        title = f"p_{self.positive} ≥ {self.threshold:.4g}, on {self.measured_on}"
        counts = (["class", "unlabelled objects", "low", "high"], [list(row.values()) for row in self.counts])
        return as_html(title, (self.table.columns, self.table.iter_rows()), counts)


@recorded("heads selection")
def selection(
    head: Location,
    *,
    positive: str | None = None,
    threshold: float | None = None,
    purity: float | None = None,
    completeness: float | None = None,
    by: str | None = None,
    bins: int | str | Sequence[float] | None = None,
    prior: Prior | None = None,
    store: Location | None = None,
    out: Location | None = None,
    plot: Location | None = None,
) -> SelectionResult:
    """Measure the completeness and purity of a cut on a probability, and count the classes in a survey.

    The figures come from held-out predictions: those for every labelled object if the head is final, and
    otherwise those for its test sets. Objects that a model picked for labelling are left out.

    Parameters
    ----------
    head : str or path or FitResult
        A classifier: its name in the store, its folder, or the result of its fit.
    positive : str, optional
        The class to select. By default it is the one that the head was fitted to search for.
    threshold : float, optional
        Select the objects whose probability of the class is at least this. The default is 0.5.
    purity : float, optional
        Instead, use the lowest threshold that gives this purity.
    completeness : float, optional
        Instead, use the highest threshold that gives this completeness.
    by : str, optional
        Also give the figures in bins of this catalogue column or measurement.
    bins : int or str or list of float, optional
        How many equally full bins to make of a numeric column, or their edges, as in "18,20,22". The default
        is 5.
    prior : str or float or dict, optional
        The classes' true shares, as in "lens=0.001", to which the purity is corrected. By default they are
        the head's own prior, or else those of the labelled objects.
    store : str or path, optional
        A store that the head was fitted on. By default it is the one in ``SKYEMBED_STORE``, or the only
        ``*.store`` in the working folder, or else the one that the head's folder is in.
    out : str or path, optional
        Also write the table to this file. A .png, .pdf or .svg file gets the figure instead.
    plot : str or path, optional
        Also draw the figure in this file.

    Returns
    -------
    SelectionResult
        The threshold, the table of completeness and purity, and the estimated counts.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> head = skyembed.fit("probe", store="demo.store", columns="12.core", splits=1, final=True)
    >>> result = skyembed.selection(head, positive="lens", completeness=0.9, by="dec", bins=2)
    >>> result.table.select("objects", "members", "completeness").row(0)
    (300, 100, 0.9)
    >>> [row["class"] for row in result.counts]
    ['elliptical', 'lens', 'spiral']
    """
    _check_request(threshold, purity, completeness, by, bins)
    figures = [path for path in (plot, out if is_sheet(out) else None) if path is not None]
    if plot is not None:
        check_figure_path(plot, "--plot")
    folder = find_head(head, store)
    root = store_of(folder, store)
    for path in (out, plot):
        guard_output(path, root, folder.parent.parent)
    loaded = load_head(folder)
    classifier = loaded.predictor
    if not isinstance(classifier, Classifier):
        raise UserError(f"{folder.name} predicts numbers. Give a head that predicts classes.")
    positive = _class_named(positive or loaded.card.get("positive"), classifier.classes)
    held_out = _held_out_in(root, loaded, folder.name)
    shares = _true_shares(loaded, classifier, positive, prior)
    sample = Sample.of(held_out, classifier.classes, positive, shares)

    if purity is not None or completeness is not None:
        threshold = sample.threshold_for(purity, completeness)
    elif threshold is None:
        threshold = _DEFAULT_THRESHOLD
    all_bins = [Bin(ALL, np.ones(len(held_out), bool))]
    measured = MeasuredObjects(root, next(iter(loaded.specs)))
    if by is not None:
        [by] = find_columns([by], measured.columns(), "--by")
        objects = measured.read([by])
        all_bins += bins_of(objects[by].gather(indices_of(held_out["id"], objects["id"])), bins)
    table = pl.concat(sample.scores_in(item, threshold) for item in all_bins)
    sample.warn_of_gaps(table)

    result = SelectionResult(
        positive=positive,
        threshold=threshold,
        threshold_with_prior=None if prior is None else _with_prior(threshold, classifier, positive, shares),
        share=sample.share,
        measured_on=describe_held_out(loaded, len(held_out)),
        table=table,
        counts=survey_counts(loaded, folder.name, root, held_out),
    )
    if out is not None and not is_sheet(out):
        _write(result, out, measured.descriptions().get(by or "", {}).get("unit", ""), loaded, folder)
    for path in figures:
        _draw(result, sample, all_bins[0], by, path)
    return result


def _check_request(
    threshold: float | None, purity: float | None, completeness: float | None, by: str | None, bins: object
) -> None:
    cuts = {"--threshold": threshold, "--purity": purity, "--completeness": completeness}
    given = {flag: value for flag, value in cuts.items() if value is not None}
    if len(given) > 1:
        raise UserError("Give only one of --threshold, --purity and --completeness.")
    for flag, value in given.items():
        if not 0 <= value <= 1:
            raise UserError(f"{flag} is a fraction from 0 to 1, not {value:g}.")
    if bins is not None and by is None:
        raise UserError("--bins divides a column. Name that with --by.")


def _class_named(name: str | None, classes: list[str]) -> str:
    """Return the head's spelling of the class that is to be selected."""
    if name is None:
        raise UserError(f"Say which class to select, as in --positive {classes[0]}.")
    name = spelt_as_in(classes, name)
    check_choice("--positive", name, classes)
    return name


def _held_out_in(root: UPath, head: Head, name: str) -> pl.DataFrame:
    """Return the held-out predictions for a store's objects, with any prior of the head's applied."""
    held_out = held_out_once(head).filter(store=read_manifest(root)["uid"])
    if held_out.is_empty():
        raise UserError(f"{name} has no held-out objects in {root}. Give the --store that it was fitted on.")
    if warning := staleness(root, name, head.card):
        log.warning("%s", warning)
    if not head.target.columns and head.target.unlabelled_as is None:
        is_picked = held_out["id"].is_in(picked_ids(root).implode())
        if is_picked.any():
            raise UserError(
                f"{name} was tested on {is_picked.sum():,} candidate(s) that have since been kept to "
                "training. Fit it again."
            )
    if untested := [known for known in head.card["classes"] if known not in held_out["label"]]:
        log.warning(
            "No held-out object is of the class %s, so the purity leaves out any such contaminants.",
            list_names(untested),
        )
    if head.cross_fit is None and not head.card.get("finetuned"):
        log.info("A head that is fitted with --final would be measured on all the labelled objects.")
    return with_prior_applied(head, held_out)


def _true_shares(
    head: Head, classifier: Classifier, positive: str, prior: Prior | None
) -> list[float] | None:
    """Return the shares of the classes that the purity is corrected to, or None for no correction."""
    if isinstance(prior, int | float) or (isinstance(prior, str) and "=" not in prior):
        prior = f"{positive}={prior}"
    if prior is not None:
        return true_shares(prior, classifier.classes, classifier.prior or classifier.shares)
    if head.target.unlabelled_as is not None and classifier.prior is None:
        log.warning(
            "Every unlabelled object counts as a contaminant here, and only the known %s as members. "
            "For the purity of a search, give the true share of the class, as in --prior %s=0.001.",
            positive,
            positive,
        )
    return classifier.prior


def _with_prior(
    threshold: float, classifier: Classifier, positive: str, shares: list[float] | None
) -> float | None:
    """Return what a prior makes of a probability, if that is the same for all objects that have it."""
    factors = np.array(shares) / (classifier.prior or classifier.shares)
    index = classifier.classes.index(positive)
    others = np.delete(factors, index)
    if not np.allclose(others, others[0]):
        return None
    return float(threshold * factors[index] / (threshold * factors[index] + (1 - threshold) * others[0]))


def _write(result: SelectionResult, out: Location, unit: str, head: Head, folder: UPath) -> None:
    edges = {f"bin_{end}": meaning(f"The bin's {end}er edge", unit=unit) for end in ("low", "high")}
    header = head_provenance(head, folder, provenance()["command"]) | {
        "selected": f"{result.positive}, at a share of {result.share:.4g} of all objects",
        "sample": result.measured_on,
        "counts": json.dumps(result.counts),
    }
    write_table(result.table, out, DESCRIPTIONS | edges, header)


def _draw(result: SelectionResult, sample: Sample, everything: Bin, by: str | None, out: Location) -> None:
    from heads.selecting.plotting import plot_selection

    thresholds = np.unique([*np.linspace(0, sample.scores.max(), _THRESHOLDS_DRAWN), result.threshold])
    by_threshold = pl.concat(sample.scores_in(everything, threshold) for threshold in thresholds)
    title = (
        f"Selecting {result.positive} where it is {100 * result.share:.3g}% of all objects. From "
        f"{result.measured_on}."
    )
    plot_selection(by_threshold, result.table, f"p_{result.positive}", by, title, out)
