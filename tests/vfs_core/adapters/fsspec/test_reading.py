"""Archives and web servers, which are read-only, and what opening by URL refuses."""

import gzip
import io
import pickle
import random
import subprocess
import sys
import tarfile
import threading
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    Filesystem,
    FsspecAdapter,
    IsDirectoryError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    mirror,
    open_filesystem,
)

BIG = random.Random(0).randbytes(2_500_000)
FILES = {
    "big": BIG,
    "empty": b"",
    "d/e/[1] *?#%20::+&.txt": b"odd",
    "d/caf\u00e9.html": b"<a href=x>page</a>",
}


class Pages(SimpleHTTPRequestHandler):
    """Python's own server, with the habits that a test puts in `server.habits`."""

    def send_head(self):
        habits = self.server.habits
        self.server.seen.append(self.path)
        if status := habits.get("status") or habits.get(self.command):
            return self.send_error(status)
        if habits.get("ranges") and (span := self.headers["Range"]):
            start = int(span.removeprefix("bytes=").rstrip("-"))
            with open(self.translate_path(self.path), "rb") as file:
                data = file.read()
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
            self.end_headers()
            return io.BytesIO(data[start:])
        return super().send_head()

    def send_header(self, name, value):
        if name not in self.server.habits.get("without", ()):
            super().send_header(name, value)

    def end_headers(self):
        if self.server.habits.get("ranges"):
            self.send_header("Accept-Ranges", "bytes")
        super().end_headers()

    def list_directory(self, path):
        if self.server.habits.get("no listings"):
            return self.send_error(403)
        return super().list_directory(path)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path):
    open_filesystem(tmp_path / "files", create=True, durable=False).write_many(FILES)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Pages, directory=tmp_path))
    server.habits, server.seen, server.handle_error = {}, [], lambda *request: None
    server.url = f"http://127.0.0.1:{server.server_port}/files"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        yield server
        server.shutdown()


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return f"zip://::{path}"


