"""The shipped suite, on a Windows folder and through the views."""

import pytest

from tests.vfs_core.test_conformance import draft, quota, recording, restricted, scoped, stacked
from vfs_core import open_filesystem
from vfs_core.testing import FilesystemConformance

REFUSED = ("*", "?", "a::b", "...", "back\\slash", "trail ", "<&'\">", "new\nline")


class OnWindows(FilesystemConformance):
    odd_names = tuple(e for e in FilesystemConformance.odd_names if e not in (*REFUSED, "case"))


class TestFolder(OnWindows):
    @pytest.fixture
    def fs(self, tmp_path):
        return open_filesystem(tmp_path / "tenants/acme", create="on_write")


class TestNtfs(OnWindows):
    @pytest.fixture
    def fs(self, ntfs, tmp_path):
        return open_filesystem(tmp_path)


class TestViews(OnWindows):
    @pytest.fixture(params=[[recording], [scoped, quota, restricted, draft]], ids=["undo", "many"])
    def fs(self, request, tmp_path):
        yield from stacked(open_filesystem(tmp_path, durable=False), request.param)
