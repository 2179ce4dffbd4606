"""The report's section on the commands and software versions that reproduce it."""

from collections.abc import Sequence
from typing import Any

from analysis.reporting.blocks import Section, Table
from embedder.sources.options import LISTING, READING, SHOWING
from heads.saved.provenance import command_line, versions
from store.features.recipe import IMPORTED
from store.features.spec import FeatureSpec

__all__ = ["reproduce_section"]

_CHECKSUM_CHARACTERS = 12


def reproduce_section(
    info: dict[str, Any], feature_names: Sequence[str], cards: Sequence[dict[str, Any]], report_command: str
) -> Section:
    """List the commands that make the feature sets, the heads of `cards` and the report, and the versions.

    `info` is what `store info` gives. The first card, if there is any, is that of the head reported on.
    """
    commands = [_embed_command(info, name) for name in feature_names]
    commands += [_fit_command(card, info["store"]) for card in cards]
    commands.append(report_command)
    text = "Labels that were added after embedding, and the splits, are kept in the store."
    return Section("Reproducing it", text, [_versions_table(cards)], commands=commands)


def _embed_command(info: dict[str, Any], name: str) -> str:
    """Return the command that embeds or imports the feature set `name`."""
    spec = FeatureSpec.from_json(info["features"][name])
    source = info["source"]
    model = spec.recipe.model
    destination = {"store": info["store"], "name": name}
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


def _fit_command(card: dict[str, Any], store: str) -> str:
    """Return the command that fitted a head, with --store added if it names none."""
    if " --store " in card["command"]:
        return card["command"]
    store_flag = command_line("", {"store": store})
    return f"{card['command']} {store_flag}"


def _versions_table(cards: Sequence[dict[str, Any]]) -> Table:
    """Return the software versions in use now, beside those that fitted the head if there is one."""
    current = versions()
    if not cards:
        return Table(["version for", "this report"], list(current.items()))
    at_fit = cards[0]["versions"]
    rows = [[name, at_fit.get(name, ""), version] for name, version in current.items()]
    return Table(["version for", "the head", "this report"], rows)
