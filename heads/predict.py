"""`predict`: apply a head to a store, or to new images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from embedder.images.contact_sheet import is_sheet
from embedder.models.names import Weights
from embedder.notebook import with_pictures
from embedder.sources.options import SourceOptions, source_options
from heads.catalogues.predictions import PredictionFiles
from heads.data.targets import Target
from heads.options import Prior
from heads.predictors.cascade import SHARE, cascade_scores
from heads.predictors.classifier import Classifier
from heads.saved.applying import on_dataset, on_store
from heads.saved.head import Head, load_head
from heads.saved.provenance import provenance, recorded
from store.disk.tables import tidy_positions
from store.head_folder.folder import find_head, store_of
from store.messages.errors import UserError, flag_name
from store.messages.log import log
from store.objects.catalogs.numbers import as_number
from store.objects.table import find_columns
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import drop_unset, split_commas

__all__ = ["predict"]

# The share of rejected objects may exceed that of the validation set by this much without a warning, because
# the threshold may have come from few validation objects.
_SHIFT_MARGIN = 0.15


@recorded("heads predict")
@with_options
def predict(
    head: Location,
    *,
    store: Location | None = None,
    dataset: Any = None,
    features: str | Sequence[str] | None = None,
    prior: Prior | None = None,
    cascade: bool = False,
    share: float | None = None,
    out: Location | None = None,
    readme: Location | None = None,
    sort: str | None = None,
    ascending: bool = False,
    top: int | None = None,
    unlabelled_only: bool = False,
    keep: Sequence[str] = (),
    backbone: Weights = None,
    device: str = "auto",
    **source: Unpack[SourceOptions],
) -> pl.DataFrame:
    """Apply a head to the objects of a store, or to new images.

    Parameters
    ----------
    head : str or path or FitResult
        The name of a head in the store, the folder of a head anywhere, or the result of a fit.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or the only ``*.store`` in the working
        folder, or else the one that the head's folder is in.
    dataset : object, optional
        Images to predict for in place of the store's objects, in any form that `embed` takes. They are
        embedded by the head's recipe, and no store is made. The parameters after `device` say how to read
        them.
    features : str or list of str, optional
        The store's feature sets that may be read. By default those that match the head's recipe are found.
    prior : str or float or dict, optional
        Correct the probabilities to the classes' true shares, as in "lens=0.001" or ``{"lens": 0.001}``.
        A bare number is the share of the rarest class.
    cascade : bool, default False
        For a fine-tuned head, save time by letting its probe classify every object. The fine-tuned model
        then reads only the images that the probe is least sure of.
    share : float, optional
        About what share of the images the fine-tuned model reads. The default is 0.35. It implies `cascade`.
    out : str or path, optional
        Also write the table to this file, in the format that its ending names, such as .csv or .fits. All
        but CSV describe each column, and say how the table was made. A .png, .pdf or .svg file gets pictures
        of the first rows instead.
    readme : str or path, optional
        With `out`, also write a ReadMe for the CDS to this file, and beside it the table as a .dat file.
    sort : str, optional
        The column to sort by. Numbers go from high to low, and text from A to Z.
    ascending : bool, default False
        With `sort`, put the lowest numbers first.
    top : int, optional
        Keep only this many rows, after sorting.
    unlabelled_only : bool, default False
        Leave out the objects whose class is known, or for a regressor those whose targets are all known.
    keep : list of str, optional
        Columns of the catalogue to copy into the table.
    backbone : str or path or torch.nn.Module, optional
        With `dataset`, the backbone's weights, if they are no longer where the head's recipe says.
    device : str, default 'auto'
        Where images are embedded: 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.

    Returns
    -------
    polars.DataFrame
        A row for each object, with its `id`. A classifier gives `prediction`, `confidence`, a calibrated
        probability `p_<class>` for each class, and `prediction_set`. A regressor gives `prediction`,
        `prediction_low` and `prediction_high`. `ood_score` says how unlike the training set the object is,
        and `rejected` whether that is too much to trust the prediction. Where they are known, `label` is the
        true class, and `split` says whether the object was in the head's "train", "val" or "test" set. For
        a final head it is "out-of-fold". A head of votes gives `a`, `a_low` and `a_high` for each answer `a`.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> head = skyembed.fit("probe", store="demo.store", columns="12.core", splits=1)
    >>> candidates = skyembed.predict(head, unlabelled_only=True, sort="p_lens", top=3)
    >>> candidates["prediction"].to_list()
    ['lens', 'lens', 'lens']
    """
    is_drawn = is_sheet(out)
    options = source_options(**source)
    if top is not None and top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    if dataset is None and (given := drop_unset(options)):
        raise UserError(f"{flag_name(min(given))} goes with --dataset. A store is already embedded.")
    folder = find_head(head, store)
    loaded = load_head(folder)
    keep = split_commas(keep) or []
    share = _cascade_share(loaded, cascade, share)
    if prior is not None:
        loaded = _with_prior(loaded, prior)

    root = store_of(folder, store) if dataset is None else None
    files = PredictionFiles(loaded, folder, root, dataset, options, out, readme)
    files.check(top, store)

    if root is not None:
        table = on_store(loaded, folder, root, split_commas(features), keep, device, share)
    else:
        table = on_dataset(loaded, folder, dataset, options, keep, backbone, device, share)
    _warn_of_shift(table["rejected"], loaded.predictor.false_alarms)
    if share is not None:
        _report_cascade(cascade_scores(table))

    if unlabelled_only:
        table = _unlabelled(table, loaded.target)
    if sort is not None:
        [sort] = find_columns([sort], table.columns, "--sort")
        descending = not ascending and table[sort].dtype != pl.String
        table = table.sort(sort, descending=descending, nulls_last=True, maintain_order=True)
    table = tidy_positions(table).head(min(top or len(table), len(table)))
    if is_drawn:
        files.draw(table, sort, top)
    elif out is not None:
        files.write(table, keep, provenance()["command"])
    return table if root is None else with_pictures(table, root)


def _with_prior(head: Head, prior: Prior) -> Head:
    """Return a head whose classifier, and its cascade's probe, correct their probabilities to a prior."""
    if not isinstance(head.predictor, Classifier):
        raise UserError("--prior is for classifiers. Leave it out.")
    head = replace(head, predictor=head.predictor.with_prior(prior))
    if head.cascade is None:
        return head
    cascade = replace(head.cascade, probe=head.cascade.probe.with_prior(prior))
    return replace(head, cascade=cascade)