def write_tar(path, files, links=()):
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo("./" + name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return f"tar://::{path}"


@pytest.fixture(params=["zip", "tar", "http"])
def fs(request, tmp_path):
    if request.param == "http":
        url = request.getfixturevalue("site").url
    else:
        url = {"zip": write_zip, "tar": write_tar}[request.param](tmp_path / "archive", FILES)
    with open_filesystem(url) as fs:
        yield fs


def test_everything_is_listed_and_read(fs):
    target = open_filesystem("memory://")
    mirror(fs, target)
    assert contents(target) == contents(pickle.loads(pickle.dumps(fs))) == FILES
    assert [entry.path for entry in fs.list_contents()] == ["big", "d", "empty"]
    assert (fs.stat("d").kind, fs.stat("big").size, fs.exists("no")) == (
        "directory",
        len(BIG),
        False,
    )
    with ThreadPoolExecutor(4) as pool:
        starts = range(0, len(BIG), 400_000)
        parts = pool.map(lambda start: fs.read("big", offset=start, length=400_000), starts)
        assert b"".join(parts) == BIG
    with pytest.raises(IsDirectoryError):
        fs.read("d")
    for call in (fs.read, fs.list_contents):
        with pytest.raises(NotFoundError):
            call("missing")


def test_every_change_is_refused(fs):
    assert not any(map(fs.supports, ("write", "revisions", "visibility", "signed_url")))
    for change in (
        lambda: fs.write("a", b""),
        lambda: fs.delete("big"),
        lambda: fs.move("big", "b"),
        lambda: fs.create_directory("new"),
    ):
        with pytest.raises(UnsupportedError, match="read-only"):
            change()
    for call in (fs.commit, lambda: fs.signed_url("big"), lambda: fs.get_visibility("big")):
        with pytest.raises(UnsupportedError):
            call()


def test_a_directory_of_an_archive_is_a_root_and_names_that_climb_are_left_out(tmp_path):
    url = write_zip(tmp_path / "a.zip", {"d/f": b"1", "../up": b"2", "d/.vfs/x": b"3", "dd": b""})
    assert contents(open_filesystem(url)) == {"d/f": b"1", "dd": b""}
    assert contents(open_filesystem(url.replace("//", "//d", 1))) == {"f": b"1"}
    with pytest.raises(ConfigError):
        open_filesystem(url.replace("//", "//missing", 1))
    with pytest.raises(ConfigError, match="unknown option 'pasword'"):
        open_filesystem(url, pasword="secret")


def test_a_link_in_a_tar_cannot_reach_what_is_hidden(tmp_path):
    fs = open_filesystem(write_tar(tmp_path / "a.tar", {".env": b"1"}, [("link", ".env")]))
    assert fs.read("link") == b"1"
    with pytest.raises(AccessDeniedError):
        fs.restricted(hide=[".env"]).read("link")


def test_a_hard_link_in_a_tar_has_the_content_that_its_target_had(tmp_path):
    url = write_tar(tmp_path / "a.tar", {"d/a": b"first"})
    with tarfile.open(tmp_path / "a.tar", "a") as archive:
        for name, target in (("b", "./d/a"), ("c", "b"), ("broken", "missing"), ("./d/a", "")):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.LNKTYPE if target else tarfile.REGTYPE, target
            archive.addfile(member)
    fs = open_filesystem(url)
    assert contents(fs) == {"b": b"first", "c": b"first", "d/a": b""}
    assert (fs.stat("c").size, fs.stat("broken").kind) == (5, "other")


def test_an_archive_on_s3_is_read_with_the_options_of_s3(new_store, tmp_path):
    url, options = new_store("s3")
    bucket = open_filesystem(url, **options)
    write_zip(tmp_path / "a", {"d/f": b"1"})
    write_tar(tmp_path / "b", {"d/f": b"1"})
    bucket.write("a[1].zip", (tmp_path / "a").read_bytes())
    bucket.write("b.tar.gz", gzip.compress((tmp_path / "b").read_bytes()))
    for chain in (f"zip://d::{url}/a[1].zip", f"tar://d::{url}/b.tar.gz"):
        with open_filesystem(chain, s3=options) as fs:
            assert contents(fs) == contents(pickle.loads(pickle.dumps(fs))) == {"f": b"1"}
    with pytest.raises(NotFoundError):
        open_filesystem(f"zip://::{url}/missing.zip", s3=options)
    with pytest.raises(ConfigError, match="did you mean 'anonymous'"):
        open_filesystem(chain, s3=options | {"anon": True})


@pytest.mark.parametrize(
    "habits",
    [
        {},
        {"HEAD": 405},
        {"without": ["Content-Length"]},
        {"ranges": True, "without": ["Last-Modified"]},
    ],
    ids=["plain", "no-head", "no-sizes", "ranges"],
)
def test_a_server_without_listings_still_reads_and_seeks(site, habits):
    site.habits.update(habits, **{"no listings": True})
    with open_filesystem(site.url) as fs, fs.open("big") as reader:
        assert (fs.stat("big").size, fs.read_many(FILES)) == (len(BIG), FILES)
        for offset in (2_400_000, 5):
            reader.seek(offset)
            assert reader.read(10) == BIG[offset : offset + 10]
        with pytest.raises(UnsupportedError):
            fs.list_contents()


def test_a_home_page_is_not_taken_for_a_listing(site, tmp_path):
    (tmp_path / "files/index.html").write_text("<title>Welcome</title><a href='big'>one</a>")
    with open_filesystem(site.url) as fs, pytest.raises(UnsupportedError):
        fs.list_contents()


def test_a_reader_never_mixes_two_versions_of_a_page(site, tmp_path):
    with open_filesystem(site.url) as fs, fs.open("big") as reader:
        reader.seek(2_000_000)
        reader.read(1)
        (tmp_path / "files/big").write_bytes(b"new")
        reader.seek(0)
        with pytest.raises(ConflictError):
            reader.read(1)


@pytest.mark.parametrize(("status", "error"), [(503, StorageError), (401, AccessDeniedError)])
def test_a_failing_server_is_not_a_missing_file_and_no_secret_shows(site, status, error):
    secret = "hunter2"
    with open_filesystem(site.url.replace("//", f"//me:{secret}@") + f"?sig={secret}") as fs:
        assert fs.read("empty") == b"" and site.seen[-1] == f"/files/empty?sig={secret}"
        site.habits["status"] = status
        for call in (fs.exists, fs.read, fs.list_contents):
            with pytest.raises(error) as caught:
                call("d")
            assert secret not in "".join(traceback.format_exception(caught.value)) + repr(fs)


def test_what_cannot_be_opened_gets_one_line(site, tmp_path):
    lacking = {"class": "no_such_driver.Store", "err": "Install it.\nReally."}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules["fsspec.registry"].known_implementations, "lacking", lacking)
        for url, options, reason in (
            ("nonsense://me:secret@host/a", {}, "no store is known for nonsense://"),
            ("lacking://bucket", {}, "not installed: no_such_driver"),
            (site.url, {"header": {}}, "did you mean 'headers'"),
            (f"simplecache::{site.url}", {}, "stale"),
        ):
            with pytest.raises(ConfigError, match=reason) as caught:
                open_filesystem(url, **options)
            assert "\n" not in str(caught.value) and "secret" not in str(caught.value)
    with pytest.raises(NotFoundError):
        open_filesystem(f"zip://::{tmp_path}/missing.zip")


def test_fsspecs_local_filesystem_is_as_confined_as_any_folder(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/up").symlink_to("..")
    folder = fsspec.filesystem("dir", path=str(tmp_path), target_protocol="file")
    for fs in (
        Filesystem(FsspecAdapter(folder, "root")),
        open_filesystem(f"local://{tmp_path}/root"),
    ):
        assert fs.supports("revisions")
        with pytest.raises(AccessDeniedError):
            fs.write("up/escaped", b"")


def test_importing_the_library_does_not_import_fsspec():
    code = "import sys, vfs_core; sys.exit('fsspec' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
