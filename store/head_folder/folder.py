"""Where a store keeps its heads, and how a head's folder is found, read and replaced.

Code outside `store.head_folder` goes through this module, and never builds a path into a head.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from upath import UPath

from store.disk.files import locked, read_json, remove_tree
from store.disk.layout import as_path, is_store, locate_store
from store.features.normalisation import Normalisation
from store.features.spec import FeatureSpec
from store.head_folder.backbones import (
    BACKBONE,
    copy_backbones,
    remove_old_backbones,
    with_own_backbone,
)
from store.head_folder.card import CARD, has_hashed_name, path_of_content, read_head_files, write_head_files
from store.messages.errors import DamageError, UserError, list_names
from store.messages.log import log
from store.options.types import Location

__all__ = [
    "adaptation_files",
    "decode_specs",
    "delete_head",
    "encode_specs",
    "find_head",
    "head_names",
    "head_path",
    "head_specs",
    "heads_with_class",
    "is_head",
    "is_part_of_head",
    "is_previous",
    "read_card",
    "replace_head",
    "specs_by_head",
    "store_of",
    "with_adaptations_in",
]

T = TypeVar("T")

_HEADS = "heads"
_PREVIOUS = ".previous"


def head_path(root: UPath, name: str) -> UPath:
    """Return the folder that a store's head has, or would have."""
    return root / _HEADS / name


def head_names(root: UPath) -> list[str]:
    """Return the names of a store's heads, in alphabetical order."""
    return sorted(path.parent.name for path in (root / _HEADS).glob(f"*/{CARD}"))


def heads_with_class(root: UPath, name: str) -> list[str]:
    """Return the names of the heads that learnt a class from the store's labels. Damaged ones are skipped."""
    learnt = _from_each_card(root, lambda card: name in card["classes"] and not card["target"]["columns"])
    return [head for head, has_learnt in learnt.items() if has_learnt]


def specs_by_head(root: UPath) -> dict[str, list[FeatureSpec]]:
    """Return the features that each of a store's heads reads. Damaged heads are skipped."""
    return _from_each_card(root, lambda card: list(decode_specs(card["features"]).values()))


def _from_each_card(root: UPath, read: Callable[[dict[str, Any]], T]) -> dict[str, T]:
    """Return what `read` takes from each head's card, without the heads whose cards cannot be read."""
    values = {}
    for head in head_names(root):
        with suppress(DamageError, FileNotFoundError, KeyError):
            values[head] = read(read_json(head_path(root, head) / CARD))
    return values


def is_head(folder: UPath) -> bool:
    """Return whether a folder holds a saved head."""
    return (folder / CARD).is_file()


def is_part_of_head(path: UPath) -> bool:
    """Return whether a file is one of those that a saved head consists of."""
    if path.parent.name.startswith(BACKBONE):
        return is_head(path.parent.parent)
    return (path.name == CARD or has_hashed_name(path)) and is_head(path.parent)


def is_previous(name: str) -> bool:
    """Return whether a name is that of the backup which is kept when a head is replaced."""
    return name.endswith(_PREVIOUS)


def find_head(head: Location, store: Location | None) -> UPath:
    """Return the folder of a head that is given by its path, or by its name in the store."""
    path = as_path(head)
    if is_head(path):
        return path
    if len(path.parts) > 1:
        raise UserError(f"{path} is not a head: it has no {CARD}. Give a head's name, or its folder.")
    root = locate_store(store)
    names = head_names(root)
    if path.name in names:
        return head_path(root, path.name)
    if path.name and head_path(root, path.name).is_dir():
        raise UserError(f"The head {head} has no {CARD}: it is damaged, or was never finished. Fit it again.")
    others = f"It has: {list_names(names)}." if names else "Fit one with `heads fit probe`."
    raise UserError(f'{root} has no head "{head}". {others}')


def store_of(folder: UPath, store: Location | None) -> UPath:
    """Return the store to apply a head to: the one given or the default, or else the one that it lies in."""
    try:
        return locate_store(store)
    except UserError:
        around = folder.parent.parent
        if store is None and is_store(around):
            return locate_store(around)
        raise


def read_card(folder: UPath) -> dict[str, Any]:
    """Return a head's card, after checking the files that it lists."""
    return read_head_files(folder)[0]


def encode_specs(specs: Mapping[str, FeatureSpec]) -> list[dict[str, Any]]:
    """Return the features that a head reads, in the form that its card lists them."""
    return [{"name": name, **spec.to_json()} for name, spec in specs.items()]


def decode_specs(saved: Iterable[dict[str, Any]]) -> dict[str, FeatureSpec]:
    """Read a list that `encode_specs` wrote."""
    return {entry["name"]: FeatureSpec.from_json(entry) for entry in saved}


def head_specs(folder: UPath, card: Mapping[str, Any]) -> dict[str, FeatureSpec]:
    """Return the features that a saved head reads, by name, with its own backbones where they are now."""
    specs = with_adaptations_in(folder, card, decode_specs(card["features"]))
    for name, spec in specs.items():
        if spec.own_backbone:
            specs[name] = with_own_backbone(spec, folder)
    return specs


def adaptation_files(specs: Iterable[FeatureSpec]) -> dict[str, bytes]:
    """Return the files, by name, in which a head carries the adaptations of the features that it reads."""
    adaptations = dict.fromkeys(spec.adaptation for spec in specs if spec.adaptation)
    return {f"adaptation{number}.safetensors": item.content() for number, item in enumerate(adaptations, 1)}


def with_adaptations_in(
    folder: UPath, card: Mapping[str, Any], specs: Mapping[str, FeatureSpec]
) -> dict[str, FeatureSpec]:
    """Return `specs` with each adaptation's file where the head in `folder` has it."""
    return {
        name: spec.with_adaptation_at(path_of_content(folder.absolute(), card, spec.adaptation.digest))
        if spec.adaptation
        else spec
        for name, spec in specs.items()
    }


def replace_head(
    root: UPath, name: str, card: dict[str, Any], files: dict[str, bytes], specs: Mapping[str, FeatureSpec]
) -> UPath:
    """Save a head that reads the features in `specs`, and return its folder.

    A head that had the name before is kept as `NAME.previous`.
    """
    folder = head_path(root, name)
    with locked(root, "heads"):
        with suppress(DamageError, FileNotFoundError):
            old_card, old_files = read_head_files(folder)
            _write(head_path(root, name + _PREVIOUS), old_card, old_files, head_specs(folder, old_card))
            log.info("Replacing the head %s. The old one is kept as %s%s.", name, name, _PREVIOUS)
        _write(folder, card, files, specs)
    return folder


def delete_head(root: UPath, name: str) -> None:
    """Delete a store's head. The card goes first, because without it the other files are no head."""
    with locked(root, "heads"):
        remove_tree(head_path(root, name) / CARD)
        remove_tree(head_path(root, name))


def _write(
    folder: UPath, card: dict[str, Any], files: dict[str, bytes], specs: Mapping[str, FeatureSpec]
) -> None:
    # A head's own backbone is wherever the head is, so the card must not hold its present path.
    # Its normalisation is in its own configuration.
    portable = {
        name: spec.with_backbone_at(BACKBONE, Normalisation()) if spec.own_backbone else spec
        for name, spec in specs.items()
    }
    copy_backbones(folder, specs)
    write_head_files(folder, card | {"features": encode_specs(portable)}, files)
    remove_old_backbones(folder, specs)