def _cascade_share(head: Head, cascade: bool, share: float | None) -> float | None:
    """Return the share of the images that the fine-tuned model is to read, or None for no cascade."""
    if not cascade and share is None:
        return None
    if head.cascade is None:
        raise UserError("A cascade needs a head from `heads finetune`. Leave out --cascade and --share.")
    if share is not None and not 0 <= share <= 1:
        raise UserError(f"--share is a fraction from 0 to 1, not {share}.")
    return SHARE if share is None else share


def _report_cascade(scores: dict[str, Any]) -> None:
    log.info("The fine-tuned model read %.1f%% of the images.", 100 * scores["share"])
    if scores["objects"]:
        log.info(
            "Accuracy on the %s held-out labelled objects: %.4f.",
            f"{scores['objects']:,}",
            scores["accuracy"],
        )


def _unlabelled(table: pl.DataFrame, target: Target) -> pl.DataFrame:
    """Return the rows that have no label, or for a regressor those that lack any of its targets."""
    if not target.numeric:
        return table.filter(pl.col("label").is_null()) if "label" in table else table
    if target.questions:  # The predictions have taken the answers' names.
        names = [f"{name}_catalog" for name in target.columns]
        voted = [(as_number(table[name]) > 0).fill_null(False) for name in names if name in table]
        return table.filter(~pl.any_horizontal(voted)) if voted else table
    known = [as_number(table[name]).is_finite().fill_null(False) for name in target.columns if name in table]
    return table.filter(~pl.all_horizontal(known)) if known else table


def _warn_of_shift(rejected: pl.Series, expected: float) -> None:
    """Warn of a distribution shift if the share of `rejected` objects is far above the `expected` one."""
    share = rejected.sum() / len(rejected)
    sampling_error = 1 / np.sqrt(len(rejected))
    if share > expected + _SHIFT_MARGIN + sampling_error:
        log.warning(
            "These objects look unlike the training data: %.0f%% are rejected, against %.0f%% there. "
            "Do not trust the probabilities. Compare with `embed preview`, or label some and fit again.",
            100 * share,
            100 * expected,
        )
