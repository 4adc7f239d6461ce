"""Random work in a checkout and in its filesystem, against a plain three-way merge of dicts."""

import os
import random
from functools import partial

import pytest

from tests.stores.snapshots import picture
from vfs_core import ConflictError, VFSError, open_filesystem

PATHS = ["a", "b", "d", "d/a", "d/b", "d/e", "d/e/a", "f", "f/a"]


def work_on(fs, rng, has_modes):
    path, other = rng.choice(PATHS), rng.choice(PATHS)
    steps = [
        lambda: fs.write(path, rng.choice(["", "1", "2", "33"])),
        lambda: fs.write(path, str(rng.random())),
        lambda: fs.delete(path),
        lambda: fs.delete_directory(path, recursive=True),
        lambda: fs.create_directory(path),
        lambda: fs.move(path, other),
    ]
    if has_modes:
        steps.append(lambda: fs.set_mode(path, rng.choice([0o700, 0o755])))
        steps.append(lambda: fs.create_link(path, rng.choice(["nowhere", "elsewhere"])))
    try:
        # Neither follow a link, nor put a file and a directory of one name in a bucket.
        kinds = {entry.path: entry.kind for entry in fs.list_contents(recursive=True)}
        above = (p for each in (path, other) for p in PATHS if each.startswith(p + "/"))
        if kinds.get(path) != "symlink" and all(kinds.get(p, "d")[0] == "d" for p in above):
            step = rng.choice(steps)
            if step not in steps[:2] or kinds.get(path) != "directory":
                step()
    except VFSError:
        pass


def leaves(fs, has_modes):
    return {path: held for path, held in picture(fs, has_modes).items() if held[0] != "directory"}


def run(fs, seed):
    rng, has_modes = random.Random(seed), fs.supports("modes")
    with fs.checkout() as folder:
        inside = open_filesystem(folder.path, durable=False, history=False)
        for _ in range(6):
            base, start = leaves(fs, has_modes), picture(fs)
            for _ in range(rng.randrange(8)):
                work_on(inside, rng, has_modes)
            mine = leaves(inside, has_modes)
            for _ in range(rng.choice([0, 0, 3])):
                work_on(fs, rng, has_modes)
            theirs, whole = leaves(fs, has_modes), picture(fs)
            changed = {p for p in base | mine if base.get(p) != mine.get(p)}
            if rng.random() < 0.3:
                folder.refresh()
                now = leaves(inside, has_modes)
                assert all(now.get(path) == mine.get(path) for path in changed)
            try:
                undo_id = folder.apply()
            except ConflictError:
                assert picture(fs) == whole
                assert whole != start, "nobody else changed anything"
                agreed(fs, folder, inside, has_modes)
                continue
            assert all(theirs.get(p) in (base.get(p), mine.get(p)) for p in changed)
            merged = theirs | {path: mine.get(path) for path in changed}
            assert leaves(fs, has_modes) == {path: held for path, held in merged.items() if held}
            if undo_id and rng.random() < 0.4:
                fs.undo(undo_id)
                assert leaves(fs, has_modes) == theirs
                assert not has_modes or picture(fs) == whole
            agreed(fs, folder, inside, has_modes, discard=False)


def agreed(fs, folder, inside, has_modes, discard=True):
    folder.refresh(discard=discard)
    assert picture(inside, has_modes) == picture(fs, has_modes)
    assert folder.changes() == []


@pytest.mark.parametrize(
    ("kind", "seeds"), [("memory", 20), ("local", 10), ("watched", 10), ("s3", 1)]
)
def test_no_work_on_either_side_is_lost(open_store, kind, seeds, request):
    # So that the folder gives a new entry the mode that memory would.
    request.addfinalizer(partial(os.umask, os.umask(0o077)))
    for seed in range(seeds):
        if kind in ("local", "watched"):
            run(open_store("local", durable=False, watch=kind == "watched"), seed)
        else:
            run(open_store(kind), seed)
