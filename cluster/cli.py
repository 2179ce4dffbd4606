"""The `launch` command."""

from cluster.commands import check, kuberay, slurm, vms
from store.messages.app import App

__all__ = ["app"]

app = App("Run a command on a cluster: Slurm, Kubernetes or cloud machines.", slurm, kuberay, vms, check)
