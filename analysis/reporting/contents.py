"""Choosing the sections of a report, and making them in order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from analysis.diagnostics.examined_head import ExaminedHead, heads_latest_first
from analysis.reporting import head_sections, store_sections
from analysis.reporting.blocks import Section
from analysis.reporting.layers_section import layers_section
from analysis.reporting.rejection_section import rejection_section
from analysis.reporting.reproduce_section import reproduce_section
from embedder.sources.dataset import Dataset
from embedder.sources.stored import stored_dataset
from heads.predictors.classifier import Classifier
from store.features.stored import FeatureSet
from store.head_folder.folder import head_path, read_card
from store.messages.errors import UserError
from store.messages.log import log
from store.options.types import Location

__all__ = ["make_sections"]

SectionMaker = Callable[[], Section | None]


def make_sections(
    examined: ExaminedHead | None,
    features: FeatureSet,
    info: dict[str, Any],
    skipped: list[str],
    ood_store: Location | None,
    report_command: str,
) -> list[Section]:
    """Return the sections that apply to the store and the head, if there is one, and are not `skipped`.

    `info` is what `store info` gives, and `report_command` is the command that writes this report again.
    """
    dataset = None if "pictures" in skipped else _open_images(features)
    makers: dict[str, SectionMaker] = {"data": partial(store_sections.data_section, info, examined)}
    cards = []
    if examined:
        cards.append(examined.head.card)
        is_classifier = isinstance(examined.head.predictor, Classifier)
        makers["scores"] = partial(head_sections.scores_section, examined)
        if is_classifier:
            makers["classes"] = partial(head_sections.classes_section, examined)
            makers["confidence"] = partial(head_sections.calibration_section, examined)
        else:
            makers["estimates"] = partial(head_sections.estimates_section, examined)
        makers["rejection"] = partial(rejection_section, examined, ood_store)
        makers["layers"] = partial(layers_section, examined, features)
        if is_classifier:
            uegmc_name, uegmc_card = _uegmc_head(examined)
            if uegmc_card is not examined.head.card:
                cards.append(uegmc_card)
            makers["uncertainty"] = partial(head_sections.uncertainty_section, uegmc_name, uegmc_card)
            makers["mistakes"] = partial(head_sections.mistakes_section, examined, dataset)
    makers["map"] = partial(store_sections.map_section, features)
    makers["novelty"] = partial(store_sections.novelty_section, features, dataset)
    makers["duplicates"] = partial(store_sections.duplicates_section, features, dataset)
    if examined:
        makers["methods"] = partial(head_sections.methods_section, examined)
    head_name = examined.folder.name if examined else None
    makers["reproduce"] = partial(reproduce_section, features, head_name, cards, report_command)

    sections = [_make_or_explain(name, make) for name, make in makers.items() if name not in skipped]
    return [section for section in sections if section is not None]


def _make_or_explain(name: str, make: SectionMaker) -> Section | None:
    """Make a section, or one that says why it failed, so that missing images do not cost the whole page."""
    try:
        return make()
    except UserError as error:
        log.warning("The report has no part on %s. %s", name, error)
        return Section(name.capitalize(), f"This part could not be made. {error}")


def _open_images(features: FeatureSet) -> Dataset | None:
    """Return the store's dataset, or None with a warning if it cannot be opened."""
    try:
        return stored_dataset(features)
    except UserError as error:
        log.warning("The report has no pictures. %s", error)
        return None


def _uegmc_head(examined: ExaminedHead) -> tuple[str | None, dict[str, Any]]:
    """Return the name and card of the examined head if it is a UEGMC head, or else of the latest such head.

    If the store has none, the name is None and the card is that of the examined head.
    """
    if examined.head.card["kind"] == "uegmc":
        return examined.folder.name, examined.head.card
    for head in heads_latest_first(examined.root):
        if head["kind"] == "uegmc":
            return head["name"], read_card(head_path(examined.root, head["name"]))
    return None, examined.head.card
