"""The operations that are interrupted, and what must hold afterwards."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.faults import injection
from tests.stores.trees import contents
from vfs_core import AlreadyRecordedError, mount, open_filesystem

LARGE = bytes(range(256)) * 5000
FIRST = {"a": b"first", "d/x": b"first x", "gone/y": b"first y", "large": LARGE}
SECOND = {
    "a": b"second",
    "d/x": b"second x",
    "d/z": b"second z",
    "large": LARGE + b"2",
    "log": b"1",
}
BEFORE = SECOND | {"a": b"recorded", "fresh/file": b"recorded", "unsaved": b"in no revision"}
EDITED = {
    **{path.replace("d/", "moved/", path.startswith("d/")): data for path, data in BEFORE.items()},
    "log": b"12",
    "large": b"small now",
}
UNDONE = SECOND | {"unsaved": b"in no revision"}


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


#: Each operation, with the tree that it leaves.
OPERATIONS = {
    "write": (
        lambda fs, _: fs.write_stream("new/large", [LARGE, b"3"]),
        BEFORE | {"new/large": LARGE + b"3"},
    ),
    "overwrite": (lambda fs, _: fs.write("a", "written"), BEFORE | {"a": b"written"}),
    "append": (lambda fs, _: fs.append("log", "2"), BEFORE | {"log": b"12"}),
    "move": (lambda fs, _: fs.move("d", "new/d"), _renamed("d/", "new/d/")),
    "move across mounts": (_move_across_mounts, _renamed("d/x", "far/x")),
    "commit": (lambda fs, _: fs.commit("third"), BEFORE),
    "rollback": (lambda fs, scene: fs.rollback(scene.first), FIRST),
    "recording": (_record, EDITED),
    "undo": (lambda fs, scene: fs.undo(scene.undo_id), UNDONE),
    "apply": (_apply, EDITED),
    "prune": (lambda fs, _: fs.prune(keep_last=1), BEFORE),
}


class Scene:
    """A folder with two revisions, an undo record and uncommitted work, copied for each trial."""

    def __init__(self, folder, **options):
        self._folder, self._options = Path(folder), options
        fs = open_filesystem(self._folder / "template", create=True)
        fs.write_many(FIRST)
        self.first = fs.commit()
        fs.clear()
        fs.write_many(SECOND)
        self.second = fs.commit()
        with fs.recording("earlier") as tracked:
            tracked.write_many({"a": "recorded", "fresh/file": "recorded"})
        self.undo_id = tracked.undo_id
        fs.write("unsaved", "in no revision")

    def trial(self, name, fault=None, at=0):
        """Run one operation with one fault, check the aftermath, and return how it ended."""
        operation, after = OPERATIONS[name]
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            root = shutil.copytree(self._folder / "template", Path(scratch, "root"))
            fs = open_filesystem(root, **self._options)
            outcome, steps = injection.run(lambda: operation(fs, self), fault, at)
            self._check(name, outcome, fs)
            if outcome != "done" and (
                name in ("recording", "commit", "prune") or contents(fs) != after
            ):
                operation(fs, self)
            assert contents(fs) == after, "the next call works, and acts once"
            fs.prune()
            fs.verify()
            leftovers = [
                name for _, _, names in os.walk(root) for name in names if name.endswith(".tmp")
            ]
            assert not leftovers
        return outcome, steps

    def _check(self, name, outcome, fs):
        after, found = OPERATIONS[name][1], contents(fs)
        assert outcome != "done" or found == after, "what was acknowledged is there"
        for path in BEFORE | after | found:
            assert found.get(path) in (BEFORE.get(path), after.get(path)), f"{path} is torn"
        fs.verify()
        assert contents(fs.at(self.second)) == SECOND
        assert name == "prune" or contents(fs.at(self.first)) == FIRST
        if name.startswith("move"):
            assert set(found.values()) == set(BEFORE.values())
        if name == "rollback" and found != BEFORE:
            assert BEFORE in [contents(fs.at(revision)) for revision in fs.list_revisions()]
        # A recording is left to its key, which must recover it unasked.
        if name in ("undo", "apply"):
            fs.recover()
            assert contents(fs) in (BEFORE, after)
