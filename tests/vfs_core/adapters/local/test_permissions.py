"""Modes and owners on disk. Root passes every check, so most of this runs as an ordinary user."""

import os
import stat
import struct
import sys

import pytest

from tests.stores.users import NOBODY, as_ordinary_user, needs_root, run_unprivileged, users_folder
from vfs_core import AccessDeniedError, IncompleteError, copy_between_filesystems, open_filesystem


@pytest.fixture
def root():
    with users_folder() as folder:
        yield folder


@pytest.fixture(params=["auto", "walk"])
def fs(request, root):
    return open_filesystem(root, confinement=request.param)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@as_ordinary_user
def test_new_files_follow_the_umask(fs, root):
    os.umask(0o027)
    fs.write("d/plain", b"")
    fs.write_stream("e/streamed", iter([b""]))
    fs.write("public", b"", visibility="public")
    fs.write("private", b"", visibility="private")
    names = ("d", "d/plain", "e/streamed", "public", "private")
    assert [mode(root / name) for name in names] == [0o750, 0o640, 0o640, 0o644, 0o600]
    assert fs.draft().write("new", b"").mode == 0o640


@as_ordinary_user
def test_every_kind_of_change_keeps_the_mode(fs, root):
    fs.write("d/a", b"1")
    (root / "d/a").chmod(0o751)
    (root / "d").chmod(0o710)
    fs.write("d/a", b"2")
    fs.write_stream("d/a", iter([b"3"]))
    fs.append("d/a", b"4")
    fs.copy("d", "x/copy")
    fs.move("x/copy/a", "moved")
    memory = open_filesystem("memory://")
    copy_between_filesystems(fs, "moved", memory, "a")
    copy_between_filesystems(memory, "a", fs, "back")
    assert [mode(root / name) for name in ("d/a", "moved", "back")] == [0o751] * 3
    assert (mode(root / "x"), mode(root / "x/copy")) == (0o755, 0o710)


@as_ordinary_user
def test_private_content_is_never_readable_by_others(fs, root):
    def watched():
        yield b"secret"
        holders = [p for p in root.rglob("*") if p.is_file() and p.read_bytes() == b"secret"]
        assert [mode(path) for path in holders] == [0o600]
        yield b"!"

    fs.write_stream("new/a", watched(), visibility="private")
    fs.write_stream("new/a", watched())
    fs.write("was-public", b"")
    fs.write_stream("was-public", watched(), visibility="private")
    fs.commit()
    assert all(mode(path) & 0o077 == 0 for path in (root / ".vfs", *root.glob(".vfs/**/*")))


def test_a_file_made_private_during_a_stream_stays_private(fs, root):
    def chunks():
        yield b"1"
        fs.set_visibility("a", "private")

    fs.write("a", b"")
    fs.write_stream("a", chunks())
    assert mode(root / "a") == 0o600


@as_ordinary_user
def test_a_read_only_file_refuses_a_write_but_not_a_rollback(fs, root):
    fs.write("a", b"first")
    (root / "a").chmod(0o444)
    first = fs.commit()
    for change in (fs.write, fs.append):
        with pytest.raises(AccessDeniedError, match="read-only"):
            change("a", b"x")
    (root / "a").chmod(0o644)
    fs.write("a", b"second")
    (root / "a").chmod(0o400)
    fs.rollback(first)
    assert (fs.read("a"), mode(root / "a")) == (b"first", 0o444)
    with fs.recording("delete") as tracked:
        tracked.delete("a")
    fs.undo(tracked.undo_id)
    assert (fs.read("a"), mode(root / "a")) == (b"first", 0o444)


@as_ordinary_user
def test_what_cannot_be_read_is_refused_by_name(fs, root):
    fs.write_many({"a": b"1", "d/f": b"2"})
    (root / "a").chmod(0o200)
    assert fs.stat("a").size == 1
    for call, error in ((lambda: fs.read("a"), AccessDeniedError), (fs.commit, IncompleteError)):
        with pytest.raises(error) as caught:
            call()
        assert caught.value.path == "a"
    assert fs.write("a", b"3").mode == 0o200
    fs.set_visibility("a", "public")
    assert mode(root / "a") == 0o244
    fs.delete("a")
    (root / "d").chmod(0)
    for call in (lambda: fs.exists("d/f"), lambda: list(fs.glob("**"))):
        with pytest.raises(AccessDeniedError, match="'d"):
            call()
    with pytest.raises(IncompleteError, match="'d'"):
        fs.commit()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the walk must read each directory")
