"""Sending functions to Ray workers.

The functions returned here are defined inside other functions, so that they are pickled by value. A worker
can then load them without importing anything of skyembed's, and they must stay free of such imports.
"""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster.local import USERS_HOME

__all__ = ["version_probe", "with_our_packages"]

_PACKAGES = ("store", "cluster", "embedder", "heads", "analysis")


def with_our_packages(work: Callable[[], Any]) -> Callable[[], Any]:
    """Return `work` in a form that any Ray worker can run, in the driver's folder if the node has it.

    Ray puts that folder first on its workers' path, where a user's `store.py` or `cluster.py` would be taken
    for skyembed's package. So the folder is moved to the end of the path before `work` is unpickled.
    """
    from ray import cloudpickle

    folders = [os.getcwd(), os.path.dirname(os.path.realpath(sys.argv[0]))]
    packed = cloudpickle.dumps(work)

    def run() -> Any:
        sys.path.sort(key=lambda entry: os.path.abspath(entry) in folders or not os.path.isabs(entry))
        with contextlib.suppress(OSError):
            os.chdir(folders[0])
        if USERS_HOME in os.environ:  # Caches and credentials are there.
            os.environ["HOME"] = os.environ[USERS_HOME]
        return cloudpickle.loads(packed)()

    return run


def version_probe() -> Callable[[], str]:
    """Return a function that reports the version of skyembed on whichever node runs it.

    The version includes a hash of the code, which tells commits apart.
    """

    def version() -> str:
        found = importlib.util.find_spec("skyembed")
        if found is None or found.origin is None:
            return "none"
        home = Path(found.origin).parents[1]
        digest = hashlib.sha256()
        for path in sorted(path for package in _PACKAGES for path in (home / package).rglob("*.py")):
            digest.update(path.read_bytes())
        return f"{importlib.metadata.version('skyembed')} ({digest.hexdigest()[:8]})"

    return version
