import pytest

from verl_urlvr.utils import atomic_write


def test_failed_write_leaves_only_old_file(tmp_path):
    atomic_write.write_file(path := tmp_path / "new" / "file", "old ß")
    with pytest.raises(OSError, match="full"), atomic_write.replace_file(path) as temp_path:
        temp_path.write_text("half")
        raise OSError("full")
    assert [(file.name, file.read_bytes()) for file in path.parent.iterdir()] == [("file", "old ß".encode())]


def test_directory_is_replaced_atomically_and_temporary_files_are_removed(tmp_path):
    def save_directory(name, should_fail=False):
        with atomic_write.replace_directory(tmp_path / "model") as temp_path:
            atomic_write.write_file(temp_path / name, name)
            if should_fail:
                raise OSError("full")

    save_directory("first")
    with pytest.raises(OSError, match="full"):
        save_directory("second", should_fail=True)
    assert [file.name for file in (tmp_path / "model").iterdir()] == ["first"]
    save_directory("third")
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["model", "third"]
