"""Saved drafts: reopening them, sharing them, and how views and upkeep treat them."""

import multiprocessing
import os
import threading
import time
from contextlib import suppress
from random import Random

import pytest

from tests.stores.meddling import fail, two_users
from tests.stores.snapshots import changes, history_in, on_disk, picture
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    CorruptError,
    Filesystem,
    LimitError,
    MemoryAdapter,
    StorageError,
    UnsupportedError,
    View,
    mirror,
    open_filesystem,
)

LINES = "".join(f"line {number}\n" for number in range(9))


@pytest.fixture
def memory():
    return open_filesystem("memory://")


def test_a_saved_draft_outlasts_with_and_is_applied_from_another_handle(fs):
    large = os.urandom(2**20 + 9)
    fs.write_many({"a": "1", "d/x": "2", "gone": "3", "log": large})
    before = picture(fs)
    with fs.draft("night") as draft:
        draft.append("a", "more")
        draft.append("log", "end")
        draft.move("d", "e")
        draft.delete("gone")
        draft.write("new/large", large)
        draft.create_directory("empty")
        staged, listed = picture(draft), draft.changes()
    assert picture(fs) == before and fs.list_drafts() == ["night"]
    again = fs.draft("night")
    assert (again.name, picture(again), again.changes()) == ("night", staged, listed)
    assert again.stat("a").version == draft.stat("a").version
    assert fs.draft("Night").changes() == []
    undo_id = again.apply()
    assert picture(fs) == picture(draft) == staged
    assert draft.changes() == fs.list_drafts() == []
    fs.undo(undo_id)
    assert picture(fs) == before


def test_what_cannot_be_saved_is_refused(memory):
    for name in ("", "a\nb", "x" * 256, 5):
        with pytest.raises(ConfigError):
            memory.draft(name)
    for base in (open_filesystem("memory://", history=False), memory.draft().scoped("a")):
        with pytest.raises(UnsupportedError):
            base.draft("night")
    memory.draft("../é ü").write("a", "1")
    assert memory.list_drafts() == ["../é ü"]


def _work(url, options, name):
    draft = open_filesystem(url, **options).draft("shared")
    for number in range(8):
        draft.write(f"{name}/{number}", name)
        draft.append("log", name)
        if number == 4:
            draft.apply()


def test_processes_that_write_and_apply_one_draft_lose_nothing(shared_store):
    url, options = shared_store
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_work, args=(url, options, name)) for name in "ab"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    with open_filesystem(url, **options) as fs:
        fs.draft("shared").apply()
        found = contents(fs)
        fs.verify()
    assert sorted(found.pop("log")) == sorted(b"ab" * 8)
    assert found == {f"{name}/{n}": name.encode() for name in "ab" for n in range(8)}


def test_threads_can_share_one_handle(memory):
    draft = memory.draft("shared")

    def work():
        for number in range(20):
            draft.update("count", lambda old: str(int(old) + 1), default="0")
            if number % 7 == 6:
                draft.apply()

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert memory.draft("shared").read("count") == b"60"


@pytest.mark.parametrize("meanwhile", ["write", "prune", "discard", "apply"])
def test_a_change_that_is_overtaken_is_made_on_top(meanwhile):
    store, fs, other = two_users()
    draft, theirs = fs.draft("d"), other.draft("d")
    draft.write("first", "1")
    (head,) = (entry.path for entry in store.scan(".vfs/drafts") if entry.name == "head")
    acts = {"write": lambda: theirs.write("dir/theirs", "3"), "prune": other.prune}
    store.before("write", head, acts.get(meanwhile) or getattr(theirs, meanwhile))
    draft.write("dir/mine", "2")
    expected = {"dir/mine": b"2"} | ({} if meanwhile == "discard" else {"first": b"1"})
    expected |= {"dir/theirs": b"3"} if meanwhile == "write" else {}
    assert contents(theirs) == contents(draft) == contents(fs.draft("d")) == expected


def test_a_change_that_cannot_be_stored_is_not_shown_either():
    store, fs, _ = two_users()
    fs.write("d/x", "1")
    draft = fs.draft("d")
    store.before("write", ".vfs/drafts", fail(StorageError()))
    with pytest.raises(StorageError):
        draft.move("d", "e")
    assert (contents(draft), draft.changes()) == ({"d/x": b"1"}, [])


