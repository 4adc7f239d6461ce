"""Where a history lies on disk, and how one from the last release gets there."""

import itertools
import multiprocessing
import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.stores.released import Refused
from tests.stores.snapshots import history_in, on_disk
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    Filesystem,
    LocalAdapter,
    MemoryAdapter,
    NotDirectoryError,
    UnsupportedError,
    View,
    open_filesystem,
)
from vfs_core.views import state

SHELTERED = [
    *(".git", ".gitignore", ".hg", "format", "keys", "log"),
    *("mirrors", "packs", "private", "scopes", "undo"),
]


def run(folder, *command):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not on PATH")
    alone = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "HGRCPATH": ""}
    user = {
        f"GIT_{who}_{key}": "a@b" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")
    }
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | alone | user
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def git(folder, arguments):
    return run(folder, "git", *arguments.split())


def edit(fs, text="new"):
    with fs.recording("edit") as tracked:
        tracked.write("a", text)
    return tracked.undo_id


@pytest.mark.parametrize("place", ["top", "below", "worktree", "separate"])
def test_history_survives_cleaning_and_stays_out_of_git(tmp_path, place):
    top = tmp_path / "top"
    (top / "below").mkdir(parents=True)
    (top / "a").write_text("old")
    (top / "below/a").write_text("old")
    for command in ("init", "add -A", "commit -m first"):
        git(top, command)
    if place == "worktree":
        git(top, "worktree add ../worktree")
        top = tmp_path / "worktree"
    root = top if place in ("top", "worktree") else top / "below"
    fs = open_filesystem(root, history=top / "kept" if place == "separate" else True)
    first = fs.commit()

    for command in ("clean -fd", "clean -fdx", "clean -fdX", "stash -a"):
        undo_id = edit(fs)
        git(top, "add -A")
        assert git(top, "status --short -uall").split() == ["M", str(root.relative_to(top) / "a")]
        git(top, "commit -m edit")
        git(top, command)
        assert git(top, "add -A") + git(top, "status --short -uall") == ""
        fs.undo(undo_id)
        assert fs.read("a") == fs.read_revision("a", first) == b"old"
        git(top, "commit -am undo")
    fs.verify()


def test_mercurial_neither_adds_nor_purges_it(tmp_path):
    run(tmp_path, "hg", "init")
    fs = open_filesystem(tmp_path)
    undo_id = edit(fs)
    assert run(tmp_path, "hg", "addremove") == "adding a\n"
    run(tmp_path, "hg", "purge", "--all", "--no-confirm")
    fs.undo(undo_id)
    assert not fs.exists("a")


