"""`launch kuberay`: a RayJob, whose cluster lasts as long as its command."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cluster.launching.command import IMAGE, check_command, check_shared_store, check_text, for_any_shell
from cluster.local import QUIET
from store.messages.errors import check_range

__all__ = ["RayJob"]

_LABEL = r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?"
_OBJECT = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_MOUNT = "/data"
_RETRIES = 3


@dataclass(frozen=True)
class RayJob:
    """`cpus`, `gpus` and `memory` are for each worker pod. The head runs the command and takes no work.

    `claim` is a volume claim that every pod mounts, and `secret` holds variables for them, such as S3 keys.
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
        check_text("--container", self.image, *IMAGE)
        check_text("--name", self.name, _LABEL, "my-survey, in lower case")
        check_text("--memory", self.memory, r"\d+[MGT]i?", "16Gi")
        check_text("--claim", self.claim, _OBJECT, "survey-data")
        check_text("--secret", self.secret, _OBJECT, "s3-keys")
        check_range("--nodes", self.nodes, 1, 10_000)
        check_range("--cpus", self.cpus, 1, 4096)
        check_range("--gpus", self.gpus, 0, 64)
        if self.claim is None:
            check_shared_store(self.command, ", or mount a shared volume with --claim")

    def manifest(self) -> dict[str, Any]:
        """Its service is inside the cluster only, and KubeRay gives every pod one new token."""
        workers = {
            "groupName": "workers",
            **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), self.nodes),
            "rayStartParams": {"num-cpus": str(self.cpus), "num-gpus": str(self.gpus)},
            "template": self._pod("worker", self.cpus, self.gpus),
        }
        head = {
            "serviceType": "ClusterIP",
            "rayStartParams": {"num-cpus": "0", "num-gpus": "0"},
            "template": self._pod("head", min(self.cpus, 4), 0),
        }
        spec = {
            "entrypoint": for_any_shell([*self.command, "--ray", "auto"]),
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

    def _pod(self, role: str, cpus: int, gpus: int) -> dict[str, Any]:
        resources = {"cpu": str(cpus), "memory": self.memory} | (
            {"nvidia.com/gpu": str(gpus)} if gpus else {}
        )
        container: dict[str, Any] = {
            "name": f"ray-{role}",
            "image": self.image,
            "env": [{"name": name, "value": value} for name, value in QUIET.items()],
            "resources": {"requests": resources, "limits": dict(resources)},
        }
        pod: dict[str, Any] = {"containers": [container]}
        if self.secret:
            container["envFrom"] = [{"secretRef": {"name": self.secret}}]
        if self.claim:
            container |= {"workingDir": _MOUNT, "volumeMounts": [{"name": "data", "mountPath": _MOUNT}]}
            pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": self.claim}}]
        return {"spec": pod}
