"""History gives back the whole file: its owner, ACL and headers, its holes, links and spelling."""

import gzip
import os
from contextlib import suppress

import pytest

from tests.stores.buckets import bucket_fixture
from tests.stores.folding import FoldingAdapter
from tests.stores.trees import contents
from tests.stores.users import NOBODY, acl, needs_root, run_unprivileged, users_folder
from vfs_core import (
    AlreadyExistsError,
    Filesystem,
    IsDirectoryError,
    NotDirectoryError,
    copy_between_filesystems,
    mirror,
    open_filesystem,
)

ACL = "system.posix_acl_access"
LONG_AGO = 10**18
bucket = bucket_fixture("moto_server", "minio")
needs_xattrs = pytest.mark.skipif(not hasattr(os, "setxattr"), reason="only Linux has them")


def recorded(fs, act):
    with fs.recording("test") as tracked:
        act(tracked)
    return tracked.undo_id


def drafted(fs, act):
    act(draft := fs.draft())
    return draft.apply()


def put_back(fs, act):
    with suppress(InterruptedError), fs.recording("fails") as tracked:
        act(tracked)
        raise InterruptedError


def rolled_back(fs, act):
    revision = fs.commit()
    act(fs)
    fs.rollback(revision)


WAYS_BACK = [
    lambda fs, act: fs.undo(recorded(fs, act)),
    lambda fs, act: fs.undo(drafted(fs, act)),
    put_back,
    rolled_back,
]


def every_way_back(fs, path):
    """Change the file `path` and take that back, in every way. Yield whether it was rewritten."""
    for is_rewritten, act in (
        (False, lambda it: it.delete(path)),
        (False, lambda it: it.move(path, "moved")),
        (False, lambda it: it.delete_directory(os.path.dirname(path), recursive=True)),
        (True, lambda it: it.append(path, "more")),
        (True, lambda it: it.write(path, "other")),
        (True, lambda it: (it.write("new", "other"), it.move("new", path, overwrite=True))),
    ):
        for way in WAYS_BACK:
            way(fs, act)
            yield is_rewritten


def access(path):
    status = path.stat()
    extended = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_mode, status.st_uid, status.st_gid, extended


@needs_xattrs
@pytest.mark.parametrize("user", [pytest.param("root", marks=needs_root), "ordinary"])
def test_owner_group_acl_and_time_come_back(user):
    def check():
        (file := root / "d/f").parent.mkdir()
        file.write_text("secret")
        for each in (file, file.parent):
            os.setxattr(each, ACL, acl(owner=7))
            os.setxattr(each, "user.note", b"kept")
            if user == "root":
                os.chown(each, 1234, 77)
        os.utime(file, ns=(LONG_AGO, LONG_AGO))
        fs, before = open_filesystem(root, durable=False), (access(file), access(file.parent))
        for is_rewritten in every_way_back(fs, "d/f"):
            assert (access(file), access(file.parent)) == before
            assert is_rewritten or file.stat().st_mtime_ns == LONG_AGO
            assert contents(fs) == {"d/f": b"secret"}

    with users_folder() as root:
        check() if user == "root" else run_unprivileged(check)


@needs_root
@pytest.mark.parametrize("way", WAYS_BACK)
def test_a_file_whose_group_cannot_come_back_is_narrower(way):
    with users_folder() as root:
        (root / "f").write_text("for the group")
        os.chown(root / "f", NOBODY, 77)
        os.chmod(root / "f", 0o640)
        run_unprivileged(lambda: way(open_filesystem(root), lambda it: it.delete("f")))
        assert access(root / "f")[:3] == (0o100600, NOBODY, NOBODY)


