"""The same work on disk at the usual size and at ten times that, to show what outgrows its job."""

import os
import time
from itertools import islice

from tests.benchmarks.actions import WORDS, every_page
from tests.benchmarks.inputs import typical_source
from tests.benchmarks.timing import median_time, print_heading, print_row, readable
from vfs_actions import ActionContext, Toolkit
from vfs_core import copy_between_filesystems, mirror, open_filesystem


def once(run):
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def _act(fs, name, context=None, **arguments):
    result = Toolkit(allow="all").run(name, arguments, context or ActionContext(fs))
    assert result.ok, result.text


def _whole_tree(fs, path, word):
    """Work on all of a tree, in which `path` is one file."""
    yield "list", median_time(lambda: sum(1 for _ in fs.list_contents(recursive=True)))
    yield "first page of `list_contents`", median_time(lambda: _act(fs, "list_contents"))
    yield "`glob`, every page", once(lambda: every_page(fs, "glob", "paths", pattern="**/*.py"))
    yield "`grep`, every page", once(lambda: every_page(fs, "grep", "matches", pattern=word))
    yield "first commit", once(fs.commit)
    first = fs.commit()
    yield "commit after one edit", median_time(fs.commit, lambda: fs.append(path, "#"))
    yield (
        "rollback of one edit",
        median_time(lambda: fs.rollback(first), lambda: fs.append(path, "#")),
    )
    yield (
        "undoable append",
        median_time(lambda: _act(fs, "write_file", path=path, content="#", append=True)),
    )
    yield "verify", once(fs.verify)
    copy = open_filesystem("memory://")
    yield "copy to memory", once(lambda: copy_between_filesystems(fs, "", copy, ""))
    mirror(fs, copy)
    yield "mirror with nothing to do", once(lambda: mirror(fs, copy))
    with fs.draft() as draft:
        yield "clear, in a draft", once(lambda: (draft.clear(), draft.changes()))
    context = ActionContext(fs)
    yield "undoable clear", once(lambda: _act(fs, "clear", context, confirm=True))
    yield "its undo", once(lambda: _act(fs, "undo", context))


def _real_tree(bench, times):
    root = bench.copy(times)
    return _whole_tree(open_filesystem(root, durable=False), typical_source(bench.tree), WORDS)


def _made_tree(bench, paths):
    fs = open_filesystem(bench.folder(), durable=False)
    fs.write_many({path: f"name = {path[-20:]!r}\n" for path in paths})
    os.sync()
    return _whole_tree(fs, paths[-1], "77")


def _one_folder(bench, times):
    return _made_tree(bench, [f"{number}.py" for number in range(10_000 * times)])


def _depth(bench, times):
    return _made_tree(bench, ["d/" * depth + "77.py" for depth in range(20 * times)])


def _revisions(bench, times):
    root = bench.folder()
    fs = open_filesystem(root)
    fs.write_many({f"d{number % 10}/{number}": "" for number in range(100)})
    first = fs.commit()
    for number in range(1000 * times):
        fs.write(f"d{number % 10}/{number % 100}", str(number))
        fs.commit()
    yield "commit", median_time(fs.commit, lambda: fs.append("d0/0", "#"))
    yield (
        "the same, newly opened",
        median_time(lambda: open_filesystem(root).commit(), lambda: fs.append("d0/0", "#")),
    )
    yield "`list_revisions(limit=10)`", median_time(lambda: fs.list_revisions(limit=10))
    yield (
        "the same, newly opened",
        median_time(lambda: open_filesystem(root).list_revisions(limit=10)),
    )
    yield "all revisions of one file", once(lambda: fs.list_revisions("d0/0"))
    yield "read from the first revision", median_time(lambda: fs.read_revision("d0/0", first))
    yield "verify", once(fs.verify)
    yield "prune", once(lambda: fs.prune(keep_last=1))


def _records(bench, times):
    fs = open_filesystem(bench.folder())
    for number in range(1000 * times):
        with fs.recording("earlier") as tracked:
            tracked.write("earlier", str(number))
    context = ActionContext(fs)

    def append():
        _act(fs, "write_file", context, path="log", content="x", append=True)

    yield "undoable append", median_time(append)
    yield "`undo` action", median_time(lambda: _act(fs, "undo", context), append)
    yield "`list_undo_records(limit=10)`", median_time(lambda: fs.list_undo_records(limit=10))
    yield "recover", once(fs.recover)
    yield (
        "undo all as one step",
        once(lambda: fs.undo([each.id for each in fs.list_undo_records()])),
    )


def _long_history_of_the_tree(bench):
    root = bench.copy()
    fs, sources = open_filesystem(root), sorted(root.rglob("*.py"))
    fs.commit()
    start, edited, times = fs.usage().history_bytes, 0, []
    for source in islice(sources, 0, None, max(len(sources) // 1000, 1)):
        edited += fs.append(source.relative_to(root), "# edited\n").size
        times.append(once(fs.commit))
        if len(times) == 1000:
            break
    grown = fs.usage().history_bytes - start
    fs.prune(keep_last=1)
    first, last = (readable(sorted(some)[10]) for some in (times[:21], times[-21:]))
    print(
        f"\n{len(times):,} commits of one edit each on the tree took {first} at first and {last} at"
        f" last. The edited files come to {edited / 1e6:.1f} MB, and history grew by"
        f" {grown / 1e6:.1f} MB from {start / 1e6:.1f} MB. After `prune(keep_last=1)` it is"
        f" {fs.usage().history_bytes / 1e6:.1f} MB."
    )


SHAPES = {
    "The tree": _real_tree,
    "One folder of 10,000 files": _one_folder,
    "A depth of 20": _depth,
    "1,000 revisions": _revisions,
    "1,000 undo records": _records,
}


def growth(bench):
    for name, shape in SHAPES.items():
        print_heading(name, "As named", "Ten times that", "Growth")
        for (work, small), (_, large) in zip(list(shape(bench, 1)), shape(bench, 10), strict=True):
            print_row(work, readable(small), readable(large), f"{large / small:.1f}x")
    _long_history_of_the_tree(bench)
