"""Applying or discarding part of a draft, and merging, whether or not the draft is saved."""

import pytest

from tests.stores.snapshots import changes, picture
from tests.stores.trees import contents
from vfs_core import ConfigError, ConflictError, NotFoundError, open_filesystem

LINES = "".join(f"line {number}\r\n" for number in range(9))


@pytest.fixture(params=["unsaved", "saved"])
def drafts(request):
    """A function from a filesystem to its draft. A saved one is opened anew each time."""
    known = {}
    if request.param == "saved":
        return lambda fs: fs.draft("d")
    return lambda fs: known.setdefault(fs, fs.draft())


@pytest.fixture
def disk(tmp_path):
    return open_filesystem(tmp_path, durable=False)


def test_a_part_is_applied_a_part_discarded_and_the_rest_stays(fs, drafts):
    fs.write_many({"a": "0", "b": "0", "old/x": "0", "old/y": "0", "keep/gone": "0"})
    draft = drafts(fs)
    draft.write_many({"a": "1", "b": "1", "new/deep/x": "1", "new/y": "1", "keep/new": "1"})
    draft.delete_directory("old", recursive=True)
    draft.delete("keep/gone")
    undo_id = drafts(fs).apply(paths=["a", "new/deep/x", "old/x", "keep/gone"])
    drafts(fs).discard(paths=["b", "old/y"])
    landed = {"a": b"1", "b": b"0", "new/deep/x": b"1", "old/y": b"0"}
    assert contents(fs) == landed
    assert changes(drafts(fs).changes()) == [("keep/new", "added"), ("new/y", "added")]
    assert contents(drafts(fs)) == landed | {"keep/new": b"1", "new/y": b"1"}
    assert "b" not in next(r for r in fs.list_undo_records() if r.id == undo_id).paths


@pytest.mark.parametrize("how", ["apply", "discard"])
def test_taking_each_listed_change_leaves_nothing(disk, drafts, how):
    disk.write_many({"old/deep/x": "1", "d/x": "2", "d/y": "3"})
    before, draft = picture(disk), drafts(disk)
    draft.delete_directory("old", recursive=True)
    draft.write("new/deep/x", "4")
    draft.move("d", "e")
    draft.write("e/y", "5")
    staged = picture(draft)
    for path in ("old/deep/x", "new/deep/x", "e/x", "e/y", "d/y"):
        getattr(drafts(disk), how)(paths=[path])
    assert drafts(disk).changes() == []
    assert picture(disk) == picture(drafts(disk)) == (staged if how == "apply" else before)


def test_a_move_goes_whole_but_takes_no_write_along(disk, drafts):
    disk.write_many({"d/x": "1", "d/y": "2", "a": "3", "swap": "4"})
    draft = drafts(disk)
    draft.move("d", "e")
    draft.write("e/y", "rejected")
    draft.move("a", "b")
    draft.write("a", "rejected")
    draft.delete("swap")
    draft.write("swap/inner", "5")
    for path, needed in (("b", "'a'"), ("swap/inner", "'swap'")):
        with pytest.raises(ConfigError, match=needed):
            drafts(disk).apply(paths=[path])
    drafts(disk).apply(paths=["d/x"])
    assert contents(disk) == {"e/x": b"1", "d/y": b"2", "a": b"3", "swap": b"4"}


def test_a_file_never_lands_without_the_mode_of_its_directory(disk, drafts):
    disk.write("d/old", "1")
    disk.set_visibility("d", "public")
    drafts(disk).set_visibility("d", "private")
    drafts(disk).write_many({"d/key": "SECRET", "other": "1"})
    drafts(disk).apply(paths=["d/key"])
    assert disk.get_visibility("d") == "private"


def test_no_paths_take_nothing_and_a_wrong_one_is_refused(disk, drafts):
    drafts(disk).write("a", "1")
    for take in (drafts(disk).apply, drafts(disk).discard):
        take(paths=[])
        with pytest.raises(NotFoundError):
            take(paths=["a", "typo"])
        with pytest.raises(ConfigError):
            take(paths="a")
    assert (contents(disk), contents(drafts(disk))) == ({}, {"a": b"1"})


def test_a_conflict_in_the_rest_does_not_hold_up_a_part(disk, drafts):
    drafts(disk).write_many({"a": "mine", "b": "mine"})
    disk.write("b", "theirs")
    drafts(disk).apply(paths=["a"])
    with pytest.raises(ConflictError):
        drafts(disk).apply(merge=True)
    drafts(disk).discard(paths=["b"])
    assert contents(drafts(disk)) == {"a": b"mine", "b": b"theirs"}


def test_changes_to_different_lines_merge_when_asked(fs, drafts):
    fs.write("a", LINES)
    drafts(fs).write("a", LINES.replace("1", "first try"))
    drafts(fs).write_many({"a": LINES.replace("1", "mine"), "b": "1"})
    fs.write("a", theirs := LINES.replace("7", "theirs"))
    with pytest.raises(ConflictError, match="merging would succeed") as caught:
        drafts(fs).apply()
    assert caught.value.mergeable and contents(fs) == {"a": theirs.encode()}
    undo_id = drafts(fs).apply(merge=True)
    assert contents(fs) == {"a": theirs.replace("1", "mine").encode(), "b": b"1"}
    fs.undo(undo_id)
    assert contents(fs) == {"a": theirs.encode()}


@pytest.mark.parametrize("theirs", ["overlap", "binary", "deleted", "closed"])
def test_what_cannot_be_merged_changes_nothing(disk, drafts, theirs):
    start = "\0" * (theirs == "binary") + LINES
    disk.write("a", start, visibility="public")
    disk.write("b", LINES)
    drafts(disk).write_many({"a": start.replace("1", "mine"), "b": LINES.replace("1", "mine")})
    disk.write("a", start.replace("1" if theirs == "overlap" else "7", "theirs"))
    disk.write("b", LINES.replace("7", "theirs"))
    if theirs == "deleted":
        disk.delete("a")
    if theirs == "closed":
        disk.set_visibility("a", "private")
    before = contents(disk)
    for merge, paths in ((False, ("a", "b")), (True, ("a",))):
        with pytest.raises(ConflictError) as caught:
            drafts(disk).apply(merge=merge)
        assert (caught.value.paths, caught.value.mergeable) == (paths, False)
    assert contents(disk) == before


def test_a_merge_that_was_put_back_never_passes_for_what_the_draft_saw(disk, drafts):
    disk.write("a", LINES)
    drafts(disk).write("a", LINES.replace("1", "A"))
    disk.write("a", theirs := LINES.replace("7", "B"))
    with pytest.raises(InterruptedError), disk.recording("outer") as tracked:
        drafts(disk).apply(into=tracked, merge=True)
        raise InterruptedError
    with pytest.raises(ConflictError):
        drafts(disk).apply()
    drafts(disk).apply(merge=True)
    assert disk.read_text("a") == theirs.replace("1", "A")
