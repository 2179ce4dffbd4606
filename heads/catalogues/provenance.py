"""The provenance in the header of a table that comes from a head."""

import json

from upath import UPath

from heads.catalogues.commands import commands_behind
from heads.saved.head import Head
from store.disk.column_forms import Provenance
from store.disk.layout import is_store, read_manifest
from store.operations.provenance import recipe_provenance

__all__ = ["head_provenance"]


def head_provenance(head: Head, folder: UPath, command: str) -> Provenance:
    """Return the provenance of a table that `command` makes with the head in `folder`."""
    card = head.card
    home = folder.parent.parent
    is_at_home = is_store(home) and read_manifest(home)["uid"] in card["stores"]
    commands = commands_behind(home, [card]) if is_at_home else [card["command"]]
    scores = {name: {"mean": score["mean"], "std": score["std"]} for name, score in card["metrics"].items()}
    # A head from before labels had a hash of their own has one of its labels and images together.
    labels = card.get("labels_sha256") or next(iter(card["stores"].values()))[0]
    return {
        "head": f"{folder.name}: {'final ' if head.cross_fit else ''}{card['kind']}, fitted {card['fitted']}",
        "commands": json.dumps([*commands, command]),
        **recipe_provenance(head.specs),
        "labels": labels,
        "scores": json.dumps(scores),
        "versions": json.dumps(card["versions"]),
    }
