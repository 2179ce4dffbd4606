"""Whole commands on a cluster of several nodes, some of which are killed."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from samples import script, write_classes, write_crowded

import skyembed
from heads.saved.head import load_head
from store.head_folder.folder import find_head

pytestmark = pytest.mark.slow


def shards_of(store):
    return len(list(Path(store).glob("records/*/*.parquet")))


def when(condition, process):
    while not (found := condition()):
        assert process.poll() is None, "The run ended too soon."
        time.sleep(0.02)
    return found


def busy_actor():
    return next((p for p in psutil.Process().children(True) if p.name().startswith("ray::Host")), None)


def test_killing_an_actor_a_node_or_the_driver_leaves_the_same_store(nodes, tiny):
    images = write_classes(Path("images"), 300)
    expected = skyembed.open(skyembed.embed(images, backbone=tiny, size=160, store="whole.store"))
    ids, vectors = expected.embeddings(columns="2.mean,6.cls")
    command = [script("embed"), "run", "--dataset", images, "--like", "whole.store", "--ray", nodes.address]
    for victim, said in (("actor", "died"), ("node", "go to others"), ("driver", "")):
        _, second = nodes.keep_only(2)
        store = f"{victim}.store"
        with subprocess.Popen([*command, "--store", store], stderr=subprocess.PIPE, text=True) as process:
            when(lambda store=store: shards_of(store) >= 3, process)
            assert skyembed.open(store).info()["running"][0]["total"] == 900
            {
                "actor": lambda: busy_actor().kill(),
                "node": lambda n=second: nodes.kill(n),
                "driver": process.kill,
            }[victim]()
            assert said in process.communicate(timeout=600)[1]
        assert process.returncode == (-signal.SIGKILL if victim == "driver" else 0)
        if victim == "driver":
            assert 0 < skyembed.embed(store=store, ray=nodes.address).reused < 900
        found = skyembed.open(store)
        assert found.verify() == []
        assert found.embeddings()[0] == ids
        np.testing.assert_allclose(found.embeddings(columns="2.mean,6.cls")[1], vectors, atol=0.01)


def test_sweeps_and_fine_tuning_run_there_from_a_folder_of_the_users_own_modules(nodes, embed):
    nodes.keep_only(2)
    store = embed(write_crowded(Path("crowded"), 40)).store
    for name in ("store", "heads", "cluster"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module')")
    here = skyembed.sweep(splits=2, name="here")
    for path in Path(store, "sweeps").iterdir():
        path.unlink()
    there = skyembed.sweep(splits=2, ray=nodes.address)
    assert there.metrics["nll"]["values"] == pytest.approx(here.metrics["nll"]["values"], abs=1e-3)

    quick = {"epochs": 2, "augment": "flips", "views": 1, "ray": nodes.address}
    assert len(skyembed.sweep(loss="focal,smoothed", name="grid", **quick).leaderboard) == 2
    skyembed.finetune(**quick)
    first, second = load_head(find_head("finetuned", store)).card["training"]["replicas"]
    assert first == second


def test_a_node_that_cannot_see_the_images_is_named_before_any_work(nodes, tiny, shapes):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import os\nstat = os.stat\n"
        "os.stat = lambda path, **more: stat('/absent' if str(path).endswith('.png') else path, **more)"
    )
    nodes.keep_only(1)
    blind = nodes.add(PYTHONPATH=os.path.abspath("site"))
    with pytest.raises(skyembed.UserError, match=r"On 1 node.*a sample of .*shapes is missing"):
        skyembed.embed(shapes, backbone=tiny, size=32, ray=nodes.address)
    assert not Path("shapes.store").exists()
    nodes.kill(blind)