def test_a_recording_that_fails_gives_the_changes_back(memory):
    memory.write_many({"a": "1", "gone": "1"})
    draft = memory.draft("d")
    draft.write_many({"a": "2", "b": "2"})
    draft.delete("gone")
    listed = draft.changes()
    with pytest.raises(InterruptedError), memory.recording("outer") as tracked:
        draft.apply(into=tracked, paths=["a"])
        draft.apply(into=tracked)
        assert draft.changes() == []
        with pytest.raises(ConflictError, match="must end first"):
            draft.write("c", "3")
        raise InterruptedError
    assert draft.changes() == memory.draft("d").changes() == listed
    memory.draft("d").apply()
    assert contents(memory) == {"a": b"2", "b": b"2"}


def test_a_failed_apply_loses_nothing_when_its_recording_succeeds():
    store, fs, other = two_users()
    fs.draft("d").write_many({"a": "1", "b": "1"})

    def outage():
        store.before("write", ".vfs/drafts", fail(StorageError()))
        raise StorageError

    store.before("write", "b", outage)
    with fs.recording("outer") as tracked, pytest.raises(StorageError):
        fs.draft("d").apply(into=tracked)
    assert (contents(other), contents(other.draft("d"))) == ({}, {"a": b"1", "b": b"1"})


def test_only_a_change_since_the_latest_read_is_a_conflict(memory):
    memory.write_many({"reread": "1", "touched": "1", "stale": "1"})
    draft = memory.draft("d")
    draft.read_many(["reread", "stale"])
    draft.write("touched", "mine")
    memory.write_many({"reread": "2", "touched": "1", "stale": "2"})
    draft.append("reread", "mine")
    draft.write("stale", "mine")
    with pytest.raises(ConflictError) as caught:
        memory.draft("d").apply()
    assert caught.value.paths == ("stale",)


def test_undo_in_a_draft_outlasts_recordings_in_the_base(memory):
    draft, ids = memory.draft("d"), []
    for name in "abcdefgh":
        with draft.recording(name, group="agent") as tracked:
            tracked.write(name, "1")
        ids.append(tracked.undo_id)
    for name in "abcdefgh":
        with memory.recording("theirs", group=name) as tracked:
            tracked.write("theirs", name)
    assert [record.id for record in draft.list_undo_records(group="agent")] == ids[::-1]


def test_its_files_follow_its_changes_and_not_its_writes():
    store, fs, _ = two_users()
    draft = fs.draft("d")
    for number in range(200):
        draft.write(f"f{number % 4}", str(number))
    assert sum(entry.kind == "file" for entry in store.scan(".vfs/drafts")) <= 8
    draft.write_many({f"many/{number}": "" for number in range(300)})
    store.reads.clear()
    assert len(fs.draft("d").changes()) == 304
    assert sum(store.reads.values()) <= 6
    draft.discard()
    assert [entry.name for entry in store.scan(".vfs/drafts") if entry.kind == "file"] == ["head"]


# Views.


def test_a_narrower_view_neither_sees_nor_takes_what_it_hides(memory):
    memory.write_many({"vault/key": "SECRET", "old/.env": "SECRET"})
    wide = memory.draft("d")
    wide.write_many({"new/.env": "SECRET", "new/a": "1", "b": "1"})
    wide.move("vault/key", "key")
    wide.delete("old/.env")
    memory.draft("only hidden").write(".env", "SECRET")
    view = memory.restricted(hide=[".env", "vault/"])
    narrow = view.draft("d")
    assert view.list_drafts() == ["d"]
    assert changes(narrow.changes()) == [("b", "added"), ("new/a", "added")]
    assert [entry.path for entry in narrow.list_contents("new")] == ["new/a"]
    for refused in (
        lambda: narrow.read("new/.env"),
        lambda: narrow.read("key"),
        lambda: narrow.move("key", "mine"),
        lambda: narrow.delete("key"),
        lambda: narrow.move("new", "moved"),
        lambda: narrow.delete_directory("new", recursive=True),
        lambda: view.delete_history(private=True),
    ):
        with pytest.raises(AccessDeniedError):
            refused()
    narrow.apply(paths=["b"])
    narrow.discard()
    assert contents(memory) == {"vault/key": b"SECRET", "old/.env": b"SECRET", "b": b"1"}
    wide.apply()
    assert contents(memory) == {"key": b"SECRET", "new/.env": b"SECRET", "b": b"1"}


