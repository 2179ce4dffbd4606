"""Fixtures and settings that all tests share."""

import contextlib
import importlib
import json
import logging
import os
import shutil
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings

sys.path.insert(0, str(Path(__file__).parent))

import socket

from samples import COMMANDS, write_classes, write_survey

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

XDIST_WORKER = os.environ.get("PYTEST_XDIST_WORKER")

# Give each parallel test process its own cores. Otherwise each would start threads for every core.
if XDIST_WORKER and hasattr(os, "sched_setaffinity"):
    allowed = sorted(os.sched_getaffinity(0))
    count = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    number = int(XDIST_WORKER.removeprefix("gw"))
    os.sched_setaffinity(0, allowed[number % count :: count] or allowed)

# Whatever a test does with an s3:// URL, it stays on this machine.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL="http://127.0.0.1:9")
# No viewer joins the SAMP hub of whoever runs the tests.
os.environ["SAMP_HUB"] = "std-lockurl:file:///no/hub"

DATA = Path(os.environ.get("SKYEMBED_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """Return the folder that all test processes of this run share."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if XDIST_WORKER else own


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, shared_folder, monkeypatch):
    """Run each test in its own folder, with no default store and with the shared cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SKYEMBED_STORE", raising=False)
    monkeypatch.setenv("SKYEMBED_CACHE", str(shared_folder / "cache"))


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Skip `fsync`, which matters only when the power fails."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def made_once(shared_folder):
    """`made_once(name, make)` returns a folder that `make()` has filled as its working folder.

    Only the first test process to ask for `name` calls `make`. No test may change the folder.
    """

    def call(name, make):
        folder = shared_folder / name
        finished = shared_folder / f"{name}.finished"
        with FileLock(shared_folder / f"{name}.lock"):
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                with contextlib.chdir(folder):
                    make()
                finished.touch()
        return folder

    return call


@pytest.fixture(scope="session")
def copy_of(made_once):
    """`copy_of(name, make)` copies what `made_once` holds into the working folder, for a test to change.

    A store `x.store` that lies beside its images `x` then reads the copied images.
    """
    import skyembed

    def call(name, make):
        folder = made_once(name, make)
        shutil.copytree(folder, Path.cwd(), dirs_exist_ok=True)
        for store in folder.glob("*.store"):
            if Path(store.stem).is_dir():
                skyembed.open(store.name).relocate(store.stem)

    return call


@pytest.fixture(scope="session")
def tiny(made_once):
    """Return the folder of a six-block ViT with random weights."""

    def make():
        import timm
        import torch

        torch.manual_seed(0)
        timm.models.save_for_hf(timm.create_model("test_vit"), Path("tiny"), safe_serialization=True)

    return str(made_once("backbones", make) / "tiny")


@pytest.fixture(scope="session")
def embed(tiny):
    """Return a function that calls `skyembed.embed`, by default with the tiny backbone at 32 px."""
    import skyembed

    return lambda dataset=None, **options: skyembed.embed(
        dataset, **{"backbone": tiny, "size": 32, **options}
    )


@pytest.fixture
def loopback_only(monkeypatch):
    """Fail a test that looks up any other host, before it connects, and use no proxy."""
    look_up = socket.getaddrinfo

    def checked(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", None):
            pytest.fail(f"The test asked for {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def shapes(copy_of, tmp_path):
    """Return a folder of three classes, with 24 pictures each."""
    copy_of("shapes", lambda: write_classes(Path("shapes"), 24))
    return tmp_path / "shapes"


@pytest.fixture
def store(copy_of, embed, shapes):
    """Return the path of a finished store of `shapes`."""
    # Copies of pictures keep their times, so the store finds this test's own unchanged.
    copy_of("shapes-store", lambda: embed(shutil.copytree(shapes, "shapes")))
    return Path("shapes.store")


@pytest.fixture
def demo(copy_of):
    """Return `demo.store` in this test's folder: the demo with dinov2-small at 112 px, as in the guides."""
    import skyembed

    copy_of("demo", lambda: skyembed.embed("demo", backbone="dinov2-small", size=112))
    return "demo.store"


@pytest.fixture
def run(capsys):
    """Return a function that runs a command in this process, and asserts that it exits with `code`.

    The function's result has the command's `out` and `err`, and its parsed `json` if --json was given.
    """
    from store.messages.log import log

    def call(command, *arguments, code=0):
        app = importlib.import_module(f"{COMMANDS[command]}.cli").app
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as stop:
                app([str(argument) for argument in arguments], prog_name=command)
        finally:
            log.handlers = []
            log.propagate = True
            log.setLevel(logging.NOTSET)
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return SimpleNamespace(
            out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None
        )

    return call


@pytest.fixture
def real_data():
    """Return the folder of real survey data, or skip the test if there is none."""
    if not DATA.is_dir():
        pytest.skip("needs real survey data: set SKYEMBED_TEST_DATA (docs/benchmarks.md)")
    return DATA


@pytest.fixture
def survey(copy_of, embed):
    """Return the path of a store of 120 ugriz cubes, embedded with --all-bands and --measure."""

    def make():
        write_survey("survey", 120)
        embed("survey", catalog="survey.csv", all_bands=True, measure=True)

    copy_of("survey", make)
    return Path("survey.store")


@pytest.fixture(scope="module")
def s3_server():
    """Return the address of an S3 server that runs on loopback."""
    from moto.server import ThreadedMotoServer

    (moto := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield "http://{}:{}".format(*moto.get_host_and_port())
    moto.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """Return the URL of a new, empty bucket on that server."""
    import s3fs

    for name, value in {"ENDPOINT_URL": s3_server, "ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    s3fs.S3FileSystem().mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture
def sky(loopback_only, monkeypatch, tmp_path):
    """Return a mock of all the cutout services. The test has its own cache, and backs off only briefly."""
    from mock_services import MockSky

    from embedder.sources.services import client

    monkeypatch.setenv("SKYEMBED_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(client, "FIRST_BACKOFF_SECONDS", 0.002)
    with MockSky() as server:
        yield server


@pytest.fixture
def topcat(monkeypatch, tmp_path):
    """Return a stand-in for TOPCAT, on a SAMP hub on loopback."""
    from mock_samp import running_topcat

    monkeypatch.setenv("SAMP_HUB", f"std-lockurl:{(tmp_path / 'hub.lock').as_uri()}")
    with running_topcat() as program:
        yield program
