"""Sandboxes by each method that runs here, and a shell on a folder that the test has made."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import require
from tests.stores.users import IS_ROOT, run_unprivileged
from vfs_actions import ActionContext, Sandbox, Toolkit
from vfs_actions.sandbox import process
from vfs_core import UnsupportedError, open_filesystem

CONFINING = ["sandbox-exec"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
SYSTEM_PYTHON = "/usr/bin/python3"


def sandbox_by(method=CONFINING[0], **options):
    if method == "bubblewrap":
        require("bwrap")
    try:
        return Sandbox(method=method, **options)
    except UnsupportedError as error:
        if method == "bubblewrap" and os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


class Shell:
    """Calls `run_command` on `fs`, or on the folder of that name."""

    def __init__(self, fs, sandbox=None, *, allow="write", **options):
        if isinstance(fs, Path):
            fs = open_filesystem(fs, create=True, durable=False)
        self.fs, self.context = fs, ActionContext(fs)
        self.toolkit = Toolkit(allow=allow, commands=sandbox or sandbox_by(), **options)

    def __call__(self, command, **arguments):
        return self.toolkit.run("run_command", {"command": command} | arguments, self.context)

    def output(self, command, **arguments):
        result = self(command, **arguments)
        assert result.ok and result.data["exit_code"] == 0, result.text
        return result.output.output


def as_user(is_ordinary, method, work):
    """Run `work` as this user, or as an ordinary one if this is root."""
    if not is_ordinary:
        return work()
    if not IS_ROOT:
        pytest.skip("the other case has run as an ordinary user")
    with tempfile.TemporaryDirectory() as made, pytest.MonkeyPatch.context() as patch:
        # Python and the project may be where only root can read. A first command imports the rest.
        Shell(Path(made, "first"), sandbox_by(method)).output("echo > file")
        os.chmod(made, 0o755)
        shutil.copytree(Path(process._PACKAGE, "child"), Path(made, "child"))
        patch.setattr(process, "_PACKAGE", made)
        patch.setattr(sys, "executable", SYSTEM_PYTHON)
        return run_unprivileged(work)
