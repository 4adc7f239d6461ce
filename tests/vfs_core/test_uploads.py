"""Signed uploads and downloads, with real form posts to each server and to memory."""

import time
from concurrent.futures import ProcessPoolExecutor
from email.message import Message
from multiprocessing import get_context

import pytest
import urllib3

from vfs_core import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    Filesystem,
    IsDirectoryError,
    LimitError,
    MemoryAdapter,
    NotFoundError,
    UnsupportedError,
    View,
    copy_between_filesystems,
    mirror,
    mount,
    open_filesystem,
)
from vfs_core.operations import awaited

DATA = b"\r\n--\0\xff\r\n"


@pytest.fixture(params=["memory", "minio", "seaweedfs"])
def fs(request, open_store):
    return open_store(request.param)


def post(upload, data=DATA, **changes):
    """Post the form as a browser does, and return whether the server took it."""
    fields = upload.fields | changes | {"file": ("chosen.html", data, "text/html")}
    return urllib3.request("POST", upload.url, fields=fields, redirect=False).status == 204


def sign_elsewhere(fs, path, **options):
    """Sign as another process would have."""
    upload = fs.signed_upload(path, **options)
    awaited.forget(next(reversed(awaited.forms)))
    return upload


def paths_in(fs):
    return [entry.path for entry in fs.list_contents(recursive=True)]


def test_a_posted_file_arrives_when_it_is_finished(fs):
    path = "d/é ${filename} +%20#?.pdf"
    view = mount({"files": fs.scoped("acme").restricted(hide=[".env"])})
    upload = view.signed_upload(f"files/{path}", max_bytes=len(DATA))
    with pytest.raises(NotFoundError):
        view.finish_upload(f"files/{path}", upload.id)
    assert post(upload)
    entry = view.finish_upload(f"files/{path}", upload.id, metadata={"by": "Zoë"})
    found, data = fs.read_with_entry(f"acme/{path}")
    assert (entry.path, entry.version, data) == (f"files/{path}", found.version, DATA)
    assert (found.content_type, found.metadata) == ("application/pdf", {"by": "Zoë"})
    with pytest.raises(NotFoundError):
        view.finish_upload(f"files/{path}", upload.id)


@pytest.mark.parametrize("size", [1, 100_000])
def test_nothing_is_overwritten_unless_asked(fs, size):
    first, second = (fs.signed_upload("a", max_bytes=size) for _ in range(2))
    assert post(first, b"1" * size) and post(second, b"2" * size)
    fs.finish_upload("a", first.id)
    assert post(first, b"3" * size)
    for call in (
        lambda: fs.finish_upload("a", second.id),
        lambda: fs.finish_upload("a", first.id),
        lambda: fs.signed_upload("a", max_bytes=1),
    ):
        with pytest.raises(AlreadyExistsError):
            call()
    assert fs.read("a") == b"1" * size

    asked = fs.signed_upload("a", max_bytes=size, overwrite=True)
    assert post(asked, b"4")
    with fs.recording("upload") as tracked:
        tracked.finish_upload("a", asked.id)
    assert fs.read("a") == b"4"
    fs.undo(tracked.undo_id)
    assert fs.read("a") == b"1" * size


def test_a_form_takes_only_what_was_signed(fs):
    upload = fs.signed_upload("a.html", max_bytes=3, content_type="text/plain")
    assert not post(upload, b"1234") and not post(upload, b"1", **{"Content-Type": "text/html"})
    assert post(upload, b"123", **{"Content-Encoding": "gzip"}) or post(upload, b"123")
    for path, other in (("b", upload.id), ("a.html", upload.id.replace("-3-0-", "-3-1-"))):
        with pytest.raises(NotFoundError):
            fs.finish_upload(path, other)
    with pytest.raises(NotFoundError):
        fs.scoped("other").finish_upload("a.html", upload.id)
    fs.finish_upload("a.html", upload.id)
    assert (fs.stat("a.html").content_type, fs.stat("a.html").headers) == ("text/plain", {})


