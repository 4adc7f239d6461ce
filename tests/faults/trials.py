"""The operations that are interrupted, and what must hold afterwards."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.faults import injection
from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit
from vfs_core import (
    AlreadyRecordedError,
    LimitError,
    NotFoundError,
    StorageError,
    mirror,
    mount,
    open_filesystem,
)
from vfs_core.adapters.local import batches

LARGE = bytes(range(256)) * 5000
FIRST = {"a": b"first", "d/x": b"first x", "gone/y": b"first y", "large": LARGE}
SECOND = {
    "a": b"second",
    "d/x": b"second x",
    "d/z": b"second z",
    "large": LARGE + b"2",
    "log": b"1",
    "notes": b"1\n2\n3\n4\n5\n",
}
UNDONE = SECOND | {"unsaved": b"in no revision", "notes": b"one\n2\n3\n4\nfive\n"}
BEFORE = UNDONE | {"a": b"recorded", "fresh/file": b"recorded"}
EDITED = {
    **{path.replace("d/", "moved/", path.startswith("d/")): data for path, data in BEFORE.items()},
    "log": b"12",
    "large": b"small now",
}
DELETED = {"old/1": b"1", "old/sub/2": b"2", "old/sub/3": b"3"}
PATCH = """\
--- a/notes
+++ b/notes
@@ -2,3 +2,3 @@
 2
-3
+three
 4
