"""The service on two worker processes and MinIO, route by route, and the backup recipe."""

import json
import os
import runpy
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import pytest
import urllib3

from vfs_core import open_filesystem

EXAMPLES = Path(__file__).parents[1] / "docs/examples"
TENANTS = [f"t{number}" for number in range(12)]
QUOTA = 12 * 2**20


@pytest.fixture(scope="module")
def workers(minio):
    """Each has its own port, so that a test knows that its requests go to both."""
    environment = os.environ | {
        "AWS_ENDPOINT_URL": minio.endpoint,
        "FILES_URL": minio.new_url() + "/{tenant}",
        "TOKENS": json.dumps({f"key-{each}": each for each in TENANTS}),
        "QUOTA": f"{QUOTA} B",
    }
    with ExitStack() as running:
        urls = []
        for _ in range(2):
            listener = running.enter_context(socket.create_server(("127.0.0.1", 0)))
            command = [sys.executable, "-m", "uvicorn", "tenant_service:app", "--log-level=warning"]
            command += [f"--app-dir={EXAMPLES}", f"--fd={listener.fileno()}"]
            process = subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()])
            running.enter_context(process)
            running.callback(process.kill)
            urls.append(f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield urls, iter(TENANTS)


def client_of(workers):
    """A new tenant, whose requests go to each worker in turn."""
    urls, token = cycle(workers[0]), f"key-{next(workers[1])}"

    def send(method, path, body=None, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        named = {"Authorization": f"Bearer {token}"} | named
        return urllib3.request(method, next(urls) + path, body=body, headers=named, timeout=60)

    return send


@pytest.fixture
def send(workers):
    return client_of(workers)


def post(form, data):
    return urllib3.request(
        "POST", form["url"], fields=form["fields"] | {"file": ("a", data)}
    ).status


def test_a_streamed_upload_and_its_download(send):
    chunks = [os.urandom(2**20) for _ in range(9)]
    assert send("PUT", "/files/d/%C3%A9%20a", iter(chunks), Content_Type="video/mp4").status == 201
    reply = send("GET", "/files/d/%C3%A9%20a")
    assert (reply.data, reply.headers["Content-Type"]) == (b"".join(chunks), "video/mp4")
    assert send("HEAD", "/files/d/%C3%A9%20a").headers["Content-Length"] == str(9 * 2**20)
    assert send("PUT", "/files/more", iter(chunks[:4])).status == 413
    assert (send("GET", "/files/").json(), send("GET", "/files/d").json()) == (["d/"], ["d/é a"])
    assert send("DELETE", "/files/d/%C3%A9%20a").status == 204
    assert send("GET", "/files/d/%C3%A9%20a").status == 404


def test_ranges(send):
    etag = send("PUT", "/files/a", b"0123456789").headers["ETag"]
    for asked, status, given, data in (
        ("2-4", 206, "bytes 2-4/10", b"234"),
        ("7-", 206, "bytes 7-9/10", b"789"),
        ("-2", 206, "bytes 8-9/10", b"89"),
        ("8-99", 206, "bytes 8-9/10", b"89"),
        ("10-", 416, "bytes */10", b""),
        ("0-1,4-5", 200, None, b"0123456789"),
    ):
        reply = send("GET", "/files/a", Range=f"bytes={asked}", If_Range=etag)
        assert (reply.status, reply.headers.get("Content-Range"), reply.data) == (
            status,
            given,
            data,
        )
    assert send("GET", "/files/a", Range="bytes=2-4", If_Range='"old"').status == 200


def test_etags(send):
    etag = send("PUT", "/files/a", b"1", If_None_Match="*").headers["ETag"]
    assert send("GET", "/files/a", If_None_Match=etag).status == 304
    assert send("PUT", "/files/a", b"2", If_None_Match="*").status == 412
    with ThreadPoolExecutor(4) as pool:
        bodies = [b"w", b"x", b"y", b"z"]
        statuses = list(
            pool.map(lambda b: send("PUT", "/files/a", b, If_Match=etag).status, bodies)
        )
    assert sorted(statuses) == [201, 412, 412, 412]
    assert send("GET", "/files/a", If_None_Match=etag).data == bodies[statuses.index(201)]


def test_a_direct_upload_and_a_signed_link(send):
    form = send("POST", f"/uploads/cv.pdf?size={QUOTA - 10}").json()
    assert send("PUT", "/files/b", bytes(11)).status == 413
    assert send("POST", "/uploads/b?size=11").status == 413
    assert send("PUT", f"/uploads/cv.pdf?id={form['id']}").status == 404
    assert post(form, b"%PDF") == 204
    assert send("PUT", f"/uploads/cv.pdf?id={form['id']}").status == 201
    assert send("PUT", "/files/b", bytes(11)).status == 201
    assert send("POST", "/uploads/cv.pdf?size=1").status == 409
    reply = urllib3.request("GET", send("GET", "/links/cv.pdf").json()["url"])
    assert reply.data == b"%PDF" and 'filename="cv.pdf"' in reply.headers["Content-Disposition"]
    assert len(send("GET", "/versions/cv.pdf").json()) == 1


def test_one_files_versions_and_restore(send):
    first = send("PUT", "/files/a", b"one", Content_Type="text/x-one").json()["revision"]
    send("PUT", "/files/other", b"old")
    second = send("PUT", "/files/a", b"two").json()["revision"]
    send("PUT", "/files/other", b"new")
    assert [each["revision"] for each in send("GET", "/versions/a").json()] == [second, first]
    assert send("GET", f"/files/a?revision={first}", Range="bytes=1-").data == b"ne"
    send("DELETE", "/files/a")
    assert send("POST", f"/versions/a?revision={first}").status == 200
    reply = send("GET", "/files/a")
    assert (reply.data, reply.headers["Content-Type"]) == (b"one", "text/x-one")
    assert send("GET", "/files/other").data == b"new"


def test_an_agents_edit_and_its_undo(send):
    send("PUT", "/files/plan.txt", b"ship on Friday")
    call = {"path": "plan.txt", "edits": [{"old_text": "Friday", "new_text": "Monday"}]}
    result = send("POST", "/tools/edit_file", json.dumps(call)).json()
    assert send("GET", "/files/plan.txt").data == b"ship on Monday"
    assert send("POST", f"/undo/{result['undo_id']}").status == 200
    assert send("GET", "/files/plan.txt").data == b"ship on Friday"


def test_tenants_are_apart_and_bad_requests_get_their_status(workers, send):
    revision = send("PUT", "/files/a", b"ours").json()["revision"]
    form = send("POST", "/uploads/b?size=1").json()
    post(form, b"1")
    other = client_of(workers)
    for status, method, path in (
        (404, "GET", "/files/a"),
        (404, "GET", f"/files/a?revision={revision}"),
        (404, "PUT", f"/uploads/b?id={form['id']}"),
        (400, "GET", "/files/%2E%2E%2Ft0/a"),
        (400, "GET", "/files/.vfs/format"),
        (400, "POST", "/uploads/a?size=-1"),
        (400, "PUT", "/uploads/a"),
        (400, "POST", "/versions/a"),
        (403, "PUT", "/files/billing/a"),
        (403, "GET", "/links/billing/a"),
        (403, "POST", "/uploads/billing/a?size=1"),
    ):
        assert other(method, path).status == status, path
    assert send("GET", "/files/a", Authorization="Bearer wrong").status == 401


def described(folder):
    """Read without the library: every path's type, mode, time, content and extended attributes."""
    found = {}
    for path in folder.rglob("*"):
        if ".vfs" not in path.parts:
            status = path.lstat()
            held = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            names = os.listxattr(path, follow_symlinks=False)
            found[str(path.relative_to(folder))] = status.st_mode, status.st_mtime_ns, held, names
    return found


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_the_backup_restores_everything_into_an_empty_folder(
    kind, new_store, tmp_path, monkeypatch
):
    recipe = runpy.run_path(str(EXAMPLES / "backup.py"))
    url, options = new_store(kind)
    monkeypatch.setenv("AWS_ENDPOINT_URL", options.get("endpoint_url", "http://127.0.0.1:9"))
    old = tmp_path / "old"
    fs = open_filesystem(old, create=True)
    fs.write("notes.txt", "first", metadata={"by": "me"})
    fs.tag("v1", fs.commit("By hand"))
    files = ["bin/run", "secret/key", "locked/a", "node_modules/a", "app/.git/HEAD", "touched"]
    files += [".hg/store", "app/submodule/.git"]
    fs.write_many({path: uuid.uuid4().hex for path in files})
    (old / "empty/inside").mkdir(parents=True)
    for name, target in (("link", "bin/run"), ("broken", "missing"), ("out", str(tmp_path))):
        (old / name).symlink_to(target)
    for name, mode in (
        ("bin/run", 0o755),
        ("secret", 0o700),
        ("secret/key", 0o400),
        ("locked", 0o555),
        (".hg", 0o700),
        ("", 0o700),
    ):
        (old / name).chmod(mode)
    monday, then = recipe["save"](old, url), described(old)
    with fs.recording("edit") as tracked:
        tracked.append("notes.txt", ", second")
    fs.write("app/.git/HEAD", "moved on")
    os.utime(old / "touched", ns=(1, 1_234_567_890_123_456_789))
    recipe["save"](old, url)
    now, revisions = described(old), fs.list_revisions()
    old.rename(tmp_path / "lost")

    recipe["restore"](url, tmp_path / "monday", monday.id)
    assert described(tmp_path / "monday") == then
    recipe["restore"](url, tmp_path / "new")
    assert described(tmp_path / "new") == now
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o700
    restored = open_filesystem(tmp_path / "new")
    assert (restored.list_revisions(), restored.diff()) == (revisions, [])
    assert restored.read_revision("notes.txt", "v1") == b"first"
    restored.undo(tracked.undo_id)
    assert restored.read("notes.txt") == b"first"
    restored.verify()
    with pytest.raises(SystemExit):
        recipe["restore"](url, tmp_path / "new")