@needs_xattrs
def test_a_file_that_a_draft_makes_anew_inherits_nothing_from_the_deleted_one(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write_many({"old": "1", "plain": "1"})
    os.setxattr(tmp_path / "old", ACL, acl())
    drafted(fs, lambda draft: (draft.delete("old"), draft.write("old", "2")))
    assert access(tmp_path / "old") == access(tmp_path / "plain")


def test_a_change_of_visibility_in_a_draft_keeps_the_time_and_the_holes(tmp_path):
    with open(tmp_path / "a", "wb") as sparse:
        sparse.truncate(2**21)
    os.utime(tmp_path / "a", ns=(LONG_AGO, LONG_AGO))
    drafted(open_filesystem(tmp_path), lambda draft: draft.set_visibility("a", "private"))
    status = (tmp_path / "a").stat()
    assert (status.st_mtime_ns, status.st_blocks < 100) == (LONG_AGO, True)


def test_read_only_directories_move_back_as_they_were():
    def check():
        fs = open_filesystem(root)
        fs.write("cache/module/file", "1")
        os.chmod(root / "cache/module", 0o555)
        for way in WAYS_BACK[:3]:
            way(fs, lambda it: it.move("cache", "moved"))
            assert (fs.stat("cache/module").mode, fs.exists("moved")) == (0o555, False)

    with users_folder() as root:
        run_unprivileged(check)


def test_headers_metadata_and_visibility_stay_on_s3(bucket):
    headers = {"ContentType": "x/y", "ContentEncoding": "gzip", "CacheControl": "max-age=5"}
    headers["StorageClass"] = "REDUCED_REDUNDANCY"
    fs, packed = bucket.other, gzip.compress(b"text")
    is_public = fs.supports("visibility")
    if is_public:
        headers |= {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "key-1"}
    grant = {"ACL": "public-read"} if is_public else {}
    bucket.put("f", packed, Metadata={"by": "me"}, **headers, **grant)

    def check(path):
        head = bucket.head(path)
        assert headers.items() <= head.items()
        assert {name.lower(): value for name, value in head["Metadata"].items()}["by"] == "me"
        assert fs.get_visibility(path) == ("public" if is_public else "private")

    def edit(it):
        it.update("f", lambda old: old + b"1")
        it.append("f", "2")
        it.copy("f", "copy")
        it.move("f", "moved")

    for make in (recorded, drafted):
        undo_id = make(fs, edit)
        check("copy"), check("moved")
        fs.undo(undo_id)
        check("f")
    put_back(fs, lambda it: it.delete("f"))
    rolled_back(fs, lambda it: it.append("f", "1"))
    check("f")
    assert contents(fs) == {"f": packed}


@pytest.mark.parametrize("make", [recorded, drafted])
def test_a_file_and_a_directory_cannot_share_a_name_on_s3(bucket, make):
    fs = bucket.other
    fs.write_many(before := {"reports/2026.pdf": b"1", "file": b"2", "other": b"3"})
    for error, act in (
        (IsDirectoryError, lambda it: it.write("reports", "")),
        (IsDirectoryError, lambda it: it.append("reports", "1")),
        (IsDirectoryError, lambda it: it.write_stream("reports", [b""])),
        (NotDirectoryError, lambda it: it.write("file/a/b", "")),
        (NotDirectoryError, lambda it: it.create_directory("file/a")),
        (NotDirectoryError, lambda it: it.move("other", "file/a")),
        (NotDirectoryError, lambda it: it.copy("other", "file/a")),
        ((NotDirectoryError, IsDirectoryError), lambda it: it.write_many({"n": "", "n/a": ""})),
    ):
        with pytest.raises(error):
            make(fs, act)
    assert [key for key in bucket.keys() if not key.startswith(".vfs")] == sorted(before)  # noqa: SIM118


def test_hard_links_are_deleted_moved_and_brought_back(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    empty = fs.commit()
    for act in (
        lambda it: it.delete_directory("h", recursive=True),
        lambda it: it.clear(),
        lambda it: it.move("h", "moved"),
        lambda it: it.write_many({"h/a": "2", "h/b": "3"}),
        lambda it: it.rollback(empty),
    ):
        for way in (*WAYS_BACK, None):
            fs.clear()
            fs.write("h/a", "1")
            os.link(tmp_path / "h/a", tmp_path / "h/b")
            if way is None:
                act(fs)
                assert b"1" not in (contents(fs).get(path) for path in ("h/a", "h/b"))
            else:
                way(fs, act)
                assert contents(fs) == {"h/a": b"1", "h/b": b"1"}


def test_a_draft_moves_one_hard_link_and_appends_to_another(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a", "1")
    os.link(tmp_path / "a", tmp_path / "b")
    drafted(fs, lambda it: (it.append("a", "2"), it.move("b", "c")))
    assert contents(fs) == {"a": b"12", "c": b"1"}


SPELLINGS = [("button.tsx", "Button.tsx"), ("caf\u00e9", "cafe\u0301")]


@pytest.mark.parametrize("inside", ["", "/file"])
@pytest.mark.parametrize(("old", "new"), SPELLINGS)
def test_a_name_is_respelled_where_case_is_ignored(old, new, inside):
    check_respelling(Filesystem(FoldingAdapter()), Filesystem(FoldingAdapter()), old, new, inside)


def check_respelling(fs, copy, old, new, inside):
    def respell(it):
        it.move(old, new)
        assert contents(it) == {new + inside: b"1"}

    fs.write(old + inside, "1")
    for way in WAYS_BACK:
        way(fs, respell)
        assert contents(fs) == {old + inside: b"1"}
    mirror(fs, copy)
    drafted(fs, respell)
    mirror(fs, copy)
    assert contents(fs) == contents(copy) == {new + inside: b"1"}


@pytest.mark.parametrize("way", WAYS_BACK)
def test_changes_to_one_file_under_several_spellings_are_taken_back(way):
    def change(it):
        it.write("Docs/a", "2")
        it.append("docs/A", "3")
        it.write("DOCS/new", "4")
        it.move("docs", "moved")
        it.delete("Moved/NEW")
        assert contents(it) == {"moved/a": b"23", "moved/b": b"1"}

    fs = Filesystem(FoldingAdapter())
    fs.write_many(before := {"Docs/a": b"1", "Docs/b": b"1"})
    way(fs, change)
    assert contents(fs) == before


def test_a_draft_ignores_case_as_its_base_does():
    fs = Filesystem(FoldingAdapter())
    fs.write_many({"gone": "1", "Docs/a": "1"})
    draft = fs.draft()
    draft.move("gone", "kept")
    draft.create_directory("GONE")
    draft.write("Docs/new", "1")
    draft.append("docs/NEW", "2")
    draft.write("DOCS/other", "3")
    expected = {"kept": b"1", "Docs/a": b"1", "Docs/new": b"12", "Docs/other": b"3"}
    assert contents(draft) == expected
    draft.apply()
    assert (contents(fs), fs.stat("GONE").kind) == (expected, "directory")


def test_two_spellings_are_not_copied_onto_one_name():
    source, fs = open_filesystem("memory://"), Filesystem(FoldingAdapter())
    source.write_many({"d/A": "1", "d/a": "2"})

    def copy(it):
        copy_between_filesystems(source, "d", it, "d")

    for make in (lambda it, act: act(it), recorded, drafted):
        with pytest.raises(AlreadyExistsError):
            make(fs, copy)
    assert contents(fs) == {}
