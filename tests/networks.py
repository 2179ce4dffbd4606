"""Helpers that run a network on pictures, for the tests of models and of inference."""

import numpy as np
import torch


def columns(network, pictures):
    """Run the network without an engine, and return a dict from each column's name to its output."""
    with torch.no_grad():
        joined = network(torch.from_numpy(np.stack(pictures)))
    return dict(zip(network.columns, joined.split(list(network.columns.values()), dim=1), strict=True))


def through(engine, pictures):
    """Return the engine's output for the pictures, and close the engine."""
    try:
        return engine.submit(pictures).result()
    finally:
        engine.close()
