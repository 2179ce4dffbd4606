"""The plots with which a notebook displays a fit."""

import io
from collections.abc import Iterator
from html import escape

import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from heads.predictors.classifier import Classifier
from heads.saved.head import Head, load_head
from heads.saved.held_out import describe_held_out, held_out_once
from heads.stats import plots
from store.disk.figures import data_url
from store.disk.layout import as_path
from store.messages.errors import DamageError, UserError

__all__ = ["plots_html"]

_MOST_TARGETS = 4
_DPI = 90
_SIDE_BY_SIDE = "display: inline-block; vertical-align: top"


def plots_html(folder: str, metrics: dict) -> str:
    """Return HTML for plots of a head's held-out predictions, if it still has these `metrics`."""
    try:
        head = load_head(as_path(folder))
    except (UserError, DamageError, OSError):
        return ""
    if head.card["metrics"] != metrics:
        return ""
    held_out = held_out_once(head)
    with matplotlib.rc_context(plots.STYLE):
        images = "".join(map(_image_html, _figures(head, held_out)))
    source = escape(describe_held_out(head, len(held_out)))
    return f"<div>{images}</div><p><small>The plots are from {source}.</small></p>"


def _figures(head: Head, held_out: pl.DataFrame) -> Iterator[Figure]:
    """Yield a classifier's confusion matrix and reliability diagram, or a regressor's estimates."""
    names = head.card["classes"]
    if isinstance(head.predictor, Classifier):
        from sklearn.metrics import confusion_matrix

        labels, predictions = held_out["label"].to_numpy(), held_out["prediction"].to_numpy()
        yield plots.confusion(confusion_matrix(labels, predictions, labels=names), names)
        yield plots.reliability(held_out["confidence"].to_numpy(), labels == predictions)
        return
    for name, column in zip(names[:_MOST_TARGETS], head.predictor.output_columns, strict=False):
        truth = held_out[f"true_{name}"].to_numpy()
        if (is_known := ~np.isnan(truth)).any():
            yield plots.estimates(truth[is_known], held_out[column].to_numpy()[is_known], name)


def _image_html(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=_DPI)
    url = data_url(file.getvalue(), "png")
    return f'<img alt="" style="{_SIDE_BY_SIDE}" src="{url}">'
