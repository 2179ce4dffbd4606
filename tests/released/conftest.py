import tarfile
from pathlib import Path

import pytest

import skyembed


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name)
def released(request):
    """A store of each released format, unpacked in this test's folder beside its images and backbones."""
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    store = skyembed.open("images.store")
    store.relocate("images", catalog="objects.csv")
    return store
