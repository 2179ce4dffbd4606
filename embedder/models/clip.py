"""CLIP in transformers' format: its image tower as a backbone, and its text tower for class names."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from timm.models import load_state_dict
from torch import nn

from embedder.models.depths import Depth, as_depth
from embedder.models.names import CLIP
from embedder.models.weights import Checkpoint, find_checkpoint
from store.messages.errors import UserError

__all__ = ["ClipImages", "embed_texts"]


def _load(checkpoint: Checkpoint) -> Any:
    from transformers import CLIPConfig, CLIPModel

    assert checkpoint.config is not None
    model = CLIPModel(CLIPConfig.from_dict(json.loads(checkpoint.config.read_bytes())))
    state = load_state_dict(str(checkpoint.file))
    model.load_state_dict({key: value for key, value in state.items() if not key.endswith("position_ids")})
    return model.eval()


class ClipImages(nn.Module):
    """Gives every block's tokens, and with the last the embedding that is compared with text."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        model = _load(checkpoint)
        self.tower, self.projection = model.vision_model, model.visual_projection
        self.pretrained_cfg = {
            "mean": (0.48145466, 0.4578275, 0.40821073),
            "std": (0.26862954, 0.26130258, 0.27577711),
        }

    def forward(self, pictures: torch.Tensor) -> list[Depth]:
        tower, depths = self.tower, []
        tokens = tower.pre_layrnorm(tower.embeddings(pictures, interpolate_pos_encoding=True))
        for layer in tower.encoder.layers:
            tokens = layer(tokens, None)
            depths.append(as_depth(tower.post_layernorm(tokens)))
        return [*depths[:-1], depths[-1]._replace(projected=self.projection(depths[-1].token))]


@lru_cache(maxsize=8)
def embed_texts(backbone: str, texts: tuple[str, ...]) -> np.ndarray:
    """Sentences in the space of a backbone's `clip` column."""
    from transformers import AutoTokenizer

    model = _load(find_checkpoint(backbone))
    try:
        tokenizer = AutoTokenizer.from_pretrained(CLIP.get(backbone, backbone.removeprefix("hf-hub:")))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load the tokenizer of {backbone}. A local folder needs its files too."
        ) from error
    tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=77, return_tensors="pt")
    with torch.no_grad():
        pooled = model.text_model(tokens["input_ids"], tokens["attention_mask"]).pooler_output
        return model.text_projection(pooled).numpy()
