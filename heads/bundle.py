"""`bundle`: write all that someone with the images needs to make a head's catalogue again."""

import importlib.resources
import io
import re
import textwrap
import zipfile

import numpy as np
import polars as pl
from upath import UPath

from heads.catalogues.methods import methods_text
from heads.catalogues.script import Script
from heads.data.columns import from_store
from heads.data.matching import matching_features
from heads.saved.head import Head, load_head
from heads.saved.held_out import with_held_out
from heads.saved.staleness import staleness
from store.disk.files import write_bytes
from store.disk.layout import as_path, read_manifest
from store.disk.tables import csv_content
from store.head_folder.folder import find_head, store_of
from store.messages.errors import UserError
from store.objects.labels import picked_ids
from store.objects.sides import read_sides, splits_folder
from store.objects.table import read_objects
from store.operations.outputs import guard_output
from store.options.types import Location

__all__ = ["bundle"]

_ROWS_CHECKED = 500
_SCRIPT = "reproduce.sh"
_CHECK = "check_catalogue.py"


def bundle(head: Location, out: Location = "bundle.zip", *, store: Location | None = None) -> list[str]:
    """Write a small archive from which anyone who has the images can make a head's catalogue again.

    It holds the labels, the splits, the recipes of the features, the methods in words, and the script
    ``reproduce.sh``, which embeds, fits and predicts, and then compares a sample of its rows with yours.

    Parameters
    ----------
    head : str or path or FitResult
        The head: its name in the store, its folder, or the result of its fit. It must be up to date.
    out : str or path, default 'bundle.zip'
        The .zip file to write.
    store : str or path, optional
        The store that the head was fitted on. By default it is the one in ``SKYEMBED_STORE``, or the only
        ``*.store`` in the working folder, or else the one that the head's folder is in.

    Returns
    -------
    list of str
        The names of the files in the archive.

    Examples
    --------
    This uses the store that the example of `embed` makes.

    >>> head = skyembed.fit("probe", store="demo.store", columns="12.core", splits=1)
    >>> [name for name in skyembed.bundle(head, "bundle.zip") if name.endswith((".csv", ".sh"))]
    ['expected.csv', 'labels.csv', 'reproduce.sh', 'splits.csv']
    """
    path = as_path(out)
    if path.suffix.lower() != ".zip" or path.is_dir():
        raise UserError(f"Cannot write a bundle to {out}. Give --out a file name ending in .zip.")
    folder = find_head(head, store)
    root = store_of(folder, store)
    guard_output(out, root)
    loaded = load_head(folder)
    _check_up_to_date(root, folder.name, loaded)

    script = Script(root, folder.name, loaded.card)
    files = script.files | {
        "README.md": _readme(root, folder.name, loaded, script).encode(),
        _SCRIPT: script.text.encode(),
        _CHECK: importlib.resources.files("heads.catalogues").joinpath(_CHECK).read_bytes(),
        "expected.csv": csv_content(_expected_rows(root, folder.name, loaded)),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(files):
            archive.writestr(name, files[name])
    write_bytes(path, buffer.getvalue())
    return sorted(files)


def _check_up_to_date(root: UPath, name: str, head: Head) -> None:
    """Refuse a head that the store's present labels and splits would not give again."""
    store_id = read_manifest(root)["uid"]
    if store_id not in head.card["stores"]:
        raise UserError(f"{name} was not fitted on {root}. Give the --store that it was fitted on.")
    if reason := staleness(root, name, head.card):
        raise UserError(f"No bundle would reproduce this head. {reason}")
    sides = read_sides(splits_folder(root, head.target.group)).filter(split=0).select("id", "side")
    moved = head.sides.filter(store=store_id).join(sides, on="id").filter(pl.col("split") != pl.col("side"))
    newly_picked = picked_ids(root).is_in(head.held_out["id"].implode()).any() and not head.target.columns
    if len(moved) or newly_picked:
        raise UserError(f"The splits have changed since {name} was fitted. Fit it again.")


def _expected_rows(root: UPath, name: str, head: Head) -> pl.DataFrame:
    """Return the `id` and the probabilities or estimates of a random sample of the catalogue's rows."""
    sets = {key: matching_features(root, spec, key, f"The head {name}") for key, spec in head.specs.items()}
    rows = np.random.default_rng(0).permutation(next(iter(sets.values())).done_rows())[:_ROWS_CHECKED]
    ids = read_objects(root, []).select("id")
    blocks = from_store(sets, head.specs, np.sort(rows))
    table = pl.concat(ids[found].hstack(head.predictor.table(columns)) for found, columns in blocks)
    if head.cross_fit is not None:
        table = with_held_out(head, table, table, read_manifest(root)["uid"])
    return table.select("id", *map(table.get_column, head.predictor.output_columns))


def _images_sentence(path: str | None) -> str:
    """Say what the script takes as its images, without giving away the authors' own folders or buckets."""
    if path is None:
        return "IMAGES is your copy of the file of vectors. "
    if path.startswith("python:"):
        return f"IMAGES is `{path}`, whose function or cache of cutouts only the authors can give you. "
    if path.startswith(("/", "hips:/")) or re.match(r"(?!hf:)\w+://", path):
        return f"IMAGES is your copy of the dataset, which the authors called `{path.rpartition('/')[2]}`. "
    return f"IMAGES is `{path}`. "


def _readme(root: UPath, name: str, head: Head, script: Script) -> str:
    card = head.card
    source = read_manifest(root)["source"]
    catalog = " CATALOG" if script.needs_catalog else ""
    methods, references = methods_text(head)
    weights = [f"- {key}: `{spec.recipe.model.weights}`" for key, spec in head.specs.items()]
    instructions = (
        _images_sentence(source["path"])
        + (f"CATALOG is its catalogue, `{UPath(source['catalog']).name}`. " if catalog else "")
        + "The script embeds it, loads the labels and the splits, fits the head, and writes "
        "`catalogue.csv`. It "
        "then compares a sample of the rows with `expected.csv`. If the backbone's weights are a file of the "
        "authors', set BACKBONE to the path of your copy."
    )
    parts = [
        f"# Reproducing the catalogue of the head {name}",
        f"Install skyembed {card['versions'].get('skyembed', '')}, and run:",
        f"    sh {_SCRIPT} IMAGES{catalog}",
        textwrap.fill(instructions, 100),
        "## Methods",
        textwrap.fill(methods, 100),
        "\n".join(f"- {reference}" for reference in references),
        "## What to compare",
        "The hashes of the weights:",
        "\n".join(weights),
        "The versions that fitted the head:",
        "\n".join(f"- {library} {version}" for library, version in card["versions"].items()),
    ]
    return "\n\n".join(parts) + "\n"
