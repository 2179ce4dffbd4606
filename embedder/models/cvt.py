"""CvT, which timm lacks, from transformers' format."""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import DropPath
from torch import nn

from embedder.models.depths import Depth

__all__ = ["Cvt"]


class Cvt(nn.Module):
    """Gives each stage's map, and with the last its class token. Its weights keep their published names."""

    def __init__(
        self, config: dict[str, Any], state: dict[str, torch.Tensor] | None = None, drop_path: float = 0
    ) -> None:
        from transformers import CvtConfig, CvtModel

        super().__init__()
        self.cvt = CvtModel(CvtConfig.from_dict(config))
        self.layernorm = nn.LayerNorm(self.cvt.config.embed_dim[-1])
        self.pretrained_cfg = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        # transformers gives every layer of a stage the rate of one of its first.
        layers: list[Any] = [
            layer for stage in self.cvt.encoder.stages for layer in stage.get_submodule("layers").children()
        ]
        for number, layer in enumerate(layers):
            layer.drop_path = DropPath(drop_path * number / max(len(layers) - 1, 1))
        if state is not None:
            self.load_state_dict({key: state[key] for key in self.state_dict()})

    def forward(self, pictures: torch.Tensor) -> list[Depth]:
        depths = []
        for stage in self.cvt.encoder.stages:
            pictures, token = stage(pictures)
            depths.append(Depth(None if token is None else self.layernorm(token[:, 0]), pictures))
        return depths
