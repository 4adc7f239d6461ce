"""A search that remembers gives the answers of one that does not, with less work."""

import os
import random
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.stores.proxy import Proxy
from tests.vfs_actions.documents.samples import zipped
from vfs_actions import ActionContext, Toolkit
from vfs_actions.search import contents, walk
from vfs_core import (
    AccessDeniedError,
    ConflictError,
    Entry,
    Filesystem,
    InvalidPathError,
    LocalAdapter,
    S3Adapter,
    Scanner,
    View,
    open_filesystem,
    scanner,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has stamps")


def settle():
    """Wait until the disk's clock has ticked, since a newer file is never cached."""
    time.sleep(0.025)


def search(toolkit, fs, action="grep", **arguments):
    found, arguments = [], {"pattern": "hit"} | arguments
    while True:
        result = toolkit.run(action, arguments, ActionContext(fs))
        if not result.ok:
            return result.error.code
        found += result.data.get("matches", result.data["paths"])
        if (cursor := result.data["next_cursor"]) is None:
            return found or result.text
        arguments["cursor"] = cursor


def warmed(fs, **options):
    toolkit = Toolkit(**options)
    settle()
    for _ in range(2):
        search(toolkit, fs)
    return toolkit


def change_something(root, chance):
    def anywhere():
        return root.joinpath(*chance.choices(["a", "a.b", "b", "-"], k=chance.randint(1, 3)))

    path, step = anywhere(), chance.randrange(8)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if step < 3:
            path.write_bytes(chance.choice([b"hit\n", b"not\n", b"hit\0\1\2\0\0\0\0", b"HIT\nhit"]))
        elif step == 3:
            (path.parent / ".gitignore").write_text(chance.choice(["a", "b/", "!a", "/-", ""]))
        elif step == 4:
            path.rename(anywhere())
        elif step == 5:
            path.symlink_to(chance.choice(["a", "b"]))
        elif path.is_dir() and step == 6:
            shutil.rmtree(path)
        else:
            path.unlink()


@pytest.mark.parametrize("watch", [False, True])
def test_every_change_by_another_program_shows(tmp_path, monkeypatch, watch, seed=0):
    monkeypatch.setattr(walk, "_BATCH_SIZE", 3)
    chance, toolkit = random.Random(seed), Toolkit(max_chars=400)
    questions = [
        {},
        {"path": "a"},
        {"path": "a/b", "include_ignored": True},
        {"glob": "b/*"},
        {"action": "glob", "pattern": "**/a*"},
        {"action": "glob", "pattern": "*/*/"},
    ]
    with open_filesystem(tmp_path, watch=watch) as fs, open_filesystem(tmp_path) as other:
        for step in range(20):
            for _ in range(2 if step else 40):
                change_something(tmp_path, chance)
            if step % 3:
                settle()
            for question in questions:
                expected = search(Toolkit(max_chars=400), other, **question)
                found = search(toolkit, fs, **question)
                assert found == expected, (step, question)


@pytest.mark.parametrize("watch", [False, True])
def test_edits_of_one_size_in_one_tick_show_even_with_the_old_mtime(tmp_path, watch):
    (file := tmp_path / "f").write_text("hit 000")
    with open_filesystem(tmp_path, watch=watch) as fs:
        toolkit, then = warmed(fs), file.stat()
        for number in range(50):
            file.write_text(f"hit {number:03}")
            os.utime(file, ns=(then.st_atime_ns, then.st_mtime_ns))
            assert search(toolkit, fs)[0]["text"] == f"hit {number:03}"


@pytest.fixture
def reads(monkeypatch):
    """The paths that searches read from disk in bulk."""
    read, seen = scanner.read_from_disk, []
    monkeypatch.setattr(scanner, "read_from_disk", lambda *a: seen.append(a[1]) or read(*a))
    return seen


@on_linux
@pytest.mark.parametrize("watch", [False, True])
def test_a_repeated_search_reads_only_what_has_changed(tmp_path, monkeypatch, reads, watch):
    with open_filesystem(tmp_path, watch=watch, durable=False) as whole:
        fs = whole.scoped("tenant").with_quota(max_files=1000)
        fs.write_many({f"d{n % 7}/f{n}": "text" for n in range(200)} | {".env.example": "text"})
        toolkit = warmed(fs)
        with monkeypatch.context() as patch:
            patch.delattr(os, "scandir")
            reads.clear()
            assert len(search(toolkit, fs, pattern="t.xt")) == 201 and not reads
        fs.write("d3/f3", "hit")
        assert len(search(toolkit, fs)) == 1 and reads == ["tenant/d3/f3"]
        fs.write(".env.example", "hit")
        settle()
        with monkeypatch.context() as patch:
            listed, scandir = [], os.scandir
            patch.setattr(os, "scandir", lambda each: listed.append(each) or scandir(each))
            assert len(search(toolkit, fs)) == 2 and len(listed) <= 7


@on_linux
def test_a_full_cache_keeps_its_first_files(tmp_path, monkeypatch, reads):
    monkeypatch.setattr(contents, "_MOST_CACHED", 25_000)
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many(dict.fromkeys("abcd", "hit" + " " * 10_000))
    toolkit = warmed(fs)
    reads.clear()
    assert len(search(toolkit, fs)) == 4 and reads == ["c", "d"]


def test_no_view_gets_what_was_cached_for_another(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many({"one/f": "hit one", "two/f": "hit two", "two/.env": "hit secret"})
    toolkit = warmed(fs)

    def texts(view):
        return [[match["text"] for match in search(toolkit, view)] for _ in range(3)][-1]

    assert texts(fs.scoped("one")) == ["hit one"] == texts(fs.restricted(hide=["two"]))
    assert texts(fs.scoped("two")) == ["hit two"]
    with fs.draft() as draft:
        assert texts(draft) == ["hit one", "hit two"]
        draft.write("one/f", "hit new")
        assert texts(draft) == ["hit new", "hit two"]


def test_a_view_with_a_rule_of_its_own_is_asked_every_time(tmp_path):
    closed = set()

    class Closing(View, fast_reads=True):
        def check_read(self, path):
            if path in closed:
                raise AccessDeniedError(path=path)

    fs = Filesystem(Closing(LocalAdapter(tmp_path)))
    fs.write_many({"a": "hit", "b": "hit"})
    toolkit = warmed(fs)
    closed.add("a")
    assert [match["path"] for match in search(toolkit, fs)] == ["b"]


def test_on_s3_neither_the_history_nor_the_cache_goes_around_a_view(moto_server):
    closed = set()

    class Redacting(View, fast_reads=True):
        def read(self, path, offset=0, length=None):
            if path in closed:
                raise AccessDeniedError(path=path)
            entry, data = super().read(path, offset, length)
            return entry, data if path.startswith(".vfs") else data.replace(b"secret", b"******")

    url = moto_server.new_url()
    plain = open_filesystem(url, **moto_server.options)
    plain.write_many({f"f{number:02}": f"hit secret {number}" for number in range(64)})
    plain.commit()
    store = S3Adapter(*url.removeprefix("s3://").split("/", 1), **moto_server.options)
    fs, toolkit = Filesystem(Redacting(store)), Toolkit()
    assert {match["text"][:10] for match in search(toolkit, fs)} == {"hit ******"}
    with fs.draft() as draft:
        assert search(toolkit, draft, glob="f0[01]")[0]["path"] == "f00"
        closed.add("f00")
        for view in fs, draft:
            assert [match["path"] for match in search(toolkit, view, glob="f0[01]")] == ["f01"]


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("watch", [False, True])
def test_a_change_after_a_fork_shows_in_both_processes(tmp_path, watch):
    with open_filesystem(tmp_path, watch=watch, durable=False) as fs:
        fs.write_many({"d/a": "hit old", "d/b": "hit old"})
        toolkit = warmed(fs)

        def is_current():
            return [match["text"] for match in search(toolkit, fs)] == ["hit new", "hit too"]

        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(30)
                (tmp_path / "d/a").write_text("hit new")
                (tmp_path / "d/b").unlink()
                (tmp_path / "d/c").write_text("hit too")
                settle()
                os._exit(not (is_current() and is_current()))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert is_current()  # The child has not taken the parent's events.


def test_threads_share_one_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(walk, "_BATCH_SIZE", 5)
    fs, toolkit = open_filesystem(tmp_path, durable=False), Toolkit(max_chars=800)
    fs.write_many({f"d{n % 5}/f{n}": "hit" for n in range(60)})
    settle()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: len(search(toolkit, fs)), range(16))) == {60}


