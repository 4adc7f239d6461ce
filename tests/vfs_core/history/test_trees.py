"""The recorded delete of a tree that is large enough for every fast path, and its undo."""

import os

import pytest

from tests.stores.snapshots import picture
from vfs_core import AccessDeniedError, open_filesystem

SECRET = b"a secret that no search may find"
FILES = {f"tree/d{number % 40}/{number}": b"%d" % number * 50 for number in range(120)}


@pytest.fixture(params=["in the tree", "in memory"])
def fs(request, tmp_path):
    fs = open_filesystem(tmp_path, history=request.param == "in the tree" or "memory://")
    fs.write_many(FILES | {"tree/key": SECRET, "tree/large": bytes(range(256)) * 5000})
    fs.set_mode("tree/key", 0o400)
    fs.set_mode("tree/d1", 0o700)
    fs.create_link("tree/link", "key")
    return fs


def deleted(fs):
    with fs.recording("delete") as tracked:
        tracked.delete_directory("tree", recursive=True)
    return tracked.undo_id


def test_it_comes_back_exactly_whatever_is_done_through_old_descriptors_and_links(fs, tmp_path):
    os.link(tmp_path / "tree/d2/2", tmp_path / "tree/d2/twin")
    before, times = picture(fs), {path: fs.stat(path).mtime for path in FILES}
    os.link(tmp_path / "tree/d3/3", tmp_path / "outside")
    with open(tmp_path / "tree/d4/4", "r+b") as still_open:
        undo_id = deleted(fs)
        still_open.write(b"changed")
    (tmp_path / "outside").write_bytes(b"changed")
    (tmp_path / "outside").unlink()
    assert picture(fs) == {}
    assert not any(SECRET in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    fs.verify()
    fs.undo(undo_id, paths=["tree/d5"])
    assert fs.usage().files == 3
    fs.undo(undo_id)
    assert picture(fs) == before and {path: fs.stat(path).mtime for path in FILES} == times


@pytest.mark.parametrize("rule", ["hide", "protect"])
def test_one_guarded_file_stops_all_of_it(fs, rule):
    before = picture(fs)
    with pytest.raises(AccessDeniedError):
        deleted(fs.restricted(**{rule: ["key"]}))
    assert picture(fs) == before and fs.list_undo_records() == []
