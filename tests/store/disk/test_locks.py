import errno
import os

import pytest

import skyembed
from store.disk.files import file_lock


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(skyembed.UserError, match="flock"):
        file_lock(tmp_path / "lock")
