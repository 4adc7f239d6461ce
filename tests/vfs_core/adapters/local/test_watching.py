"""`watch=True`: what the tracker reports is enough to keep a copy of a plain scan up to date."""

import contextlib
import gc
import mmap
import os
import pickle
import random
import shutil
import sys
import threading
from pathlib import Path

import pytest

from vfs_core import (
    ConfigError,
    Filesystem,
    LocalAdapter,
    Registry,
    View,
    mount,
    open_filesystem,
)
from vfs_core.adapter import find_unless_behind_link
from vfs_core.adapters.local import syscalls, watching

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")


def facts(store, top=""):
    """The kind, mode and content of all that is at and below `top`."""
    found = find_unless_behind_link(store, top)
    entries = [found] if found and top else []
    if found and found.kind == "directory":
        entries += store.scan(top)
    # A listing gives a mount point no mode, and `stat` does.
    return {
        e.path: (e.kind, "mount" in e.name or e.mode, e.kind == "file" and store.read(e.path)[1])
        for e in entries
    }


class Follower:
    """Keeps `facts` of a filesystem, looking only where it is told to."""

    def __init__(self, fs):
        self.store, self.mark, self.known = fs._stack.files, None, {}
        self.update()

    def update(self):
        changes = self.store.changed_since(self.mark)
        self.known = {path: each for path, each in self.known.items() if not changes.covers(path)}
        for top in changes.paths:
            self.known.update(facts(self.store, top))
        self.mark = changes.mark
        return changes.paths

    def check(self):
        changed = self.update()
        assert self.known == facts(self.store)
        return changed


@pytest.fixture
def root(tmp_path):
    (tmp_path / "above/root/a/b").mkdir(parents=True)
    for name in ("top", "a/x", "a/b/y"):
        (tmp_path / "above/root" / name).write_text(name)
    return tmp_path / "above/root"


@pytest.fixture
def fs(root):
    with open_filesystem(root, watch=True, durable=False) as opened:
        yield opened


def disturb(rng, root, outside):
    """Make one change as another program would. The names are few, so that they often collide."""

    def pick():
        return root.joinpath(*rng.choices(["a", "b", "secret", "é"], k=rng.randint(1, 3)))

    def fill(path):
        (path / "a/b").mkdir(parents=True)
        (path / "a/b/a").write_bytes(rng.randbytes(4))

    def write(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(4))

    def swap(path):
        fill(fresh := outside / rng.randbytes(8).hex())
        path.rename(outside / rng.randbytes(8).hex())
        fresh.rename(path)

    steps = [write, write, write, fill, swap, shutil.rmtree, os.unlink]
    steps += [lambda path: path.rename(pick())] * 3
    steps += [lambda path: path.chmod(rng.choice([0o700, 0o755]))]
    steps += [lambda path: path.symlink_to("nowhere/at/all")]
    steps += [lambda path: rng.random() < 0.3 and os.link(path, pick())]
    with contextlib.suppress(OSError):
        rng.choice(steps)(pick())


VIEWS = {
    "whole": lambda fs: fs,
    "scoped": lambda fs: fs.scoped("a").with_quota(max_bytes=10**6),
    "restricted": lambda fs: fs.restricted(hide=["secret", "b/"]).read_only(),
    "mounted": lambda fs: mount(
        {"": fs, "mount": fs.scoped("a"), "mount2": open_filesystem("memory://")}
    ),
}


@pytest.mark.parametrize("seed", range(4))
def test_followers_agree_with_a_scan_whatever_other_programs_do(fs, root, tmp_path, seed):
    rng, plain = random.Random(seed), open_filesystem(root)
    followers = {name: Follower(view(fs)) for name, view in VIEWS.items()}
    for _ in range(60):
        for _ in range(rng.randint(1, 4)):
            disturb(rng, root, tmp_path)
            if rng.random() < 0.2:
                list(fs.list_contents(recursive=True))  # It adds watches while events are waiting.
        name = rng.choice(list(VIEWS))
        if name in ("whole", "restricted") or not (root / "a").is_symlink():
            with contextlib.suppress(NotADirectoryError):
                changed = followers[name].update()
                assert followers[name].known == facts(VIEWS[name](plain)._stack.files), name
                assert name != "restricted" or "secret" not in "".join(changed)


def test_only_what_changed_is_reported(fs, root):
    follower = Follower(fs)
    assert follower.check() == set()
    (root / "a/b/y").write_text("new")
    fs.write("a/z", "new")
    fs.commit("It writes in .vfs")
    assert follower.check() == {"a/b/y", "a/z"}
    (root / "a").rename(root / "c")
    (root / "c/b/y").write_text("newer")
    assert follower.check() == {"a", "c"}
    (root / "c/b/y").write_text("newest")
    assert follower.check() == {"c/b/y"}


def test_views_translate_paths_and_keep_hidden_ones_back(fs, root):
    def view():
        return mount({"in": fs.restricted(hide=["x", "out/"]).scoped("a")})

    follower = Follower(view())
    for name in ("top", "a/x", "a/b/y"):
        (root / name).write_text("new")
    follower.store = view()._stack.files
    assert follower.check() == {"in/b/y"}
    (root / "a/b/out").mkdir()
    assert follower.check() == {"in/b"}
    with fs.recording("look") as recording:
        assert recording._stack.files.changed_since(None).mark is not None


def test_a_mark_of_another_view_gets_everything(fs, root):
    others = [fs, fs.scoped("a"), fs.scoped("a/b"), fs.restricted(hide=["x"])]
    others += [fs.restricted(hide=["y"]), open_filesystem(root, watch=True)]
    marks = [Follower(each).mark for each in others]
    assert len({mark.view for mark in marks}) == len(others)
    for each, own in zip(others, marks, strict=True):
        for mark in marks:
            assert each._stack.files.changed_since(mark).paths == (set() if mark is own else {""})