def test_the_limits_hold_on_a_server_that_ignores_them(open_store):
    fs = open_store("s3")
    upload = fs.signed_upload("a.txt", max_bytes=3)
    assert post(upload, b"1234")
    with pytest.raises(LimitError):
        fs.finish_upload("a.txt", upload.id)
    assert post(upload, b"1", **{"Content-Type": "text/html"})
    assert fs.finish_upload("a.txt", upload.id).content_type == "text/plain"


def test_an_upload_holds_its_room_until_it_is_finished(fs):
    view = fs.with_quota(max_bytes=100).scoped("acme").with_quota(max_files=3)
    upload = view.signed_upload("d/a", max_bytes=60)
    for call in (
        lambda: view.signed_upload("b", max_bytes=41),
        lambda: view.write("b", bytes(41)),
        lambda: view.write_many({"b": bytes(20), "c": bytes(21)}),
        lambda: view.draft().write("b", bytes(41)),
    ):
        with pytest.raises(LimitError):
            call()
    view.write("b", bytes(40))
    assert post(upload, bytes(50))
    view.finish_upload("d/a", upload.id)
    view.write("c", bytes(10))
    with pytest.raises(LimitError):
        view.append("c", b"1")
    view.delete("d/a")
    view.write("e", bytes(50))
    assert post(upload, bytes(50))
    with pytest.raises(LimitError):
        view.finish_upload("d/a", upload.id)


def sign_in_a_process(url, options, path):
    try:
        view = open_filesystem(url, **options).with_quota(max_bytes=100)
        return view.signed_upload(path, max_bytes=40)
    except LimitError:
        return None


def test_holds_are_shared_by_processes_and_outlive_them(new_store):
    url, options = new_store("minio")
    with ProcessPoolExecutor(3, get_context("fork")) as pool:
        signed = pool.map(sign_in_a_process, [url] * 6, [options] * 6, "abcdef")
        uploads = {path: each for path, each in zip("abcdef", signed, strict=True) if each}
    view = open_filesystem(url, **options).with_quota(max_bytes=100)
    with pytest.raises(LimitError):
        view.write("g", bytes(21))
    for path, upload in uploads.items():
        assert post(upload, bytes(40))
        view.finish_upload(path, upload.id)
    assert view.usage().bytes == 80


def test_an_upload_that_nobody_finishes_arrives_when_it_is_looked_for(fs):
    view = fs.scoped("acme").with_quota(max_bytes=100)
    first, late = (view.signed_upload("d/$a%.txt", max_bytes=50) for _ in range(2))
    assert paths_in(view) == [] and post(first, b"1")
    assert paths_in(fs.read_only()) == ["acme", "acme/d", "acme/d/$a%.txt"]
    assert post(first, b"1") and post(late, b"2") and view.read("d/$a%.txt") == b"1"
    assert view.finish_upload("d/$a%.txt", first.id, metadata={"a": "b"}).metadata == {"a": "b"}
    with pytest.raises(AlreadyExistsError):
        view.finish_upload("d/$a%.txt", late.id)
    assert post(view.signed_upload("d/$a%.txt", max_bytes=1, overwrite=True), b"3")
    assert view.read("d/$a%.txt") == b"3"


@pytest.mark.parametrize(
    "look",
    [
        lambda fs, other: mirror(fs, other),
        lambda fs, other: copy_between_filesystems(fs, "a", other, "a"),
        lambda fs, other: other.write("a", fs.get_visibility("a") and b"1"),
        lambda fs, other: other.write("a", fs.set_visibility("a", "private") or b"1"),
    ],
)
def test_transfers_and_visibility_look_for_an_upload_too(open_store, look):
    fs, other = open_store("memory"), open_store("memory")
    assert post(fs.signed_upload("a", max_bytes=1), b"1")
    look(fs, other)
    assert other.read("a") == b"1"


