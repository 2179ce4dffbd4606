"""CLIP in transformers' format: its image encoder as a backbone, and its text encoder for class names."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from timm.models import load_state_dict
from torch import nn

from embedder.models.layer_outputs import LayerOutput, as_layer_output
from embedder.models.names import CLIP
from embedder.models.weights import Checkpoint, find_checkpoint
from store.messages.errors import UserError

__all__ = ["ClipImageEncoder", "embed_texts"]

# The context length of CLIP's text encoder.
_MAX_TOKENS = 77


def _load_clip(checkpoint: Checkpoint) -> Any:
    from transformers import CLIPConfig, CLIPModel

    assert checkpoint.config is not None
    model = CLIPModel(CLIPConfig.from_dict(json.loads(checkpoint.config.read_bytes())))
    state = load_state_dict(str(checkpoint.file))
    model.load_state_dict({key: value for key, value in state.items() if not key.endswith("position_ids")})
    return model.eval()


class ClipImageEncoder(nn.Module):
    """Returns every block's tokens. The last block's output also has the embedding to compare with text."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        model = _load_clip(checkpoint)
        self.tower = model.vision_model
        self.projection = model.visual_projection
        self.pretrained_cfg = {
            "mean": (0.48145466, 0.4578275, 0.40821073),
            "std": (0.26862954, 0.26130258, 0.27577711),
        }

    def forward(self, pictures: torch.Tensor) -> list[LayerOutput]:
        tower = self.tower
        tokens = tower.pre_layrnorm(tower.embeddings(pictures, interpolate_pos_encoding=True))
        outputs = []
        for layer in tower.encoder.layers:
            tokens = layer(tokens, None)
            outputs.append(as_layer_output(tower.post_layernorm(tokens)))
        *earlier, last = outputs
        return [*earlier, last._replace(projected=self.projection(last.token))]


@lru_cache(maxsize=8)
def embed_texts(backbone: str, texts: tuple[str, ...]) -> np.ndarray:
    """Return a vector for each text, in the same space as the backbone's `clip` column."""
    from transformers import AutoTokenizer

    model = _load_clip(find_checkpoint(backbone))
    repository = CLIP.get(backbone, backbone.removeprefix("hf-hub:"))
    try:
        tokenizer = AutoTokenizer.from_pretrained(repository)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load the tokenizer of {backbone}. A local folder needs its files too."
        ) from error
    tokens = tokenizer(
        list(texts), padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
    )
    with torch.no_grad():
        pooled = model.text_model(tokens["input_ids"], tokens["attention_mask"]).pooler_output
        return model.text_projection(pooled).numpy()
