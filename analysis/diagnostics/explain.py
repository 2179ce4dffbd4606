"""`explain`: where in each picture a head found its evidence."""

from typing import Any

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.diagnostics.heat_maps import SIDE as HEAT_SIDE
from analysis.diagnostics.heat_maps import HeatMapper, overlay
from analysis.search.examples import as_ids
from embedder.images.contact_sheet import SIDE, Tile, write_sheet
from embedder.images.render import resize
from embedder.models.names import Weights
from embedder.sources.stored import check_has_images, each_picture, stored_dataset
from heads.data.columns import from_store
from store.disk.figures import check_figure_path
from store.messages.errors import RELOCATE_ADVICE, UserError, check_choice, check_range
from store.messages.log import log
from store.messages.progress import progress
from store.objects.labels import with_labels
from store.objects.table import read_objects, rows_of
from store.options.types import Location

__all__ = ["explain"]

_MOST = 200


def explain(
    head: Location,
    id: Any = (),
    *,
    positive: str | None = None,
    top: int = 12,
    store: Location | None = None,
    out: Location | None = None,
    backbone: Weights = None,
    device: str = "auto",
) -> pl.DataFrame:
    """Each object's `heat_map`, an array over its whole picture, for the class `explained`.

    That is the predicted class, or `positive`. Without an `id`, the objects are the `top` most confident test
    objects, from each class in turn. `out` is a picture of the overlays.
    """
    check_range("--top", top, 1, _MOST)
    if out is not None:
        check_figure_path(out)
    subject = ExaminedHead.open(head, store)
    classes, sets = subject.classifier.classes, subject.feature_sets(device)
    check_choice("--positive", positive or classes[0], classes)
    check_has_images(first := next(iter(sets.values())), "A heat map")
    ids = list(dict.fromkeys(as_ids(id))) or _examples(subject, positive, top)
    if len(ids) > _MOST:
        raise UserError(f"A sheet holds {_MOST} objects. Give fewer of --id.")
    objects = read_objects(subject.root, []).select("id")
    blocks = from_store(sets, subject.head.specs, np.array(rows_of(objects, ids)))
    answers = [objects[rows].hstack(subject.classifier.table(columns)) for rows, columns in blocks]
    first.check_coverage(sum(map(len, answers)), len(ids))
    table = pl.DataFrame({"id": ids}).join(pl.concat(answers), on="id", maintain_order="left")

    mapper, rows, maps, tiles = HeatMapper(subject, backbone, device), [], [], []
    pictures = each_picture(stored_dataset(first), table["id"], lambda picture, _: picture)
    with progress("Explaining", len(table)) as advance:
        for row, picture in zip(with_labels(subject.root, table).to_dicts(), pictures, strict=True):
            advance(1)
            if isinstance(picture, str):
                log.warning("Leaving out %s: %s.", row["id"], picture)
                continue
            row |= {"explained": (name := positive or row["prediction"]), "probability": row[f"p_{name}"]}
            rows.append({key: row[key] for key in ("id", "label", "prediction", "explained", "probability")})
            maps.append(heat := mapper(picture, classes.index(name)))
            tiles += [
                Tile(row["id"], row["label"] and f"labelled {row['label']}", resize(picture, SIDE, 1)),
                Tile(f"evidence for {name}", f"p = {row['probability']:.3f}", overlay(picture, heat, SIDE)),
            ]
    if not rows:
        raise UserError(f"None of the images can be read. {RELOCATE_ADVICE}")
    if out is not None:
        write_sheet(tiles, out, together=2)
    heat_maps = pl.Series("heat_map", np.stack(maps), pl.Array(pl.Float32, (HEAT_SIDE, HEAT_SIDE)))
    return pl.DataFrame(rows, schema_overrides={"label": pl.String}).with_columns(heat_maps)


def _examples(subject: ExaminedHead, positive: str | None, count: int) -> list[str]:
    tested = subject.held_out().filter(split=0)
    if tested.is_empty():
        raise UserError(f"{subject.folder.name} has no test objects in {subject.root}. Name some with --id.")
    if positive:
        return tested.sort(f"p_{positive}", descending=True)["id"].head(count).to_list()
    turn = pl.col("confidence").rank("ordinal", descending=True).over("prediction")
    return tested.sort(turn, "prediction").head(count).sort("prediction", maintain_order=True)["id"].to_list()