@pytest.mark.parametrize("kind", ["memory", "minio"])
def test_a_sweep_lands_what_was_posted_and_nothing_twice(open_store, kind, monkeypatch):
    fs, now = open_store(kind), time.time
    view = fs.scoped("acme").with_quota(max_bytes=100)
    unused, forgotten, deleted, taken = (
        sign_elsewhere(view, path, max_bytes=25, expires_in=60) for path in ("a", "$/b", "c", "d")
    )
    assert post(forgotten) and post(taken) and post(deleted)
    view.finish_upload("c", deleted.id)
    view.delete("c")
    view.write("d", "mine")
    assert post(deleted)
    monkeypatch.setattr(time, "time", lambda: now() + 4000)
    assert kind == "minio" or not post(unused)
    view.restricted(protect=["b"]).prune()
    view.prune()
    assert view.read_many(["$/b", "d"]) == {"$/b": DATA, "d": b"mine"} and not view.exists("c")
    view.write("e", bytes(96 - len(DATA)))
    assert not [e for e in awaited.waiting_in(fs._stack.files, "").values() if e.kind == "file"]


def test_an_unfinished_upload_never_replaces_a_later_write():
    fs = open_filesystem("memory://")
    assert post(fs.signed_upload("a", max_bytes=10, overwrite=True))
    time.sleep(0.02)
    fs.write("a", "later")
    assert fs.read("a") == b"later"


def test_views_bind_both_steps(tmp_path):
    fs = open_filesystem("memory://")
    fs.write("d/a", "1")
    fs.create_link("link", ".env")
    guarded = fs.restricted(hide=[".env"], protect=["locked"])
    for view, path in (
        (guarded, ".env"),
        (guarded, "link"),
        (guarded, "locked"),
        (fs.read_only(), "a"),
    ):
        upload = sign_elsewhere(fs, path, max_bytes=10)
        assert post(upload)
        with pytest.raises(AccessDeniedError):
            view.signed_upload(path, max_bytes=10, overwrite=True)
        with pytest.raises(AccessDeniedError):
            view.finish_upload(path, upload.id)
    assert paths_in(fs) == ["d", "d/a", "link"]
    for error, call in (
        (UnsupportedError, lambda: fs.draft().signed_upload("a", max_bytes=1)),
        (UnsupportedError, lambda: open_filesystem(tmp_path).signed_upload("a", max_bytes=1)),
        (IsDirectoryError, lambda: fs.signed_upload("d", max_bytes=1)),
        (ConfigError, lambda: fs.signed_upload("a", max_bytes=-1)),
        (ConfigError, lambda: fs.signed_upload("a", max_bytes=1, content_type="a\r\nb: c")),
        (ConfigError, lambda: fs.finish_upload("a", "../d/a")),
    ):
        with pytest.raises(error):
            call()


def test_a_view_of_ones_own_sees_the_upload_as_a_write():
    class Shouting(View):
        def write(self, path, content, options):
            return super().write(path, b"".join(content).upper(), options)

    fs = Filesystem(Shouting(MemoryAdapter()), history=False)
    upload = fs.signed_upload("a", max_bytes=5)
    assert post(upload, b"quiet")
    fs.finish_upload("a", upload.id)
    assert fs.read("a") == b"QUIET"


def test_a_download_gets_any_filename(fs):
    fs.write("a b", DATA, headers={"Cache-Control": "no-store"})
    for name in ("report.pdf", 'é 李 "a"; b=c%20\\.txt', "a\r\nSet-Cookie: b"):
        reply = urllib3.request("GET", fs.scoped("").read_only().signed_url("a b", filename=name))
        parsed = Message()
        parsed["Content-Disposition"] = reply.headers["Content-Disposition"]
        kind, *names = parsed.get_params(header="Content-Disposition")
        assert (kind[0], names[-1][1][2].encode("latin-1").decode()) == ("attachment", name)
        assert (reply.data, reply.headers["Cache-Control"]) == (DATA, "no-store")
        assert "Set-Cookie" not in reply.headers
    assert urllib3.request("GET", fs.signed_url("missing")).status == 404


def test_only_the_first_signature_makes_requests(open_proxied):
    fs, proxy = open_proxied("minio")
    fs.signed_upload("a", max_bytes=1, overwrite=True)
    with proxy.counting() as requests:
        for number in range(5):
            fs.signed_url(f"d/{number}", filename="a")
            fs.signed_upload(f"d/{number}", max_bytes=1, overwrite=True)
    assert requests == []
