"""Undo of some paths, undo with a merge, and the net effect of records."""

import os

import pytest

from tests.stores.snapshots import picture
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    Change,
    ConfigError,
    ConflictError,
    NotFoundError,
    mirror,
    open_filesystem,
)


def text(count=9, **changed):
    """Numbered lines. `l3="x"` replaces line 3."""
    return "".join(changed.get(f"l{n}", f"line {n}") + "\n" for n in range(1, count + 1)).encode()


def record(fs, *calls, group="run"):
    with fs.recording("change", group=group) as tracked:
        for name, *arguments in calls:
            getattr(tracked, name)(*arguments)
    return tracked.undo_id


def listed(fs, undo_id):
    return next(each for each in fs.list_undo_records() if each.id == undo_id)


def everything(fs):
    return [entry.path for entry in fs.list_contents(recursive=True)]


@pytest.fixture
def memory():
    return open_filesystem("memory://")


def test_a_record_is_undone_part_by_part(fs):
    fs.write_many({"a": "old", "gone": "old"})
    made = record(fs, ("write_many", {"a": "1", "d/x": "1", "d/e/y": "1"}), ("delete", "gone"))
    first = fs.undo(made, paths=["a", "d/e"])
    assert everything(fs) == ["a", "d", "d/x"] and fs.read("a") == b"old"
    assert listed(fs, made).remaining == ("d/x", "gone") and not listed(fs, made).undone
    assert fs.effect_of(made).changes == [Change("d/x", "added"), Change("gone", "deleted")]
    fs.write("a", "1")  # Someone else's, although the record wrote the same.
    with pytest.raises(NotFoundError):
        fs.undo(made, paths=["a"])
    fs.undo(made)
    assert everything(fs) == ["a", "gone"] and fs.read("a") == b"1"
    assert listed(fs, made).undone and listed(fs, made).remaining == ()
    fs.undo(first, paths=["d"])
    assert listed(fs, made).remaining == ("d/e/y",)
    fs.undo(made)
    assert everything(fs) == ["a", "gone"]


def test_the_rest_of_a_moved_directory_stays_moved(fs):
    fs.write_many({"d/a": "a", "d/b": "b"})
    made = [record(fs, ("move", "d", "e")), record(fs, ("append", "e/a", "+"))]
    fs.undo(made, paths=["e/a"])
    assert contents(fs) == {"d/a": b"a", "e/b": b"b"}
    fs.undo(made[0], paths=["d/b"])
    assert everything(fs) == ["d", "d/a", "d/b"]
    assert all(listed(fs, each).undone for each in made)


