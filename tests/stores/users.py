"""Running part of a test as an ordinary user, since root passes every permission check."""

import functools
import importlib
import multiprocessing
import os
import shutil
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from vfs_core import history
from vfs_core.history import frames

NOBODY = 65534
IS_ROOT = os.geteuid() == 0
needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can make another user's files")


@contextmanager
def users_folder():
    """A new folder that belongs to the ordinary user, with a umask of 022 meanwhile."""
    # Not `tmp_path`, whose parents only their owner can enter.
    folder = Path(tempfile.mkdtemp())
    if IS_ROOT:
        os.chown(folder, NOBODY, NOBODY)
    umask = os.umask(0o022)
    yield folder
    os.umask(umask)
    for parent, directories, _ in os.walk(folder):
        for name in directories:
            os.chmod(Path(parent, name), 0o700)
    shutil.rmtree(folder)


def run_unprivileged(work):
    # Python or the checkout may be where only root can read, so nothing can be left to import.
    ours = "vfs_core.draft.staging", "vfs_core.views.quota"
    for module in ("mimetypes", "concurrent.futures.thread", "pyfastcdc", *ours):
        importlib.import_module(module)
    for name in history.__all__:
        getattr(history, name)
    frames.compress(b"loads zstd")

    def child():
        if IS_ROOT:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        work()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0, "see the child's traceback in the captured output"


def as_ordinary_user(test):
    @functools.wraps(test)
    def in_child(**fixtures):
        run_unprivileged(lambda: test(**fixtures))

    return in_child


def acl(owner=6, group=0, mask=4, others=0, users=((1234, 4),)):
    """A POSIX ACL, as Linux stores it. By default it lets one other user read."""
    named = [(2, bits, user) for user, bits in users]
    rules = [(1, owner, -1), *named, (4, group, -1), (16, mask, -1), (32, others, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
