"""Class prototypes: the embeddings of the classes' descriptions and symbols, for modality uncertainty.

A member of the modality family has the logits P W x: it projects the features x with a learned matrix W, and
compares the result with the prototypes P. The fit depends on P only through the Gram matrix P Pᵀ, which is
called the *likeness* of the classes.
"""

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

__all__ = ["Prototypes", "embed_definitions", "likeness"]


@dataclass(frozen=True)
class Prototypes:
    """The prototypes of the classes, in arrays with one row for each class.

    Attributes
    ----------
    text : numpy.ndarray, optional
        The text model's embeddings of the descriptions.
    symbols : dict of str to numpy.ndarray, optional
        The backbone's features of the symbols, by column.
    why_missing : list of str
        Sentences for the user that say why `text` or `symbols` is None.
    """

    text: np.ndarray | None
    symbols: dict[str, np.ndarray] | None
    why_missing: list[str]

    def likeness_by_modality(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the likeness by "text", "symbol" and "both", where known, for a probe on `columns`."""
        matrices = {}
        if self.text is not None:
            matrices["text"] = likeness(self.text)
        if self.symbols is not None:
            # A symbol is no object of the survey, so it has only the backbone's plain columns.
            plain = [name for name in columns if name in self.symbols] or list(self.symbols)
            matrices["symbol"] = likeness(np.hstack([unit_length(self.symbols[name]) for name in plain]))
        if len(matrices) == 2:
            matrices["both"] = (matrices["text"] + matrices["symbol"]) / 2
        return matrices


def likeness(prototypes: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the prototypes, after normalising them and subtracting their mean.

    Its trace is scaled to the number of classes minus one, which is the trace for one-hot prototypes.
    """
    centred = unit_length(prototypes).astype(np.float64)
    centred -= centred.mean(axis=0)
    gram = centred @ centred.T
    return gram * (len(gram) - 1) / max(np.trace(gram), 1e-12)


def embed_definitions(
    classes: Sequence[str],
    definitions: Definitions,
    spec: FeatureSpec,
    text_model: str,
    *,
    require_text_model: bool,
) -> Prototypes:
    """Return the prototypes: the descriptions embedded by `text_model`, and the symbols by `spec`'s backbone.

    A modality is used only if every class has a definition in it, and those are not all the same. A text
    model that cannot be loaded is an error with `require_text_model`, and otherwise a warning.
    """
    if len(classes) == 2:
        reason = "Definitions say which classes are alike, and that takes three or more."
        return Prototypes(text=None, symbols=None, why_missing=[reason])
    why_missing = []

    text = None
    if without_description := [name for name in classes if name not in definitions.descriptions]:
        why_missing.append(f"There is no description of {list_names(without_description)}.")
    elif len(set(definitions.descriptions.values())) == 1:
        why_missing.append("All classes have the same description.")
    else:
        try:
            text = embed_sentences(text_model, [definitions.descriptions[name] for name in classes])
        except UserError as error:
            if require_text_model:
                raise
            log.warning("The descriptions are left out. %s", error)
            why_missing.append("The text model could not be loaded.")

    symbols = None
    if without_symbol := [name for name in classes if name not in definitions.symbols]:
        why_missing.append(f"There is no symbol for {list_names(without_symbol)}.")
    elif len({symbol.tobytes() for symbol in definitions.symbols.values()}) == 1:
        why_missing.append("All classes have the same symbol.")
    else:
        try:
            symbols = _embed_symbols([definitions.symbols[name] for name in classes], spec)
        except UserError:
            why_missing.append("The backbone is not at hand to embed the symbols.")
    return Prototypes(text, symbols, why_missing)


def _embed_symbols(symbols: list[np.ndarray], spec: FeatureSpec) -> dict[str, np.ndarray]:
    """Return the features of the uncropped symbols, by column."""
    _, network = build_network(ModelRequest(), spec.recipe.rendering, spec)
    size = spec.recipe.model.size
    pictures = (torch.tensor(resize(Image.fromarray(symbol), size, 1)) for symbol in symbols)
    with torch.no_grad():
        vectors = np.vstack([network(picture[None]).numpy() for picture in pictures])
    return split_columns(vectors, network.columns)
