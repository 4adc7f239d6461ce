"""Other processes, crashes, `git gc`, and a branch that someone else moves."""

import multiprocessing
import os
import random
import shutil
import signal
import threading
import time
import warnings

import pytest

from vfs_core import ConflictError, StorageError, VFSError, mirror, open_filesystem
from vfs_core.adapters.git import repository
from vfs_core.testing.checks import files_of, tree_of


def forked(work, *arguments):
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    return process


def test_the_live_tree_follows_the_branch_and_keeps_what_is_staged(repo, fs):
    repo.commit({"mine": b"1", "theirs": b"1", "gone/a": b"1", "same": b"1"})
    fs.write_many({"mine": "2", "same": "2"})
    fs.delete_directory("gone", recursive=True)
    repo.commit({"theirs": b"2", "gone/new": b"2", "same": b"2"})
    expected = dict.fromkeys(["gone/new", "mine", "same", "theirs"], b"2")
    assert files_of(fs) == files_of(fs.at(fs.commit())) == expected


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"a": b"ours"}, {"a": b"theirs"}),
        ({"a": b"ours"}, {"a": None}),
        ({"a": None}, {"a": b"theirs"}),
        ({"n": b"ours"}, {"n/f": b"theirs"}),
        ({"n/f": b"ours"}, {"n": b"theirs"}),
    ],
)
def test_a_commit_never_overwrites_a_change_that_its_writer_did_not_see(repo, fs, ours, theirs):
    repo.commit({"a": b"1", "other": b"1"})
    [(path, content)], top = ours.items(), next(iter(ours))[0]
    fs.delete(path) if content is None else fs.write(path, content)
    live = files_of(fs)
    repo.commit(theirs)
    wanted = files_of(fs.at("HEAD"))
    for _ in range(2):
        with pytest.raises(ConflictError) as caught:
            fs.commit()
        assert caught.value.paths == (top,) and files_of(fs) == live
        if content:
            fs.write(path, content)
    fs.write("other", "1")
    fs.commit(paths=["other"])
    if "n/f" in theirs:
        fs.delete(path)
    else:
        assert files_of(fs.at(fs.rollback("HEAD", path=top).parent)) == live
    assert files_of(fs) == files_of(fs.at(fs.commit())) == wanted


def test_a_rollback_never_drops_their_file_from_above_its_path(repo, fs):
    repo.commit({"other": b"1"})
    fs.write("n/f", "ours")
    repo.commit({"n": b"theirs"})
    with pytest.raises(ConflictError) as caught:
        fs.rollback("HEAD", path="n/f")
    assert caught.value.paths == ("n",) and fs.at("HEAD").read("n") == b"theirs"


def test_processes_commit_beside_git_and_its_gc_and_lose_nothing(repo, fs):
    fs.commit()

    def work(name):
        for number in range(8):
            fs.write(f"{name}/{number}", name)
            fs.update("count", lambda old: old + b"1", default=b"")
            assert fs.at(fs.commit()).exists(f"{name}/{number}")

    workers = [forked(work, name) for name in "abc"]
    for number in range(3):
        repo("gc", "-q")
        tip, blob = repo("rev-parse", "main"), repo("hash-object", "-w", "--stdin", input=b"git")
        tree = repo(
            "mktree", input=f"{repo('ls-tree', tip)}\n100644 blob {blob}\t{number}".strip().encode()
        )
        commit = repo("commit-tree", "-p", tip, "-m", "by git", tree)
        try:
            repo("update-ref", "refs/heads/main", commit, tip)
        except AssertionError:
            fs.write(str(number), "git lost the race")
    assert [worker.join() or worker.exitcode for worker in workers] == [0, 0, 0]
    fs.write("staged", "survives")
    repo("gc", "-q", "--prune=now")
    fs.commit()
    assert len(repo.paths()) == 29 and repo("show", "main:count") == "1" * 24
    repo.check()


@pytest.mark.parametrize("step", ["target", "is_checked_out", "tidy"])
def test_a_commit_that_is_killed_loses_nothing_and_blocks_nothing(repo, fs, step, monkeypatch):
    from vfs_core.adapters.git.branch import LiveTree

    def work():
        owner = LiveTree if step == "tidy" else repository.Repository
        setattr(owner, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        fs.commit()

    monkeypatch.setattr(repository, "_STALE_SECONDS", 0.05)
    fs.commit()
    fs.write("d/a", "1")
    (killed := forked(work)).join()
    assert killed.exitcode == -signal.SIGKILL and fs.read("d/a") == b"1"
    assert (repo.folder / "refs/heads/main.lock").exists() == (step == "is_checked_out")
    fs.write("d/a", "2")
    fs.commit()
    assert repo("show", "main:d/a") == "2"
    repo.check()


def test_another_programs_lock_is_waited_for_and_never_removed(repo, fs, monkeypatch):
    fs.write("a", "1")
    (lock := repo.folder / "refs/heads/main.lock").touch()
    os.utime(lock, (time.time() - 99,) * 2)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="locked"):
        patch.setattr(repository, "_LOCK_SECONDS", 0.01)
        fs.commit()
    threading.Timer(0.05, lock.unlink).start()
    assert fs.at(fs.commit()).read("a") == b"1"


def test_a_write_is_not_lost_in_a_staging_file_that_has_been_deleted(repo, fs):
    fs.write("a", "1")
    shutil.rmtree(repo.folder / "vfs")
    with pytest.raises(StorageError, match="deleted"):
        fs.write("b", "2")


def test_random_changes_and_commits_agree_with_memory(repo, fs):
    chance, model, revisions = random.Random(0), open_filesystem("memory://"), []

    def path():
        return "/".join(chance.choices("ab", k=chance.randint(1, 3)))

    def outcome(store, name, *arguments, **options):
        try:
            getattr(store, name)(*arguments, **options)
        except VFSError as error:
            return error.code

    for _ in range(150):
        name, *arguments, options = chance.choice(
            [
                *[("write", path(), chance.choice("12"), {})] * 3,
                ("delete", path(), {}),
                ("create_directory", path(), {}),
                ("delete_directory", path(), {"recursive": chance.random() < 0.5}),
                ("move", path(), path(), {"overwrite": True}),
                ("commit", {"paths": chance.choice([None, [path()], [path(), path()]])}),
                ("rollback", {}),
            ]
        )
        if name == "commit":
            assert outcome(fs, name, **options) in (None, "not_found")
            if options["paths"] is None:
                revisions.append((fs.commit(), files_of(model)))
                assert fs.diff() == []
        elif name == "rollback" and revisions:
            revision, files = chance.choice(revisions)
            assert files_of(fs.at(fs.rollback(revision))) == files_of(fs) == files
            mirror(fs.at(revision), model, delete=True, allow_empty=True)
        elif name != "rollback":
            expected = outcome(model, name, *arguments, **options)
            assert (outcome(fs, name, *arguments, **options) is None) == (expected is None)
        assert tree_of(fs) == tree_of(model)
    repo.check()
