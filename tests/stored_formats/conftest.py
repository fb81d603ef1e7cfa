import os
import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).with_name("version_0_2_0.tar.xz")
PLACEHOLDER = b"@ROOT@"


@pytest.fixture
def stored_directory(tmp_path):
    """Extract the archive with its modification times, and replace the placeholder by the new absolute path."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    # The directory keeps its name, which is the `data_source` of train.jsonl and val.jsonl and so is in their hashes.
    directory = tmp_path / "urlvr-fixture"
    for path in directory.rglob("*"):
        if path.suffix in {".json", ".jsonl", ".yaml"}:
            path.write_bytes(path.read_bytes().replace(PLACEHOLDER, os.fsencode(directory)))
    return directory
