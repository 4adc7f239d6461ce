"""What SFTP adds to the conformance suite: links, modes, host keys and broken connections."""

import multiprocessing
import os
import pickle
import random
import time
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncssh
import paramiko
import pytest

from tests.stores.sftp import PASSWORD, sftp_server
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    FsspecAdapter,
    InvalidPathError,
    LimitError,
    StorageError,
    UnsupportedError,
    VFSError,
    mirror,
    open_filesystem,
)
from vfs_core.adapter import WriteOptions

LONG_AGO = (1e9, 1e9)


class Files(asyncssh.SFTPServer):
    """Has the habits that a test names in `habits`, and notes each file's mode when opened."""

    habits, modes = set(), []

    def open(self, path, flags, attributes):
        file = super().open(path, flags, attributes)
        self.modes.append(os.stat(path).st_mode & 0o777)
        return file

    def write(self, file, offset, data):
        if "full" in self.habits and offset > 100_000:
            raise asyncssh.SFTPFailure("no space left in /secret/place")
        return super().write(file, offset, data)

    def read(self, file, offset, size):
        return super().read(file, offset, min(size, 20_000) if "short" in self.habits else size)

    def posix_rename(self, old, new):
        if "plain" in self.habits:
            raise asyncssh.SFTPOpUnsupported("unknown")
        return super().posix_rename(old, new)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with sftp_server(tmp_path_factory.mktemp("ssh"), Files) as server:
        yield server


@pytest.fixture
def root(tmp_path):
    Files.habits.clear()
    Files.modes.clear()
    return tmp_path / "a root?#%20"


@pytest.fixture
def fs(server, root):
    with open_filesystem(
        server.url(root), create=True, history="memory://", **server.options
    ) as fs:
        yield fs


def test_links_work_inside_the_root_and_reach_nothing_outside_or_hidden(fs, root):
    fs.write_many({"d/f": b"1", ".env": b"secret"})
    (root.parent / "outside").write_bytes(b"secret")
    for name, target in {
        "in": "d",
        "up": "..",
        "out": root.parent / "outside",
        "e": ".env",
    }.items():
        (root / name).symlink_to(target)
    fs.write("in/g", b"2")
    assert (fs.read("in/f"), fs.read("d/g")) == (b"1", b"2")
    view = fs.restricted(hide=[".env"])
    for path in ("up/outside", "out", "e"):
        for call in (view.read, view.stat, lambda path: view.write(path, b"x")):
            with pytest.raises(AccessDeniedError):
                call(path)
    revision = fs.commit()
    fs.clear()
    assert (root.parent / "outside").read_bytes() == b"secret"
    fs.rollback(revision)
    assert os.readlink(root / "up") == ".."


def test_a_private_file_is_never_open_to_others_and_modes_are_kept(fs, root):
    fs.write("key", b"1", visibility="private")
    fs.write("key", b"2")
    assert Files.modes == [0o600, 0o600]
    (root / "key").chmod(0o750)
    fs.write("key", b"3")
    fs.copy("key", "copy")
    assert {(root / name).stat().st_mode & 0o777 for name in ("key", "copy")} == {0o750}


def test_any_name_on_the_server_is_listed_and_a_pipe_is_refused(fs, root):
    (root / os.fsdecode(b"caf\xe9")).write_bytes(b"1")
    os.mkfifo(root / "pipe")
    assert contents(fs) == {"caf\udce9": b"1"}
    with pytest.raises(UnsupportedError):
        fs.read("pipe")


def test_large_files_survive_threads_and_short_reads(fs):
    Files.habits.add("short")
    files = {f"d/{n}": random.Random(n).randbytes(1_100_000 if n else 5) for n in range(3)}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fs.write, files, files.values()))
    assert fs.read_many(files) == files


def test_a_failed_write_leaves_the_old_file_and_names_no_host_path(fs, root):
    fs.write("a", b"old")
    Files.habits.add("full")
    with pytest.raises((StorageError, LimitError)) as caught:
        fs.write("a", bytes(200_000))
    assert "secret" not in str(caught.value) and caught.value.path == "a"
    assert (os.listdir(root), fs.read("a")) == (["a"], b"old")


def test_a_server_that_will_not_rename_over_a_file_still_overwrites(fs, root):
    Files.habits.add("plain")
    fs.write("a", b"1")
    fs.write("a", b"22")
    assert (os.listdir(root), fs.read("a")) == (["a"], b"22")


def test_edits_of_the_same_size_and_time_reach_the_next_commit(fs, root):
    assert len({fs.write("quick", b"%d" % n).version for n in range(3)}) == 3
    fs.write_many({"a": b"1", "b": b"2"})
    for name in "ab":
        os.utime(root / name, LONG_AGO)
    fs.commit()
    fs.move("b", "a", overwrite=True)
    times = (root / "quick").stat()
    (root / "quick").write_bytes(b"x")
    os.utime(root / "quick", (times.st_atime, times.st_mtime))
    assert contents(fs.at(fs.commit())) == {"a": b"2", "quick": b"x"}


