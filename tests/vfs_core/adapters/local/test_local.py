"""Opening a folder, and what is particular to files on disk."""

import os
import pickle
import shutil
import socket
import subprocess
import sys
import time

import pytest

from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    LocalAdapter,
    NotDirectoryError,
    NotFoundError,
    UnsupportedError,
    VFSError,
    open_filesystem,
)
from vfs_core.adapters.local import listing, syscalls


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture(params=["auto", "walk"])
def fs(request, root):
    return open_filesystem(root, confinement=request.param)


def run_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def open_descriptors():
    return len(os.listdir("/dev/fd"))


def test_a_bad_root_is_refused_without_naming_it(tmp_path):
    (tmp_path / "file").touch()
    for root, options, error in [
        (tmp_path / "missing", {}, NotFoundError),
        (tmp_path / "file", {}, NotDirectoryError),
        (tmp_path / "file", {"create": True}, NotDirectoryError),
        (tmp_path / "file/below", {"create": True}, NotDirectoryError),
        (tmp_path / "new", {"create": "yes"}, ConfigError),
        (tmp_path / "new", {"create": True, "durable": "no"}, ConfigError),
        (tmp_path / "new", {"create": True, "confinement": "none"}, ConfigError),
        ("", {}, ConfigError),
        ("a\0b", {}, ConfigError),
        (None, {}, ConfigError),
    ]:
        with pytest.raises(error) as caught:
            LocalAdapter(root, **options)
        assert tmp_path.name not in f"{caught.value} {caught.value!r}"
    assert os.listdir(tmp_path) == ["file"]


def test_a_root_is_made_now_or_by_the_first_write(tmp_path):
    open_filesystem(tmp_path / "a/now", create=True)
    later = open_filesystem(tmp_path / "b/later", create="on_write")
    assert list(later.list_contents()) == later.list_revisions() == []
    assert later.usage() == (0, 0, 0)
    later.delete("a", missing_ok=True)
    later.clear()
    with pytest.raises(ConflictError):
        later.write("a", b"1", if_version="1")
    assert os.listdir(tmp_path) == ["a"] and (tmp_path / "a/now").is_dir()
    later.write("d/a", b"1")
    assert (tmp_path / "b/later/d/a").read_bytes() == b"1"


def test_a_root_that_is_deleted_and_made_again_gives_fresh_answers(fs, root):
    fs.write("a", b"old")
    shutil.rmtree(root)
    # An unmounted disk must look neither empty nor writable.
    for call in (lambda: list(fs.list_contents()), lambda: fs.write("d/a", b"")):
        with pytest.raises(NotFoundError):
            call()
    root.mkdir()
    (root / "a").write_bytes(b"new")
    assert fs.read("a") == b"new"


def test_a_relative_root_stays_put_through_chdir_and_pickling(root, monkeypatch):
    monkeypatch.chdir(root)
    fs = open_filesystem(".")
    monkeypatch.chdir(root.parent)
    entry = pickle.loads(pickle.dumps(fs.scoped("d"))).write("a", b"1")
    assert (root / "d/a").read_bytes() == b"1"
    assert pickle.loads(pickle.dumps(entry)) == fs.scoped("d").stat("a")


def test_no_descriptor_outlives_a_call(fs, root):
    fs.write_many({"a": b"1", "d/e/f": b"2"})
    (root / "link").symlink_to("..")
    before = open_descriptors()
    kept = [open_filesystem(root) for _ in range(50)]
    kept += [each.list_contents(recursive=True) for each in kept]
    for path in ("a", "d", "a/b", "link", "link/x", "new/x", "n" * 300):
        for call in (
            fs.read,
            fs.stat,
            lambda path: fs.open(path).close(),
            lambda path: fs.write(path, b"", if_version="stale"),
            lambda path: fs.write_stream(path, [b"12"], max_bytes=1),
            lambda path: fs.move("d/e/f", path) or fs.move(path, "d/e/f"),
            lambda path: fs.set_visibility(path, "private"),
            fs.create_directory,
            fs.delete_directory,
        ):
            try:
                call(path)
            except VFSError as error:
                assert root.parent.name not in f"{error} {error!r} {error.args}"
                kept.append(error)
    assert open_descriptors() <= before


