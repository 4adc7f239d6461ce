"""What an earlier version stored must still open. Never regenerate a sample; add a new one."""

from pathlib import Path

import pytest

from tests.stores.snapshots import picture, unpack
from tests.stores.trees import contents
from vfs_core import AlreadyRecordedError, open_filesystem


def test_a_history_in_format_1_opens_whole(tmp_path):
    unpack(Path(__file__).with_name("format_1.json"), tmp_path)
    fs = open_filesystem(tmp_path)
    fs.verify()

    second, first = fs.list_revisions()
    assert (first.message, first.author, second.parent) == ("first", "bot", first.id)
    assert picture(fs.at(first)) == {
        "a": ("file", b"one", 0o644),
        "d": ("directory", None, 0o755),
        "d/b": ("file", b"two", 0o755),
        "empty": ("directory", None, 0o755),
        "link": ("symlink", "a", None),
    }
    assert [change.path for change in fs.diff(first, second)] == ["a"]
    scope = fs.scoped("d")
    assert scope.read_revision("b", scope.list_revisions()[0]) == b"two"
    assert fs.private("notes").read("n") == b"kept"

    with pytest.raises(AlreadyRecordedError) as done, fs.recording("again", key="k"):
        pass
    assert (done.value.result, done.value.record.actor) == ([1], "bot")
    fs.write("a", "eins")
    fs.undo(done.value.record.id)
    assert fs.read("a") == b"uno"


def test_a_history_in_format_2_opens_whole(tmp_path):
    unpack(Path(__file__).with_name("format_2.json"), tmp_path)
    large = b"".join(b"row %d\n" % (number // 50) for number in range(10_000))
    (tmp_path / "large").write_bytes(large + b"more")
    fs = open_filesystem(tmp_path)
    fs.verify()

    assert [each.message for each in fs.list_revisions()] == ["third", "second", "first"]
    assert picture(fs.at("v1")) == {
        "a": ("file", b"one", 0o644),
        "d": ("directory", None, 0o755),
        "d/b": ("file", b"two", 0o755),
        "large": ("file", large, 0o644),
    }
    assert fs.at("HEAD").stat("d/b").mtime == 1e9
    assert fs.scoped("e").read_revision("b", "HEAD") == b"two"
    assert fs.private("notes").read("n") == b"kept"

    with pytest.raises(AlreadyRecordedError) as done, fs.recording("again", key="k"):
        pass
    assert (done.value.result, done.value.record.actor) == ([1], "bot")
    fs.undo(done.value.record.id)
    assert contents(fs) == {"a": b"eins", "d/b": b"two", "large": large}


def test_a_saved_draft_in_format_2_opens_whole(tmp_path):
    unpack(Path(__file__).with_name("format_2_draft.json"), tmp_path)
    fs = open_filesystem(tmp_path)
    fs.verify()
    assert fs.list_drafts() == ["night"]
    draft = fs.draft("night")
    assert contents(draft) == {"a": b"one\n2\n3\n", "moved": b"m", "d/new": b"n"}
    fs.write("a", "1\n2\nthree\n")
    draft.apply(paths=["a", "d"], merge=True)
    assert fs.read_many(["a", "d/new"]) == {"a": b"one\n2\nthree\n", "d/new": b"n"}
    assert [change.kind for change in draft.changes()] == ["deleted", "moved", "added"]