--- /dev/null
+++ b/new/file
@@ -0,0 +1 @@
+new
"""


def _edit(fs):
    fs.append("log", "2")
    fs.move("d", "moved")
    fs.write("large", "small now")


def _record(fs, scene):
    with suppress(AlreadyRecordedError), fs.recording("edit", key="once") as tracked:
        _edit(tracked)


def _apply(fs, scene):
    draft = fs.draft()
    _edit(draft)
    draft.apply()


def _move_across_mounts(fs, scene):
    mount({"from": fs.scoped("d"), "to": fs.scoped("far")}).move("from/x", "to/x", overwrite=True)


def _renamed(old, new):
    return {
        new + path[len(old) :] if path.startswith(old) else path: data
        for path, data in BEFORE.items()
    }


def _without(prefix):
    return {path: data for path, data in BEFORE.items() if not path.startswith(prefix)}


def _edit_as_a_program(folder):
    with open(folder / "log", "ab") as log:
        log.write(b"2")
    os.rename(folder / "d", folder / "moved")
    (folder / "large").write_bytes(b"small now")


def _capture(fs, scene):
    with fs.capture("shell", key="shell"):
        _edit_as_a_program(scene.root)


def _check_out(fs, scene):
    with fs.checkout(directory=scene.root.parent) as folder:
        _edit_as_a_program(folder.path)
        folder.apply()


def _delete_tree(fs, scene):
    with fs.recording("delete") as tracked:
        tracked.delete_directory("d", recursive=True)


def _in_batches(run):
    """Take the paths that are meant for a large tree, though this one is small."""

    def patched(fs, scene):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(batches, "_MANY_FLUSHES", 2)
            patch.setattr(batches, "_BYTES_PER_FLUSH", 2**50)
            run(fs, scene)

    return patched


def _clear(fs, scene):
    with fs.recording("clear") as tracked:
        tracked.clear()


def _change_in_place(fs, scene):
    with fs.open("a", "r+b") as file:
        file.write(b"RE")


def _change_attributes(fs, scene):
    with fs.recording("attributes") as tracked:
        tracked.set_mode("a", 0o750)
        tracked.create_link("link", "d/x")
        tracked.write("log", "12")


def _patch(fs, scene):
    result = Toolkit(allow="write").run("apply_patch", {"patch": PATCH}, ActionContext(fs))
    if not result.ok:
        assert result.error.code != "internal", result.text
        raise StorageError(result.text)


def _backup(scene):
    return open_filesystem(scene.root.parent / "backup", create="on_write", **scene.options)


def _is_backed_up(fs, scene):
    backup = _backup(scene)
    backup.prune()
    backup.verify()
    assert (contents(backup), contents(backup.at(scene.first))) == (BEFORE, FIRST)


def _is_undone_whole(fs, scene):
    fs.undo(fs.list_undo_records(limit=1)[0].id)
    assert contents(fs) == BEFORE


def _is_captured(fs, scene):
    # A capture that was cut short waits for another process to end it.
    with suppress(NotFoundError):
        fs.capture("shell", key="shell").end()
    _is_undone_whole(fs, scene)


def _is_purged(fs, scene):
    assert not fs.at(scene.first).exists("gone/y")


def _is_tagged(fs, scene):
    assert contents(fs.at("launch")) == FIRST


def _is_counted(fs, scene):
    limited = fs.with_quota(max_files=len(BEFORE) + 2)
    limited.write("one more fits", "")
    with pytest.raises(LimitError):
        limited.write("two do not", "")


@dataclass
class Operation:
    run: Callable
    #: The tree that it leaves.
    after: dict
    #: After `recover`, the tree is all as before or all as after.
    is_whole: bool = False
    #: It is run again after every fault, since the tree does not show whether it got through.
    is_repeated: bool = False
    #: What must hold once it has got through.
    check: Callable = lambda fs, scene: None


def _recorded(run, after):
    return Operation(run, after, is_whole=True, check=_is_undone_whole)


OPERATIONS = {
    "write": Operation(
        lambda fs, _: fs.write_stream("new/large", [LARGE, b"3"]),
        BEFORE | {"new/large": LARGE + b"3"},
    ),
    "overwrite": Operation(lambda fs, _: fs.write("a", "written"), BEFORE | {"a": b"written"}),
    "append": Operation(lambda fs, _: fs.append("log", "2"), BEFORE | {"log": b"12"}),
    "open to update": Operation(_change_in_place, BEFORE | {"a": b"REcorded"}),
    "write under a quota": Operation(
        lambda fs, _: fs.with_quota(max_files=len(BEFORE) + 2).write("new", "new"),
        BEFORE | {"new": b"new"},
        check=_is_counted,
    ),
    "move": Operation(lambda fs, _: fs.move("d", "new/d"), _renamed("d/", "new/d/")),
    "move across mounts": Operation(_move_across_mounts, _renamed("d/x", "far/x")),
    "commit": Operation(lambda fs, _: fs.commit("third"), BEFORE, is_repeated=True),
    "commit of one path": Operation(lambda fs, _: fs.commit(paths=["a"]), BEFORE, is_repeated=True),
    "tag": Operation(
        lambda fs, scene: "launch" in fs.list_tags() or fs.tag("launch", scene.first),
        BEFORE,
        is_repeated=True,
        check=_is_tagged,
    ),
    "rollback": Operation(lambda fs, scene: fs.rollback(scene.first), FIRST),
    # It is left to its key, which must recover it unasked.
    "recording": Operation(_record, EDITED, is_repeated=True, check=_is_undone_whole),
    "recorded delete of a tree": _recorded(_delete_tree, _without("d/")),
    "recorded clear, in batches": _recorded(_in_batches(_clear), {}),
    "undo of a tree's delete, in batches": _recorded(
        _in_batches(lambda fs, scene: fs.undo(scene.deleted_id)), BEFORE | DELETED
    ),
    "recorded mode and link": _recorded(_change_attributes, BEFORE | {"log": b"12"}),
    "undo": _recorded(lambda fs, scene: fs.undo(scene.undo_id), UNDONE),
    "partial undo": _recorded(
        lambda fs, scene: fs.undo(scene.undo_id, paths=["fresh"]), _without("fresh/")
    ),
    "merging undo": _recorded(
        lambda fs, scene: fs.undo(scene.overtaken_id, merge=True),
        BEFORE | {"notes": b"1\n2\n3\n4\nfive\n"},
    ),
    "apply": Operation(_apply, EDITED, is_whole=True),
    "apply_patch": _recorded(
        _patch, BEFORE | {"notes": b"one\n2\nthree\n4\nfive\n", "new/file": b"new\n"}
    ),
    "checkout": _recorded(_check_out, EDITED),
    "capture": Operation(_capture, EDITED, is_whole=True, check=_is_captured),
    "mirror with history": Operation(
        lambda fs, scene: mirror(fs, _backup(scene), history=True),
        BEFORE,
        is_repeated=True,
        check=_is_backed_up,
    ),
    "purge": Operation(lambda fs, _: fs.purge("gone"), BEFORE, is_repeated=True, check=_is_purged),
    "prune": Operation(lambda fs, _: fs.prune(keep_last=1), BEFORE, is_repeated=True),
}


class Scene:
    """A folder with two revisions, undo records and uncommitted work, copied for each trial."""

    def __init__(self, folder, **options):
        self._folder, self.options = Path(folder), options
        fs = open_filesystem(self._folder / "template", create=True)
        fs.write_many(DELETED)
        with fs.recording("delete") as tracked:
            tracked.delete_directory("old", recursive=True)
        self.deleted_id = tracked.undo_id
        fs.write_many(FIRST)
        self.first = fs.commit()
        fs.clear()
        fs.write_many(SECOND)
        self.second = fs.commit()
        with fs.recording("overtaken") as tracked:
            tracked.write("notes", "one\n2\n3\n4\n5\n")
        self.overtaken_id = tracked.undo_id
        with fs.recording("earlier") as tracked:
            tracked.write_many({"a": "recorded", "fresh/file": "recorded"})
        self.undo_id = tracked.undo_id
        fs.write_many({path: BEFORE[path] for path in ("unsaved", "notes")})

    def trial(self, name, fault=None, at=0):
        """Run one operation with one fault, check the aftermath, and return how it ended."""
        operation = OPERATIONS[name]
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            self.root = shutil.copytree(self._folder / "template", Path(scratch, "root"))
            fs = open_filesystem(self.root, **self.options)
            outcome, steps = injection.run(lambda: operation.run(fs, self), fault, at)
            self._check(name, outcome, fs)
            if outcome != "done" and (operation.is_repeated or contents(fs) != operation.after):
                operation.run(fs, self)
            assert contents(fs) == operation.after, "the next call works, and acts once"
            fs.prune()
            fs.verify()
            assert not list(self.root.rglob("*.tmp"))
            operation.check(fs, self)
        return outcome, steps

    def _check(self, name, outcome, fs):
        after, found = OPERATIONS[name].after, contents(fs)
        assert outcome != "done" or found == after, "what was acknowledged is there"
        for path in BEFORE | after | found:
            assert found.get(path) in (BEFORE.get(path), after.get(path)), f"{path} is torn"
        fs.verify()
        assert contents(fs.at(self.second)) == SECOND
        if name != "prune":
            purged = {"gone/y": FIRST["gone/y"]} if name == "purge" else {}
            assert purged | contents(fs.at(self.first)) == FIRST
        if name.startswith("move"):
            assert set(found.values()) == set(BEFORE.values())
        if name == "rollback" and found != BEFORE:
            assert BEFORE in [contents(fs.at(revision)) for revision in fs.list_revisions()]
        if OPERATIONS[name].is_whole:
            fs.recover()
            assert contents(fs) in (BEFORE, after)
