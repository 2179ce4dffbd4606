import os
from unittest.mock import patch

import pytest

from cluster.local import private_home, private_settings


class Nodes:
    """A Ray cluster of several nodes on loopback. Its head takes no work."""

    def __init__(self, home):
        from ray.cluster_utils import Cluster

        self._home = home
        with patch.dict(os.environ, home):
            self._cluster = Cluster()
            self._cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory=200 << 20)
        self.address = self._cluster.address

    def add(self, **variables):
        with patch.dict(os.environ, self._home | variables):
            return self._cluster.add_node(num_cpus=1, object_store_memory=200 << 20)

    def kill(self, node):
        self._cluster.remove_node(node, allow_graceful=False)

    def keep_only(self, count):
        for node in list(self._cluster.worker_nodes)[count:]:
            self.kill(node)
        return [
            *self._cluster.worker_nodes,
            *(self.add() for _ in range(count - len(self._cluster.worker_nodes))),
        ]

    def close(self):
        self._cluster.shutdown()


@pytest.fixture(scope="module")
def nodes():
    with (
        patch.dict(os.environ, private_settings(), RAY_health_check_period_ms="1000"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        private_home() as home,
    ):
        started = Nodes(home)
        try:
            yield started
        finally:
            started.close()
