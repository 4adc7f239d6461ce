"""The same work on disk at the usual size and at ten times that, to show what outgrows its job."""

import gc
import os
import time

from tests.benchmarks.actions import WORDS, every_page
from tests.benchmarks.inputs import typical_source
from tests.benchmarks.timing import median_time, print_heading, print_row, readable
from vfs_actions import ActionContext, Toolkit
from vfs_core import copy_between_filesystems, mirror, open_filesystem


def once(run):
    gc.collect()
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def _act(context, name, **arguments):
    result = Toolkit(allow="all").run(name, arguments, context)
    assert result.ok, result.text


def _tree(bench, times):
    fs, path = open_filesystem(bench.copy(times)), typical_source(bench.tree)
    context, copy = ActionContext(fs), open_filesystem("memory://")
    yield "list", median_time(lambda: sum(1 for _ in fs.list_contents(recursive=True)))
    yield "`grep`", once(lambda: every_page(fs, "grep", "matches", pattern=WORDS))
    yield "copy to memory", once(lambda: copy_between_filesystems(fs, "", copy, ""))
    mirror(fs, copy)
    yield "`mirror` with nothing to do", once(lambda: mirror(fs, copy))
    yield "undoable `clear`", once(lambda: _act(context, "clear", confirm=True))
    yield "its undo", once(lambda: _act(context, "undo"))
    yield "first commit", once(fs.commit)
    yield "commit after one edit", median_time(fs.commit, lambda: fs.append(path, "#"))
    yield "`verify`", once(fs.verify)


def _one_folder(bench, times):
    root = bench.folder()
    for number in range(10_000 * times):
        (root / f"{number}.py").write_text(f"number = {number}\n")
    os.sync()
    fs, copy = open_filesystem(root), open_filesystem("memory://")
    yield "first page of a listing", once(lambda: _act(ActionContext(fs), "list_contents"))
    yield "copy to memory", once(lambda: copy_between_filesystems(fs, "", copy, ""))


def _revisions(bench, times):
    fs = open_filesystem(bench.folder())
    for number in range(500 * times):
        fs.write(f"d{number % 10}/{number % 100}", str(number))
        fs.commit()
    yield "commit", median_time(fs.commit, lambda: fs.append("d0/0", "#"))
    yield "list those of one file", once(lambda: fs.list_revisions("d0/0"))
    yield "`prune`", once(lambda: fs.prune(keep_last=1))


def _records(bench, times):
    fs = open_filesystem(bench.folder())
    for number in range(500 * times):
        with fs.recording("earlier") as tracked:
            tracked.write("earlier", str(number))
    context = ActionContext(fs)

    def append():
        _act(context, "write_file", path="log", content="x", append=True)

    yield "undoable append", median_time(append)
    yield "its undo", median_time(lambda: _act(context, "undo"), append)
    yield "`recover`", median_time(fs.recover)


SHAPES = {
    "The tree": _tree,
    "A folder of 10,000 files": _one_folder,
    "500 revisions": _revisions,
    "500 undo records": _records,
}


def growth(bench):
    print_heading("Work", "As named", "At ten times", "Growth")
    for name, shape in SHAPES.items():
        for (work, small), (_, large) in zip(list(shape(bench, 1)), shape(bench, 10), strict=True):
            print_row(f"{name}: {work}", readable(small), readable(large), f"{large / small:.1f}x")
