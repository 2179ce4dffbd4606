"""The classes' descriptions and symbols as vectors, for a classifier to score images against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from embedder.images.render import resize
from embedder.inference.recipes import ModelRequest, build_network
from embedder.models.sentences import embed_sentences
from heads.uegmc.classes.definitions import Definitions
from store.features.search_vector import unit_length
from store.features.spec import FeatureSpec, split_columns
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["Prototypes", "likeness", "prototypes_of"]


@dataclass(frozen=True)
class Prototypes:
    """By class: a sentence's vector, and a symbol's by column. `lacking` says why either is missing."""

    text: np.ndarray | None
    symbols: dict[str, np.ndarray] | None
    lacking: list[str]

    def settings(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """The classes' `likeness` by text, by symbol and by both, for a classifier that reads `columns`."""
        found = {} if self.text is None else {"text": likeness(self.text)}
        if self.symbols is not None:
            found["symbol"] = likeness(np.hstack([unit_length(self.symbols[name]) for name in columns]))
        if len(found) == 2:
            found["both"] = (found["text"] + found["symbol"]) / 2
        return found


def likeness(prototypes: np.ndarray) -> np.ndarray:
    """Their Gram matrix, without what they all share, and at the scale of one-hot classes."""
    centred = unit_length(prototypes).astype(np.float64)
    centred -= centred.mean(axis=0)
    gram = centred @ centred.T
    return gram * (len(gram) - 1) / max(np.trace(gram), 1e-12)


def prototypes_of(
    classes: Sequence[str], definitions: Definitions, spec: FeatureSpec, text_model: str, *, insist: bool
) -> Prototypes:
    """Either kind is used only if every class has one. With `insist`, `text_model` must load."""
    if len(classes) == 2:
        return Prototypes(
            None, None, ["Definitions say which classes are alike, and that takes three or more."]
        )
    text, symbols, lacking = None, None, []
    if without := [name for name in classes if name not in definitions.descriptions]:
        lacking.append(f"There is no description of {list_names(without)}.")
    elif len(set(definitions.descriptions.values())) == 1:
        lacking.append("All classes have the same description.")
    else:
        try:
            text = embed_sentences(text_model, [definitions.descriptions[name] for name in classes])
        except UserError as error:
            if insist:
                raise
            log.warning("The descriptions are left out. %s", error)
            lacking.append("The text model could not be loaded.")
    if without := [name for name in classes if name not in definitions.symbols]:
        lacking.append(f"There is no symbol for {list_names(without)}.")
    elif len({symbol.tobytes() for symbol in definitions.symbols.values()}) == 1:
        lacking.append("All classes have the same symbol.")
    else:
        try:
            symbols = _embedded([definitions.symbols[name] for name in classes], spec)
        except UserError:
            lacking.append("The backbone is not at hand to embed the symbols.")
    return Prototypes(text, symbols, lacking)


def _embedded(pictures: list[np.ndarray], spec: FeatureSpec) -> dict[str, np.ndarray]:
    network, model = build_network(ModelRequest(), spec.recipe.rendering, spec)[1], spec.recipe.model
    framed = (torch.tensor(resize(Image.fromarray(picture), model.size, 1)) for picture in pictures)
    with torch.no_grad():
        joined = np.vstack([network(picture[None]).numpy() for picture in framed])
    return split_columns(joined, network.columns)
