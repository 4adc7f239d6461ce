import pytest

from tests.stores.repositories import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo.bare(tmp_path / "repo.git")


@pytest.fixture
def fs(repo):
    with repo.open() as opened:
        yield opened
