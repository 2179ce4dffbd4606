import subprocess
import sys
from pathlib import Path

import pytest

import skyembed


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_every_public_name_resolves():
    assert [getattr(skyembed, name).__name__ for name in skyembed.__all__] == skyembed.__all__


@pytest.mark.parametrize("shadow", ["analysis.py", "store/__init__.py"])
def test_import_says_when_a_users_module_shadows_ours(shadow):
    Path(shadow).parent.mkdir(exist_ok=True)
    Path(shadow).touch()
    assert f"{shadow} shadows skyembed's own package" in python("import skyembed").stderr


def test_a_plain_folder_named_store_is_no_shadow():
    Path("store").mkdir()
    assert python("import skyembed; print(skyembed.open.__name__)").stdout.strip() == "open"
