"""Links on disk: inside the root they work, and none leads out, even if swapped in mid-call."""

import itertools
import multiprocessing
import os
import shutil
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress

import pytest

from vfs_core import (
    AccessDeniedError,
    InvalidPathError,
    NotDirectoryError,
    UnsupportedError,
    VFSError,
    copy_between_filesystems,
    open_filesystem,
)

SECRET = b"not yours"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/d").mkdir(parents=True)
    (tmp_path / "root/d/f").write_bytes(b"inside")
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    """A folder beside the root, with a name that starts like it. It must end as it began."""
    folder = tmp_path / "root-outside"
    folder.mkdir()
    for name in ("f", "only-outside"):
        (folder / name).write_bytes(SECRET)

    def stamps():
        return {path: path.stat().st_ctime_ns for path in (folder, *folder.iterdir())}

    before = stamps()
    yield folder
    assert stamps() == before


@pytest.fixture(params=["auto", "walk"])
def fs(request, root):
    return open_filesystem(root, confinement=request.param, durable=False)


def followers(fs):
    return [
        fs.read,
        fs.stat,
        fs.exists,
        fs.open,
        fs.get_visibility,
        fs.create_directory,
        lambda path: list(fs.list_contents(path)),
        lambda path: fs.write(path, b"x"),
        lambda path: fs.write_stream(path, iter([b"x"])),
        lambda path: fs.write_many({path: b"x"}),
        lambda path: fs.append(path, b"x"),
        lambda path: fs.set_visibility(path, "private"),
        lambda path: fs.copy(path, "copy"),
        lambda path: fs.copy("d/f", path, overwrite=True),
    ]


@pytest.mark.parametrize("absolute", [False, True])
def test_a_link_inside_the_root_works_and_stays_a_link(fs, root, absolute):
    for link, target in (("file", "d/f"), ("folder", "d"), ("dangling", "d/new")):
        (root / link).symlink_to(root / target if absolute else target)
    assert fs.read("file") == fs.read("folder/f") == b"inside"
    assert (fs.stat("file").kind, fs.stat("file", follow_links=False).kind) == ("file", "symlink")
    assert not fs.exists("dangling")
    fs.write_stream("file", iter([b"1"]))
    fs.append("folder/f", b"2")
    fs.write("dangling", b"3")
    assert [entry.path for entry in fs.list_contents("folder")] == ["folder/f", "folder/new"]
    assert fs.read_many(["d/f", "d/new"]) == {"d/f": b"12", "d/new": b"3"}
    assert all((root / link).is_symlink() for link in ("file", "folder", "dangling"))


def test_dots_after_a_link_climb_from_where_it_leads(fs, root):
    fs.write_many({"t/conf": b"top", "t/releases/conf": b"releases", "t/releases/1/x": b""})
    targets = {
        "cur": "releases/1",
        "absolute-cur": f"{root}/t/cur",
        "a": "cur/../conf",
        "b": "absolute-cur/./../conf",
        "c": f"{root}/t/cur/../../conf",
        "d": "releases/../cur/../1/../conf",
        "e": f"{root.parent}/beside/../root/t/conf",
    }
    (root.parent / "beside").mkdir()
    for name, target in targets.items():
        (root / "t" / name).symlink_to(target)
    for name in "abcde":
        expected = (root / "t" / name).read_bytes()
        assert fs.read(f"t/{name}") == fs.scoped("t").read(name) == expected
    memory = open_filesystem("memory://")
    copy_between_filesystems(fs, "t", memory, "t")
    for other in (memory, fs.at(fs.commit()), fs.draft()):
        assert other.read("t/a") == other.read("t/d") == b"releases"
    fs.write("t/a", b"written")
    assert (root / "t/releases/conf").read_bytes() == b"written"


def test_dots_after_a_link_reveal_nothing_beyond_a_scope_or_the_root(fs, root, outside):
    (root / "theirs").symlink_to("d")
    (root / "d/out").symlink_to(outside)
    targets = {"a": "../theirs/../d/f", "b": "../none/../d/f", "c": "out/../f", "loop": "loop/../f"}
    for name, target in targets.items():
        (root / "d" / name).symlink_to(target)
    assert fs.read("d/a") == b"inside"
    for name in "abc":
        with pytest.raises(AccessDeniedError):
            fs.scoped("d").read(name)
    with pytest.raises(InvalidPathError, match="levels"):
        fs.read("d/loop")


def test_the_root_may_be_a_link(root):
    alias = root.with_name("alias")
    alias.symlink_to(root)
    (root / "by-alias").symlink_to(alias / "d/f")
    (root / "by-real-name").symlink_to(root / "d/f")
    fs = open_filesystem(alias)
    assert fs.read("by-alias") == fs.read("by-real-name") == b"inside"
    with pytest.raises(InvalidPathError):
        copy_between_filesystems(fs, "d", open_filesystem(root), "d/inner")


def test_a_link_that_leaves_the_root_is_denied(fs, root, outside):
    fs.commit()
    links = {
        "absolute": outside,
        "relative": "../root-outside",
        "climbing": f"{root}/../root-outside",
        "chained": "relative",
        "history": ".vfs",
    }
    for link, target in links.items():
        (root / link).symlink_to(target)
    for link in links:
        below = [fs.delete, fs.delete_directory, lambda path: fs.move(path, "moved")]
        below.append(lambda path: fs.move("d/f", path, overwrite=True))
        for path, calls in ((link, []), (f"{link}/f", below), (f"{link}/new/x", below)):
            for call in followers(fs) + calls:
                with pytest.raises(AccessDeniedError) as caught:
                    call(path)
                assert "outside" not in str(caught.value)


