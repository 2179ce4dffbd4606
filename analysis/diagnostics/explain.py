"""`explain`: where in each picture a head found its evidence."""

from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.diagnostics.heat_maps import HEAT_MAP_SIDE, HeatMapper, overlay
from analysis.search.examples import Ids, as_ids
from embedder.images.contact_sheet import SIDE, Tile, write_sheet
from embedder.images.render import resize
from embedder.models.names import Weights
from embedder.sources.stored import check_has_images, map_pictures, stored_dataset
from heads.data.columns import from_store
from store.disk.figures import check_figure_path
from store.features.base import Features
from store.messages.errors import RELOCATE_ADVICE, UserError, check_choice, check_range
from store.messages.log import log
from store.messages.progress import progress
from store.objects.labels import with_labels
from store.objects.table import read_objects, rows_of
from store.operations.outputs import guard_output
from store.options.types import Location

__all__ = ["explain"]

_MOST_OBJECTS = 200


def explain(
    head: Location,
    id: Ids = (),
    *,
    positive: str | None = None,
    top: int = 12,
    store: Location | None = None,
    out: Location | None = None,
    backbone: Weights = None,
    device: str = "auto",
) -> pl.DataFrame:
    """Compute Grad-CAM heat maps, which show the parts of each picture that are evidence for a class.

    This works for probes, MLPs, their ensembles and fine-tuned heads. A single map is noisy, so trust only
    what many maps have in common.

    Parameters
    ----------
    head : str or path or FitResult
        A classifier: its name in the store, its folder, or the result of `fit`.
    id : str or int or list of them, optional
        The objects to explain, 200 at most. By default they are the head's most confident test objects,
        taken from each class in turn.
    positive : str, optional
        The class whose evidence is shown. By default it is each object's predicted class.
    top : int, default 12
        How many test objects to explain, if no `id` is given.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    out : str or path, optional
        A picture to write (.png, .jpg, .pdf or .svg), with each object beside its overlay.
    backbone : str or path or torch.nn.Module, optional
        Where the backbone's weights are now, if they have moved since the store was embedded.
    device : str, default 'auto'
        Where the backbone runs, such as 'cpu' or 'cuda'. 'auto' uses a GPU if there is one.

    Returns
    -------
    polars.DataFrame
        Each object's `id`, `label` and `prediction`, the class `explained` and its `probability`, and the
        `heat_map`: a 112 × 112 array over the whole picture, of what raises that class's log odds.

    Examples
    --------
    >>> head = skyembed.fit("probe", store="demo.store", splits=1)
    >>> maps = skyembed.explain(head, "lens/000", positive="lens", out="explain.png")
    >>> maps["heat_map"].to_numpy().shape
    (1, 112, 112)
    """
    check_range("--top", top, 1, _MOST_OBJECTS)
    if out is not None:
        check_figure_path(out)
    examined = ExaminedHead.open(head, store)
    if not as_ids(id):  # Test objects are shown, so the model must be one that has not seen them.
        examined = examined.as_scored()
    guard_output(out, examined.root)
    classes = examined.classifier.classes
    feature_sets = examined.feature_sets(device)
    check_choice("--positive", positive or classes[0], classes)
    first_set = next(iter(feature_sets.values()))
    check_has_images(first_set, "A heat map")
    ids = list(dict.fromkeys(as_ids(id))) or _most_confident_ids(examined, positive, top)
    if len(ids) > _MOST_OBJECTS:
        raise UserError(f"A sheet holds {_MOST_OBJECTS} objects. Give fewer of --id.")
    predictions = _predict(examined, feature_sets, ids)

    mapper = HeatMapper(examined, backbone, device)
    pictures = map_pictures(stored_dataset(first_set), predictions["id"], lambda _, picture: picture)
    records = []
    heat_maps = []
    tiles = []
    with progress("Explaining", len(predictions)) as advance:
        for row, picture in zip(with_labels(examined.root, predictions).to_dicts(), pictures, strict=True):
            advance(1)
            if isinstance(picture, str):  # Text is the reason why there is no picture.
                log.warning("Leaving out %s: %s.", row["id"], picture)
                continue
            explained = positive or row["prediction"]
            record = {
                "id": row["id"],
                "label": row["label"],
                "prediction": row["prediction"],
                "explained": explained,
                "probability": row[f"p_{explained}"],
            }
            heat = mapper(picture, row["_row"], classes.index(explained))
            records.append(record)
            heat_maps.append(heat)
            tiles += _tile_pair(record, picture.image(), heat)
    if not records:
        raise UserError(f"None of the images can be read. {RELOCATE_ADVICE}")
    if out is not None:
        write_sheet(tiles, out, group_size=2)
    column = pl.Series("heat_map", np.stack(heat_maps), pl.Array(pl.Float32, (HEAT_MAP_SIDE, HEAT_MAP_SIDE)))
    return pl.DataFrame(records, schema_overrides={"label": pl.String}).with_columns(column)


def _most_confident_ids(examined: ExaminedHead, positive: str | None, count: int) -> list[str]:
    """Return the first split's most confident test objects, of the class `positive` or of each in turn."""
    test_set = examined.held_out().filter(split=0)
    if test_set.is_empty():
        raise UserError(
            f"{examined.folder.name} has no test objects in {examined.root}. Name some with --id."
        )
    if positive:
        return test_set.sort(f"p_{positive}", descending=True)["id"].head(count).to_list()
    rank_in_class = pl.col("confidence").rank("ordinal", descending=True).over("prediction")
    chosen = test_set.sort(rank_in_class, "prediction").head(count)
    return chosen.sort("prediction", maintain_order=True)["id"].to_list()


def _predict(examined: ExaminedHead, feature_sets: dict[str, Features], ids: list[str]) -> pl.DataFrame:
    """Return the head's predictions for those of `ids` that are embedded, in the order given."""
    objects = read_objects(examined.root, []).select("id").with_row_index("_row")
    blocks = from_store(feature_sets, examined.head.specs, np.array(rows_of(objects, ids)))
    tables = [objects[rows].hstack(examined.classifier.table(columns)) for rows, columns in blocks]
    first_set = next(iter(feature_sets.values()))
    first_set.check_coverage(sum(map(len, tables)), len(ids))
    return pl.DataFrame({"id": ids}).join(pl.concat(tables), on="id", maintain_order="left")


def _tile_pair(record: dict[str, Any], picture: Image.Image, heat: np.ndarray) -> list[Tile]:
    """Return an object's two tiles for the contact sheet: its picture, and the heat map laid over it."""
    label_text = record["label"] and f"labelled {record['label']}"
    probability_text = f"p = {record['probability']:.3f}"
    return [
        Tile(record["id"], label_text, resize(picture, SIDE, 1)),
        Tile(f"evidence for {record['explained']}", probability_text, overlay(picture, heat, SIDE)),
    ]
