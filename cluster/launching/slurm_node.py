"""What a Slurm script runs: `serve` on each node, and `await` for the head's address.

The nodes find each other through a shared folder, the `meeting` folder. Each writes the cluster's address to
a file there when it is up, and stops when the folder is gone.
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
# Only tasks and weights pass through Ray's object store. By default it takes 30% of the machine's memory.
_OBJECT_STORE_BYTES = 2 * 10**9
# Ray's sockets are under its temporary folder, and a socket's path cannot be long.
_MAX_TEMP_FOLDER_LENGTH = 25
_SECONDS_BETWEEN_POLLS = 0.5


def serve(meeting: Path, head: str) -> int:
    """Run one Ray node for as long as the job lasts, and return an exit code.

    The node whose name is `head` starts the cluster, and the others join it.
    """
    name = os.environ["SLURMD_NODENAME"]
    alone = _node_count() == 1  # A job of one node stays on loopback.
    if name == head:
        role = ["--head", "--port=0", "--include-dashboard=false"]
        # If grpc is installed, Ray starts a server for clients, by default on a fixed port.
        if importlib.util.find_spec("grpc"):
            role.append(f"--ray-client-server-port={_free_port()}")
    elif address := _wait_and_read(meeting / "head"):
        role = [f"--address={address}"]
    else:
        return 1
    temp_parent = None if len(tempfile.gettempdir()) <= _MAX_TEMP_FOLDER_LENGTH else "/tmp"
    with private_home() as home, tempfile.TemporaryDirectory(prefix="ray", dir=temp_parent) as scratch:
        flags = {
            "node-ip-address": "127.0.0.1" if alone else _own_address(head),
            "node-name": name,
            "num-cpus": cores(),
            "num-gpus": os.environ.get("SLURM_GPUS_ON_NODE", "0"),
            "object-store-memory": _OBJECT_STORE_BYTES,
            "temp-dir": scratch,
            **dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0),
        }
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", *role]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        settings = {**os.environ, **QUIET, **(LOOPBACK_ONLY if alone else {}), **home}
        ready_file = meeting / ("head" if name == head else name)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as ray:
            try:
                return _supervise(ray, Path(scratch, "ray_current_cluster"), ready_file)
            finally:
                ray.terminate()


def await_nodes(meeting: Path, srun_pid: int) -> int:
    """Wait for the nodes to come up, print the head's address, and return an exit code.

    If time runs out or srun ends first, the job goes on with the nodes that are up.
    """
    deadline = time.monotonic() + _SECONDS_TO_START
    up = _count_ready_nodes(meeting)
    while up < _node_count() and time.monotonic() < deadline and _is_running(srun_pid):
        time.sleep(_SECONDS_BETWEEN_POLLS)
        up = _count_ready_nodes(meeting)
    if not (meeting / "head").exists():
        print("Error: Ray did not start on the first node. Its own message is above.", file=sys.stderr)
        return 1
    if up < _node_count():
        print(f"Warning: going on with {up} of {_node_count()} nodes.", file=sys.stderr)
    print((meeting / "head").read_text())
    return 0


def _count_ready_nodes(meeting: Path) -> int:
    return len(list(meeting.glob("[!.]*")))


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # Signal 0 sends nothing, and only checks that the process exists.
    except ProcessLookupError:
        return False
    return True


def _supervise(ray: subprocess.Popen[bytes], address_file: Path, ready_file: Path) -> int:
    """Watch a Ray node until it dies or the meeting folder is gone, and return an exit code.

    Ray writes `address_file` once the node is up. That is copied to `ready_file`, for the others to see.
    """
    announced = False
    while ready_file.parent.is_dir():
        if ray.poll() is not None:
            return ray.returncode or 1
        if not announced and address_file.exists():
            address = address_file.read_bytes()
            if address:
                write_bytes(UPath(ready_file), address)
                announced = True
        time.sleep(_SECONDS_BETWEEN_POLLS)
    return 0


def _node_count() -> int:
    return int(os.environ["SLURM_JOB_NUM_NODES"])


def _wait_and_read(path: Path) -> str | None:
    """Return a file's text once it appears, or None if time runs out or its folder is removed."""
    deadline = time.monotonic() + _SECONDS_TO_START
    # Listing the folder makes a network file system look again.
    while path.parent.is_dir() and path.name not in os.listdir(path.parent) and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_POLLS)
    return path.read_text() if path.exists() else None


def _own_address(head: str) -> str:
    """Return this node's IP address on the network that Slurm itself uses to reach the first node.

    Connecting a UDP socket only chooses a route, so nothing is sent.
    """
    target = os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "127.")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((head if target.startswith("127.") else target, 9))
        return probe.getsockname()[0]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


if __name__ == "__main__":
    action, folder, argument = sys.argv[1:]
    if action == "serve":
        sys.exit(serve(Path(folder), head=argument))
    sys.exit(await_nodes(Path(folder), srun_pid=int(argument)))