@as_ordinary_user
def test_a_directory_that_can_only_be_passed_through(fs, root):
    fs.write("d/e/f", b"1")
    (root / "d").chmod(0o100)
    fs.append("d/e/f", b"2")
    assert fs.read("d/e/f") == b"12"


@as_ordinary_user
def test_a_read_only_directory_refuses_changes_and_can_be_copied(fs, root):
    fs.write("d/f", b"1")
    (root / "d").chmod(0o555)
    for change in (
        lambda: fs.write("d/f", b"2"),
        lambda: fs.write("d/new/g", b"2"),
        lambda: fs.delete("d/f"),
        lambda: fs.move("d/f", "g"),
    ):
        with pytest.raises(AccessDeniedError):
            change()
    fs.create_directory("d")
    fs.copy("d", "copy")
    assert (fs.read("copy/f"), mode(root / "copy")) == (b"1", 0o555)


@as_ordinary_user
def test_a_read_only_directory_does_not_stop_an_undo_or_a_rollback(fs, root):
    fs.write("d/f", b"1")
    (root / "d").chmod(0o555)
    first = fs.commit()
    with fs.recording("copy") as tracked:
        tracked.copy("d", "copy")
    fs.undo(fs.undo(fs.undo(tracked.undo_id)))
    fs.copy("d", "another")
    (root / "d/f").write_bytes(b"2")
    fs.rollback(first)
    assert [entry.path for entry in fs.list_contents(recursive=True)] == ["d", "d/f"]
    assert (fs.read("d/f"), mode(root / "d")) == (b"1", 0o555)


@needs_root
def test_an_overwrite_keeps_the_owner_and_a_copy_is_never_setuid(fs, root):
    fs.write("a", b"1")
    os.chown(root / "a", 1234, 5678)
    (root / "a").chmod(0o4750)
    fs.write("a", b"2")
    fs.copy("a", "copy")
    assert ((root / "a").stat().st_uid, (root / "a").stat().st_gid) == (1234, 5678)
    assert (mode(root / "a"), mode(root / "copy")) == (0o4750, 0o750)


@needs_root
def test_where_the_owner_cannot_be_kept_nobody_gains(fs, root):
    fs.write_many({"theirs": b"1", "other-group": b"1"})
    os.chown(root / "other-group", NOBODY, 5678)
    (root / "other-group").chmod(0o660)

    def overwrite():
        fs.write("other-group", b"2")
        with pytest.raises(AccessDeniedError):
            fs.write("theirs", b"2")

    run_unprivileged(overwrite)
    assert mode(root / "other-group") == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="POSIX ACLs")
def test_an_overwrite_keeps_the_acl_and_user_attributes(fs, root):
    # user::rw-, user:1234:r--, group::---, mask::r--, other::---
    rules = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    attributes = {"system.posix_acl_access": acl, "user.tag": b"red"}
    fs.write_many({"a": b"1", "plain": b"1"})
    try:
        for key, value in attributes.items():
            os.setxattr(root / "a", key, value)
    except OSError:
        pytest.skip("this disk has no ACLs")
    os.setxattr(root, "system.posix_acl_default", acl)
    fs.write_many({"a": b"2", "plain": b"2"})
    assert {key: os.getxattr(root / "a", key) for key in attributes} == attributes
    assert "system.posix_acl_access" not in os.listxattr(root / "plain")


@needs_root
@pytest.mark.parametrize("separate", [False, True])
def test_history_that_root_writes_belongs_to_the_owner_of_the_folder(root, separate):
    def opened():
        return open_filesystem(root / "files", **({"history": root / "kept"} if separate else {}))

    def work():
        fs = opened()
        with fs.recording("edit") as tracked:
            tracked.write_many({f"{os.getuid()}-{number}": os.urandom(9) for number in range(10)})
        fs.commit()
        fs.verify()

    run_unprivileged(lambda: [(root / name).mkdir() for name in ("files", "kept")])
    work()
    run_unprivileged(work)
    work()
    state = root / ("kept/vfs-history" if separate else "files/.vfs")
    assert {path.lstat().st_uid for path in (state, *state.rglob("*"))} == {NOBODY}
    assert (root / "files/0-0").stat().st_uid == 0
