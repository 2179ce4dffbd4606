"""The writes that `faults.py` kills, and what must hold of a store after each kill.

To test another kind of write, add a `Step` to `STEPS` or, if it tidies a finished store, to
`HOUSEKEEPING_STEPS`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from torch import manual_seed, nn

import skyembed

FIRST_OBJECTS = 400
ALL_OBJECTS = 600
RELABELLED_OBJECTS = 200
LABELS_PER_IMPORT = 10
NEW_LABEL = "c"
RENAMED_LABEL = "renamed"
MERGED_OBJECTS = 200
SPARE_FEATURES = "spare"
TOLERANCE = 2e-3


def backbone() -> nn.Module:
    """Return a one-layer network, with the same random weights on every call."""
    manual_seed(0)
    return nn.Conv2d(3, 32, 8, 8)


def embed(store: Path, count: int = ALL_OBJECTS) -> Any:
    """Embed the first `count` of a fixed set of labelled random images, and return the run's result."""
    kinds = np.arange(ALL_OBJECTS) % 2
    images = (
        np.random.default_rng(0).integers(0, 200, (ALL_OBJECTS, 32, 32, 3)) + 10 * kinds[:, None, None, None]
    )
    ids = [f"o{n}" for n in range(count)]
    labels = ["ab"[kind] for kind in kinds[:count]]
    return skyembed.embed(
        images[:count].astype(np.uint8),
        ids=ids,
        labels=labels,
        store=store,
        backbone=backbone(),
        size=32,
        precision="fp32",
    )


def extract(store: Path) -> None:
    embed(store, FIRST_OBJECTS)


def label(store: Path) -> None:
    for start in range(0, RELABELLED_OBJECTS, LABELS_PER_IMPORT):
        ids = [f"o{n}" for n in range(start, start + LABELS_PER_IMPORT)]
        skyembed.open(store).label(pl.DataFrame({"id": ids, "label": NEW_LABEL}))


def index(store: Path) -> None:
    skyembed.open(store).index()


def fit(store: Path) -> None:
    for strength in (0.01, 1):
        skyembed.fit(store=store, splits=1, c=strength, columns="1.mean")


def fit_head_to_replace(store: Path) -> None:
    """Save a first head, so that `fit` has a head to replace."""
    skyembed.fit(store=store, splits=1, c=0.1, columns="1.mean")


def rename_class(store: Path) -> None:
    opened = skyembed.open(store)
    if NEW_LABEL in opened.info()["labels"]:
        opened.rename_class(NEW_LABEL, RENAMED_LABEL)


def undo_renaming(store: Path) -> None:
    opened = skyembed.open(store)
    opened.undo(next(edit["edit"] for edit in opened.history() if edit["origin"].startswith("rename")))


