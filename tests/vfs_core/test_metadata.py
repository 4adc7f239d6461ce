"""Metadata and headers come back as given, through every store, view and kind of change."""

import os
import pickle
from itertools import pairwise
from pathlib import Path

import pytest

from vfs_core import (
    ConfigError,
    ConflictError,
    LimitError,
    UnsupportedError,
    copy_between_filesystems,
    mirror,
    open_filesystem,
)

METADATA = {
    "by": "me",
    "By": "Zoë 李 \U0001f600",
    "a b:\r\nx-amz-acl": "x\r\nx-amz-acl: public-read\0",
    "%41": "UTF-8''%41",
    "word": "=?UTF-8?B?YQ==?=",
    "empty": "",
    "spaces": " a  b, c\t",
    "mode": "100777",
    "mtime": "1",
    "vfs-write": "x",
}
HEADERS = {
    "Cache-Control": "public, max-age=60",
    "Content-Disposition": 'attachment; filename="é  李.txt"',
    "Content-Language": "de",
    "Expires": "Fri, 01 Jan 2100 00:00:00 GMT",
}
GIVEN = {"content_type": "text/x-mine", "metadata": METADATA, "headers": HEADERS}
PLAIN = {"content_type": "text/plain", "metadata": {}, "headers": {}}


def described(fs, path="a.txt"):
    entry = fs.stat(path)
    return {name: getattr(entry, name) for name in GIVEN}


@pytest.fixture(params=["local", "memory", "minio"])
def fs(request, open_store):
    return open_store(request.param)


@pytest.mark.parametrize("server", ["minio", "seaweedfs"])
def test_any_text_survives_copies_between_stores(open_store, server):
    stops = [open_store(kind) for kind in ("local", server, "memory", server, "local", "memory")]
    given = GIVEN | {"metadata": METADATA | {"user_id": "7"}}
    stops[0].write("a.txt", "1", **given)
    for source, target in pairwise(stops):
        copy_between_filesystems(source, "a.txt", target, "a.txt")
        assert described(target) == given


def test_every_kind_of_write_takes_them(fs):
    given = {"metadata": METADATA, "headers": HEADERS}
    view = fs.scoped("d").restricted(hide=[".env"]).with_quota(max_files=10)
    with view.open("open", "w", **given) as file:
        file.write("1")
    view.write_many({"many": "1"}, **given)
    view.append("append", "1", **given)
    view.update("update", bytes.upper, default="a", **given)
    entries = list(view.list_contents())
    assert [(each.metadata, each.headers) for each in entries] == [(METADATA, HEADERS)] * 4
    assert pickle.loads(pickle.dumps(entries[0])).metadata == METADATA

    view.append("append", "2", metadata={"by": "you"})
    view.update("update", bytes.lower, headers={})
    assert (view.stat("append").metadata, view.stat("append").headers) == ({"by": "you"}, HEADERS)
    assert (view.stat("update").metadata, view.stat("update").headers) == (METADATA, {})


def test_drafts_undo_and_revisions_keep_them(fs):
    fs.write("a.txt", "1")
    plain = fs.commit()
    with fs.draft() as draft:
        draft.write("a.txt", "1", **GIVEN)
        draft.write("new.txt", "1", **GIVEN)
        assert (described(draft), described(fs)) == (GIVEN, PLAIN)
        redo = fs.undo(draft.apply())
    assert described(fs) == PLAIN
    fs.undo(redo)
    assert described(fs) == described(fs, "new.txt") == GIVEN
    revision = fs.commit()
    with fs.draft() as draft:
        draft.append("new.txt", "2")
        draft.move("new.txt", "moved.txt")
        draft.write("a.txt", "1")
        for each in (draft, fs):
            assert (described(each, "moved.txt"), described(each)) == (GIVEN, PLAIN)
            draft.apply()
    assert (described(fs.at(revision)), described(fs.at(plain))) == (GIVEN, PLAIN)
    fs.rollback(revision)
    assert described(fs) == GIVEN
    assert fs.diff(revision) == []


