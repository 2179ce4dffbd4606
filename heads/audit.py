"""`audit`: rank a store's labels by how likely they are to be wrong."""

from dataclasses import replace

import numpy as np
import polars as pl
from upath import UPath

from embedder.images.contact_sheet import check_sheet_size, is_sheet
from embedder.notebook import with_pictures
from heads.data.inputs.choosing import open_with_inputs, table_inputs
from heads.data.labelled import LabelledData, load_store_objects, unsplit
from heads.data.leakage import was_trained_on
from heads.data.matching import matching_features
from heads.data.targets import STANDS_IN, Target
from heads.fitting.selection import training_rows
from heads.fitting.trials import trials_of
from heads.kinds.base import Input
from heads.saved.head import load_head
from heads.saved.provenance import provenance, recorded
from heads.stats.label_noise import LeaveOneOut, denoised_probabilities
from heads.stats.sampling import even_sample
from heads.stats.tensors import standardiser
from store.disk.layout import locate_store
from store.disk.meanings import meaning
from store.disk.tables import tidy_positions, write_table
from store.features.base import Features
from store.features.stored import open_features
from store.head_folder.folder import find_head, store_of
from store.messages.errors import UserError
from store.messages.progress import progress
from store.objects.groups import same_object_groups
from store.objects.splits import Split
from store.operations.outputs import guard_output
from store.operations.provenance import store_provenance
from store.options.types import Location

__all__ = ["audit"]

_FEWEST_LABELS = 10
# The columns to read are chosen on a sample of this many objects.
_MOST_OBJECTS_COMPARED = 3000

_DESCRIPTIONS = {
    "suggested": meaning("The likeliest class, by a model that has not seen the object's label", "src.class"),
    "rank": meaning("Place among the labels, of which the first is the likeliest to be wrong", "stat.rank"),
    "label_probability": meaning("That model's probability of the label", "stat.probability"),
    "suggested_probability": meaning("That model's probability of the suggested class", "stat.probability"),
}

_Choices = list[tuple[Input, ...]]


@recorded("heads audit")
def audit(
    head: Location | None = None,
    *,
    store: Location | None = None,
    features: str | None = None,
    label_column: str | None = None,
    top: int | None = None,
    out: Location | None = None,
) -> pl.DataFrame:
    """Rank the labels by how likely they are to be wrong.

    Each object is predicted by a linear model that has learnt from all the other labels, as they are now, but
    not from its own or those of its copies. Nothing in the store is changed.

    Parameters
    ----------
    head : str or path or FitResult, optional
        A classifier whose classes and features are to be used. By default no head is needed.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set, which need not be named if there is a `head`, or if the store has only one or a
        default.
    label_column : str, optional
        Check this column of the catalogue, in place of the store's labels.
    top : int, optional
        Keep only this many of the most doubtful labels.
    out : str or path, optional
        Also write the table to this file. A .png, .pdf or .svg file gets pictures of the first rows instead.

    Returns
    -------
    polars.DataFrame
        A row for each labelled object, with its `id`, its `label`, the `suggested` class, and its `rank`,
        where 1 is the likeliest to be wrong. `label_probability` and `suggested_probability` are the model's.

    Examples
    --------
    This spoils one label of the store that the example of `embed` makes.

    >>> import polars as pl
    >>> _ = skyembed.open("demo.store").label(pl.DataFrame({"id": ["spiral/007"], "label": ["elliptical"]}))
    >>> doubts = skyembed.audit(store="demo.store", top=5)
    >>> doubts.filter(id="spiral/007").select("id", "label", "suggested").row(0)
    ('spiral/007', 'elliptical', 'spiral')
    """
    is_drawn = is_sheet(out)
    if top is not None and top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    if is_drawn:
        check_sheet_size(top or 0)
    if head is None:
        root = locate_store(store)
        target, feature_sets, choices = _of_store(root, features, label_column)
    else:
        folder = find_head(head, store)
        root = store_of(folder, store)
        if label_column is not None:
            raise UserError("A head says which labels to check. Leave out the head, or --label-column.")
        target, feature_sets, choices = _of_head(folder, root, features)
    guard_output(out, root)

    data = unsplit([load_store_objects(root, feature_sets, target)], target)
    if len(data.y) < _FEWEST_LABELS:
        raise UserError(f"An audit needs at least {_FEWEST_LABELS} labels, and there are {len(data.y)}.")
    if any(was_trained_on(data.table, objects).any() for objects in data.finetuned_on):
        raise UserError(
            "These features come from a backbone that was fine-tuned on the labels, and has learnt their "
            "errors. Name a frozen feature set with --features, and no head."
        )
    table = _ranking(data, _probabilities(data, choices)).head(top or len(data.y))

    if out is not None and is_drawn:
        _draw(table, next(iter(feature_sets.values())), top, out)
    elif out is not None:
        specs = {name: feature_set.spec for name, feature_set in feature_sets.items()}
        write_table(
            table, out, _DESCRIPTIONS, {"commands": provenance()["command"], **store_provenance(root, specs)}
        )
    return with_pictures(table, root)


