"""A toolkit with every action, the `vfs` command run in this process, and roots to work on."""

import json
import re
import signal
from typing import NamedTuple

import pytest

import vfs_actions
from vfs_actions.cli import program
from vfs_core import Filesystem, open_filesystem

CONFIG = """
[filesystems.workspace]
url = "./tenants/{tenant}"
hide = ["billing/"]

[filesystems.handbook]
url = "./handbook"
read_only = true
"""

PYTHON_SPELLING = re.compile(
    r"\b[a-z_]+=(?!=)|\w\(\)|\w\(\w+\)\.|`|\b(True|False|timedelta)\b"
    r"|\b(use|see|call|with) (delete_|read_|write_|list_|open_|clear)"
)


class Shell:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments):
        status, out, err = self.attempt(*arguments)
        assert status == 0, err
        self.notes = err
        return out

    def attempt(self, *arguments):
        status = program.run([str(each) for each in arguments])
        out, err = self._capture.readouterr()
        return status, out.decode(errors="surrogateescape"), err.decode()

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments, status=1):
        found, out, err = self.attempt(*arguments)
        assert (found, out) == (status, ""), err
        assert err.startswith("vfs: ") and err.count("\n") == 1
        assert not PYTHON_SPELLING.search(err)
        return err.removeprefix("vfs: ").strip()


class Place(NamedTuple):
    """A root as the command line spells it, and the same root opened directly."""

    root: str
    fs: Filesystem

    def __truediv__(self, path):
        return self.root + ("" if self.root.endswith(":") else "/") + path


@pytest.fixture(scope="package", autouse=True)
def children_hear_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def vfs(capsysbinary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("VFS_CONFIG", "VFS_TENANT", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    return Shell(capsysbinary)


@pytest.fixture
def config(tmp_path):
    (tmp_path / "handbook").mkdir()
    (tmp_path / "handbook/rules.md").write_text("be kind\n")
    (tmp_path / "vfs.toml").write_text(CONFIG)


@pytest.fixture
def bucket(new_store, monkeypatch):
    url, options = new_store("s3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", options["endpoint_url"])
    return Place(url, open_filesystem(url, **options))


@pytest.fixture
def folder(vfs):
    return Place("project", open_filesystem("project", create=True))


@pytest.fixture
def named(vfs, config, monkeypatch):
    monkeypatch.setenv("VFS_TENANT", "acme")
    return Place("workspace:", open_filesystem("tenants/acme", create=True))


@pytest.fixture(params=["folder", "bucket", "named"])
def place(request):
    return request.getfixturevalue(request.param)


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
