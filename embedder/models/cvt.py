"""The Convolutional vision Transformer (CvT), which timm lacks, loaded from transformers' format."""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import DropPath
from torch import nn

from embedder.models.layer_outputs import LayerOutput

__all__ = ["Cvt"]


class Cvt(nn.Module):
    """Returns each stage's feature map, and the last stage's class token.

    The weights keep their published names. `drop_path` is the stochastic depth rate of the last layer.
    """

    def __init__(
        self, config: dict[str, Any], state: dict[str, torch.Tensor] | None = None, drop_path: float = 0
    ) -> None:
        from transformers import CvtConfig, CvtModel

        super().__init__()
        self.cvt = CvtModel(CvtConfig.from_dict(config))
        self.layernorm = nn.LayerNorm(self.cvt.config.embed_dim[-1])
        self.pretrained_cfg = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        # The drop rate should rise with depth, but transformers gives every layer of a stage the same rate:
        # that of one of the stage's first layers.
        layers: list[Any] = []
        for stage in self.cvt.encoder.stages:
            layers.extend(stage.get_submodule("layers").children())
        for index, layer in enumerate(layers):
            layer.drop_path = DropPath(drop_path * index / max(len(layers) - 1, 1))
        if state is not None:
            self.load_state_dict({key: state[key] for key in self.state_dict()})

    def forward(self, pictures: torch.Tensor) -> list[LayerOutput]:
        outputs = []
        feature_map = pictures
        for stage in self.cvt.encoder.stages:
            feature_map, token = stage(feature_map)
            if token is not None:
                token = self.layernorm(token[:, 0])
            outputs.append(LayerOutput(token, feature_map))
        return outputs