def test_a_rewritten_move_never_shows_more_than_it_will_once_applied(fs):
    fs.write("vault/key", "SECRET")
    (wide := fs.draft("d")).move("vault/key", "key")
    wide.write("key", "redacted")
    view = fs.restricted(hide=["vault/"])
    effect = (narrow := view.draft("d")).effect()
    assert contents(effect.before) == {}
    with suppress(AccessDeniedError):
        assert narrow.read("key") == b"redacted"
    wide.apply()
    assert contents(view) == {"key": b"redacted"}


def test_protection_and_read_only_bind_a_reopened_draft(memory):
    memory.draft("d").write_many({"locked": "1", "open": "1"})
    guarded, reader = (
        memory.restricted(protect=["locked"]).draft("d"),
        memory.read_only().draft("d"),
    )
    for draft in (guarded, reader):
        assert contents(draft) == {"locked": b"1", "open": b"1"}
        for refused in (draft.apply, draft.discard, lambda d=draft: d.write("locked", "2")):
            with pytest.raises(AccessDeniedError):
                refused()
    guarded.apply(paths=["open"])
    assert (contents(memory), changes(reader.changes())) == ({"open": b"1"}, [("locked", "added")])


def test_quotas_count_what_others_have_staged(memory):
    memory.draft("d").write("a", "x" * 90)
    limited = memory.with_quota(max_bytes=100).draft("d")
    with pytest.raises(LimitError):
        limited.write("b", "x" * 20)
    memory.draft("d").write("b", "x" * 20)
    with pytest.raises(LimitError):
        limited.apply()
    limited.discard(paths=["a"])
    limited.write("c", "x" * 80)
    limited.apply()


def test_a_full_history_refuses_a_write_but_not_a_discard(memory):
    draft = memory.with_quota(max_history_bytes=20_000).draft("d")
    draft.write_many({"a": os.urandom(15_000), "b": ""})
    assert memory.usage().history_bytes > 15_000 and memory.usage().bytes == 0
    with pytest.raises(LimitError):
        draft.write("c", os.urandom(15_000))
    assert sorted(contents(draft)) == ["a", "b"]
    memory.with_quota(max_history_bytes=1).draft("d").discard()
    draft.write("c", os.urandom(15_000))


def test_each_scope_has_its_own_drafts(memory):
    memory.scoped("acme").draft("d").write("a", "1")
    assert memory.list_drafts() == memory.scoped("other").list_drafts() == []
    memory.scoped("acme").draft("d").apply()
    assert contents(memory) == {"acme/a": b"1"}


# Upkeep.


