"""Writing a network as an ONNX file, for runtimes other than PyTorch."""

import logging
import warnings
from pathlib import Path

import torch

from embedder.models.network import Network

__all__ = ["export_onnx"]

_OPSET = 18  # The exporter writes this one without converting, and every current runtime reads it.


def export_onnx(network: Network, path: Path) -> None:
    """Write a float32 network that takes a batch of uint8 `pictures`, and gives their joined `features`."""
    example = torch.zeros(2, network.size, network.size, 3, dtype=torch.uint8)
    # The exporter reports on its own workings, which mean nothing to our users.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (example,),
            path,
            input_names=["pictures"],
            output_names=["features"],
            dynamic_shapes=({0: "objects"},),
            dynamo=True,
            opset_version=_OPSET,
            external_data=False,
            verbose=False,
        )
