"""Deleting a whole tree, undoing that, and copying it."""

import os
import shutil
import subprocess
from functools import partial

from tests.benchmarks.timing import OURS, Side, compare
from vfs_core import copy_between_filesystems, open_filesystem


def _files(fs):
    entries = fs.list_contents(recursive=True)
    return {entry.path: entry.kind == "file" and fs.read(entry.path) for entry in entries}


def _on_disk(root, _=None):
    return _files(open_filesystem(root))


def _run(*commands):
    for command in commands:
        subprocess.run(command, check=True)


def _delete(root):
    with open_filesystem(root).recording("delete") as tracked:
        tracked.delete_directory("tree", recursive=True)
    return tracked.undo_id


def undoable_delete(bench, rounds=5):
    """Each turn starts without a history, so nothing can be borrowed from an earlier one."""
    root = bench.folder()
    copy, remove = ["cp", "-a", bench.tree, root / "tree"], ["rm", "-r", root / "tree"]
    flush, answer, undo_ids = ["sync", "-f", root], partial(_on_disk, root), []

    def empty():
        for name in os.listdir(root):
            shutil.rmtree(root / name)
        os.sync()

    def full():
        empty()
        _run(copy, flush)

    def deleted():
        full()
        undo_ids.append(_delete(root))
        os.sync()

    yield compare(
        "undoable delete of the tree",
        {
            OURS: Side(partial(_delete, root), answer, full),
            "rm -r": Side(partial(_run, remove), answer, full),
        },
        {"rm -r": 1},
        rounds=rounds,
    )
    yield compare(
        "its undo, flushed to disk",
        {
            OURS: Side(lambda: open_filesystem(root).undo(undo_ids.pop()), answer, deleted),
            "cp -a": Side(partial(_run, copy), answer, empty),
            "cp -a and sync": Side(partial(_run, copy, flush), answer, empty),
        },
        {"cp -a": 2},
        rounds=rounds,
    )


def copy_to_memory(bench, rounds=9):
    def copy():
        target = open_filesystem("memory://")
        copy_between_filesystems(open_filesystem(bench.tree), "", target, "")
        return target

    def loop():
        source, target = open_filesystem(bench.tree), open_filesystem("memory://")
        for entry in source.list_contents(recursive=True):
            if entry.kind == "file":
                target.write(entry.path, source.read(entry.path))
            else:
                target.create_directory(entry.path)
        return target

    peer = "a list, read, write loop"
    sides = {OURS: Side(copy, _files), peer: Side(loop, _files)}
    yield compare("copy of the tree to memory", sides, {peer: 0.8}, rounds=rounds)


def bulk(bench):
    yield from undoable_delete(bench)
    yield from copy_to_memory(bench)