def test_no_text_search_finds_a_draft(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a", "former words")
    fs.draft("its name").write_many({"a": "later words", "unsayable": ""})
    fs.delete("a")
    stored = repr(on_disk(tmp_path)) + repr([p.read_bytes() for p in _files(tmp_path)])
    assert not [word for word in ("words", "its name", "unsayable") if word in stored]


def _files(root):
    return [path for path in (history_in(root) / "drafts").rglob("*") if path.is_file()]


def test_prune_takes_only_leftovers_however_old_the_draft(tmp_path):
    fs = open_filesystem(tmp_path, undo_ttl=0.001)
    fs.draft("kept").write("a", "1")
    kept = set(_files(tmp_path))
    next(iter(kept)).with_name(f"{0:08}-{0:020}").write_bytes(b"left by a crash")
    fs.draft("empty").write("a", "1")
    fs.draft("empty").discard()
    for path in _files(tmp_path):
        os.utime(path, (time.time() - 1e8,) * 2)
    fs.prune(keep_last=0)
    assert set(_files(tmp_path)) == kept
    assert contents(fs.draft("kept")) == {"a": b"1"}


def test_verify_finds_damage_to_any_file_of_a_draft(tmp_path):
    fs = open_filesystem(tmp_path)
    for name in "abc":
        fs.draft("d").write(name, name)
    for path in _files(tmp_path):
        sound = path.read_bytes()
        path.write_bytes(sound[:20] + bytes([sound[20] ^ 1]) + sound[21:])
        with pytest.raises(CorruptError):
            fs.verify()
        fs.prune()
        if path.name != "head":
            path.unlink()
            with pytest.raises(CorruptError):
                fs.verify()
        path.write_bytes(sound)
    assert contents(fs.draft("d")) == {"a": b"a", "b": b"b", "c": b"c"}


def test_a_damaged_draft_is_listed_and_can_be_discarded(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.draft("d").write("a", "1")
    next(path for path in _files(tmp_path) if path.name != "head").write_bytes(b"damaged")
    assert fs.list_drafts() == ["d"]
    with pytest.raises(CorruptError):
        fs.draft("d").apply()
    fs.draft("d").discard()
    fs.draft("d").write("b", "2")
    fs.verify()
    assert (fs.list_drafts(), len(_files(tmp_path))) == (["d"], 2)


def test_purge_erases_a_file_from_drafts_and_keeps_their_other_work(memory):
    memory.write_many({"s/key": os.urandom(30_000), "s/moved": "1"})
    draft, inner = memory.draft("d"), memory.scoped("s").draft("d")
    draft.write_many({"s/key": os.urandom(30_000), "a": "1", "s/new": os.urandom(30_000)})
    draft.discard(paths=["s/new"])
    draft.move("s/moved", "b")
    inner.write_many({"key": os.urandom(30_000), "c": "1"})
    with pytest.raises(AccessDeniedError):
        memory.restricted(protect=["key"]).purge("s/key")
    memory.purge("s/key")
    assert memory.usage().history_bytes < 10_000
    assert changes(draft.changes()) == [("a", "added"), ("b", "added"), ("s/moved", "moved")]
    assert changes(inner.changes()) == [("c", "added")]
    memory.purge("s")
    assert inner.changes() == [] and draft.read("a") == b"1"
    memory.verify()


def test_delete_history_keeps_drafts_unless_told(memory):
    draft = memory.draft("d")
    draft.write("a", "1")
    memory.delete_history()
    assert contents(memory.draft("d")) == {"a": b"1"}
    memory.delete_history(private=True)
    assert (draft.changes(), memory.usage().history_bytes) == ([], 0)
    draft.write("b", "2")
    assert contents(memory.draft("d")) == {"b": b"2"}


def test_a_mirror_of_the_history_has_the_drafts(memory, tmp_path):
    copy = open_filesystem(tmp_path)
    memory.write("a", LINES)
    for name in ("followed", "diverged"):
        memory.draft(name).write("a", LINES + "more\n")
    memory.draft("secret").write(".env", "1")
    view = memory.restricted(hide=[".env"])
    mirror(view, copy, history=True)
    copy.draft("diverged").write("theirs", "1")
    for name in ("followed", "diverged"):
        memory.draft(name).write("b", "2")
    mirror(view, copy, history=True)
    assert copy.list_drafts() == ["diverged", "followed"]
    assert sorted(contents(copy.draft("diverged"))) == ["a", "theirs"]
    copy.draft("followed").apply()
    assert contents(copy) == contents(memory.draft("followed"))


def test_an_edit_that_was_taken_back_is_no_conflict_and_does_not_outlast_the_rest(fs):
    fs.write("a", LINES)
    draft = fs.draft("night")
    draft.write_many({"a": "edited", "b": "1"})
    draft.write("a", LINES)
    fs.write("a", "theirs")
    assert [change.path for change in draft.changes()] == ["b"]
    draft.apply(paths=["b"])
    assert fs.list_drafts() == [] and contents(draft) == {"a": b"theirs", "b": b"1"}


def test_a_file_that_was_deleted_and_written_again_is_merged(memory):
    memory.write("a", LINES)
    memory.draft("night").delete("a")
    memory.draft("night").write("a", ours := LINES.replace("line 1", "ours"))
    memory.append("a", "theirs\n")
    memory.draft("night").apply(merge=True)
    assert memory.read_text("a") == ours + "theirs\n"


def test_appends_and_overwrites_store_about_what_they_add(memory):
    memory.write("notes", "in the base")
    drafts, lines = [memory.draft("d"), memory.draft("d")], Random(0)
    log = [lines.randbytes(8000) for _ in range(150)]
    for number, line in enumerate(log):
        drafts[number % 2].append("log", line)
        drafts[0].write("notes", lines.randbytes(8000))
    whole, reopened = b"".join(log), memory.draft("d")
    assert reopened.read("log", offset=1_000_000, length=199_999) == whole[1_000_000:-1]
    assert memory.usage().history_bytes < 1.2 * len(whole)
    memory.verify()
    memory.purge("notes")
    reopened.apply()
    assert contents(memory) == {"notes": b"in the base", "log": whole}


def test_an_append_does_not_store_the_file_again():
    written = []

    class Counting(View):
        def write(self, path, content, options):
            written.append((entry := self.inner.write(path, content, options)).size)
            return entry

    draft, lines = Filesystem(Counting(MemoryAdapter())).draft("d"), Random(0)
    for _ in range(200):
        draft.append("log", lines.randbytes(8000))
    assert sum(written) < 8 * 200 * 8000