def test_the_deepest_and_longest_paths_work(fs):
    longest = "/".join(["n" * 255] * 15 + ["m" * 254, "x"])
    assert len(longest) == 4096
    for path in ("d/" * 200 + "f", longest):
        fs.write(path, b"1")
        fs.append(path, b"2")
        assert (fs.read(path), fs.stat(path).size) == (b"12", 2)
        assert list(fs.list_contents(recursive=True))[-1].path == path
        fs.delete_directory(path.partition("/")[0], recursive=True)
    assert list(fs.list_contents()) == []


def test_a_name_that_is_too_long_changes_nothing(fs, root):
    fs.write("a", b"1")
    for path in ("n" * 256, "new/" + "n" * 256, "new/" + "n" * 256 + "/f"):
        for call in (
            fs.create_directory,
            lambda path: fs.write(path, b""),
            lambda path: fs.write_many({"first": b"", path: b""}),
            lambda path: fs.move("a", path),
            lambda path: fs.copy("a", path),
            lambda path: fs.draft().write(path, b""),
        ):
            with pytest.raises(InvalidPathError, match="too long"):
                call(path)
    assert os.listdir(root) == ["a"]


@pytest.mark.skipif(sys.platform != "linux", reason="other disks take only UTF-8 names")
@pytest.mark.parametrize("utf8", ["0", "1"])
def test_any_name_on_disk_works_whatever_the_locale(root, utf8):
    names = [b"caf\xc3\xa9", b"latin\xe9"]
    for name in names:
        os.mkdir(bytes(root) + b"/" + name)
        with open(b"/".join([bytes(root), name, name]), "wb") as file:
            file.write(name)
    script = """if True:
        import sys, vfs_core
        fs = vfs_core.open_filesystem(sys.argv[1])
        print(ascii([entry.path for entry in fs.list_contents()]))
        revision = fs.commit()
        fs.clear()
        fs.rollback(revision)
        print([fs.read(entry.path) for entry in fs.glob("*/*")])
    """
    printed = run_python(script, root, LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8=utf8)
    assert printed.splitlines() == [ascii(["caf\xe9", "latin\udce9"]), str(names)]
    assert sorted(os.listdir(bytes(root))) == [b".vfs", *names]


def test_a_large_directory_is_listed_lazily_and_resumes(fs, root):
    names = [f"{number:04}" for number in range(700)]
    for name in names:
        (root / name).touch()
    entries = fs.list_contents()
    assert next(entries).path == "0000"
    (root / "0600").write_bytes(b"later")
    (root / names.pop(601)).unlink()
    assert [(e.path, e.size) for e in entries] == [(n, 5 * (n == "0600")) for n in names[1:]]
    assert [entry.path for entry in fs.list_contents(after="0299")] == names[300:]


def test_pipes_and_sockets_are_listed_but_never_waited_on(fs, root, monkeypatch):
    os.mkfifo(root / "pipe")
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for details in (False, True):
        assert [entry.kind for entry in fs.list_contents(details=details)] == ["other"] * 2
    for path in ("pipe", "socket"):
        for call in (fs.read, fs.open, lambda p: fs.write(p, b""), lambda p: fs.copy(p, "copy")):
            with pytest.raises(UnsupportedError):
                call(path)
        with pytest.raises(NotDirectoryError):
            list(fs.list_contents(path))
        fs.delete(path)


def test_a_version_sees_an_edit_that_hides_its_time(fs, root):
    before = fs.write("a", b"1")
    assert not before.is_settled(before.mtime)
    while not before.is_settled(time.time()):
        time.sleep(0.005)
    status = (root / "a").stat()
    (root / "a").write_bytes(b"2")
    os.utime(root / "a", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ConflictError):
        fs.write("a", b"3", if_version=before.version)


def test_mtime_moves_on_even_where_the_disk_keeps_whole_seconds(fs, monkeypatch):
    utime = os.utime
    monkeypatch.setattr(os, "utime", lambda f, ns: utime(f, ns=tuple(t - t % 10**9 for t in ns)))
    times = [fs.write("a", b"1").mtime for _ in range(4)]
    assert times == sorted(set(times))


