"""Checks of the parts of revisions and undo that depend on the store."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from vfs_core.errors import AccessDeniedError, ConflictError, NotFoundError, UnsupportedError
from vfs_core.filesystem import Filesystem
from vfs_core.testing.checks import Checks, files_of, paths_of, refused, tree_of, unchanged


def _lacks_history(fs: Filesystem) -> bool:
    """Whether `fs` has no history. If so, also assert that calls which need one are refused."""
    if fs.supports("revisions"):
        return False
    with refused(UnsupportedError):
        fs.commit()
    with unchanged(fs), refused(UnsupportedError), fs.recording("label") as tracked:
        tracked.write("unrecorded", b"")
    return True


def _fill(fs: Filesystem, odd_names: Sequence[str]) -> dict[str, bytes | None]:
    odd = "d/ [*" if "*" in odd_names else "d/ ["
    fs.write_many({"edited": b"1", "gone": b"2", "to-dir": b"3", "to-file/f": b"4", odd: b"5"})
    fs.create_directory("empty")
    return tree_of(fs)


def _damage(fs: Filesystem) -> None:
    fs.write("edited", b"one")
    fs.delete("gone")
    fs.delete("to-dir")
    fs.write("to-dir/f", b"6")
    fs.delete_directory("to-file", recursive=True)
    fs.write("to-file", b"7")
    fs.delete_directory("empty")
    fs.move("d", "new/d")


class HistoryChecks(Checks):
    def test_revisions_hold_what_was_committed(self, fs: Filesystem) -> None:
        if _lacks_history(fs):
            return
        fs.write_many({"a": b"1", "b": b"2", "same": b"3"})
        first = fs.commit("first", author="me")
        assert fs.commit("nothing changed").id == first.id
        fs.write_many({"a": b"11" if self.coarse_versions else b"9", "c": b"4"})
        fs.delete("b")
        changes = [("a", "modified"), ("b", "deleted"), ("c", "added")]
        assert [(change.path, change.kind) for change in fs.diff()] == changes
        second = fs.commit("second")
        assert (first.message, first.author, second.parent) == ("first", "me", first.id)
        assert [(change.path, change.kind) for change in fs.diff(first, second)] == changes
        assert [revision.id for revision in fs.list_revisions()] == [second.id, first.id]
        assert [revision.id for revision in fs.list_revisions("same")] == [first.id]
        assert files_of(fs.at(first.id)) == {"a": b"1", "b": b"2", "same": b"3"}
        with refused(NotFoundError, "b"):
            fs.read_revision("b", second)
        with refused(AccessDeniedError):
            fs.at(first).write("a", b"x")

    def test_a_rollback_restores_and_can_be_rolled_back(self, fs: Filesystem) -> None:
        if _lacks_history(fs):
            return
        original = _fill(fs, self.odd_names)
        good = fs.commit()
        if self.git_revisions:
            del original["empty"]
        _damage(fs)
        damaged = tree_of(fs)
        restored = fs.rollback(good)
        assert tree_of(fs) == original
        assert restored.parent is not None
        fs.rollback(restored.parent)
        assert tree_of(fs) == damaged

    def test_history_is_unseen_and_outlives_clear_and_prune(self, fs: Filesystem) -> None:
        if _lacks_history(fs):
            return
        for content in (b"1", b"22"):
            fs.write("a", content)
            newest = fs.commit()
        assert paths_of(fs.list_contents(recursive=True)) == paths_of(fs.glob("**")) == ["a"]
        fs.clear()
        assert fs.prune(keep_last=1) == (0 if self.git_revisions else 1)
        fs.verify()
        assert fs.read_revision("a", newest) == b"22"
        fs.delete_history()
        assert len(fs.list_revisions()) == (2 if self.git_revisions else 0)

    def test_undo_puts_back_just_what_was_recorded(self, fs: Filesystem) -> None:
        if _lacks_history(fs):
            return
        original = _fill(fs, self.odd_names)
        with fs.recording("damage") as tracked:
            _damage(tracked)
            undo_id = tracked.undo_id
        fs.write("bystander", b"8")
        damaged = tree_of(fs)
        redo_id = fs.undo(undo_id)
        assert tree_of(fs) == original | {"bystander": b"8"}
        # Inside a recording, an undo is part of that record, which cannot be undone until it ends.
        if redo_id != getattr(fs, "undo_id", None):
            fs.undo(redo_id)
            assert tree_of(fs) == damaged

    def test_undo_never_erases_a_later_write(self, fs: Filesystem) -> None:
        if _lacks_history(fs):
            return
        with fs.recording("create") as tracked:
            tracked.write_many({"a": b"1", "b": b"2"})
            undo_id = tracked.undo_id
        fs.write("b", b"someone else's")
        with unchanged(fs), refused(ConflictError, "b"):
            fs.undo(undo_id)

    def test_a_recording_that_raises_is_put_back(self, fs: Filesystem) -> None:
        if _lacks_history(fs):
            return
        fs.write("a", b"1")
        with unchanged(fs), pytest.raises(KeyError), fs.recording("fails") as tracked:
            tracked.write_many({"a": b"22", "new/b": b"3"})
            raise KeyError
