"""The network that `embed distil` trains: the start of a timm model, and a map to a teacher's columns."""

from typing import Any

import timm
import torch
from torch import nn

from store.features.recipe import STUDENT

__all__ = ["STUDENT_POOL", "Student", "student_config"]

STUDENT_POOL = "wide"
"""The pool that is trained. A student's picture is cropped, so this covers what the teacher's `core` does."""

_HIDDEN_WIDTH = 512
_MOST_REDUCTION = 16  # The later stages of a network would leave a small picture too few patches.


class Student(nn.Module):
    """Returns a feature map for each of the teacher's columns, which pools to an estimate of that column.

    Its weights are random until they are loaded. `config` comes from `student_config`.
    """

    def __init__(self, config: dict[str, Any], size: int) -> None:
        super().__init__()
        trunk = config["trunk"]
        self.pretrained_cfg = config["pretrained_cfg"]
        self._widths = config["widths"]
        self._stage = config["stage"]
        has_fixed_size = getattr(timm.get_pretrained_cfg(trunk["architecture"]), "fixed_input_size", False)
        options = trunk["model_args"] | ({"img_size": size} if has_fixed_size else {})
        model: Any = timm.create_model(trunk["architecture"], **options)
        channels = model.feature_info[self._stage]["num_chs"]
        model.prune_intermediate_layers([self._stage])
        self.trunk = model
        self.hidden = nn.Sequential(nn.Conv2d(channels, _HIDDEN_WIDTH, 1), nn.GELU())
        self.output = nn.Linear(_HIDDEN_WIDTH, sum(self._widths))

    def hidden_map(self, pictures: torch.Tensor) -> torch.Tensor:
        """Return the last feature map before the `output` layer, as (batch, width, rows, columns)."""
        [features] = self.trunk.forward_intermediates(
            pictures, indices=[self._stage], norm=True, stop_early=True, intermediates_only=True
        )
        return self.hidden(features)

    def forward(self, pictures: torch.Tensor) -> list[torch.Tensor]:
        by_patch = self.output(self.hidden_map(pictures).permute(0, 2, 3, 1))
        return list(by_patch.permute(0, 3, 1, 2).split(self._widths, dim=1))


def student_config(trunk: Any, trunk_config: dict[str, Any], widths: list[int]) -> dict[str, Any]:
    """Return the configuration of a student that starts as the timm model `trunk`, and has these `widths`."""
    reductions = [stage["reduction"] for stage in trunk.feature_info]
    if len(set(reductions)) == 1:  # Of a transformer, the first third is kept.
        stage = max(len(reductions) // 3 - 1, 0)
    else:
        stage = max(number for number, reduction in enumerate(reductions) if reduction <= _MOST_REDUCTION)
    return {
        "model_type": STUDENT,
        "trunk": {key: trunk_config[key] for key in ("architecture", "model_args")},
        "stage": stage,
        "widths": widths,
        "pretrained_cfg": {},
        "skyembed": {"layers": list(range(1, len(widths) + 1)), "pools": [STUDENT_POOL]},
    }
