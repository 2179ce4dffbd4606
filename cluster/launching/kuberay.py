"""`launch kuberay`: a RayJob, whose cluster lasts as long as its command."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cluster.launching.command import (
    check_command,
    check_container,
    check_shared_store,
    check_text,
    encode_for_any_shell,
)
from cluster.local import QUIET
from store.messages.errors import check_range

__all__ = ["RayJob"]

_JOB_NAME_PATTERN = r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?"
_RESOURCE_NAME_PATTERN = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_MOUNT_PATH = "/data"
_RETRIES = 3
# GKE mounts the driver here, and adds it to no path.
_DRIVER_FOLDERS = "/usr/local/nvidia/lib64:/usr/local/nvidia/lib"
# The head only runs the command and takes no work, so it needs few cores.
_MAX_HEAD_CPUS = 4


@dataclass(frozen=True)
class RayJob:
    """A command to run on Kubernetes, and the Ray cluster that it needs. Bad values are refused.

    Attributes
    ----------
    command : list of str
        The words of the command. The head pod runs it, and takes none of its work.
    image : str
        The container image of every pod.
    name : str
        The job's name.
    nodes : int
        How many worker pods there are.
    cpus, gpus : int
        The resources of each worker pod.
    memory : str
        The memory of each pod, as in "16Gi".
    claim : str or None
        A volume claim that every pod mounts, and works in.
    secret : str or None
        A secret that holds environment variables for every pod, such as S3 keys.
    """

    command: Sequence[str]
    image: str
    name: str = "skyembed"
    nodes: int = 1
    cpus: int = 8
    gpus: int = 0
    memory: str = "16Gi"
    claim: str | None = None
    secret: str | None = None

    def __post_init__(self) -> None:
        check_command(self.command)
        check_container(self.image)
        check_text("--name", self.name, _JOB_NAME_PATTERN, "my-survey, in lower case")
        check_text("--memory", self.memory, r"\d+[MGT]i?", "16Gi")
        check_text("--claim", self.claim, _RESOURCE_NAME_PATTERN, "survey-data")
        check_text("--secret", self.secret, _RESOURCE_NAME_PATTERN, "s3-keys")
        check_range("--nodes", self.nodes, 1, 10_000)
        check_range("--cpus", self.cpus, 1, 4096)
        check_range("--gpus", self.gpus, 0, 64)
        if self.claim is None:
            check_shared_store(self.command, ", or mount a shared volume with --claim")

    def manifest(self) -> dict[str, Any]:
        """Return the RayJob resource, to be written as YAML.

        Its Ray service can be reached only from inside the cluster, and KubeRay gives all pods one new token.
        """
        workers = {
            "groupName": "workers",
            "replicas": self.nodes,
            "minReplicas": self.nodes,
            "maxReplicas": self.nodes,
            "rayStartParams": {"num-cpus": str(self.cpus), "num-gpus": str(self.gpus)},
            "template": self._pod_template("worker", self.cpus, self.gpus),
        }
        head = {
            "serviceType": "ClusterIP",
            "rayStartParams": {"num-cpus": "0", "num-gpus": "0"},
            "template": self._pod_template("head", min(self.cpus, _MAX_HEAD_CPUS), 0),
        }
        spec = {
            "entrypoint": encode_for_any_shell([*self.command, "--ray", "auto"]),
            "backoffLimit": _RETRIES,
            "shutdownAfterJobFinishes": True,
            "rayClusterSpec": {
                "rayVersion": importlib.metadata.version("ray"),
                "authOptions": {"mode": "token"},
                "headGroupSpec": head,
                "workerGroupSpecs": [workers],
            },
        }
        return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": self.name}, "spec": spec}

    def _pod_template(self, role: str, cpus: int, gpus: int) -> dict[str, Any]:
        resources = {"cpu": str(cpus), "memory": self.memory}
        variables = dict(QUIET)
        if gpus:
            resources["nvidia.com/gpu"] = str(gpus)
            variables["LD_LIBRARY_PATH"] = _DRIVER_FOLDERS
        container: dict[str, Any] = {
            "name": f"ray-{role}",
            "image": self.image,
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            # With the same dict in both places, PyYAML would write an anchor and an alias.
            "resources": {"requests": resources, "limits": dict(resources)},
        }
        pod: dict[str, Any] = {"containers": [container]}
        if self.secret:
            container["envFrom"] = [{"secretRef": {"name": self.secret}}]
        if self.claim:
            container["workingDir"] = _MOUNT_PATH
            container["volumeMounts"] = [{"name": "data", "mountPath": _MOUNT_PATH}]
            pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": self.claim}}]
        return {"spec": pod}