def _of_store(
    root: UPath, name: str | None, column: str | None
) -> tuple[Target, dict[str, Features], _Choices]:
    """Return what a plain probe would learn, the features that it would open, and its choices of inputs."""
    target = Target(columns=(column,) if column else ())
    features = open_features(root, name)
    from_table = table_inputs([features], [], target, all_measurements=True)
    choices = [trial.inputs for trial in trials_of("probe", [features], None, {}, from_table)]
    return target, open_with_inputs(root, (item for inputs in choices for item in inputs)), choices


def _of_head(folder: UPath, root: UPath, name: str | None) -> tuple[Target, dict[str, Features], _Choices]:
    """Return the same for a head. For a fine-tuned one they are those of its probe on frozen features."""
    head = load_head(folder).cascade_probe()
    if head.target.numeric:
        raise UserError(f"{folder.name} predicts numbers, and an audit checks classes. Give a classifier.")
    among = None if name is None else [name]
    frozen = {key: spec for key, spec in head.specs.items() if not spec.own_backbone} or head.specs
    sets = {
        key: matching_features(root, spec, key, f"The head {folder.name}", among)
        for key, spec in frozen.items()
    }
    read = [item for model in head.predictor.models for item in model.inputs if item.features in sets]
    tried = [trial.inputs for trials in head.trials for trial in trials]
    choices = [
        inputs
        for inputs in dict.fromkeys([*tried, tuple(dict.fromkeys(read))])
        if all(item.features in sets and item.column in sets[item.features].widths for item in inputs)
    ]
    return replace(head.target, group=None), sets, choices


def _probabilities(data: LabelledData, choices: _Choices) -> np.ndarray:
    """Return every object's leave-one-out probabilities, from the choice of inputs that predicts best."""
    groups = same_object_groups(data.table)

    def model_of(inputs: tuple[Input, ...], indices: np.ndarray) -> LeaveOneOut:
        rows = training_rows(data.read(inputs), data, Split.all_training(indices), inputs, "cpu")
        return LeaveOneOut(standardiser(rows.x, rows.scale)[0], groups[indices])

    sample = data.in_id_order(even_sample(data.y, _MOST_OBJECTS_COMPARED))
    one_hot = np.eye(len(data.names))[data.y[sample]]
    everything = data.in_id_order(np.arange(len(data.y)))
    losses = []
    with progress("Comparing features", len(choices)) as advance:
        for inputs in choices:
            losses.append(
                model_of(inputs, sample).logits(one_hot, data.y[sample])[1] if len(choices) > 1 else 0
            )
            advance(1)
    model = model_of(choices[int(np.argmin(losses))], everything)
    return denoised_probabilities(model, data.y[everything], len(data.names))[np.argsort(everything)]


def _ranking(data: LabelledData, probabilities: np.ndarray) -> pl.DataFrame:
    """Return the table that `audit` does, without any unlabelled objects that stood in for a class."""
    table = data.table.select(
        "id",
        "ra",
        "dec",
        "label",
        suggested=pl.Series(data.names).gather(probabilities.argmax(axis=1)),
        rank=0,
        label_probability=probabilities[np.arange(len(data.y)), data.y],
        suggested_probability=probabilities.max(axis=1),
    )
    table = table.filter(~data.table[STANDS_IN]).sort("label_probability", "id")
    return tidy_positions(table.with_columns(rank=pl.int_range(1, pl.len() + 1)))


def _draw(table: pl.DataFrame, features: Features, top: int | None, out: Location) -> None:
    from embedder.sources.stored import stored_dataset
    from heads.catalogues.sheets import DEFAULT_TILES, draw_objects

    shown = table.head(top or DEFAULT_TILES)
    captions = (
        f"{row['rank']}. labelled {row['label']}\n{row['suggested_probability']:.0%} {row['suggested']}"
        for row in shown.to_dicts()
    )
    draw_objects(stored_dataset(features), shown["id"].to_list(), captions, out)
