import os
import tracemalloc
from contextlib import nullcontext

import pytest

import vfs_core
from tests.stores.meddling import fail, two_users
from tests.stores.snapshots import changes, on_disk, picture
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    Filesystem,
    LimitError,
    NotDirectoryError,
    StorageError,
    mount,
    open_filesystem,
)


def test_changes_stay_in_the_draft_until_applied_and_can_then_be_undone(fs):
    fs.write_many({"a": "1", "same": "1", "d/x": "2", "swap": "3", "shared": "4"})
    fs.set_visibility("shared", "private")
    before = picture(fs)
    with fs.draft() as draft:
        draft.append("a", "more")
        draft.write("same", "1")
        draft.move("d", "e")
        draft.delete("swap")
        draft.write("swap/inner", "5")
        draft.write("passing", "6")
        draft.delete("passing")
        draft.create_directory("empty")
        draft.set_visibility("shared", "public")
        assert picture(fs) == before
        assert changes(draft.changes()) == [
            ("a", "modified"),
            ("d", "moved"),
            ("d/x", "moved"),
            ("e/x", "added"),
            ("empty", "added"),
            ("shared", "modified"),
            ("swap", "deleted"),
            ("swap/inner", "added"),
        ]
        staged = picture(draft)
        undo_id = draft.apply()
        assert draft.changes() == []
    assert picture(fs) == staged
    assert fs.get_visibility("shared") == "public"
    fs.undo(undo_id)
    assert picture(fs) == before
    assert fs.get_visibility("shared") == "private"