def test_a_stream_ignores_an_append_but_never_mixes_in_a_rewrite(fs, root):
    fs.write("log", b"1234")
    stream = fs.read_stream("log", chunk_size=2)
    assert next(stream) == b"12"
    with open(root / "log", "ab") as log:
        log.write(b"56")
    assert list(stream) == [b"34"]
    for rewritten in (b"ab", b"abcd", b"abcdef"):
        fs.write("log", b"1234")
        stream = fs.read_stream("log", chunk_size=2)
        assert next(stream) == b"12"
        (root / "log").write_bytes(rewritten)
        with pytest.raises(ConflictError):
            next(stream)


def test_a_move_between_two_hard_links_removes_the_source(fs, root):
    fs.write("a", b"1")
    os.link(root / "a", root / "b")
    fs.move("a", "b", overwrite=True)
    assert os.listdir(root) == ["b"]


def test_a_write_never_reaches_through_a_hard_link(fs, root):
    (root.parent / "outside").write_bytes(b"theirs")
    os.link(root.parent / "outside", root / "a")
    fs.append("a", b"!")
    assert (root.parent / "outside").read_bytes() == b"theirs"


def test_a_root_that_becomes_a_link_is_refused(fs, root):
    root.rename(root.with_name("elsewhere"))
    root.symlink_to("elsewhere")
    for call in (fs.stat, fs.read, lambda path: fs.write(path, b"")):
        with pytest.raises(AccessDeniedError, match="root"):
            call("a")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_a_gibibyte_streams_in_and_out_in_bounded_memory(root):
    script = """if True:
        import sys, zlib, vfs_core
        fs = vfs_core.open_filesystem(sys.argv[1], durable=False)
        sent = received = 0
        def chunks():
            global sent
            for number in range(1024):
                chunk = number.to_bytes(4) * 2**18
                sent = zlib.crc32(chunk, sent)
                yield chunk
        size = fs.write_stream("big", chunks()).size
        for chunk in fs.read_stream("big"):
            received = zlib.crc32(chunk, received)
        fs.delete("big")
        print(size, sent, received, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    size, sent, received, peak_kib = map(int, run_python(script, root).split())
    assert (size, received) == (2**30, sent)
    assert peak_kib < 150 * 1024


def test_ctypes_is_not_imported_until_a_folder_is_used():
    script = "import sys; from vfs_core import LocalAdapter; print('ctypes' in sys.modules)"
    assert run_python(script) == "False\n"


def test_a_listing_is_fresh_though_names_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_HUGE", -1)
    fs, folder = open_filesystem(tmp_path), tmp_path / "d"
    folder.mkdir()

    def put_the_time_back():
        before = folder.stat()
        (folder / "c").touch()
        os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))

    for change in (
        (folder / "a").touch,
        lambda: (folder / "a").rename(folder / "b"),
        lambda: ((folder / "b").unlink(), (folder / "b").mkdir()),
        put_the_time_back,
        lambda: (shutil.rmtree(folder), folder.mkdir()),
    ):
        time.sleep(0.03)  # Long enough for the directory's time to be trusted.
        list(fs.list_contents("d", after="d/0"))
        change()
        page = fs.list_contents("d", after="d/0", details=False)
        listed = [(each.name, each.kind == "directory") for each in page]
        assert listed == sorted((each.name, each.is_dir()) for each in folder.iterdir())


@pytest.mark.parametrize(("disk", "reads"), [(0xEF53, 1), (0x65735546, 4)], ids=["ext4", "FUSE"])
def test_names_are_remembered_only_on_a_disk_that_keeps_times(tmp_path, monkeypatch, disk, reads):
    fs, scanned, scandir = open_filesystem(tmp_path), [], os.scandir
    monkeypatch.setattr(syscalls, "disk_type", lambda descriptor: disk)
    monkeypatch.setattr(os, "scandir", lambda at: scanned.append(at) or scandir(at))
    monkeypatch.setattr(listing, "_HUGE", -1)
    time.sleep(0.03)
    for _ in range(4):
        assert list(fs.list_contents(after="a")) == []
    assert len(scanned) == reads
