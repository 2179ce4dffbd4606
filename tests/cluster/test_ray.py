import ipaddress
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from samples import cosines, script, write_classes

import skyembed
from cluster.local import local_ray
from cluster.pool import worker_pool
from cluster.workers import Workers


def assert_same_vectors(store, other):
    columns = ["2.mean", "6.cls", "6.core"]
    (ids, expected), (other_ids, vectors) = (
        skyembed.open(one).embeddings(columns=columns) for one in (store, other)
    )
    assert other_ids == ids
    assert cosines(vectors, expected).min() >= 0.995


@pytest.mark.slow
def test_two_actors_agree_with_one_process_beside_modules_that_share_our_names(tmp_path, tiny, embed):
    one = embed(images := write_classes(tmp_path / "images", 50))
    for name in ("store", "cluster", "analysis", "heads", "embedder"):
        Path(f"{name}.py").write_text("raise SystemExit('the user\\'s own module was imported')")
    command = [
        script("embed"),
        "run",
        "--dataset",
        images,
        "--backbone",
        tiny,
        "--size",
        "32",
        "--workers",
        "2",
    ]
    done = subprocess.run([*command, "--store", "two.store"], check=True, capture_output=True, text=True)
    assert "Starting 2 Ray workers" in done.stderr
    assert_same_vectors(one, "two.store")


@pytest.mark.slow
def test_a_killed_run_goes_on_to_the_same_vectors(tmp_path, tiny, embed):
    whole = embed(images := write_classes(tmp_path / "images", 130), size=160)
    command = [script("embed"), "run", "--dataset", images, "--backbone", tiny, "--size", "160"]
    with subprocess.Popen([*command, "--store", "killed.store"]) as process:
        while process.poll() is None and not any(Path().glob("killed.store/records/*/*.parquet")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    finished = skyembed.open("killed.store").info()["features"]["tiny"]["done"]
    assert 0 < finished < 390
    assert skyembed.embed(store="killed.store").reused == finished
    assert_same_vectors(whole, "killed.store")


@pytest.mark.slow
def test_local_ray_listens_and_connects_on_loopback_only():
    with local_ray(cpus=1, gpus=0):
        ends = []
        for child in psutil.Process().children(recursive=True):
            try:
                ends += [
                    end.ip for link in child.net_connections() for end in (link.laddr, link.raddr) if end
                ]
            except psutil.NoSuchProcess:
                continue
    addresses = [ipaddress.ip_address(end.removeprefix("::ffff:")) for end in ends]
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses


def test_one_worker_does_every_task_without_ray():
    class Doubler:
        def __init__(self, cores):
            self.close = lambda: None

        def __call__(self, task):
            return 2 * task, os.getpid()

    with worker_pool(Doubler, Workers(1), 9) as pool:
        assert sorted(pool.run(range(9))) == [(n, os.getpid()) for n in np.arange(0, 18, 2)]
