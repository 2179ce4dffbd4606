"""CvT, which timm lacks, from transformers' format."""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from embedder.models.depths import Depth

__all__ = ["Cvt"]


class Cvt(nn.Module):
    """Gives each stage's map, and with the last its class token. Its weights keep their published names."""

    def __init__(self, config: dict[str, Any], state: dict[str, torch.Tensor] | None = None) -> None:
        from transformers import CvtConfig, CvtModel

        super().__init__()
        self.cvt = CvtModel(CvtConfig.from_dict(config))
        self.layernorm = nn.LayerNorm(self.cvt.config.embed_dim[-1])
        self.pretrained_cfg = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        if state is not None:
            self.load_state_dict({key: state[key] for key in self.state_dict()})

    def forward(self, pictures: torch.Tensor) -> list[Depth]:
        depths = []
        for stage in self.cvt.encoder.stages:
            pictures, token = stage(pictures)
            depths.append(Depth(None if token is None else self.layernorm(token[:, 0]), pictures))
        return depths
