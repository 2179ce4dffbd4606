"""`launch vms`: a file for Ray's cluster launcher, on AWS or Google Cloud."""

import json
import shlex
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
from store.messages.errors import UserError, check_choice, check_range

__all__ = ["CloudJob"]

_DISK_GB = 200
_NAME_PATTERN = r"[a-z][a-z0-9.-]{0,62}"
# Ray starts a container with NVIDIA's runtime if it finds a GPU, and that passes on only what these name.
_ALL_GPUS = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
# Ray's launcher creates these for the head, which may start machines and use the account's buckets.
_RAYS_ROLE = "ray-autoscaler-v1"
_RAYS_SERVICE_ACCOUNT = "ray-autoscaler-sa-v1@{project}.iam.gserviceaccount.com"


@dataclass(frozen=True)
class CloudJob:
    """A command to run on cloud machines, and the machines that it needs. Bad values are refused.

    Attributes
    ----------
    command : list of str
        The words of the command.
    image : str
        The container image that every machine runs.
    cloud : str
        "aws" or "gcp".
    region : str
        A region on AWS, or a zone on Google Cloud.
    machine : str
        The type of every machine.
    name : str
        The cluster's name.
    nodes : int
        How many machines there are, counting the head.
    spot : bool
        Whether the machines other than the head are spot instances, which the provider may take back.
    project : str or None
        The Google Cloud project.
    disk_image : str or None
        The machine image, which is required. It must have Docker, and for a GPU its driver and NVIDIA's
        container toolkit.
    identity : str or None
        The instance profile or service account of the workers. By default they have that of the head, which
        is always Ray's own, because it must be able to start them.
    """

    command: Sequence[str]
    image: str
    cloud: str
    region: str
    machine: str
    name: str = "skyembed"
    nodes: int = 1
    spot: bool = False
    project: str | None = None
    disk_image: str | None = None
    identity: str | None = None

    def __post_init__(self) -> None:
        check_command(self.command)
        check_choice("--cloud", self.cloud, ("aws", "gcp"))
        check_container(self.image)
        check_text("--name", self.name, r"[a-z][a-z0-9-]{0,30}", "my-survey, in lower case")
        if self.cloud == "aws":
            check_text("--region", self.region, _NAME_PATTERN, "us-west-2")
        else:
            check_text("--region", self.region, r"[a-z]+-[a-z]+\d+-[a-z]", "us-west1-a")
        check_text("--machine", self.machine, _NAME_PATTERN, "g6.4xlarge or g2-standard-16")
        check_text("--project", self.project, _NAME_PATTERN, "my-project")
        check_text("--disk-image", self.disk_image, r"[\w./-]+", "ami-0123abcd")
        check_text("--identity", self.identity, r"[\w.@+=,-]+", "survey-reader")
        check_range("--nodes", self.nodes, 1, 10_000)
        check_shared_store(self.command)
        if not self.disk_image:
            raise UserError(
                "Give a --disk-image, as in ami-0123abcd. It needs Docker, and for a GPU its driver and "
                "NVIDIA's container toolkit."
            )
        if self.cloud == "gcp" and not self.project:
            raise UserError("Google Cloud needs a --project.")

    @property
    def command_line(self) -> str:
        """The line that `ray exec` is to run on the head."""
        return encode_for_any_shell([*self.command, "--ray", "auto"])

    @property
    def permission_line(self) -> str | None:
        """The line that lets the head give the workers their role on AWS, which Ray's own role may not do."""
        if self.cloud != "aws" or self.nodes == 1:
            return None
        role = f"arn:aws:iam::*:role/{self._workers_identity}"
        statement = {"Effect": "Allow", "Action": "iam:PassRole", "Resource": role}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]}, separators=(",", ":"))
        names = f"--role-name {_RAYS_ROLE} --policy-name pass-role-for-{self.name}"
        return f"aws iam put-role-policy {names} --policy-document {shlex.quote(policy)}"

    @property
    def _workers_identity(self) -> str:
        rays_own = _RAYS_ROLE if self.cloud == "aws" else _RAYS_SERVICE_ACCOUNT.format(project=self.project)
        return self.identity or rays_own

    def config(self) -> dict[str, Any]:
        """Return the configuration for Ray's cluster launcher, to be written as YAML.

        The launcher opens only SSH to the outside, and hands this machine's token to every node.
        """
        provider: dict[str, Any] = {"type": self.cloud, "region": self.region, "cache_stopped_nodes": False}
        if self.cloud == "gcp":
            provider |= {
                "region": self.region[:-2],  # The zone us-west1-a is in the region us-west1.
                "availability_zone": self.region,
                "project_id": self.project,
            }
        env_flags = [f"--env={name}={value}" for name, value in (QUIET | _ALL_GPUS).items()]
        worker_count = self.nodes - 1
        head_flags = (
            "--head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml"
        )
        return {
            "cluster_name": self.name,
            "auth_mode": "token",
            "max_workers": worker_count,
            "provider": provider,
            "auth": {"ssh_user": "ubuntu"},
            "docker": {
                "image": self.image,
                "container_name": "skyembed",
                "run_options": ["--ulimit=nofile=65536:65536", *env_flags],
            },
            "head_node_type": "head",
            "available_node_types": {
                "head": {"resources": {}, "node_config": self._node_config(False, None)},
                "worker": {
                    "resources": {},
                    "min_workers": worker_count,
                    "max_workers": worker_count,
                    "node_config": self._node_config(self.spot, self._workers_identity),
                },
            },
            "setup_commands": [],
            "head_setup_commands": [],
            "worker_setup_commands": [],
            "head_start_ray_commands": ["ray stop", f"ray start {head_flags}"],
            "worker_start_ray_commands": ["ray stop", "ray start --address=$RAY_HEAD_IP:6379"],
        }

    def _node_config(self, spot: bool, identity: str | None) -> dict[str, Any]:
        """Return the description of one machine, in the terms of the provider's own API."""
        describe = self._aws_node_config if self.cloud == "aws" else self._gcp_node_config
        return describe(spot, identity)

    def _aws_node_config(self, spot: bool, identity: str | None) -> dict[str, Any]:
        node: dict[str, Any] = {
            "InstanceType": self.machine,
            "ImageId": self.disk_image,
            "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": _DISK_GB}}],
        }
        if identity:
            node["IamInstanceProfile"] = {"Name": identity}
        if spot:
            node["InstanceMarketOptions"] = {"MarketType": "spot"}
        return node

    def _gcp_node_config(self, spot: bool, identity: str | None) -> dict[str, Any]:
        disk = {"diskSizeGb": _DISK_GB, "sourceImage": self.disk_image}
        node: dict[str, Any] = {
            "machineType": self.machine,
            "disks": [{"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": disk}],
        }
        if identity:
            scopes = ["https://www.googleapis.com/auth/cloud-platform"]
            node["serviceAccounts"] = [{"email": identity, "scopes": scopes}]
        node["scheduling"] = [{"preemptible": spot}, {"onHostMaintenance": "TERMINATE"}]
        return node
