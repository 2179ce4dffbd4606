"""The shell script of a bundle, and the files that its commands read."""

import io
import json
import shlex
from collections.abc import Sequence
from typing import Any

import polars as pl
from upath import UPath

from embedder.sources.options import LISTING
from heads.catalogues.commands import LABELS, SPLITS, TRAIN_ONLY_LABELS, feature_sets_behind
from heads.data.questions import Question
from heads.data.targets import catalog_inputs
from heads.options import KINDS
from heads.saved.format import decode_target
from heads.saved.provenance import command_line
from store.disk.files import read_bytes
from store.disk.layout import as_path, read_manifest
from store.disk.tables import csv_content
from store.features.recipe_files import recipe_files
from store.features.stored import FeatureSet
from store.head_folder.folder import decode_specs, find_head, read_card
from store.messages.errors import UserError
from store.objects.catalogs.numbers import MISSING
from store.objects.labels import picked_ids, read_labels
from store.objects.table import read_objects
from store.operations.housekeeping.splits import list_splits

__all__ = ["Script"]

_STORE = "reproduced.store"
# A larger catalogue is not copied, and becomes the script's second argument.
_MOST_CATALOG_BYTES = 20_000_000
# These flags of a fit name places on the author's machine, and do not change the catalogue.
_LOCAL_FLAGS = (
    "--store",
    "--test-store",
    "--ood-store",
    "--curves",
    "--device",
    "--ray",
    "--workers",
    "--name",
)
_PREAMBLE = f"""#!/bin/sh
# This makes catalogue.csv again from the images. README.md explains it.
set -eu
# A relative path is made absolute. A URL, or the name of a dataset, stays as it is.
absolute() {{ if [ -e "${{1%%/*}}" ]; then printf %s "$PWD/$1"; else printf %s "$1"; fi; }}
IMAGES=$(absolute "${{1:?Give the images, as README.md says.}}")
BACKBONE=${{BACKBONE:+$(absolute "$BACKBONE")}}
{{catalog}}cd "$(dirname "$0")"
export SKYEMBED_STORE={_STORE}
"""


