"""The git store, beside git in a work tree."""

import itertools

from tests.benchmarks.history import Counting, Git
from tests.benchmarks.inputs import typical_source
from tests.benchmarks.timing import OURS, Side, compare
from vfs_core import mirror, open_filesystem


def repository(bench):
    git = Git(bench.copy())
    source, opened = open_filesystem(bench.tree), []

    def first_commit():
        opened[:] = [open_filesystem(f"git+{bench.folder().as_uri()}", create=True)]
        mirror(source, opened[0])
        return opened[0].commit()

    def files_in(revision):
        entries = opened[0].at(revision).list_contents(recursive=True)
        return {entry.path for entry in entries if entry.kind == "file"}

    sides = {
        OURS: Side(first_commit, files_in),
        "git": Side(git.checkpoint, lambda _: git.files(), git.start_afresh),
    }
    yield compare("git store: copy the tree in and commit it", sides, rounds=1)

    git.tune()
    git("clone", "-q", "--bare", ".", bare := bench.folder())
    fs, path = open_filesystem(f"git+{bare.as_uri()}"), typical_source(git.root)
    start, numbers, theirs = fs.read(path), itertools.count(1), Counting(git.root / path)
    sides = {
        OURS: Side(
            lambda: fs.commit("one", paths=[path]),
            lambda revision: fs.read_revision(path, revision),
            lambda: fs.write(path, start + b"# edit %d\n" % next(numbers)),
        ),
        "git": Side(
            lambda: git("commit", "-qm", "one", path),
            lambda _: git("show", f"HEAD:{path}"),
            theirs.edit,
        ),
    }
    yield compare("git store: commit of one file", sides, {"git": 5}, rounds=25)