def test_a_second_mirror_from_sftp_opens_no_file(fs, root, open_store):
    fs.write_many({"a": b"1", "d/b": b"2"})
    for name in ("a", "d/b"):
        os.utime(root / name, LONG_AGO)
    target = open_store("local")
    assert len(mirror(fs, target)) == 2
    Files.modes.clear()
    assert (mirror(fs, target), Files.modes) == ([], [])


def test_two_connections_to_one_tree_overlap(fs, server, root):
    fs.write("d/a", b"1")
    inner = open_filesystem(server.url(root / "d"), **server.options)
    with inner, pytest.raises(InvalidPathError):
        mirror(inner, fs, delete=True)


def test_prune_removes_only_abandoned_temporary_files(fs, root):
    old, live = (root / f".vfs-{digit * 24}.tmp" for digit in "12")
    old.touch()
    live.touch()
    os.utime(old, LONG_AGO)
    fs.prune()
    assert (old.exists(), live.exists(), contents(fs)) == (False, True, {})


def test_it_connects_again_after_a_drop_a_pickle_and_a_fork(server, root):
    with open_filesystem(server.url(root), create=True, **server.options) as fs:
        assert not fs.supports("revisions") and not fs.supports("conditional_write")
        server.disconnect()
        time.sleep(0.05)
        try:
            fs.exists("a")
        except StorageError as error:
            assert error.retryable
        pickle.loads(pickle.dumps(fs)).write("a", b"1")
        child = multiprocessing.get_context("fork").Process(target=fs.write, args=("b", b"2"))
        child.start()
        child.join()
        assert contents(fs) == {"a": b"1", "b": b"2"}


def test_a_connection_that_is_refused_says_why_and_shows_no_secret(fs, server, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    other_key = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    (root / "hosts").write_text(f"[127.0.0.1]:{server.port} {other_key}")
    wrong = "wrong-" + PASSWORD
    for url, options, error, reason in (
        (root, {"password": wrong}, AccessDeniedError, "credentials"),
        (root, {"known_hosts": None}, AccessDeniedError, "host key is unknown"),
        (root, {"known_hosts": str(root / "hosts")}, AccessDeniedError, "not the known one"),
        (root, {"pasword": wrong}, ConfigError, "unknown option 'pasword'"),
        (root / "missing", {}, ConfigError, "create=True"),
    ):
        with pytest.raises(VFSError, match=reason) as caught:
            open_filesystem(server.url(url), **server.options | options)
        assert isinstance(caught.value, error)
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert PASSWORD not in repr(fs) + repr(fs.as_fsspec())


def test_known_hosts_is_read_as_ssh_reads_it(fs, server, root):
    host, key = Path(server.options["known_hosts"]).read_text().strip().split(" ", 1)
    other = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode().strip()
    clutter = f"@cert-authority *.example.com {other}\n# caf\xe9\n{host} ssh-rsa damaged\n@odd\n"

    def connect(lines, **options):
        (root / "hosts").write_text(clutter + lines, "latin-1")
        options["known_hosts"] = str(root / "hosts")
        open_filesystem(server.url(root), **server.options | options).close()

    connect(f"{paramiko.HostKeys.hash_host(host)} \t {key}")
    connect(f"{host} {other}\n[127.0.0.?]:* {key}\n{host} {other}")
    for lines, options, reason in (
        (f"@cert-authority * {key}\n*,!{host} {key}", {}, "unknown"),
        (f"{host} {key}\n@revoked * {key}", {"host_key_policy": "auto_add"}, "revoked"),
    ):
        with pytest.raises(AccessDeniedError, match=reason):
            connect(lines, **options)


def test_a_write_can_give_a_time_but_never_the_version_of_the_file_it_replaces(server, root):
    store = FsspecAdapter.from_url(server.url(root), create=True, **server.options)
    dated = WriteOptions(modified_ns=10**18)
    first = store.write("a", b"1", dated)
    assert store.attributes(first).modified_ns == (root / "a").stat().st_mtime_ns == 10**18
    assert store.write("a", b"2", dated).version != first.version
    store.close()


def test_the_password_may_be_in_the_url_and_any_host_may_be_trusted(server, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    url = server.url(root).replace("me@", f"me:{PASSWORD.replace('-', '%2D')}@")
    trusting = {"host_key_policy": "auto_add", "allow_agent": False, "look_for_keys": False}
    with open_filesystem(url, create=True, **trusting) as fs:
        fs.write("a", b"1")
    assert (root / "a").read_bytes() == b"1"


def test_the_host_key_is_checked_at_the_end_of_a_chain_too(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "1")
    url = "zip://::" + server.url(tmp_path / "a.zip")
    unknown = {name: value for name, value in server.options.items() if name != "known_hosts"}
    with pytest.raises(AccessDeniedError, match="host key is unknown"):
        open_filesystem(url, sftp=unknown)
    with open_filesystem(url, sftp=server.options) as fs:
        assert fs.read("a") == pickle.loads(pickle.dumps(fs)).read("a") == b"1"
