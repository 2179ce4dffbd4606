"""A Ray instance on this machine that listens on loopback only and contacts nobody."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster.overrides import environment, ray_cluster_mode

__all__ = ["LOOPBACK_ONLY", "QUIET", "USERS_HOME", "cores", "local_ray", "private_home", "private_settings"]

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray reports even that reporting is off. This is the discard port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Under `uv run` Ray would copy the working folder to every worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
"""The environment variables that stop Ray from reporting usage and from copying the working folder."""
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Without this Ray finds its address with a socket towards a public DNS server, and listens there."""
USERS_HOME = "_SKYEMBED_HOME"
"""The variable that tells workers under a private home where the user's is."""

# One token serves for the life of the process, because Ray remembers the first token that it reads.
_TOKEN = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)


def cores() -> int:
    """Return how many CPU cores this process may use. Under Slurm or taskset, that is not all of them."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, int(os.environ.get("SLURM_CPUS_PER_TASK") or allowed))


def private_settings() -> dict[str, str]:
    """Return the environment variables for a Ray that only this process and its children can use."""
    return {**QUIET, **LOOPBACK_ONLY, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """Yield environment variables that give a Ray node a temporary home folder.

    The folder holds an empty cluster configuration. Without one, Ray asks three cloud metadata addresses
    where it is running.
    """
    with tempfile.TemporaryDirectory(prefix="skyembed-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Python would otherwise look under that folder for what `pip install --user` has installed.
        yield {"HOME": home, USERS_HOME: os.path.expanduser("~"), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def local_ray(cpus: int, gpus: int) -> Iterator[None]:
    """Run a private Ray for the length of the block, unless the program has connected to one itself."""
    with environment(private_settings()):
        import ray
    if ray.is_initialized():
        yield
        return
    with (
        private_home() as home,
        environment(private_settings()),
        ray_cluster_mode(enabled=False),
    ):
        try:
            with environment(home):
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
