"""The commands that lead from a dataset to a head."""

from collections.abc import Sequence
from typing import Any

from upath import UPath

from embedder.sources.options import LISTING, READING, SHOWING
from heads.saved.provenance import command_line
from store.disk.layout import read_manifest
from store.features.recipe import IMPORTED
from store.features.stored import FeatureSet, feature_names
from store.objects.labels import picked_ids

__all__ = ["LABELS", "SPLITS", "TRAIN_ONLY_LABELS", "commands_behind", "feature_sets_behind"]

# These files of a bundle hold the labels and the splits.
LABELS = "labels.csv"
TRAIN_ONLY_LABELS = "labels-train-only.csv"
SPLITS = "splits.csv"

_CHECKSUM_CHARACTERS = 12


def feature_sets_behind(root: UPath, card: dict[str, Any]) -> list[str]:
    """Return the names of the store's feature sets that a head reads, or that it was chosen among."""
    if card["kind"] in ("uegmc", "auto"):  # These look through all the sets by themselves.
        return feature_names(root)
    names = [entry["name"] for entry in (*card["features"], *card.get("cascade", {}).get("features", ()))]
    names += [features for trials in card["trials"] for trial in trials for features, _ in trial["inputs"]]
    return [name for name in feature_names(root) if name in names]


def commands_behind(root: UPath, cards: Sequence[dict[str, Any]], also: Sequence[str] = ()) -> list[str]:
    """Return the commands that make the heads of `cards` in a store, and the feature sets named in `also`."""
    names = [*also, *(name for card in cards for name in feature_sets_behind(root, card))]
    commands = [_embed_command(root, name) for name in dict.fromkeys(names)]
    if any(not card["target"]["columns"] for card in cards):
        commands.append(command_line(f"store label {LABELS}", {"store": root}))
        if len(picked_ids(root)):
            commands.append(
                command_line(f"store label {TRAIN_ONLY_LABELS}", {"train_only": True, "store": root})
            )
    for group in dict.fromkeys(card["target"]["group"] for card in cards):
        commands.append(command_line("store splits", {"from": SPLITS, "group_column": group, "store": root}))
    return commands + [_fit_command(card, root) for card in cards]


def _embed_command(root: UPath, name: str) -> str:
    """Return the command that embeds or imports the feature set `name`."""
    spec = FeatureSet(root, name).spec
    source = read_manifest(root)["source"]
    model = spec.recipe.model
    destination = {"store": root, "name": name}
    adaptation = spec.adaptation
    unadapted_name = f"{name}-unadapted"
    if model.backbone == IMPORTED:
        return command_line("store import VECTORS --catalog TABLE", {"model": model.weights, **destination})
    layers, pools = zip(*(column.split(".") for column in spec.columns), strict=True)
    flags = {
        "dataset": source["path"] or "IMAGES",
        **{key: source.get(key) for key in LISTING},
        **{key: getattr(spec.recipe.rendering, key) for key in (*READING, *SHOWING)},
        **{key: getattr(model, key) for key in ("backbone", "size", "crop", "views")},
        "fast": model.posed,
        "precision": model.quantisation,
        "all_bands": model.band_groups is not None,
        "measure": spec.measuring is not None,
        "adapt": spec.has_posed_views,
        "layers": list(dict.fromkeys(layers)),
        "pools": list(dict.fromkeys(pools)),
        **destination,
    }
    checksums = f"weights {model.weights[:_CHECKSUM_CHARACTERS]}"
    if adaptation:
        checksums += f", adaptation {adaptation.digest[:_CHECKSUM_CHARACTERS]}"
    if adaptation is None or adaptation.is_posed:
        return f"{command_line('embed run', flags)}  # {checksums}"
    embed = command_line("embed run", flags | {"name": unadapted_name})
    adapt = command_line(
        "embed adapt", {"features": unadapted_name, "sample": adaptation.sample, **destination}
    )
    return f"{embed} && {adapt}  # {checksums}"


def _fit_command(card: dict[str, Any], root: UPath) -> str:
    """Return the command that fitted a head, with --store added if it names none."""
    if " --store " in card["command"]:
        return card["command"]
    return f"{card['command']} {command_line('', {'store': root})}"