def test_a_view_that_alters_reads_is_not_watched(root):
    class Choosy(View, fast_reads=True):
        def check_read(self, path):
            pass

    assert Follower(Filesystem(Choosy(LocalAdapter(root, watch=True)))).mark is None


def test_a_scope_that_does_not_exist_yet_is_watched(fs, root):
    follower = Follower(fs.scoped("a/new/scope"))
    assert follower.check() == set()
    fs.write("a/new/scope/file", "1")
    assert follower.check() == {""}


@pytest.mark.parametrize("moved", ["above", "above/root"])
def test_a_root_that_is_moved_and_replaced(fs, root, tmp_path, moved):
    follower = Follower(fs)
    (tmp_path / moved).rename(tmp_path / "away")
    assert follower.store.changed_since(follower.mark).paths == {""}
    root.mkdir(parents=True)
    assert follower.check() == {""}
    (root / "new").write_text("1")
    assert follower.check() == {"new"}


def test_an_overflow_of_the_queue_gets_everything(fs, root):
    follower = Follower(fs)
    with open(root / "top", "ab", 0) as one, open(root / "a/x", "ab", 0) as other:
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
            one.write(b"1"), other.write(b"2")
    (root / "a/b/y").write_text("its event is dropped")
    assert follower.check() == {""}
    assert follower.check() == set()


def test_a_mark_that_is_too_old_gets_everything(fs, root, monkeypatch):
    monkeypatch.setattr(watching, "_MOST_REMEMBERED", 6)
    slow, quick = Follower(fs), Follower(fs)
    for name in "0123456789":
        (root / name).write_text(name)
        assert quick.check() == {name}
    assert slow.check() == {""}


@pytest.mark.parametrize(("call", "reported"), [("add_watch", {"a/b"}), ("new_inotify", {""})])
def test_what_cannot_be_watched_is_always_reported(fs, root, monkeypatch, call, reported):
    def exhausted(*arguments):
        if not arguments or os.path.samestat(os.fstat(arguments[1]), (root / "a/b").stat()):
            raise OSError("the limit is reached")
        return real(*arguments)

    real = getattr(syscalls, call)
    monkeypatch.setattr(syscalls, call, exhausted)
    follower = Follower(fs)
    for text in "12":
        (root / "a/b/y").write_text(text)
        assert follower.check() == reported
    monkeypatch.undo()
    (root / "a/b/y").write_text("3")
    list(fs.list_contents(recursive=True))
    assert [follower.check(), follower.check()] == [reported, set()]


def test_a_write_through_another_hard_link(fs, root, tmp_path):
    os.link(root / "top", tmp_path / "outside")
    follower = Follower(fs)
    (tmp_path / "outside").write_text("1")
    assert follower.check() == {"top"}
    shutil.copytree(root / "a", root / "copy", copy_function=os.link)
    for text in "23":
        (root / "copy/b/y").write_text(text)
        follower.check()


def test_a_write_through_a_memory_map_shows_once_it_is_closed(fs, root):
    follower = Follower(fs)
    with open(root / "top", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"new"
    assert follower.check() == {"top"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_leaves_the_events_to_its_parent(fs, root):
    follower = Follower(fs)
    (root / "top").write_text("new")
    if (child := os.fork()) == 0:
        try:
            os._exit(follower.check() != {""} or follower.check() != set())
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert follower.check() == {"top"}


def test_each_thread_sees_its_own_write(fs, root):
    def work(name):
        follower = Follower(fs.scoped(name))
        for number in range(30):
            (root / name / str(number % 3)).mkdir(parents=True, exist_ok=True)
            (root / name / str(number % 3) / "file").write_text(str(number))
            follower.check()
        finished.append(name)

    finished = []
    threads = [threading.Thread(target=work, args=[name]) for name in "pqrs"]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(finished) == 4


def test_closing_or_dropping_a_filesystem_frees_its_descriptors(root):
    gc.collect()
    before = set(os.listdir("/proc/self/fd"))
    closed, dropped = open_filesystem(root, watch=True), open_filesystem(root, watch=True)
    Follower(closed), Follower(dropped)
    assert len(os.listdir("/proc/self/fd")) > len(before)
    closed.close()
    del dropped
    assert set(os.listdir("/proc/self/fd")) <= before


def test_it_is_an_option_of_a_config_and_survives_pickling(root):
    config = {"filesystems": {"work": {"url": str(root), "options": {"watch": True}}}}
    with Registry.from_dict(config) as registry:
        assert Follower(registry.get("work")).check() == set()
    fs = open_filesystem(root, watch=True)
    Follower(fs)
    assert Follower(pickle.loads(pickle.dumps(fs))).check() == set()
    with pytest.raises(ConfigError, match="watch must be"):
        open_filesystem(root, watch="yes")


def test_many_watched_tenants_leave_descriptors_for_other_work(tmp_path):
    import resource

    options = {"watch": True, "durable": False}
    config = {"filesystems": {"w": {"url": f"{tmp_path}/{{tenant}}", "options": options}}}
    limits, used = resource.getrlimit(resource.RLIMIT_NOFILE), len(os.listdir("/proc/self/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit := used + 64, limits[1]))
    try:
        with Registry.from_dict(config) as registry:
            for number in range(limit // 8 + 8):
                tenant = registry.get("w", tenant=f"t{number}")
                tenant.write("a", "1")
                assert tenant.read_revision("a", tenant.commit()) == b"1"
            assert len(os.listdir("/proc/self/fd")) <= used + limit // 4
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
