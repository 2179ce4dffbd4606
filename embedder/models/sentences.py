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
_MOST_TOKENS = 256


def embed_sentences(model: str, sentences: Sequence[str]) -> np.ndarray:
    """The mean of each sentence's tokens. `model` is a folder, or a repository of the Hugging Face Hub."""
    from safetensors import SafetensorError
    from tokenizers import Tokenizer
    from transformers import AutoModel
    from transformers.utils import logging

    folder = Path(model).expanduser()
    if not folder.is_dir():
        if not re.fullmatch(r"(hf-hub:)?\w[\w.-]*(/\w[\w.-]*)?(@.+)?", model):
            raise UserError(
                f"There is no folder {model}. Give --text-model one, or a name like {DEFAULT_TEXT_MODEL}."
            )
        folder = [download(model, model.removeprefix("hf-hub:"), [file]) for file in _FILES][-1].parent
    if missing := [file for file in _FILES if not (folder / file).is_file()]:
        raise UserError(f"{folder} is not a text model: it lacks {', '.join(missing)}.")
    logging.disable_progress_bar()
    try:
        encoder = AutoModel.from_pretrained(folder, trust_remote_code=False, dtype=torch.float32).eval()
    except (OSError, ValueError, SafetensorError) as error:
        cause = first_line(error)
        raise UserError(f"Cannot load the text model in {folder} ({cause}).") from error
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)
    with torch.no_grad():
        tokens = (torch.tensor([tokenizer.encode(sentence).ids]) for sentence in sentences)
        return np.stack([encoder(ids).last_hidden_state[0].mean(0).numpy() for ids in tokens])