def test_a_directory_comes_back_with_its_mode(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write_many({"d/a": "a", "d/b": "b"})
    (tmp_path / "d").chmod(0o750)
    with fs.recording("delete") as tracked:
        tracked.delete_directory("d", recursive=True)
    fs.undo(tracked.undo_id, paths=["d/a"])
    assert everything(fs) == ["d", "d/a"] and fs.stat("d").mode == 0o750


def test_a_directory_that_is_in_both_places_has_its_attributes_in_both(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write_many({"d/a": "a", "d/b": "b"})
    (tmp_path / "d").chmod(0o750)
    os.setxattr(tmp_path / "d", "user.label", b"private")
    fs.undo(record(fs, ("move", "d", "e")), paths=["e/a"])
    assert fs.stat("d").mode == 0o750 and os.getxattr(tmp_path / "d", "user.label") == b"private"


def test_a_temporary_name_does_not_tie_two_files_together(memory):
    calls = [
        ("write", "tmp", "1"),
        ("move", "tmp", "a"),
        ("write", "tmp", "2"),
        ("move", "tmp", "b"),
    ]
    made = record(memory, *calls)
    memory.undo(made, paths=["a"])
    assert contents(memory) == {"b": b"2"}
    memory.undo(made)
    assert contents(memory) == {}


def test_a_file_that_is_in_the_way_is_not_undone_unasked(memory):
    memory.write("d/a", "old")
    with memory.recording("replace") as tracked:
        tracked.delete_directory("d", recursive=True)
        tracked.write("d", "new")
    with pytest.raises(ConfigError, match="name it too: 'd'"):
        memory.undo(tracked.undo_id, paths=["d/a"], force=True)
    assert contents(memory) == {"d": b"new"}


def test_hidden_paths_stay_and_are_not_given_away(memory):
    made = record(memory, ("write_many", {"d/.env": "secret", "d/a": "1"}))
    view = memory.restricted(hide=[".env"])
    assert everything(view.effect_of(made).after) == ["d", "d/a"]
    for guess in ("d/.env", "other/.env"):
        with pytest.raises(NotFoundError):
            view.undo(made, paths=[guess])
    view.undo(made, paths=["d"])
    assert contents(memory) == {"d/.env": b"secret"}
    with pytest.raises(AccessDeniedError):
        view.undo(made)


@pytest.mark.parametrize("paths", [[], "a"])
def test_paths_must_be_a_list_of_some(memory, paths):
    with pytest.raises(ConfigError):
        memory.undo(record(memory, ("write", "a", "1")), paths=paths)


def test_what_is_left_is_still_known_after_a_purge_and_in_a_copy(memory):
    made = record(memory, ("write_many", dict.fromkeys("abc", "1")))
    memory.undo(made, paths=["b"])
    memory.purge("a")
    mirror(memory, copy := open_filesystem("memory://"), history=True)
    assert listed(memory, made).remaining == listed(copy, made).remaining == ("c",)


def test_a_merge_keeps_later_changes_to_other_lines(fs):
    fs.write("a", text())
    made = [record(fs, ("write", "a", text(l1=ours)), group=None) for ours in ("1", "one")]
    fs.write("a", text(l1="one", l9="theirs"))
    with pytest.raises(ConflictError, match="merging would succeed") as conflict:
        fs.undo(made)
    assert conflict.value.mergeable
    redo = fs.undo(made, merge=True)
    assert fs.read("a") == text(l9="theirs")
    fs.write("a", text(l5="more", l9="theirs"))
    fs.undo(redo, merge=True)
    assert fs.read("a") == text(l1="one", l5="more", l9="theirs")


@pytest.mark.parametrize(
    ("old", "ours", "theirs"),
    [
        (text(), text(l1="ours"), text(l1="theirs")),
        (b"\0" + text(), b"\0" + text(l1="ours"), b"\0" + text(l1="ours", l9="theirs")),
        (None, text(), text(l9="theirs")),
        (text(), text(l1="ours"), None),
    ],
    ids=["overlap", "binary", "created", "deleted"],
)
def test_what_cannot_be_merged_changes_nothing(memory, old, ours, theirs):
    memory.write_many({"good": text()} | ({"bad": old} if old else {}))
    made = record(memory, ("write_many", {"good": text(l1="ours"), "bad": ours}))
    memory.write("good", text(l1="ours", l9="theirs"))
    memory.write("bad", theirs) if theirs else memory.delete("bad")
    before = contents(memory)
    for merge, paths in ((False, ("bad", "good")), (True, ("bad",))):
        with pytest.raises(ConflictError) as conflict:
            memory.undo(made, merge=merge)
        assert conflict.value.paths == paths and not conflict.value.mergeable
        assert contents(memory) == before
    memory.undo(made, merge=True, force=True)
    assert contents(memory) == {"good": text(l9="theirs")} | ({"bad": old} if old else {})


@pytest.mark.parametrize("count", [9, 20_000, 150_000])
def test_a_merge_follows_a_move_and_an_append(memory, count):
    memory.write("a", text(count))
    made = [
        record(memory, ("write_stream", "a", [text(count, l1="ours")])),
        record(memory, ("move", "a", "b")),
        record(memory, ("append", "b", "end\n")),
    ]
    memory.write("b", text(count, l1="ours", l5="their line") + b"end\n")
    effect = memory.effect_of(made)
    assert effect.moves == {"a": "b"} and not effect.mixed
    assert effect.after.read("b") == text(count, l1="ours") + b"end\n"
    memory.undo(made, merge=True)
    assert contents(memory) == {"a": text(count, l5="their line")}


def test_a_merge_does_not_widen_access(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a", text())
    made = record(fs, ("write", "a", text(l1="ours")))
    fs.write("a", text(l1="ours", l9="theirs"))
    (tmp_path / "a").chmod(0o600)
    fs.undo(made, merge=True)
    assert fs.read("a") == text(l9="theirs") and fs.stat("a").mode == 0o600


def test_the_text_that_a_record_wrote_survives_upkeep_but_not_a_purge(memory):
    memory.write("a", text())
    made = record(memory, ("write", "a", text(l1="ours")), ("write", "b", "a secret"))
    memory.write_many({"a": text(l1="ours", l9="theirs"), "b": ""})
    memory.prune()
    memory.purge("b")
    mirror(memory, copy := open_filesystem("memory://"), history=True)
    for each in (memory, copy):
        assert contents(each.effect_of(made).after) == {"a": text(l1="ours")}
        each.verify()


def test_an_effect_leaves_out_what_others_changed_in_between_and_since(fs):
    fs.write_many({"a": text(), "same": "1"})
    first = record(fs, ("write", "a", text(l1="ours")), ("write", "same", "2"))
    fs.write("a", text(l1="ours", l5="between"))
    calls = ("write", "a", text(l1="ours", l5="between", l9="ours")), ("write", "same", "1")
    second = record(fs, *calls, ("write", "new", "ours"))
    fs.write("a", "rewritten")
    fs.delete("new")
    before, after, changes, _, mixed = fs.read_only().effect_of([first, second])
    assert changes == [Change("a", "modified"), Change("new", "added")] and not mixed
    assert before.read("a") == text(l5="between")
    assert (after.read("a"), after.read("new")) == (calls[0][2], b"ours")


def test_an_effect_leaves_out_other_changes_to_a_file_that_was_not_copied(memory):
    memory.write_many(dict.fromkeys(["log", "edited", "moved"], text(5000)))
    calls = ("append", "log", "ours\n"), ("append", "edited", "ours\n")
    first = record(memory, *calls, ("write", "moved", text(5000, l1="ours")))
    memory.append("log", "theirs\n")
    memory.write("edited", text(5000, l9="their line") + b"ours\n")
    memory.write("moved", text(5000, l1="ours", l9="their line"))
    second = record(memory, *calls, ("move", "moved", "there"))
    before, after, _, _, mixed = memory.effect_of([first, second])
    assert not mixed and after.read("there") == text(5000, l1="ours")
    for path in ("log", "edited"):
        assert after.read(path) == before.read(path) + b"ours\nours\n"


def test_an_effect_says_when_it_cannot_tell_changes_apart(memory):
    memory.write_many({"a": text(), "image": b"\0old"})
    first = record(memory, ("write", "a", text(l1="ours")), ("write", "image", b"\0ours"))
    memory.write_many({"a": text(l1="theirs"), "image": b"\0theirs"})
    second = record(memory, ("write", "a", text(l1="theirs", l9="ours")))
    assert memory.effect_of([first, second]).mixed == ("a", "image")


def test_an_effect_is_right_when_records_landed_out_of_order(memory):
    memory.write("a", "0")
    with memory.recording("began first") as first:
        assert first.undo_id
        second = record(memory, ("write", "a", "1"))
        first.write("a", "2")
    effect = memory.effect_of([first.undo_id, second])
    assert (effect.before.read("a"), effect.after.read("a"), effect.mixed) == (b"0", b"2", ())


def test_a_new_file_at_the_old_name_is_not_undone_unasked(memory):
    memory.write("a", "old")
    made = record(memory, ("move", "a", "b"), ("write", "a", "new"))
    with pytest.raises(ConfigError) as refused:
        memory.undo(made, paths=["b"])
    assert refused.value.path == "a" and contents(memory) == {"a": b"new", "b": b"old"}
    memory.undo(made, paths=["a", "b"])
    assert contents(memory) == {"a": b"old"}


def test_an_edit_by_someone_else_does_not_turn_the_order_of_records_around(memory):
    made = [record(memory, ("write", "scratch", "ours"))]
    memory.write("scratch", "formatted")
    made.append(record(memory, ("delete", "scratch")))
    effect = memory.effect_of(made)
    assert contents(effect.after) == {} and "modified" not in [c.kind for c in effect.changes]


def test_the_text_that_a_record_writes_leaves_half_of_a_quota_free(memory):
    fs = memory.with_quota(max_history_bytes=100_000)
    made = record(fs, ("write", "small", text()))
    record(fs, ("write", "small", text(l1="ours")), ("write", "large", os.urandom(200_000).hex()))
    for number in range(10):
        record(fs, ("write", f"new {number}", os.urandom(15_000).hex()))
    assert fs.usage().history_bytes < 60_000
    record(fs, ("write", "new 0", "its old text must still fit"))
    memory.delete("small")
    assert fs.effect_of(made).after.read("small") == text()


@pytest.mark.parametrize("stays", [False, True])
def test_a_directory_comes_back_whole_after_a_file_has_had_its_name(open_store, stays):
    (fs := open_store("memory")).write_many({"d/a": "1", "d/b": "2"})
    before = picture(fs)
    with fs.recording("replace") as tracked:
        tracked.delete_directory("d", recursive=True)
        tracked.write("d", "a file")
    ids = [tracked.undo_id]
    if stays:
        with pytest.raises(ConfigError, match="name it too") as refused:
            fs.undo(ids, paths=["d/a"])
        assert refused.value.path == "d"
    else:
        with fs.recording("delete") as tracked:
            tracked.delete("d")
        ids.append(tracked.undo_id)
        fs.undo(ids, paths=["d/a"])
        assert picture(fs) == {path: before[path] for path in ("d", "d/a")}
    fs.undo(ids[0], paths=["d"])
    assert picture(fs) == before
