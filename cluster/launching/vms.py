"""`launch vms`: a file for Ray's cluster launcher, on AWS or Google Cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cluster.launching.command import IMAGE, check_command, check_shared_store, check_text, for_any_shell
from cluster.local import QUIET
from store.messages.errors import UserError, check_choice, check_range

__all__ = ["Machines"]

_DISK_GB = 200
_WORD = r"[a-z][a-z0-9.-]{0,62}"


@dataclass(frozen=True)
class Machines:
    """`nodes` machines of one type, the head among them. With `spot`, the others may be taken back.

    `region` is a zone on Google Cloud. `disk_image` must have Docker, and the driver of any GPU.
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
        check_text("--container", self.image, *IMAGE)
        check_text("--name", self.name, r"[a-z][a-z0-9-]{0,30}", "my-survey, in lower case")
        region = (_WORD, "us-west-2") if self.cloud == "aws" else (r"[a-z]+-[a-z]+\d+-[a-z]", "us-west1-a")
        check_text("--region", self.region, *region)
        check_text("--machine", self.machine, _WORD, "g6.4xlarge or g2-standard-16")
        check_text("--project", self.project, _WORD, "my-project")
        check_text("--disk-image", self.disk_image, r"[\w./-]+", "ami-0123abcd")
        check_text("--identity", self.identity, r"[\w.@+=,-]+", "survey-reader")
        check_range("--nodes", self.nodes, 1, 10_000)
        check_shared_store(self.command)
        if not self.disk_image:
            raise UserError("Give a --disk-image that has Docker and any GPU's driver, as in ami-0123abcd.")
        if self.cloud == "gcp" and not self.project:
            raise UserError("Google Cloud needs a --project.")

    @property
    def line(self) -> str:
        """What `ray exec` is to run on the head."""
        return for_any_shell([*self.command, "--ray", "auto"])

    def config(self) -> dict[str, Any]:
        """The launcher opens only SSH to the outside, and hands this machine's token to every node."""
        provider: dict[str, Any] = {"type": self.cloud, "region": self.region, "cache_stopped_nodes": False}
        if self.cloud == "gcp":
            provider |= {
                "region": self.region[:-2],
                "availability_zone": self.region,
                "project_id": self.project,
            }
        variables = [f"--env={name}={value}" for name, value in QUIET.items()]
        others = dict.fromkeys(("min_workers", "max_workers"), self.nodes - 1)
        head = (
            "--head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml"
        )
        return {
            "cluster_name": self.name,
            "auth_mode": "token",
            "max_workers": self.nodes - 1,
            "provider": provider,
            "auth": {"ssh_user": "ubuntu"},
            "docker": {
                "image": self.image,
                "container_name": "skyembed",
                "run_options": ["--ulimit=nofile=65536:65536", *variables],
            },
            "head_node_type": "head",
            "available_node_types": {
                "head": {"resources": {}, "node_config": self._node(spot=False)},
                "worker": {"resources": {}, **others, "node_config": self._node(spot=self.spot)},
            },
            **{f"{role}setup_commands": [] for role in ("", "head_", "worker_")},
            "head_start_ray_commands": ["ray stop", f"ray start {head}"],
            "worker_start_ray_commands": ["ray stop", "ray start --address=$RAY_HEAD_IP:6379"],
        }

    def _node(self, *, spot: bool) -> dict[str, Any]:
        node: dict[str, Any]
        if self.cloud == "aws":
            node = {
                "InstanceType": self.machine,
                "ImageId": self.disk_image,
                "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": _DISK_GB}}],
                "IamInstanceProfile": self.identity and {"Name": self.identity},
                "InstanceMarketOptions": spot and {"MarketType": "spot"},
            }
        else:
            disk = {"diskSizeGb": _DISK_GB, "sourceImage": self.disk_image}
            scopes = ["https://www.googleapis.com/auth/cloud-platform"]
            node = {
                "machineType": self.machine,
                "disks": [{"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": disk}],
                "serviceAccounts": self.identity and [{"email": self.identity, "scopes": scopes}],
                "scheduling": [{"preemptible": spot}, {"onHostMaintenance": "TERMINATE"}],
            }
        return {key: value for key, value in node.items() if value}
