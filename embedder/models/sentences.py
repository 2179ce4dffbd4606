"""Sentences as vectors, from a text encoder in transformers' format."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from embedder.models.weights import download
from store.messages.errors import UserError, first_line

__all__ = ["DEFAULT_TEXT_MODEL", "embed_sentences"]

DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_MAX_TOKENS = 256
_HUB_NAME = r"(hf-hub:)?\w[\w.-]*(/\w[\w.-]*)?(@.+)?"


def embed_sentences(model: str, sentences: Sequence[str]) -> np.ndarray:
    """Return a vector for each sentence, which is the mean of the encoder's output over its tokens.

    `model` is a folder, or a repository of the Hugging Face Hub.
    """
    from safetensors import SafetensorError
    from tokenizers import Tokenizer
    from transformers import AutoModel
    from transformers.utils import logging

    folder = _model_folder(model)
    logging.disable_progress_bar()
    try:
        encoder = AutoModel.from_pretrained(folder, trust_remote_code=False, dtype=torch.float32).eval()
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"Cannot load the text model in {folder} ({first_line(error)}).") from error
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)

    vectors = []
    with torch.no_grad():
        for sentence in sentences:
            token_ids = torch.tensor([tokenizer.encode(sentence).ids])
            vectors.append(encoder(token_ids).last_hidden_state[0].mean(0).numpy())
    return np.stack(vectors)


def _model_folder(model: str) -> Path:
    """Return the folder with a text model's files, which are downloaded first if `model` is not a folder."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if not re.fullmatch(_HUB_NAME, model):
            raise UserError(
                f"There is no folder {model}. Give --text-model one, or a name like {DEFAULT_TEXT_MODEL}."
            )
        paths = [download(model, model.removeprefix("hf-hub:"), [file]) for file in _FILES]
        folder = paths[-1].parent
    if missing := [file for file in _FILES if not (folder / file).is_file()]:
        raise UserError(f"{folder} is not a text model: it lacks {', '.join(missing)}.")
    return folder
