import sys

import pytest

from vfs_core import open_filesystem

collect_ignore_glob = [] if sys.platform == "win32" else ["test_*.py"]


@pytest.fixture
def ntfs(monkeypatch, tmp_path_factory):
    from tests.windows.ntfs import Ntfs

    model = Ntfs(monkeypatch, tmp_path_factory.mktemp("ntfs"))
    yield model
    assert model.followed == []


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def fs(root):
    return open_filesystem(root)


@pytest.fixture
def older_disk(monkeypatch):
    """A disk that cannot replace an open file, such as FAT. Under Wine every disk is one."""
    monkeypatch.setattr(
        "vfs_core.adapters.local.windows.renames.replaces_open_files", lambda _: False
    )


@pytest.fixture(params=["older_disk", "ntfs"])
def either_disk(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("vfs_core._support.nt._IN_USE_SECONDS", 0.05)
