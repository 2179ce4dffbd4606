"""Joining a running Ray cluster, or saying quickly why that cannot be done."""

import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from cluster.local import QUIET
from cluster.nodes import Cluster
from cluster.overrides import environment, ray_cluster_mode
from store.messages.errors import UserError

__all__ = ["connect"]

_SECONDS_TO_ANSWER = 15
_FORM = "Give --ray the HOST:PORT that `ray start --head` printed, or auto"


@contextmanager
def connect(address: str | None) -> Iterator[Cluster | None]:
    """Join the cluster at HOST:PORT or `auto` for the length of the block. Without an address, yield None.

    Every node is checked to have this version of skyembed. If the program is already connected to Ray, that
    connection is used. If the head is on loopback, this process stays on loopback too.
    """
    if address is None:
        yield None
        return
    with ExitStack() as stack:
        stack.enter_context(environment(QUIET))
        import ray

        if not ray.is_initialized():
            host, address = _reached(address.strip())
            stack.enter_context(ray_cluster_mode(enabled=not host.is_loopback))
            _check_entry(address)
            stack.callback(ray.shutdown)
            try:
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
            except (RuntimeError, ConnectionError) as error:  # Such as another version of Ray or Python.
                raise UserError(f"Cannot join the cluster at {address}. {error}") from None
        yield Cluster()


def _reached(address: str) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, str]:
    """Return the head's IP address and its HOST:PORT, after checking that something listens there."""
    from ray._private.services import get_ray_address_from_environment

    if address.lower() == "auto":
        try:
            address = get_ray_address_from_environment("auto", None)
        except ConnectionError:
            raise UserError(
                "No Ray runs on this machine. Start it with `ray start`, or leave out --ray."
            ) from None
    if "://" in address:
        raise UserError(f"{address} is a client's or a dashboard's address. {_FORM}, on one of its nodes.")
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path:
            raise ValueError
        with socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER / 2) as link:
            return ipaddress.ip_address(link.getpeername()[0]), address
    except ValueError:
        raise UserError(f'"{address}" is not an address. {_FORM}.') from None
    except OSError as error:
        raise UserError(f"No cluster answers at {address} ({error.strerror or error}). {_FORM}.") from None


def _check_entry(address: str) -> None:
    """Refuse an address unless a Ray head there accepts our token and has this machine as a node.

    In those cases `ray.init` itself would retry for minutes, or end the process.
    """
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.exceptions import AuthenticationError

    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(GcsClient(address=address).get_all_node_info(_SECONDS_TO_ANSWER))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        nodes = answer.result(_SECONDS_TO_ANSWER).values()
    except AuthenticationError:
        raise UserError(
            f"The cluster at {address} does not accept this token. Set RAY_AUTH_TOKEN to what "
            "`ray get-auth-token` prints on its head node."
        ) from None
    except Exception as error:
        raise UserError(f"What listens at {address} does not answer as a Ray head. {_FORM}.") from error
    if not any(node.state == node.ALIVE and os.path.exists(node.raylet_socket_name) for node in nodes):
        raise UserError(
            f"This machine is not a node of the cluster at {address}. Run the command on its head, or join "
            f"first with `ray start --address {address} --num-cpus 0`."
        )
