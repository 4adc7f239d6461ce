import pytest

from tests.vfs_core.test_conformance import draft, quota, restricted, scoped, stacked
from vfs_core.testing import FilesystemConformance
from vfs_core.testing.history import HistoryChecks


class TestGit(FilesystemConformance):
    git_revisions = True

    @pytest.fixture
    def fs(self, repo):
        with repo.open() as opened:
            yield opened


class TestGitViews(HistoryChecks):
    git_revisions = True

    @pytest.fixture
    def fs(self, repo):
        with repo.open() as base:
            yield from stacked(base, [scoped, quota, restricted])


class TestGitDraft(HistoryChecks):
    git_revisions = True

    @pytest.fixture
    def fs(self, repo):
        with repo.open() as base:
            yield from stacked(base, [draft])
