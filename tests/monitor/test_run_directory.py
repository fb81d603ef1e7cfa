"""The lock of a run directory."""

import errno
import fcntl

import pytest

from verl_urlvr.errors import ConfigError
from verl_urlvr.monitor.run_directory import RunDirectory


def test_lock_rejects_second_holder_until_released(tmp_path):
    directory = RunDirectory(tmp_path / "run")
    with directory.acquire_lock(), pytest.raises(ConfigError, match="in use"), directory.acquire_lock():
        pass
    with directory.acquire_lock():
        assert not directory.check_ownership({})


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_locks_is_usable(tmp_path, monkeypatch, error_code):
    def raise_unsupported(*args):
        raise OSError(error_code, "Locks are not supported")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with RunDirectory(tmp_path).acquire_lock(), RunDirectory(tmp_path).acquire_lock():
        pass


def test_unwritable_directory_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="cannot be written"), RunDirectory(tmp_path / "file/run").acquire_lock():
        pass
