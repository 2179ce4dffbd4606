"""Settings of this process that Ray needs changed for a while, and that are put back afterwards."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

__all__ = ["environment", "ray_cluster_mode"]


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block. What Ray sets meanwhile is undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def ray_cluster_mode(*, enabled: bool) -> Iterator[None]:
    """Let Ray use this machine's network address, or hold it to loopback, for the length of the block.

    Ray reads the environment variable for this when it is imported, which may already have happened.
    """
    from ray._private import ray_constants

    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = enabled
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before
