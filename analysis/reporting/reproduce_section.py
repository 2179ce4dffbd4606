"""The report's section on the commands and software versions that reproduce it."""

from collections.abc import Sequence
from typing import Any

from analysis.reporting.blocks import Section, Table
from heads.catalogues.commands import commands_behind
from heads.saved.provenance import command_line, versions
from store.features.stored import FeatureSet

__all__ = ["reproduce_section"]


def reproduce_section(
    features: FeatureSet, head: str | None, cards: Sequence[dict[str, Any]], report_command: str
) -> Section:
    """List the commands that make the feature sets, the heads of `cards` and the report, and the versions.

    The first card, if there is any, is that of the `head` which is reported on.
    """
    commands = [*commands_behind(features.root, cards, [features.name]), report_command]
    text = ""
    if head is not None:
        bundling = command_line("heads bundle", {"head": head, "out": "bundle.zip", "store": features.root})
        text = (
            f"The labels and splits that these commands read are kept in the store. “{bundling}” writes them "
            "out, with a script that repeats the work from the images alone."
        )
    return Section("Reproducing it", text, [_versions_table(cards)], commands=commands)


def _versions_table(cards: Sequence[dict[str, Any]]) -> Table:
    """Return the software versions in use now, beside those that fitted the head if there is one."""
    current = versions()
    if not cards:
        return Table(["version for", "this report"], list(current.items()))
    at_fit = cards[0]["versions"]
    rows = [[name, at_fit.get(name, ""), version] for name, version in current.items()]
    return Table(["version for", "the head", "this report"], rows)