def test_ignoring_case_finds_the_letters_that_fold_to_ascii():
    fs = open_filesystem("memory://")
    fs.write_many({"a": "3 \u212aelvin", "b": "3 KELVIN", "c": "3 Melvin"})
    found = search(Toolkit(), fs, pattern="Kelvin", ignore_case=True)
    assert [match["path"] for match in found] == ["a", "b"]


def test_matches_stay_in_order_while_a_document_is_converted():
    fs = open_filesystem("memory://")
    large = zipped({"hit": b"", "noise": random.Random(0).randbytes(600_000)})
    fs.write_many({"a": "hit", "b.zip": large, "c": "hit", "d.zip": zipped({"hit": b""})})
    assert [match["path"] for match in search(Toolkit(), fs)] == ["a", "b.zip", "c", "d.zip"]


def test_a_scanner_keeps_to_the_views(tmp_path):
    fs = open_filesystem(tmp_path / "root", create=True)
    old = fs.write("a", "old")
    fs.write_many({"a": "newer", "secret/b": "b"})
    (tmp_path / "outside").write_text("outside")
    (tmp_path / "root/up").symlink_to(tmp_path)
    settle()
    scanning = Scanner(fs.restricted(hide=["secret"]))
    for path, error in {
        "secret/b": AccessDeniedError,
        "up/outside": AccessDeniedError,
        "../outside": InvalidPathError,
        ".vfs/format": InvalidPathError,
    }.items():
        found = list(scanning.read([Entry("a", "file"), Entry(path, "file")], length=3))
        assert found[0] == b"new" and isinstance(found[1], error)
    assert isinstance(next(scanning.read([old])), ConflictError)
    assert scanning.stamps(["a", "secret/b"]) is None
    if stamps := scanning.stamps(["a", "up", "up/outside", "missing"]):
        assert [bool(each) for each in stamps(time.time())] == [True, False, False, False]
        assert stamps(time.time() - 60)[0] is None


