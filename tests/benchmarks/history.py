"""Commits and undoable edits, beside git."""

import itertools
import json
import os
import shutil
import subprocess
from dataclasses import replace
from functools import partial

from tests.benchmarks.inputs import typical_source
from tests.benchmarks.timing import OURS, Side, compare
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem
from vfs_core.adapters.local import listing


class Git:
    def __init__(self, root):
        self.root = root

    def __call__(self, *arguments):
        settings = ["-c", "user.name=b", "-c", "user.email=b@b.example", "-c", "gc.auto=0"]
        plain = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *settings, *arguments], cwd=self.root, env=plain)

    def start_afresh(self):
        shutil.rmtree(self.root / ".git", ignore_errors=True)
        self("init", "-q")
        os.sync()

    def checkpoint(self):
        self("add", "-A")
        self("commit", "-qm", "checkpoint")

    def files(self):
        return set(os.fsdecode(self("ls-tree", "-rz", "--name-only", "HEAD")).split("\0")[:-1])


class Restic:
    def __init__(self, root, repository):
        self.root, self.repository = root, repository

    def __call__(self, *arguments):
        settings = ["--quiet", "--no-cache", "--insecure-no-password", "--repo", self.repository]
        return subprocess.check_output(["restic", *settings, *arguments], cwd=self.root)

    def start_afresh(self):
        shutil.rmtree(self.repository, ignore_errors=True)
        self("init")
        os.sync()

    def back_up(self):
        self("backup", ".")

    def files(self):
        listed = map(json.loads, self("ls", "--json", "latest").splitlines())
        return {each["path"][1:] for each in listed if each.get("type") == "file"}


class Counting:
    """A file whose last line holds a number that each edit raises."""

    def __init__(self, file):
        self._file, self._start, self._numbers = file, file.read_bytes(), itertools.count()
        self.edit()

    def edit(self):
        self._file.write_bytes(self._start + b"# edit %d\n" % next(self._numbers))

    def edit_arguments(self):
        number = next(self._numbers)
        return [{"old_text": f"# edit {number - 1}\n", "new_text": f"# edit {number}\n"}]

    def remove(self):
        self._file.write_bytes(self._start)


def history(bench):
    root, git = bench.copy(), Git(bench.copy())
    path, restic = typical_source(root), Restic(bench.tree, bench.folder())

    def forget():
        shutil.rmtree(root / ".vfs", ignore_errors=True)
        listing.forget()
        os.sync()

    def recorded(revision):
        entries = open_filesystem(root).at(revision).list_contents(recursive=True)
        return {entry.path for entry in entries if entry.kind == "file"}

    yield compare(
        "first commit of the tree",
        {
            OURS: Side(lambda: open_filesystem(root).commit(), recorded, forget),
            "git": Side(git.checkpoint, lambda _: git.files(), git.start_afresh),
            "restic": shutil.which("restic")
            and Side(restic.back_up, lambda _: restic.files(), restic.start_afresh),
        },
        {"git": 4, "restic": 2},
        rounds=5,
    )

    ours, theirs = Counting(root / path), Counting(git.root / path)
    checkpoint = Side(git.checkpoint, lambda _: git("show", f"HEAD:{path}"), theirs.edit)
    fs = open_filesystem(root)
    for work, opened, before in (
        ("commit after one edit, first time", lambda: open_filesystem(root), listing.forget),
        ("commit after one edit, names remembered", lambda: fs, lambda: None),
    ):
        commit = Side(
            lambda opened=opened: opened().commit(),
            lambda revision: fs.read_revision(path, revision),
            lambda before=before: (ours.edit(), before()),
        )
        yield compare(work, {OURS: commit, "git": checkpoint}, {"git": 0.8}, rounds=15)

    yield compare(
        "`commit(paths=[one])` after one edit",
        {
            OURS: Side(lambda: fs.commit(paths=[path]), partial(fs.read_revision, path), ours.edit),
            "git": replace(checkpoint, run=lambda: git("commit", "-qm", "one", path)),
        },
        {"git": 10},
        rounds=15,
    )
    yield compare(
        "diff after one edit",
        {
            OURS: Side(fs.diff, lambda changes: [each.path for each in changes], ours.edit),
            "git": Side(
                lambda: git("status", "--porcelain"), lambda out: [out[3:-1].decode()], theirs.edit
            ),
        },
        {"git": 0.6},
        rounds=15,
    )

    def reset():
        git.checkpoint()  # As a rollback does, it keeps the work that it takes back.
        git("revert", "--no-edit", "HEAD")

    yield compare(
        "rollback after one edit",
        {
            OURS: Side(lambda: fs.rollback("HEAD"), lambda _: fs.read(path), ours.edit),
            "git": Side(reset, lambda _: (git.root / path).read_bytes(), theirs.edit),
        },
        {"git": 0.6},
        rounds=15,
    )

    ours.remove()
    theirs.remove()
    yield _undoable_edit("`edit_file` with its undo record", root, git, path, 0)
    work = "the same with 10,000 records, on ten times the tree (git on one)"
    yield _undoable_edit(work, bench.copy(times=10), git, path, 10_000)


def _undoable_edit(work, root, git, path, records):
    fs = open_filesystem(root)
    for number in range(records):
        with fs.recording("earlier") as tracked:
            tracked.write("earlier.txt", str(number))
    toolkit, context = Toolkit(allow="write"), ActionContext(fs)
    ours, theirs = Counting(root / path), Counting(git.root / path)

    def edit():
        result = toolkit.run("edit_file", {"path": path, "edits": ours.edit_arguments()}, context)
        assert result.undo_id, result.text

    sides = {
        OURS: Side(edit, lambda _: fs.read(path), os.sync),
        "git": Side(git.checkpoint, lambda _: git("show", f"HEAD:{path}"), theirs.edit),
    }
    row = compare(work, sides, {"git": 20}, rounds=25)
    theirs.remove()
    return row
