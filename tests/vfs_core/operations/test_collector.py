"""Work on a tree makes the garbage collector run less often, and never for longer than it lasts."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from vfs_core import NotFoundError, copy_between_filesystems, open_filesystem


@pytest.fixture
def usual():
    before = gc.get_threshold()
    gc.set_threshold(555, 7, 9)
    yield gc.get_threshold()
    gc.set_threshold(*before)


def copy(progress, path="a"):
    source = open_filesystem("memory://")
    source.write("a", "1")
    copy_between_filesystems(source, path, open_filesystem("memory://"), "a", progress=progress)


def test_the_hosts_setting_comes_back_after_overlapping_calls_and_errors(usual):
    together, seen = Barrier(3, timeout=30), []

    def progress(_):
        together.wait()
        seen.append(gc.isenabled() and gc.get_threshold()[0])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(copy, [progress] * 3))
    with pytest.raises(NotFoundError):
        copy(None, "missing")
    assert max(seen) > usual[0] and gc.get_threshold() == usual


@pytest.mark.parametrize("threshold", [0, 1234])
def test_a_setting_that_the_host_makes_meanwhile_stays(usual, threshold):
    copy(lambda _: gc.set_threshold(threshold))
    copy(None)
    assert gc.get_threshold()[0] == threshold


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_meanwhile_has_the_hosts_setting(usual):
    statuses = []

    def fork(_):
        if (child := os.fork()) == 0:
            os._exit(gc.get_threshold() != usual)
        statuses.append(os.waitpid(child, 0)[1])

    copy(fork)
    assert statuses == [0]