def import_splits(store: Path) -> None:
    """Put every object on a side of two splits, which moves many of those that the first split has."""
    sides = ["train", "train", "val", "test", "train"] * (ALL_OBJECTS // 5)
    table = pl.DataFrame({"id": [f"o{n}" for n in range(ALL_OBJECTS)], "side": sides})
    both = pl.concat(table.with_columns(split=pl.lit(number)) for number in range(2))
    skyembed.open(store).import_splits(both, force=True)


def make_store_to_merge(store: Path) -> None:
    """Make a second store with labels and splits, and a feature set that the first does not have."""
    other = store.with_name("other.store")
    embed(other, MERGED_OBJECTS)
    fit_head_to_replace(other)
    vectors = np.random.default_rng(0).normal(size=(MERGED_OBJECTS, 16))
    skyembed.import_vectors(vectors, store=other, name=SPARE_FEATURES)


def merge(store: Path) -> None:
    skyembed.open(store).merge(store.with_name("other.store"), prefix="other/")


def drop_features_and_head(store: Path) -> None:
    # When this is repeated after a kill, either may have gone already.
    with suppress(skyembed.UserError):
        skyembed.open(store).drop(features=SPARE_FEATURES)
    with suppress(skyembed.UserError):
        skyembed.open(store).drop(head="probe.previous")


def import_with_catalog(store: Path, *, edited: bool = False) -> None:
    """Import vectors with a catalogue file. An `edited` one has other labels, and a blanked column."""
    count = RELABELLED_OBJECTS
    catalog = pl.DataFrame({"id": [f"o{n}" for n in range(count)]}).with_columns(
        label=pl.lit("edited" if edited else "listed"), redshift=pl.lit(None if edited else 0.1)
    )
    catalog.write_csv(store.with_name("catalog.csv"))
    vectors = np.random.default_rng(0).normal(size=(count, 16))
    skyembed.import_vectors(vectors, catalog=store.with_name("catalog.csv"), store=store, name=SPARE_FEATURES)


def import_edited_catalog(store: Path) -> None:
    import_with_catalog(store, edited=True)


def drop_catalog(store: Path) -> None:
    with suppress(skyembed.UserError):  # When this is repeated after a kill, it may have gone already.
        skyembed.open(store).drop(catalog=True)


@dataclass(frozen=True)
class State:
    """What can be read from a store.

    It has the vector and the label of each id, the names of the heads, and the side of each id in each split.
    """

    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    heads: set[str] = field(default_factory=set)
    sides: dict[tuple[str, int], str] = field(default_factory=dict)


def read_state(store: Path) -> State:
    """Return the store's state, after asserting that it verifies, and that searches and heads work."""
    if not (store / "store.json").exists():
        return State()
    opened = skyembed.open(store)
    assert opened.verify() == [], opened.verify()
    info = opened.info()
    objects = opened.objects()
    vectors = {}
    name = next((name for name in info["features"] if name != SPARE_FEATURES), None)
    if name and info["features"][name]["done"]:
        vectors = dict(zip(*opened.embeddings(features=name), strict=True))
    if vectors:
        rows = np.array(list(vectors.values()))
        found = skyembed.similar(list(vectors)[-1], store=store, features=name, k=1)
        cosines = rows[:-1] @ rows[-1] / np.linalg.norm(rows[:-1], axis=1) / np.linalg.norm(rows[-1])
        assert abs(1 - found["distance"][0] - cosines.max()) < TOLERANCE, "a search is wrong"
    for head in info["heads"]:
        assert len(skyembed.predict(head, store=store)) == len(vectors), "a head is lost"
    labels = dict(objects.drop_nulls("label")["id", "label"].rows())
    sides = {}
    with suppress(skyembed.UserError):  # There may be no splits yet.
        sides = {(object_id, split): side for object_id, split, side in opened.splits().rows()}
    return State(vectors, labels, set(info["heads"]), sides)


def check_between(before: State, now: State, after: State) -> None:
    """Assert that `now` has lost nothing of `before`, and has gained only what `after` holds."""
    assert set(before.vectors) <= set(now.vectors) <= set(after.vectors), "vectors are lost"
    assert set(before.labels) <= set(now.labels) <= set(after.labels), "labels are lost"
    assert before.heads & after.heads <= now.heads <= before.heads | after.heads, "heads are lost"
    assert set(before.sides) <= set(now.sides) <= set(after.sides), "sides are lost"
    for name, vector in now.vectors.items():
        assert np.allclose(vector, after.vectors[name], atol=TOLERANCE), "a wrong vector"
    for name, value in now.labels.items():
        assert value in (before.labels.get(name), after.labels[name])


def check_whole_imports(before: State, now: State, after: State) -> None:
    """Assert what `check_between` does, and that each import of labels is either complete or absent."""
    check_between(before, now, after)
    assert list(now.labels.values()).count(NEW_LABEL) % LABELS_PER_IMPORT == 0, "half an import of labels"


def check_all_or_nothing(before: State, now: State, after: State) -> None:
    """Assert what `check_between` does, and that labels and sides have changed wholly or not at all."""
    check_between(before, now, after)
    assert now.labels in (before.labels, after.labels), "half an edit of the labels"
    assert now.sides in (before.sides, after.sides), "half an import of splits"


@dataclass(frozen=True)
class Step:
    """One kind of write to kill. Each step starts from the store that the previous step finished.

    Attributes
    ----------
    name : str
        The name to print.
    write : callable
        `write(store)` is the work that is killed. It runs in another process, so it must be picklable.
    setup : callable, optional
        `setup(store)` prepares the starting store. It runs once, and is never killed.
    check : callable
        `check(before, now, after)` asserts that the state `now` may be seen after a kill. `before` is the
        state after the setup, and `after` is the state after an undisturbed write.
    """

    name: str
    write: Callable[[Path], Any]
    setup: Callable[[Path], None] | None = None
    check: Callable[[State, State, State], None] = check_between


STEPS = (
    Step("extraction", extract),
    Step("appending", embed),
    Step("labelling", label, check=check_whole_imports),
    Step("indexing", index),
    Step("saving heads", fit, setup=fit_head_to_replace),
)

HOUSEKEEPING_STEPS = (
    Step("renaming a class", rename_class, check=check_all_or_nothing),
    Step("undoing", undo_renaming, check=check_all_or_nothing),
    Step("importing splits", import_splits, check=check_all_or_nothing),
    Step("merging", merge, setup=make_store_to_merge),
    Step("dropping features and a head", drop_features_and_head),
    Step("reading an edited catalogue", import_edited_catalog, import_with_catalog, check_all_or_nothing),
    Step("dropping the catalogue", drop_catalog),
)
