"""The pool and the checks, on a cluster of several nodes, with workers that need no torch."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from samples import script

from cluster import nodes as nodes_module
from cluster.connection import connect
from cluster.pool import worker_pool
from cluster.pulse import beat
from cluster.workers import Workers
from embedder.inference.placement import choose_placement
from skyembed import UserError

pytestmark = pytest.mark.slow


def worker_that(act):
    class Worker:
        def __init__(self, cores):
            pass

        def __call__(self, task):
            return act(task)

    return Worker


@pytest.fixture
def cluster(nodes):
    nodes.keep_only(2)
    with connect(nodes.address) as joined:
        yield joined


def test_tasks_of_workers_that_die_fail_or_hang_go_to_others_and_slow_ones_are_left_alone(cluster, caplog):
    def act(task):
        if task == "slow":
            for _ in range(100):
                beat(), time.sleep(0.1)
        elif not Path(task).exists():
            Path(task).touch()
            {"dies": lambda: os._exit(1), "fails": lambda: 1 / 0, "hangs": lambda: time.sleep(999)}[task]()
        return task

    tasks = ["dies", "hangs", "fails", "slow"]
    with worker_pool(worker_that(act), Workers(cluster=cluster), 4, stall=4, tasks_per_worker=1) as pool:
        assert sorted(pool.run(tasks)) == sorted(tasks)
    for what in ("died", "ZeroDivisionError", "got nowhere for 4 s"):
        assert caplog.text.count(what) == 1


def test_retries_are_bounded_and_a_users_error_is_not_retried(cluster):
    def act(task):
        with open(task, "a") as tries:
            tries.write("x")
        if task == "mistake":
            raise UserError("Give another flag.")
        os._exit(1)

    for task, error, message in (
        ("mistake", UserError, "flag"),
        ("fatal", ChildProcessError, "work is kept"),
    ):
        with (
            pytest.raises(error, match=message),
            worker_pool(worker_that(act), Workers(cluster=cluster), 1) as pool,
        ):
            list(pool.run([task]))
    assert (Path("mistake").read_text(), Path("fatal").read_text()) == ("x", "xxx")


def test_a_node_that_joins_is_used_unless_it_fails_the_check_and_a_lost_one_is_replaced(nodes, caplog):
    def act(task):
        time.sleep(0.1)
        return task, os.environ.get("NODE")

    [first] = nodes.keep_only(1)
    with connect(nodes.address) as cluster:
        cluster.require({"the disk": lambda: os.environ.get("DISK", "there")}, "Mount it.")
        with worker_pool(worker_that(act), Workers(cluster=cluster), 10**6) as pool:
            found = []
            tasks = iter(lambda: not ("Leaving out" in caplog.text and "good" in dict(found).values()), False)
            for result in pool.run(number for number, _ in enumerate(tasks)):
                if not found:
                    bad, _ = nodes.add(NODE="bad", DISK="missing"), nodes.add(NODE="good")
                    nodes.kill(first)
                found.append(result)
        assert sorted(task for task, _ in found) == list(range(len(found)))
        assert {node for _, node in found} == {None, "good"}
        with pytest.raises(
            UserError, match=r"On 1 node.*the disk is missing, and here it is there\. Mount it"
        ):
            cluster.require({"the disk": lambda: os.environ.get("DISK", "there")}, "Mount it.")
    nodes.kill(bad)


def test_a_worker_moves_on_from_a_node_that_another_job_holds(cluster, monkeypatch):
    import ray

    monkeypatch.setattr("cluster.actors._SECONDS_TO_TRY_A_NODE", 1)
    held = ray.remote(type("Other", (), {})).options(
        num_cpus=1, scheduling_strategy=cluster.nodes()[0].strategy
    )
    ray.get((other := held.remote()).__ray_ready__.remote())
    with worker_pool(worker_that(str), Workers(cluster=cluster), 1) as pool:
        assert list(pool.run([7])) == ["7"]
    ray.kill(other)


def test_gpus_that_the_cluster_lacks_and_another_version_are_refused(nodes, monkeypatch):
    monkeypatch.setattr(nodes_module, "_SECONDS_FOR_NODES", 1)
    nodes.keep_only(1)
    with connect(nodes.address) as cluster, pytest.raises(UserError, match="has no GPU"):
        choose_placement(cluster, None, "cuda")
    Path("other").mkdir()
    Path("other/skyembed.py").touch()
    other = nodes.add(PYTHONPATH=os.path.abspath("other"))
    with pytest.raises(UserError, match="skyembed's version is"), connect(nodes.address):
        pass
    nodes.kill(other)


def test_a_wrong_token_is_named(nodes):
    command = [script("launch"), "check", "--ray", nodes.address]
    done = subprocess.run(
        command, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"}, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "does not accept this token" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("127.0.0.1:{port}", "No cluster answers"),
        ("ray://127.0.0.1:{port}", "a client's or a dashboard's"),
        ("127.0.0.1", "is not an address"),
        ("", "is not an address"),
    ],
)
def test_a_bad_address_is_explained(nodes, run, address, message):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert (
            message
            in run("launch", "check", "--ray", address.format(port=unused.getsockname()[1]), code=2).err
        )
