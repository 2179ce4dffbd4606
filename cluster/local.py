"""A Ray on this machine that listens on loopback only and contacts nobody."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

__all__ = ["cores", "local_ray"]

_QUIET = {
    # Without this Ray finds its address with a socket towards a public DNS server, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray reports even that reporting is off. This is the discard port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Under `uv run` Ray would copy the working folder to every worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # One for the life of the process, because Ray remembers the first token that it reads.
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
}


def cores() -> int:
    """The CPU cores that this process may use, which under Slurm or taskset are not all there are."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def local_ray(cpus: int, gpus: int) -> Iterator[None]:
    """Run a private Ray for the length of the block, unless the program has connected to one itself."""
    with patch.dict(os.environ, _QUIET):
        import ray
    if ray.is_initialized():
        yield
        return
    with (
        tempfile.TemporaryDirectory(prefix="skyembed-ray-") as home,
        patch.dict(os.environ, _QUIET),
        # Ray reads the variable on import, which may have happened before it was set.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        # Ray asks three cloud metadata addresses where it runs, unless this file is in its home folder.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with patch.dict(os.environ, HOME=home):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            yield
        finally:
            ray.shutdown()
