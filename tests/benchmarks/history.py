"""Commits and undoable edits, beside git."""

import itertools
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.benchmarks.inputs import typical_source
from tests.benchmarks.timing import OURS, Side, compare
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

#: An older git has no fsmonitor daemon on Linux. Install conda-forge's here, with micromamba.
_NEWER_GIT = Path(__file__).parents[2] / ".tools/git/bin/git"


class Git:
    def __init__(self, root, program="git"):
        self.root, self._program = root, program

    def __call__(self, *arguments):
        settings = ["user.name=b", "user.email=b@b.example", "gc.auto=0", "maintenance.auto=false"]
        command = [self._program, *(word for each in settings for word in ("-c", each)), *arguments]
        plain = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(command, cwd=self.root, env=plain)

    def start_afresh(self):
        shutil.rmtree(self.root / ".git", ignore_errors=True)
        self("init", "-q")
        os.sync()

    def tune(self):
        """Pack the objects, and turn on the untracked cache and the smaller index."""
        self("config", "feature.manyFiles", "true")
        self("update-index", "--index-version", "4", "--untracked-cache")
        self("gc", "-q")
        self("status")
        os.sync()

    def checkpoint(self):
        self("add", "-A")
        self("commit", "-qm", "checkpoint")

    def files(self):
        return set(os.fsdecode(self("ls-tree", "-rz", "--name-only", "HEAD")).split("\0")[:-1])


@contextmanager
def monitored_git(bench):
    """A tuned repository with its fsmonitor daemon running, or `None` if no git has one."""
    for program in filter(None, map(shutil.which, [_NEWER_GIT, "git"])):
        if b"fsmonitor--daemon" in subprocess.check_output([program, "version", "--build-options"]):
            git = Git(bench.copy(), program)
            git.start_afresh()
            git.checkpoint()
            git.tune()
            git("config", "core.fsmonitor", "true")
            git("fsmonitor--daemon", "start")
            try:
                git("status")
                yield git
            finally:
                git("fsmonitor--daemon", "stop")
            return
    yield None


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
        self.file, self._start, self._numbers = file, file.read_bytes(), itertools.count()
        self.edit()

    def edit(self):
        self._write(self._start + b"# edit %d\n" % next(self._numbers))

    def _write(self, content):
        self._written = content
        self.file.write_bytes(content)

    def copy_to(self, other):
        other.write_bytes(self._written)

    def edit_arguments(self):
        number = next(self._numbers)
        return [{"old_text": f"# edit {number - 1}\n", "new_text": f"# edit {number}\n"}]

    def remove(self):
        self._write(self._start)


def history(bench):
    root, git = bench.copy(), Git(bench.copy())
    path, restic = typical_source(root), Restic(bench.tree, bench.folder())

    def forget():
        shutil.rmtree(root / ".vfs", ignore_errors=True)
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

    git.tune()
    fs = open_filesystem(root)
    ours = Counting(root / path)
    # A new filesystem for each call has read nothing of the history yet, as in a new process.
    yield from _after_one_edit(
        "", partial(open_filesystem, root), ours, path, "git", git, (0.8, 0.6, 0.6)
    )
    yield compare(
        "`commit(paths=[one])` after one edit",
        {
            # git flushes nothing, so without a sync our flush would also write what git has left.
            OURS: Side(
                lambda: fs.commit(paths=[path]),
                partial(fs.read_revision, path),
                lambda: (ours.edit(), os.sync()),
            ),
            "git": _commit_of_one(git, path, partial(ours.copy_to, git.root / path)),
        },
        {"git": 10},
        rounds=15,
    )
    with open_filesystem(root, watch=True) as watched, monitored_git(bench) as monitored:
        peer = "git with fsmonitor"
        yield from _after_one_edit(
            ", `watch=True`", lambda: watched, ours, path, peer, monitored, (4, 4, 4)
        )

    ours.remove()
    ours.copy_to(git.root / path)
    yield _undoable_edit("`edit_file` with its undo record", root, git, path, 0)
    work = "the same with 10,000 records, on ten times the tree (git on one)"
    yield _undoable_edit(work, bench.copy(times=10), git, path, 10_000)


def _commit_of_one(git, path, edit):
    commit = partial(git, "commit", "-qm", "one", path)
    return Side(commit, lambda _: git("show", f"HEAD:{path}"), lambda: (edit(), os.sync()))


def _after_one_edit(how, opened, ours, path, peer, git, targets):
    def edit():
        ours.copy_to(git.root / path)

    def roll_back():
        git.checkpoint()  # As a rollback does, it keeps the work that it takes back.
        git("revert", "--no-edit", "HEAD")

    jobs = {
        "commit": (
            Side(lambda: opened().commit(), lambda made: opened().read_revision(path, made)),
            Side(lambda: git.checkpoint(), lambda _: git("show", f"HEAD:{path}")),
        ),
        "diff": (
            Side(lambda: opened().diff(), lambda changes: [each.path for each in changes]),
            Side(lambda: git("status", "--porcelain"), lambda out: [out[3:-1].decode()]),
        ),
        "rollback": (
            Side(lambda: opened().rollback("HEAD"), lambda _: ours.file.read_bytes()),
            Side(roll_back, lambda _: (git.root / path).read_bytes()),
        ),
    }
    for (job, (mine, theirs)), target in zip(jobs.items(), targets, strict=True):
        sides = {OURS: replace(mine, before=ours.edit), peer: git and replace(theirs, before=edit)}
        yield compare(f"{job} after one edit{how}", sides, {peer: target}, rounds=15)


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
        "git": _commit_of_one(git, path, theirs.edit),
    }
    row = compare(work, sides, {"git": 10}, rounds=25)
    theirs.remove()
    return row
