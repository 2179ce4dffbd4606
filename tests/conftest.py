import importlib
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings

sys.path.insert(0, str(Path(__file__).parent))

from samples import COMMANDS, write_classes

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Test processes that run side by side would each start threads for every core.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    allowed, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, allowed[int(worker.removeprefix("gw")) % count :: count] or allowed)

# Whatever a test does with an s3:// URL, it stays on this machine.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL="http://127.0.0.1:9")

DATA = Path(os.environ.get("SKYEMBED_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SKYEMBED_STORE", raising=False)
    own = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("SKYEMBED_CACHE", str((own.parent if worker else own) / "cache"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a six-block ViT with random weights."""
    import timm
    import torch

    folder = tmp_path_factory.mktemp("backbones") / "tiny"
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model("test_vit"), folder, safe_serialization=True)
    return str(folder)


@pytest.fixture
def embed(tiny):
    """`skyembed.embed` with the tiny backbone."""
    import skyembed

    return lambda dataset=None, **options: skyembed.embed(
        dataset, **{"backbone": tiny, "size": 32, **options}
    )


@pytest.fixture
def shapes(tmp_path):
    """A folder of three classes, with 24 pictures each."""
    return write_classes(tmp_path / "shapes", 24)


@pytest.fixture
def store(embed, shapes):
    """The path of a finished store of `shapes`."""
    return Path(embed(shapes).store)


@pytest.fixture
def demo():
    """`demo.store` in this test's folder, as the guides begin. It is embedded once for all test processes."""
    import skyembed

    shared = Path(os.environ["SKYEMBED_CACHE"], "demo.store")
    with FileLock(shared.with_suffix(".lock")):
        if not shared.exists():
            skyembed.embed("demo", backbone="dinov2-small", size=112, store=shared)
    return shutil.copytree(shared, "demo.store")


@pytest.fixture
def run(capsys):
    """Run a command in this process."""
    from store.messages.log import log

    def call(command, *arguments, code=0):
        app = importlib.import_module(f"{COMMANDS[command]}.cli").app
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as stop:
                app([str(argument) for argument in arguments], prog_name=command)
        finally:
            log.handlers, log.propagate = [], True
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return SimpleNamespace(
            out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None
        )

    return call


@pytest.fixture
def real_data():
    if not DATA.is_dir():
        pytest.skip("needs real survey data: set SKYEMBED_TEST_DATA (docs/benchmarks.md)")
    return DATA