def test_a_loop_of_links_is_refused(fs, root):
    (root / "loop").symlink_to("loop")
    for call in followers(fs):
        with pytest.raises(InvalidPathError, match="levels"):
            call("loop")


def test_listings_copies_moves_and_deletes_take_a_link_as_a_link(fs, root, outside):
    (root / "d/out").symlink_to(outside)
    for details in (False, True):
        entries = fs.list_contents("d", recursive=True, details=details)
        assert [(e.path, e.kind) for e in entries] == [("d/f", "file"), ("d/out", "symlink")]
    with pytest.raises(NotDirectoryError):
        fs.delete_directory("d/out", recursive=True)
    fs.copy("d", "copy")
    fs.move("copy/out", "moved")
    assert fs.read_link("moved") == os.readlink(root / "moved") == str(outside)
    revision = fs.commit()
    fs.delete("moved")
    fs.delete_directory("d", recursive=True)
    fs.rollback(revision)
    assert os.readlink(root / "d/out") == str(outside)
    fs.clear()
    assert os.listdir(root) == [".vfs"]


def test_a_store_without_links_refuses_the_copy_by_name(root, open_store):
    (root / "d/link").symlink_to("f")
    bucket = open_store("minio")
    with pytest.raises(UnsupportedError, match="link'"):
        copy_between_filesystems(open_filesystem(root), "d", bucket, "d")
    assert list(bucket.list_contents()) == []


def test_history_is_never_written_through_a_link(fs, root, outside):
    (root / ".vfs").symlink_to(outside)
    with pytest.raises(AccessDeniedError):
        fs.commit()


def test_a_stream_cannot_be_carried_out_of_the_root(fs, root):
    def chunks():
        yield b"1"
        (root / "d").rename(root.parent / "taken")
        (root / "d").symlink_to(root.parent / "taken")

    with pytest.raises(VFSError):
        fs.write_stream("d/new", chunks())
    assert os.listdir(root.parent / "taken") == ["f"]


def calls_through_d(fs):
    def committed():
        revision = fs.at(fs.commit())
        return [entry.path for entry in revision.glob("*/only-outside")], [
            revision.read(entry.path) for entry in revision.glob("**/f")
        ]

    return {
        "write": lambda: fs.write("d/f", b"inside"),
        "read": lambda: fs.read("d/f"),
        "stream": lambda: fs.write_stream("d/new/g", fs.read_stream("d/f")),
        "list": lambda: [entry.name for entry in fs.list_contents(recursive=True)],
        "private": lambda: fs.set_visibility("d/f", "private"),
        "move": lambda: fs.move("d/f", "d/moved", overwrite=True),
        "delete": lambda: fs.delete("d/only-outside", missing_ok=True),
        "delete tree": lambda: fs.delete_directory("d/new", recursive=True, missing_ok=True),
        "commit": committed,
    }


def shows_outside(result):
    return repr(SECRET) in repr(result) or "only-outside" in repr(result)


@contextmanager
def swapped_after(system_calls, real, outside):
    """Puts a link to `outside` in place of `real` after so many system calls, if there are any."""
    swapped = []

    def count(frame, event, function):
        nonlocal system_calls
        if event == "c_return" and function.__module__ == "posix":
            system_calls -= 1
            if system_calls == 0 and real.exists():
                swapped.append(real.rename(real.with_name("parked")))
                real.symlink_to(outside)

    sys.setprofile(count)
    try:
        yield swapped
    finally:
        sys.setprofile(None)


@pytest.mark.slow
def test_a_link_swapped_in_at_any_step_never_leads_outside(fs, root, outside, monkeypatch):
    # A flush takes no path, and waiting for thousands would take most of the time.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for name, call in calls_through_d(fs).items():
        for step in itertools.count(1):
            shutil.rmtree(root)
            (root / "d/new").mkdir(parents=True)
            (root / "d/f").write_bytes(b"inside")
            with swapped_after(step, root / "d", outside) as swapped, suppress(VFSError):
                assert not shows_outside(call()), (name, step)
            if not swapped:
                break
        assert step > 1, name


def keep_swapping(real, parked, link, stop):
    while not stop.value:
        for source, destination in ((real, parked), (link, real), (real, link), (parked, real)):
            while not stop.value:
                try:
                    os.rename(source, destination)
                    break
                except FileNotFoundError:
                    break
                except OSError:
                    # A write has made the directory anew meanwhile.
                    os.rename(destination, real.with_name(os.urandom(8).hex()))
            os.sched_yield()


def test_swapping_a_directory_for_a_link_never_leads_outside(fs, root, outside):
    (root / "link").symlink_to(outside)
    context = multiprocessing.get_context("fork")
    stop = context.RawValue("b", 0)
    swapper = context.Process(
        target=keep_swapping, args=(root / "d", root / "parked", root / "link", stop)
    )

    calls = calls_through_d(fs)
    succeeded, denied = Counter(), Counter()
    swapper.start()
    try:
        deadline = time.monotonic() + 10
        # Until both sides of the race have been seen often, however busy the machine is.
        while (
            denied.total() < 1500 or len(succeeded) < len(calls)
        ) and time.monotonic() < deadline:
            for name, call in calls.items():
                for _ in range(1 if name in ("commit", "list") else 10):
                    try:
                        result = call()
                    except VFSError as error:
                        denied[name] += isinstance(error, AccessDeniedError)
                    else:
                        succeeded[name] += 1
                        assert not shows_outside(result)
    finally:
        stop.value = 1
        swapper.join()
    assert swapper.exitcode == 0
    assert denied.total() > 0 and set(succeeded) == set(calls)