def test_a_search_and_replace_that_skips_git_cannot_damage_it(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a", "old")
    first, kept = fs.commit(), on_disk(history_in(tmp_path))
    for name in run(tmp_path, "grep", "-rl", ".", ".", "--exclude-dir=.git").split():
        (tmp_path / name).write_text("replaced")
    assert on_disk(history_in(tmp_path)) == kept
    assert open_filesystem(tmp_path).read_revision("a", first) == b"old"
    assert fs.commit().parent == first.id
    assert (tmp_path / ".vfs/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("planted", [".git", ".git/vfs", ".git/vfs/history", ".git/vfs/.git"])
def test_nothing_planted_leads_it_elsewhere(tmp_path, planted):
    path, outside = tmp_path / "root/.vfs" / planted, tmp_path / "outside"
    path.parent.mkdir(parents=True)
    outside.mkdir()
    path.symlink_to(outside)
    with pytest.raises(AccessDeniedError):
        open_filesystem(tmp_path / "root").commit()
    path.unlink()
    path.write_text(f"gitdir: {outside}\n")
    with pytest.raises(NotDirectoryError):
        open_filesystem(tmp_path / "root").commit()
    assert os.listdir(outside) == []


def test_it_is_measured_swept_and_erased_without_a_trace(tmp_path):
    fs = open_filesystem(tmp_path / "root", create=True, history=tmp_path / "kept")
    edit(fs)
    home = history_in(tmp_path / "kept", "vfs-history")
    sizes = [len(data) for data, _, _ in on_disk(home / "undo").values() if data]
    assert fs.usage().history_bytes == sum(sizes)
    leftovers = [folder / f".vfs-{'0' * 24}.tmp" for folder in (home / "undo", home.parents[2])]
    for leftover in leftovers:
        leftover.touch()
    fs.prune()
    assert not any(map(os.path.exists, leftovers))
    fs.delete_history()
    assert os.listdir(tmp_path / "kept") == []
    assert fs.read_revision("a", fs.commit()) == b"new"


def test_a_folder_that_another_tool_uploaded_keeps_its_history(tmp_path):
    fs, bucket = open_filesystem(tmp_path), MemoryAdapter()
    edit(fs)
    first = fs.commit()
    for path, (data, _, _) in on_disk(tmp_path).items():
        if data is not None:
            bucket.write(path, data)
    copy = Filesystem(bucket)
    edit(copy, "newer")
    assert copy.commit().parent == first.id
    Filesystem(bucket).delete_history()
    assert [entry.name for entry in bucket.list("")] == ["a"]


# A history from the last release.


@pytest.fixture(scope="module")
def flat(tmp_path_factory, released):
    root = tmp_path_factory.mktemp("flat") / "root"
    released(
        """
        fs = open_filesystem(root, create=True)
        for each in (fs, fs.scoped("tenant")):
            each.write("a", "old")
            each.commit("first")
            with each.recording("edit", key="request") as tracked:
                tracked.write("a", "new")
            each.private("notes").write("n", "kept")
        """,
        root=root,
    )
    return root


@pytest.fixture
def root(flat, tmp_path):
    return shutil.copytree(flat, tmp_path / "root")


def assert_whole(fs):
    for each in (fs, fs.scoped("tenant")):
        first = each.list_revisions()[-1]
        assert (first.message, each.read_revision("a", first)) == ("first", b"old")
        assert each.list_undo_records()[-1].label == "edit"
        assert each.private("notes").read("n") == b"kept"
        each.verify()


def assert_moved(root):
    assert sorted(os.listdir(root / ".vfs")) == SHELTERED
    assert sorted(p.name for p in (root / ".vfs").iterdir() if p.is_dir()) == [".git", ".hg"]
    assert all(mode & 0o077 == 0 for _, mode, _ in on_disk(root / ".vfs").values())


def test_it_is_read_in_place_and_moved_by_the_first_write(root):
    before, fs = on_disk(root), open_filesystem(root)
    (pack,) = root.glob(".vfs/packs/*")
    inode, size = pack.stat().st_ino, fs.usage().history_bytes
    assert_whole(fs)
    assert on_disk(root) == before

    open_filesystem(root).private("other").write("empty", b"")

    assert_moved(root)
    assert (history_in(root) / "packs" / pack.name).stat().st_ino == inode
    assert not list(history_in(root).rglob(".gitignore"))
    assert 0 < size <= fs.usage().history_bytes
    assert_whole(fs)


def test_it_can_be_erased_where_it_lies_in_any_format(root):
    (root / ".vfs/format").write_text("vfs history 99\n")
    with pytest.raises(UnsupportedError, match="format 99"):
        open_filesystem(root).commit()
    assert not (root / ".vfs/.git").exists()
    open_filesystem(root).delete_history(private=True)
    assert sorted(os.listdir(root)) == ["a", "tenant"]


class Crash(BaseException):
    pass


class Interrupted(LocalAdapter):
    """Calls `act` before each change. Without `renames`, it is like a layer of a Docker image."""

    def __init__(self, root, act, renames=True):
        super().__init__(root, durable=False)
        self.act, self.renames = act, renames

    def write(self, path, content, options):
        self.act()
        return super().write(path, content, options._replace(durable=False))

    def write_many(self, writes):
        return [self.write(*each) for each in writes]

    def move(self, source, path, overwrite):
        self.act()
        can = self.renames or self.stat(source).kind == "file"
        return can and super().move(source, path, overwrite)

    def delete(self, *arguments):
        self.act()
        super().delete(*arguments)

    def make_directory(self, *arguments):
        self.act()
        super().make_directory(*arguments)

    def remove_directory(self, path):
        self.act()
        super().remove_directory(path)


def first_write(root, act=lambda: None, renames=True):
    Filesystem(Interrupted(root, act, renames)).private("other").write("x", b"")


def at_step(step, act):
    steps = itertools.count()
    return lambda: next(steps) == step and act()


def crash():
    raise Crash


START_OLD = """
old = open_filesystem(root, durable=False)
old.private("running").write("x", "")
"""


def test_a_crash_at_any_step_loses_nothing_and_lets_no_second_history_begin(
    flat, tmp_path, released
):
    outcomes = set()
    for step in itertools.count():
        root = shutil.copytree(flat, tmp_path / str(step))
        released(START_OLD, root=root)
        with suppress(Crash):
            first_write(root, at_step(step, crash))
            break
        accepted = []
        for scope in ("", "tenant"):
            with suppress(Refused):
                released("old.scoped(s).write('a', 'late'); old.scoped(s).commit('late')", s=scope)
                accepted.append(scope)
        with suppress(Refused):
            released("old.prune()")
        fs = open_filesystem(root)
        assert_whole(fs)
        first_write(root)
        assert_moved(root)
        for scope in ("", "tenant"):
            messages = [revision.message for revision in fs.scoped(scope).list_revisions()]
            assert messages == ["late", "first"][scope not in accepted :]
        outcomes.add(len(accepted))
    assert outcomes == {0, 2}


@pytest.mark.parametrize("renames", [True, False])
def test_a_reader_sees_all_of_it_at_every_step(root, renames):
    reader = open_filesystem(root).read_only()
    first_write(root, lambda: assert_whole(reader), renames)
    assert_moved(root)
    assert_whole(reader)


def test_a_view_that_cannot_rename_copies_it(root):
    class Plain(View):
        pass

    Filesystem(Plain(Interrupted(root, lambda: None))).private("other").write("x", b"")
    assert_moved(root)
    assert_whole(open_filesystem(root))


def test_another_process_may_finish_the_move_at_any_step(flat, tmp_path):
    for step in itertools.count():
        root, overtaken = shutil.copytree(flat, tmp_path / str(step)), []
        first_write(root, at_step(step, lambda: overtaken.append(first_write(root))))  # noqa: B023
        assert_moved(root)
        assert_whole(open_filesystem(root))
        if not overtaken:
            break


def test_several_processes_move_it_at_once(root):
    fork = multiprocessing.get_context("fork")
    start = fork.Barrier(4)

    def work(number):
        fs = open_filesystem(root)
        start.wait()
        with fs.recording(f"worker {number}") as tracked:
            tracked.write(str(number), "")
        assert_whole(fs)

    workers = [fork.Process(target=work, args=[number]) for number in range(4)]
    for worker in workers:
        worker.start()
    assert [worker.join() or worker.exitcode for worker in workers] == [0] * 4
    assert_moved(root)
    assert len(open_filesystem(root).list_undo_records()) == 5


def test_a_write_that_was_under_way_during_the_move_counts(root):
    (seal,) = root.glob(".vfs/undo/*/*.end")
    (note,) = root.glob(".vfs/private/*/n")
    late = {seal: seal.read_bytes(), note: b"overwritten"}
    seal.unlink()

    def land():
        for path in [path for path in late if not path.parents[1].exists()]:
            path.parent.mkdir(parents=True)
            path.write_bytes(late.pop(path))
            os.utime(path, (2**32, 2**32))

    first_write(root, land)
    fs = open_filesystem(root)
    assert not late and not fs.list_undo_records()[0].interrupted
    assert fs.private("notes").read("n") == b"overwritten"


@pytest.mark.parametrize("is_new", [False, True])
def test_the_released_code_is_refused_afterwards(root, released, is_new):
    released(START_OLD, root=root)
    fs = open_filesystem(root)
    if is_new:
        fs.delete_history()
    fs.commit()
    before = on_disk(root)
    for call in (
        "old.commit()",
        "old.scoped('tenant').commit()",
        "old.scoped('new').commit()",
        "old.private('notes').write('n', '')",
        "with old.recording('edit') as tracked: tracked.write('a', '')",
        "with old.recording('edit', key='request') as tracked: tracked.write('a', '')",
    ):
        with pytest.raises(Refused):
            released(call)
    with pytest.raises(Refused, match="upgrade vfs-core"):
        released("open_filesystem(root).list_revisions()")
    assert on_disk(root) == before


def test_what_the_released_code_writes_after_a_clean_is_kept(root, released):
    fs = open_filesystem(root)
    mine = fs.commit("mine")
    git(root, "init")
    git(root, "add -A")
    git(root, "clean -fdx")
    undo_id = released(
        """
        old = open_filesystem(root)
        old.commit("theirs")
        with old.recording("theirs") as tracked:
            tracked.write("a", "theirs")
        tracked.undo_id
        """,
        root=root,
    )
    fs.private("other").write("x", b"")
    assert_moved(root)
    assert_whole(fs)
    assert fs.list_revisions()[0] == mine
    fs.undo(undo_id)
    assert fs.read("a") == b"new"
    (displaced,) = history_in(root).glob("displaced/*")
    rescued = shutil.copytree(displaced, root.parent / "rescued/.vfs").parent
    assert [each.message for each in open_filesystem(rescued).list_revisions()] == ["theirs"]

    fs.purge("a")
    rescued = shutil.copytree(displaced, root.parent / "purged/.vfs").parent
    assert contents(open_filesystem(rescued).at("HEAD")) == {"tenant/a": b"new"}


# The format file.


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_an_older_format_is_raised_by_the_first_write_and_a_newer_never_lowered(
    new_store, monkeypatch, kind
):
    url, options = new_store(kind)
    current = state.FORMAT_VERSION

    def opened_by(version):
        monkeypatch.setattr(state, "FORMAT_VERSION", version)
        return open_filesystem(url, **options).private("notes")

    opened_by(current).write("n", "kept")
    assert opened_by(current + 1).read("n") == opened_by(current).read("n") == b"kept"
    slow = opened_by(current + 1)
    slow.read("n")
    opened_by(current + 2).write("n", "newer")
    monkeypatch.setattr(state, "FORMAT_VERSION", current + 1)
    with pytest.raises(UnsupportedError, match=f"format {current + 2}"):
        slow.write("n", "older")
    assert opened_by(current + 2).read("n") == b"newer"
