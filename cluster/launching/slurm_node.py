"""What a Slurm script runs: `serve` on each node, and `await` for the head's address.

The nodes meet in a shared folder. Each leaves a file there when it is up, and stops when the folder is gone.
"""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from upath import UPath

from cluster.local import LOOPBACK_ONLY, QUIET, cores, private_home
from store.disk.files import write_bytes

_SECONDS_TO_START = 180
# Only tasks and weights pass through Ray's shared memory. By default it takes 30% of the machine's.
_SHARED_BYTES = 2 * 10**9
_LONGEST_FOLDER = 25


def serve(meeting: Path, head: str) -> int:
    """Run one Ray node for as long as the job does."""
    name, alone = os.environ["SLURMD_NODENAME"], _count() == 1
    if name == head:
        role = ["--head", "--port=0", "--include-dashboard=false"]
        if importlib.util.find_spec(
            "grpc"
        ):  # Ray then starts a server for clients, by default on a fixed port.
            role.append(f"--ray-client-server-port={_free_port()}")
    elif address := _read_when_there(meeting / "head"):
        role = [f"--address={address}"]
    else:
        return 1
    # Ray's sockets are in this folder, and a socket's path cannot be long.
    short = None if len(tempfile.gettempdir()) <= _LONGEST_FOLDER else "/tmp"
    with private_home() as home, tempfile.TemporaryDirectory(prefix="ray", dir=short) as scratch:
        flags = {
            "node-ip-address": "127.0.0.1" if alone else _own_address(head),
            "node-name": name,
            "num-cpus": cores(),
            "num-gpus": os.environ.get("SLURM_GPUS_ON_NODE", "0"),
            "object-store-memory": _SHARED_BYTES,
            "temp-dir": scratch,
            **dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0),
        }
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", *role]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        settings = {**os.environ, **QUIET, **(LOOPBACK_ONLY if alone else {}), **home}
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as ray:
            try:
                return _attend(
                    ray, Path(scratch, "ray_current_cluster"), meeting / ("head" if name == head else name)
                )
            finally:
                ray.terminate()


def await_nodes(meeting: Path, srun: int) -> int:
    """Print the head's address once all nodes are up, or those that will be."""
    deadline = time.monotonic() + _SECONDS_TO_START
    while (up := len(list(meeting.glob("[!.]*")))) < _count() and time.monotonic() < deadline:
        try:
            os.kill(srun, 0)
        except ProcessLookupError:
            break
        time.sleep(0.5)
    if not (meeting / "head").exists():
        print("Error: Ray did not start on the first node. Its own message is above.", file=sys.stderr)
        return 1
    if up < _count():
        print(f"Warning: going on with {up} of {_count()} nodes.", file=sys.stderr)
    print((meeting / "head").read_text())
    return 0


def _attend(ray: subprocess.Popen[bytes], started: Path, sign: Path) -> int:
    announced = False
    while sign.parent.is_dir():
        if ray.poll() is not None:
            return ray.returncode or 1
        if not announced and started.exists() and (address := started.read_bytes()):
            write_bytes(UPath(sign), address)
            announced = True
        time.sleep(0.5)
    return 0


def _count() -> int:
    return int(os.environ["SLURM_JOB_NUM_NODES"])


def _read_when_there(path: Path) -> str | None:
    deadline = time.monotonic() + _SECONDS_TO_START
    # Listing the folder makes a network file system look again.
    while path.parent.is_dir() and path.name not in os.listdir(path.parent) and time.monotonic() < deadline:
        time.sleep(0.5)
    return path.read_text() if path.exists() else None


def _own_address(head: str) -> str:
    """On the network that Slurm itself uses to reach the first node. Nothing is sent."""
    target = os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "127.")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((head if target.startswith("127.") else target, 9))
        return probe.getsockname()[0]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


if __name__ == "__main__":
    action, folder, detail = sys.argv[1:]
    sys.exit(serve(Path(folder), detail) if action == "serve" else await_nodes(Path(folder), int(detail)))