class Script:
    """The commands that make a head and its catalogue from nothing but the images.

    Attributes
    ----------
    files : dict
        The content of every file that the commands read, by name.
    needs_catalog : bool
        Whether the dataset's catalogue is too large to be among them.
    """

    def __init__(self, root: UPath, name: str, card: dict[str, Any]) -> None:
        self._root = root
        self.files: dict[str, bytes] = {}
        self.needs_catalog = False
        cards = self._with_members(name, card)
        feature_names = dict.fromkeys(
            item for one in cards.values() for item in feature_sets_behind(root, one)
        )
        self._commands = [
            *self._embedding(list(feature_names)),
            *self._labelling(list(cards.values())),
            *(self._fitting(head, one) for head, one in cards.items()),
            command_line("heads predict", {"head": name, "out": "catalogue.csv"}),
            "python3 check_catalogue.py",
        ]

    @property
    def text(self) -> str:
        """The script."""
        catalog = 'CATALOG=$(absolute "${2:?Give the catalogue too.}")\n' if self.needs_catalog else ""
        return _PREAMBLE.replace("{catalog}", catalog) + "\n" + "\n".join(self._commands) + "\n"

    def _with_members(self, name: str, card: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Return the cards of the saved heads that an ensemble is made of, and then its own, by name."""
        if len(card["stores"]) > 1 or "--youden" in shlex.split(card["command"]):
            raise UserError(
                f"A bundle rebuilds one store, and {name} needs several. `store merge` can join them."
            )
        cards: dict[str, dict[str, Any]] = {}
        for member in _members(shlex.split(card["command"])):
            if member not in KINDS:
                folder = find_head(member, self._root)
                cards |= self._with_members(_member_name(member), read_card(folder))
        return cards | {name: card}

    def _embedding(self, names: Sequence[str]) -> list[str]:
        source = read_manifest(self._root)["source"]
        specs = {name: FeatureSet(self._root, name).spec for name in names}
        imported = [name for name, spec in specs.items() if spec.recipe.is_imported]
        if imported == list(names) and len(names) == 1:
            self.files["objects.parquet"] = _parquet(read_objects(self._root, []))
            flags = {
                "catalog": "objects.parquet",
                "model": specs[names[0]].recipe.model.weights,
                "name": names[0],
            }
            return [f'store import "$IMAGES" {command_line("", flags)}']
        if imported or source["path"] is None:
            raise UserError(
                "A bundle starts from one dataset of image files, or from one file of vectors. This head's "
                "features come from arrays in Python, or from several imports."
            )

        listing = {key: source.get(key) for key in LISTING} | {"no_labels": True, "catalog": None}
        dataset = (
            f'--dataset "$IMAGES"{self._catalog_flag(source.get("catalog"))} {command_line("", listing)}'
        )
        commands = []
        for name, spec in specs.items():
            self.files |= recipe_files(spec, f"recipe-{name}")
            like = command_line("", {"like": f"recipe-{name}.json", "name": name})
            weights = ' ${BACKBONE:+--backbone "$BACKBONE"}' if len(specs) == 1 else ""
            commands.append(f"embed run {dataset} {like}{weights}")
        return commands

    def _catalog_flag(self, catalog: str | None) -> str:
        if catalog is None:
            return ""
        path = as_path(catalog)
        if not path.is_file() or path.stat().st_size > _MOST_CATALOG_BYTES:
            self.needs_catalog = True
            return ' --catalog "$CATALOG"'
        return f" --catalog {shlex.quote(self._copied(path, 'catalog'))}"

    def _labelling(self, cards: list[dict[str, Any]]) -> list[str]:
        """Return the commands that give the new store the labels, the other columns and the splits."""
        root = self._root
        commands = []
        labels = read_labels(root).select("id", "label").sort("id")
        if blanks := [name for name in MISSING if name in labels["label"]]:
            raise UserError(
                f'In a table, the label "{blanks[0]}" would be read as a blank. Give that class another name '
                "with `store rename-class`, and fit the head again."
            )
        is_picked = pl.col("id").is_in(picked_ids(root).implode())
        tables = [(LABELS, ~is_picked, ""), (TRAIN_ONLY_LABELS, is_picked, " --train-only")]
        for file, rows, flag in tables if any(not card["target"]["columns"] for card in cards) else []:
            if len(labels.filter(rows)):
                self.files[file] = csv_content(labels.filter(rows))
                commands.append(f"store label {file}{flag}")

        columns = []
        for card in cards:
            target = decode_target(card["target"])
            columns += [*target.catalog_columns, *filter(None, [target.group])]
            columns += [
                name
                for spec in decode_specs(card["features"]).values()
                for name in catalog_inputs(root, spec)
            ]
        if columns:
            # With blank labels, `store label` adds only the further columns.
            values = read_objects(root, columns).drop("ra", "dec").with_columns(label=pl.lit(None, pl.String))
            self.files["columns.parquet"] = _parquet(values)
            commands.append("store label columns.parquet --id-column id --label-column label")

        for number, group in enumerate(dict.fromkeys(card["target"]["group"] for card in cards)):
            file = f"{number}-{SPLITS}" if number else SPLITS
            self.files[file] = csv_content(list_splits(root, group))
            commands.append(command_line("store splits", {"from": file, "group_column": group}))
        return commands

    def _fitting(self, name: str, card: dict[str, Any]) -> str:
        """Return a head's command, with its files copied into the bundle and without its local flags."""
        words = shlex.split(card["command"])
        added = ["--name", name]
        if words[1] == "sweep" and len(words) > 2 and not words[2].startswith("-"):
            words[2] = self._copied(as_path(words[2]), name)
            added += ["--store", _STORE]  # The sweep's file may name another.
        portable = []
        remaining = iter(words)
        for word in remaining:
            if word in _LOCAL_FLAGS:
                next(remaining)
                continue
            portable.append(word)
            if word == "--tree":
                next(remaining)
                self.files[f"{name}-tree.toml"] = _tree(decode_target(card["target"]).questions).encode()
                portable.append(f"{name}-tree.toml")
            elif word == "--classes":
                portable.append(self._copied(as_path(next(remaining)), f"{name}-classes"))
            elif word == "--members":
                members = next(remaining).split(",")
                portable.append(",".join(item if item in KINDS else _member_name(item) for item in members))
        return shlex.join([*portable, *added])

    def _copied(self, path: UPath, stem: str) -> str:
        """Put a file into the bundle, and return its name there."""
        if not path.is_file():
            raise UserError(f"The head was fitted with {path}. Run this in the folder where that is.")
        name = stem + "".join(path.suffixes[-2:])
        self.files[name] = read_bytes(path)
        return name


def _members(words: list[str]) -> list[str]:
    return words[words.index("--members") + 1].split(",") if "--members" in words else []


def _member_name(member: str) -> str:
    """Return the name under which the script fits a saved member. It must not be that of a kind."""
    return f"member-{UPath(member).name}"


def _tree(questions: Sequence[Question]) -> str:
    """Return the TOML file of a question tree. JSON's strings and lists are TOML too."""
    lines = []
    for question in questions:
        lines.append(f"[{json.dumps(question.name, ensure_ascii=False)}]")
        values = {"answers": question.answers, "after": question.after, "total": question.total}
        lines += [
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items() if value
        ]
    return "\n".join(lines) + "\n"


def _parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
