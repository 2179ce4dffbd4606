"""Running a network on pictures, for the tests of models and of inference."""

import numpy as np
import torch


def columns(network, pictures):
    """Return the output of the plain network, column by column."""
    with torch.no_grad():
        joined = network(torch.from_numpy(np.stack(pictures)))
    return dict(zip(network.columns, joined.split(list(network.columns.values()), dim=1), strict=True))


def through(engine, pictures):
    """Return the output of the engine, and close it."""
    try:
        return engine.submit(pictures).result()
    finally:
        engine.close()
