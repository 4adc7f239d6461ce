import pytest

import vfs_actions


@pytest.fixture
def context(fs):
    return vfs_actions.ActionContext(filesystem=fs)


@pytest.fixture
def toolkit():
    return vfs_actions.Toolkit(allow="all")


@pytest.fixture
def run(toolkit, context):
    """`run("read_file", path="a.txt")`, with every action allowed, on each store."""
    return lambda name, /, **arguments: toolkit.run(name, arguments, context)