def test_a_mirror_notices_a_change_to_them_alone(open_store):
    source, target = open_store("local"), open_store("minio")
    for given in (PLAIN, GIVEN, PLAIN):
        source.write("a.txt", "1", **given)
        mirror(source, target)
        assert described(target) == given


@pytest.mark.parametrize(
    ("error", "given"),
    [
        (ConfigError, {"metadata": {"a": 1}}),
        (ConfigError, {"metadata": {"": "a"}}),
        (ConfigError, {"metadata": {"a": "\ud800"}}),
        (ConfigError, {"metadata": [("a", "b")]}),
        (LimitError, {"metadata": {"a": "é" * 400}}),
        (LimitError, {"metadata": {"a" * 201: ""}}),
        (ConfigError, {"headers": {"x-amz-acl": "public-read"}}),
        (ConfigError, {"headers": {"Cache-Control": "a\r\nx-amz-acl: public-read"}}),
        (ConfigError, {"headers": {"Cache-Control": "a", "cache-control": "b"}}),
        (ConfigError, {"headers": {"Expires": "0"}}),
    ],
)
def test_bad_input_writes_nothing(error, given):
    fs = open_filesystem("memory://")
    with pytest.raises(error):
        fs.write("a", "1", **given)
    assert not fs.exists("a")


def test_the_most_that_is_allowed_fits_every_store(open_store):
    given = {"metadata": {"a": "x" * 1788}, "headers": {"Cache-Control": "x" * 1776}}
    disk, bucket = open_store("local"), open_store("minio")
    disk.write("a", "1", **given)
    mirror(disk, bucket)
    assert bucket.stat("a").metadata == given["metadata"]


def test_an_old_entry_never_gives_a_newer_files_metadata(fs):
    fs.write("a.txt", "1", **GIVEN)
    [listed] = fs.list_contents()
    fs.write("a.txt", "2", metadata={"by": "you"})
    try:
        assert listed.metadata == METADATA
    except ConflictError as error:
        assert error.path == "a.txt"


def test_on_disk_other_attributes_stay_and_are_never_taken_for_headers(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a.txt", "1", **GIVEN)
    os.setxattr(tmp_path / "a.txt", "user.colour", b"red")
    fs.write("a.txt", "2")
    fs.update("a.txt", bytes.upper)
    assert os.listxattr(tmp_path / "a.txt") == ["user.colour"]
    for name in ("content-type", "header:cache-control"):
        os.setxattr(tmp_path / "a.txt", f"user.vfs.{name}", b"a\r\nSet-Cookie: b")
    assert described(fs) == PLAIN


def test_a_disk_without_extended_attributes_refuses(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(os, "setxattr", unsupported)
    fs = open_filesystem(tmp_path)
    fs.write("a.txt", "1", content_type="text/x-mine")
    with pytest.raises(UnsupportedError):
        fs.write("a.txt", "2", metadata={"by": "me"})
    assert (fs.read("a.txt"), described(fs), os.listdir(tmp_path)) == (b"1", PLAIN, ["a.txt"])


def test_every_way_of_editing_keeps_them(fs):
    from vfs_actions import ActionContext, Toolkit

    fs.draft("saved").write("a.txt", "1\n", **GIVEN)
    assert described(fs.draft("saved")) == GIVEN
    fs.draft("saved").apply()
    toolkit, context = Toolkit(allow="write"), ActionContext(fs)
    for name, arguments in {
        "edit_file": {"path": "a.txt", "edits": [{"old_text": "1", "new_text": "2"}]},
        "apply_patch": {"patch": "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-2\n+3\n"},
        "replace_text": {"glob": "*.txt", "old_text": "3", "new_text": "4"},
        "write_file": {"path": "a.txt", "content": "5", "overwrite": True},
    }.items():
        assert toolkit.run(name, arguments, context).ok
        assert described(fs) == GIVEN, name
    with fs.checkout() as checkout:
        Path(checkout.path, "a.txt").write_text("edited by a program")
        checkout.apply()
    assert (fs.read("a.txt"), described(fs)) == (b"edited by a program", GIVEN)