def test_a_draft_writes_nothing_at_all_history_included(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a", "1")
    first = fs.commit()
    with fs.recording("edit") as tracked:
        tracked.write("a", "2")
    before = on_disk(tmp_path)
    with fs.draft() as draft:
        draft.undo(tracked.undo_id)
        assert draft.read("a") == b"1"
        draft.write("b", "3")
        draft.commit()
        draft.rollback(first)
        assert len(draft.list_revisions()) == 3
        draft.prune(keep_last=1)
        draft.verify()
        draft.private("notes").write("n", "1")
        draft.delete_history()
        draft.clear()
    assert on_disk(tmp_path) == before
    assert contents(draft) == {"a": b"2"}


@pytest.mark.parametrize("path", ["read", "new", "deleted"])
def test_apply_refuses_a_path_that_changed_since_the_draft_saw_it(fs, path):
    fs.write_many({"read": "1", "deleted": "1", "only-read": "1"})
    draft = fs.draft()
    draft.read("read"), draft.read("only-read")
    draft.write("new", "mine")
    draft.delete("deleted")
    fs.write_many({path: "theirs", "only-read": "theirs"})
    draft.write("read", "mine")
    expected = contents(fs)
    with pytest.raises(ConflictError) as caught:
        draft.apply()
    assert caught.value.paths == (path,)
    assert contents(fs) == expected


def test_a_file_added_to_a_directory_that_the_draft_deletes_is_a_conflict(fs):
    fs.write("d/old", "1")
    draft = fs.draft()
    draft.delete_directory("d", recursive=True)
    fs.write("d/theirs", "2")
    with pytest.raises(ConflictError, match="d/theirs"):
        draft.apply()
    assert contents(fs) == {"d/old": b"1", "d/theirs": b"2"}


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("trouble", ["writer", "outage"])
def test_an_apply_that_fails_part_way_is_put_back(history, trouble):
    store, other, _ = two_users()
    other.write_many({"a": "1", "b": "1", "c": "1"})
    draft = Filesystem(store, history=history).draft()
    draft.write_many({"a": "2", "b": "2"})
    draft.delete("c")
    acts = {"writer": lambda: other.write("b", "theirs"), "outage": fail(StorageError())}
    store.before("write", "b", acts[trouble])
    with pytest.raises(ConflictError if trouble == "writer" else StorageError):
        draft.apply()
    assert contents(other) == {
        "a": b"1",
        "b": b"theirs" if trouble == "writer" else b"1",
        "c": b"1",
    }


def test_what_the_base_would_refuse_is_refused_at_once():
    fs = open_filesystem("memory://")
    fs.write_many({"d/.env": "1", "locked": "1", "big": "x" * 90})
    draft = fs.restricted(hide=[".env"], protect=["locked"]).with_quota(max_bytes=100).draft()
    for refused in (
        lambda: draft.write("new/.env", "1"),
        lambda: draft.delete("locked"),
        lambda: draft.move("d", "e"),
        lambda: fs.read_only().draft().write("a", "1"),
    ):
        with pytest.raises(AccessDeniedError):
            refused()
    draft.write("a", "x" * 5)
    with pytest.raises(LimitError):
        draft.draft().write_stream("b", [b"x"] * 5)
    draft.delete("big")
    draft.write("b", "x" * 90)
    draft.clear()
    assert changes(draft.changes()) == [("big", "deleted")]


def test_staged_bytes_count_only_against_their_own_mounts_quota():
    fs = open_filesystem("memory://")
    draft = mount(
        {"": fs.scoped("free"), "small": fs.scoped("small").with_quota(max_bytes=5)}
    ).draft()
    draft.write_many({"large": "x" * 100, "small/a": "123"})
    with pytest.raises(LimitError):
        draft.write("small/b", "123")


def test_a_draft_joins_a_recording():
    fs = open_filesystem("memory://")
    draft = fs.draft()
    draft.write("a", "1")
    with open_filesystem("memory://").recording("other") as other, pytest.raises(ConfigError):
        draft.apply(into=other)
    with fs.recording("both") as tracked:
        tracked.write("b", "2")
        assert draft.apply(into=tracked) == tracked.undo_id
    assert [record.paths for record in fs.list_undo_records()] == [("a", "b")]


def test_a_large_draft_spills_to_disk(tmp_path):
    chunk = os.urandom(2**20)
    draft = open_filesystem(tmp_path, durable=False).draft()
    tracemalloc.start()
    draft.write_stream("large", (chunk for _ in range(64)))
    for number in range(64):
        draft.write(f"small/{number}", chunk[number + 1 :])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 * 2**20
    assert draft.read("large", offset=2**20 - 2, length=4) == chunk[-2:] + chunk[:2]
    draft.apply()
    assert (tmp_path / "small/63").read_bytes() == chunk[64:]
    assert (tmp_path / "large").stat().st_size == 64 * 2**20


def test_nothing_is_reachable_below_a_directory_that_became_a_file_or_a_link(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write_many({"a/x": "old", "b/x": "old", "v2/x": "new"})
    (tmp_path / "link").symlink_to("v2")
    draft = fs.draft()
    for name in "ab":
        draft.delete_directory(name, recursive=True)
    draft.write("a", "a file")
    draft.move("link", "b")
    with pytest.raises(NotDirectoryError):
        draft.write("a/x", "1")
    assert draft.read("b/x") == b"new"


def test_deleting_what_appeared_after_the_draft_looked_is_a_conflict(fs):
    draft = fs.draft()
    assert not draft.exists("a")
    fs.write("a", "theirs")
    draft.delete("a")
    with pytest.raises(ConflictError):
        draft.apply()


def test_apply_never_opens_what_was_closed_meanwhile(fs):
    fs.write("page", "1", visibility="public")
    draft = fs.draft()
    draft.append("page", "2")
    fs.set_visibility("page", "private")
    with pytest.raises(ConflictError):
        draft.apply()


def test_apply_does_not_remake_a_private_directory_that_has_gone(tmp_path):
    fs = open_filesystem(tmp_path)
    (tmp_path / "vault").mkdir(0o700)
    draft = fs.draft()
    draft.write("vault/key", "SECRET")
    fs.move("vault", "elsewhere")
    with pytest.raises(ConflictError):
        draft.apply()


def test_a_directory_that_is_deleted_and_made_again_stays(fs):
    fs.write("out/a", "1")
    draft = fs.draft()
    draft.delete_directory("out", recursive=True)
    draft.create_directory("out")
    draft.apply()
    assert list(picture(fs)) == ["out"]


def test_a_drafts_revisions_outlast_commits_in_the_base():
    fs = open_filesystem("memory://")
    first, draft = fs.commit(), fs.draft()
    draft.write("a", "drafted")
    mine = draft.commit()
    for number in range(30):
        fs.write("b", str(number))
        fs.commit()
    assert draft.list_revisions() == [mine, first]
    assert draft.read_revision("a", mine) == b"drafted"


@pytest.mark.parametrize("others", [[], ["a"], ["z"], ["a", "z"]])
def test_a_commit_in_a_draft_whose_directory_has_gone_is_a_conflict(others):
    fs = open_filesystem("memory://")
    fs.write_many(dict.fromkeys(others, "1"))
    fs.create_directory("d")
    draft = fs.draft()
    draft.write("d/new", "1")
    fs.delete_directory("d")
    with pytest.raises(ConflictError, match="'d'"):
        draft.commit()


def test_a_remade_directory_is_not_opened_around_someone_elses_file(tmp_path):
    fs = open_filesystem(tmp_path)
    (tmp_path / "vault").mkdir(0o700)
    draft = fs.draft()
    draft.delete_directory("vault")
    draft.create_directory("vault")
    draft.set_visibility("vault", "public")
    fs.write("vault/key", "SECRET")
    with pytest.raises(ConflictError):
        draft.apply()


def test_an_apply_that_was_put_back_can_be_tried_again():
    store, fs, _ = two_users()
    fs.write_many({"a": "1", "b": "1"})
    store.make_link("link", "a")
    draft = fs.draft()
    draft.delete("link")
    draft.write_many({"a": "2", "b": "2", "link": "2"})
    store.before("write", "b", fail(StorageError(retryable=True)))
    with pytest.raises(StorageError):
        draft.apply()
    draft.apply()
    assert contents(fs) == {"a": b"2", "b": b"2", "link": b"2"}


@pytest.mark.parametrize("name", [None, "saved"])
def test_a_read_that_an_apply_overtakes_causes_no_conflict(name):
    class Overtaken(vfs_core.MemoryAdapter):
        meanwhile = None

        def read(self, path, offset=0, length=None):
            answer = super().read(path, offset, length)
            if path == "a" and (step := self.meanwhile):
                self.meanwhile = None
                step()
            return answer

    fs = vfs_core.Filesystem(store := Overtaken())
    fs.write("a", "1")
    draft = fs.draft(name)
    store.meanwhile = lambda: (draft.write("a", "2"), draft.apply())
    draft.update("a", lambda old: old + b"3")
    draft.apply()
    assert fs.read("a") == b"23"


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("name", [None, "saved"])
@pytest.mark.parametrize("tries_plainly", [False, True])
def test_a_write_just_before_an_apply_lands_can_be_merged_too(name, is_joined, tries_plainly):
    class Raced(vfs_core.MemoryAdapter):
        meanwhile = None

        def write(self, path, content, options=vfs_core.adapter.PLAIN_WRITE):
            if path == "a" and (theirs := self.meanwhile):
                self.meanwhile = None
                super().write(path, theirs)
            return super().write(path, content, options)

    fs = vfs_core.Filesystem(store := Raced())
    fs.write("a", "one\nand\ntwo\n")
    draft = fs.draft(name)
    draft.write_many({"a": "1\nand\ntwo\n", "b": "new"})
    store.meanwhile = b"one\nand\n2\n"
    with fs.recording("outer") if is_joined else nullcontext() as tracked:
        if tries_plainly:
            with pytest.raises(vfs_core.ConflictError) as caught:
                draft.apply(into=tracked)
            assert caught.value.mergeable
        undo_id = draft.apply(merge=True, into=tracked)
    assert (fs.read("a"), fs.read("b"), draft.changes()) == (b"1\nand\n2\n", b"new", [])
    fs.undo(undo_id)
    assert (fs.read("a"), fs.exists("b")) == (b"one\nand\n2\n", False)