def test_on_s3_unchanged_files_come_from_the_history(moto_server):
    files = {f"f{number:02}": f"hit {number}" for number in range(70)}
    url = moto_server.new_url()
    fs = open_filesystem(url, **moto_server.options)
    fs.write_many(files)
    fs.commit()
    changed = {"f01": "hit X", "new": "hit new"}
    fs.write_many(changed)
    fs.purge("f02")
    files |= changed
    bucket, prefix = url.removeprefix("s3://").split("/", 1)
    client = moto_server.client()

    def downloads():
        with Proxy(moto_server.endpoint) as proxy, proxy.counting() as requests:
            fresh = open_filesystem(url, **moto_server.options | {"endpoint_url": proxy.endpoint})
            found = search(Toolkit(hide=["f00"]), fresh)
        assert {match["path"]: match["text"] for match in found} | {"f00": "hit 0"} == files
        assert found[0]["path"] == "f01"
        return requests.count("GetObject")

    assert downloads() <= 8
    for each in client.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/.vfs/packs")["Contents"]:
        client.put_object(Bucket=bucket, Key=each["Key"], Body=bytes(each["Size"]))
    assert downloads() >= 70


@on_linux
def test_a_cursor_outlives_its_directory_becoming_a_loop_of_links(tmp_path):
    fs, arguments = open_filesystem(tmp_path, durable=False), {"pattern": "**/*"}
    fs.write_many({f"a/{number:040}": "" for number in range(20)} | {"z": ""})
    toolkit, context = Toolkit(max_chars=400), ActionContext(fs)
    cursor = toolkit.run("glob", arguments, context).data["next_cursor"]
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "a").symlink_to("a")
    assert toolkit.run("glob", arguments | {"cursor": cursor}, context).text == "z"
