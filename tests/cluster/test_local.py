import os
import subprocess
import sys

import pytest

from cluster.local import private_home


def test_a_private_home_does_not_hide_what_pip_has_installed_for_the_user():
    command = [sys.executable, "-c", "import site; print(site.getusersitepackages())"]
    with private_home() as home:
        assert subprocess.check_output(command, env=os.environ | home) == subprocess.check_output(command)


@pytest.mark.slow
def test_the_check_reports_every_worker_once(run):
    workers = run("launch", "check", "--workers", 3, "--json").json["workers"]
    assert len({worker["pid"] for worker in workers}) == 3
