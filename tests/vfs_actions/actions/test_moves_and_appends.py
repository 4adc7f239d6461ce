"""A move is a rename and an append adds only its own bytes, with approval too."""

import gzip
import os
import random
import stat

import pytest

from tests.stores.buckets import WatchedBucket
from tests.stores.folding import FoldingAdapter
from tests.stores.proxy import Proxy
from tests.stores.trees import contents
from vfs_actions import ActionContext, Input, Toolkit, action
from vfs_actions.actions import edit, rewriting
from vfs_core import Filesystem, MemoryAdapter, open_filesystem
from vfs_core.adapters.s3.server_copy import SMALL_COPY

GIB = 1 << 30


@pytest.fixture(params=["at once", "approved"])
def toolkit(request):
    approve = (lambda preview: True) if request.param == "approved" else None
    return Toolkit(allow="all", approve=approve, max_undo_bytes=2_500_000)


def caller(toolkit, fs):
    context = ActionContext(fs)

    def call(name, /, **arguments):
        result = toolkit.run(name, arguments, context)
        assert result.ok, result.text
        return result

    return call


class Unreadable(MemoryAdapter):
    """Fails the test if a file in `big/` is opened."""

    def open(self, path):
        assert not path.startswith("big/")
        return super().open(path)

    def read(self, path, *arguments):
        assert not path.startswith("big/")
        return super().read(path, *arguments)


def test_a_moved_folder_keeps_an_open_log_a_huge_file_and_a_fifo(tmp_path, toolkit):
    (logs := tmp_path / "logs").mkdir()
    os.mkfifo(logs / "pipe")
    (logs / "huge").touch()
    os.truncate(logs / "huge", 2 * GIB)
    fs, inode = open_filesystem(tmp_path, durable=False), (logs / "huge").stat().st_ino
    call = caller(toolkit, fs)
    with open(logs / "app.log", "ab", buffering=0) as logger:
        logger.write(b"before\n")
        call("move_file", source="logs", destination="archive/logs")
        logger.write(b"after\n")
    assert fs.read("archive/logs/app.log") == b"before\nafter\n"
    assert stat.S_ISFIFO((tmp_path / "archive/logs/pipe").stat().st_mode)
    call("move_file", source="archive/logs/huge", destination="huge")
    call("undo")
    assert (tmp_path / "archive/logs/huge").stat().st_ino == inode
    assert fs.usage().history_bytes < 10_000


def test_a_large_folder_previews_as_one_move_and_no_file_is_read():
    fs = Filesystem(Unreadable())
    fs.write_many({f"big/{n % 7}/{n}.txt": "line\n" * 20 for n in range(300)})
    toolkit, context = Toolkit(allow="write"), ActionContext(fs)
    move = ("move_file", {"source": "big", "destination": "archive/big"}, context)
    preview = toolkit.prepare(*move)
    assert preview.text.splitlines()[1:] == [
        "  moved big to archive/big",
        "",
        "--- a/big",
        "+++ b/archive/big",
        "[moved]",
    ]
    assert {change.kind for change in preview.changes} == {"moved", "added"}
    assert toolkit.land(*move, if_preview=preview.digest).ok
    assert len(contents(fs)) == 300 and not fs.exists("big")


@pytest.mark.parametrize("meanwhile", [{"d/a": "2"}, {"d/new": "1"}, {"e/a": "1"}])
def test_the_digest_of_a_move_covers_what_is_moved(fs, context, meanwhile):
    fs.write("d/a", "1")
    toolkit, move = Toolkit(allow="write"), ("move_file", {"source": "d", "destination": "e"})
    digest = toolkit.prepare(*move, context).digest
    fs.write_many(meanwhile)
    assert toolkit.land(*move, context, if_preview=digest).error.code == "conflict"
    assert contents(fs) == {"d/a": b"1"} | {p: text.encode() for p, text in meanwhile.items()}


def test_a_preview_shows_what_else_happens_to_moved_files(fs, context):
    @action(mutates=True)
    def tidy(params: Input, context: ActionContext) -> str:
        """Move, and change some of what was moved."""
        context.fs.move("d", "e")
        context.fs.write("e/edited", "same\nnew\n")
        context.fs.delete("e/dropped")
        context.fs.move("top", "replaced", overwrite=True)
        return "Done."

    files = {"d/edited": "same\nold\n", "d/dropped": "lost\n", "d/kept": "unseen\n"}
    fs.write_many(files | {"top": "winner\n", "replaced": "loser\n"})
    diff = Toolkit().prepare(tidy, {}, context).diff
    assert "--- a/d/edited\n+++ b/e/edited\n[moved]\n@@ -1,2 +1,2 @@\n same\n-old\n+new\n" in diff
    assert "\n-lost\n" in diff and "\n-loser\n+winner\n" in diff and "unseen" not in diff


def test_a_preview_shows_that_a_moved_folder_becomes_public(open_store):
    @action(mutates=True)
    def publish(params: Input, context: ActionContext) -> str:
        """Move, and open up."""
        context.fs.move("d", "e")
        context.fs.set_visibility("e/sub", "public")
        return "Done."

    fs = open_store("local")
    fs.write("d/sub/a", "")
    fs.set_visibility("d/sub", "private")
    assert "Mode of 'e/sub': 700 -> 755" in Toolkit().prepare(publish, {}, ActionContext(fs)).diff


@pytest.mark.parametrize(("old", "new"), [("ui/button.tsx", "ui/Button.tsx"), ("ui", "UI")])
def test_only_the_case_of_a_name_changes(toolkit, old, new):
    fs = Filesystem(FoldingAdapter())
    fs.write("ui/button.tsx", "x")
    call = caller(toolkit, fs)
    call("read_file", path="ui/button.tsx")
    call("move_file", source=old, destination=new)
    assert contents(fs) == {"ui/button.tsx".replace(old, new): b"x"}
    call("undo")
    assert contents(fs) == {"ui/button.tsx": b"x"}


@pytest.fixture
def watched(minio):
    with Proxy(minio.options["endpoint_url"]) as proxy:
        yield WatchedBucket(minio, proxy)


def test_on_s3_the_server_moves_and_every_change_keeps_the_headers(watched, toolkit):
    headers = {"CacheControl": "max-age=60", "ContentType": "text/x-a", "Metadata": {"by": "me"}}
    headers |= {"ContentEncoding": "identity", "StorageClass": "REDUCED_REDUNDANCY"}
    # The adapter sends a small file itself, since that takes fewer requests.
    watched.put("a", text := b"one\n" + b"-" * SMALL_COPY, **headers)
    call = caller(toolkit, watched.fs)

    def headers_of(path):
        found = watched.head(path)
        found["Metadata"].pop("vfs-write", None)  # The adapter's mark for a retried write.
        return {name: found.get(name) for name in headers}

    put = headers_of("a")
    assert all(put.values())
    call("move_file", source="a", destination="b")
    asked = {(r.operation, r.key) for r in watched.proxy.requests if ".vfs" not in r.key}
    assert {("CopyObject", "root/b"), ("UploadPartCopy", "root/b")} & asked
    assert not {"GetObject", "PutObject"} & {operation for operation, _ in asked}
    call("edit_file", path="b", edits=[{"old_text": "one", "new_text": "1"}])
    call("write_file", path="b", content="2\n", append=True)
    call("copy_file", source="b", destination="c")
    assert headers_of("b") == headers_of("c") == put
    for _ in range(4):
        call("undo")
    assert contents(watched.fs) == {"a": text} and headers_of("a") == put


def test_text_that_replaces_a_gzipped_object_is_not_served_as_gzip(watched, toolkit):
    watched.put("a.js", gzip.compress(b"old"), ContentEncoding="gzip", CacheControl="no-cache")
    call = caller(toolkit, watched.fs)
    call("write_file", path="a.js", content="new", overwrite=True)
    head = watched.head("a.js")
    assert (head.get("ContentEncoding") or None, head["CacheControl"]) == (None, "no-cache")
    call("undo")
    assert watched.head("a.js")["ContentEncoding"] == "gzip"


def test_on_s3_no_action_puts_a_file_below_a_file_or_over_a_directory(watched, toolkit):
    watched.other.write_many(before := {"a": b"1", "reports/2026.pdf": b"2"})
    for name, arguments, code in (
        ("write_file", {"path": "a/b", "content": ""}, "not_directory"),
        ("write_file", {"path": "a/b/c", "content": "1", "append": True}, "not_directory"),
        ("write_stream", {"path": "a/b", "chunk": "1", "final": True}, "not_directory"),
        ("write_file", {"path": "reports", "content": ""}, "is_directory"),
        ("copy_file", {"source": "reports", "destination": "a/b"}, "not_directory"),
    ):
        assert toolkit.run(name, arguments, ActionContext(watched.fs)).error.code == code
    assert contents(watched.other) == before


def test_an_append_leaves_a_loggers_file_in_place(tmp_path, toolkit):
    fs = open_filesystem(tmp_path, durable=False)
    with open(tmp_path / "app.log", "ab", buffering=0) as logger:
        for _ in range(2):
            caller(toolkit, fs)("write_file", path="app.log", content="agent\n", append=True)
            logger.write(b"logger\n")
    assert fs.read("app.log") == b"agent\nlogger\n" * 2


def test_a_file_too_large_to_edit_or_save_takes_an_append(tmp_path, toolkit, monkeypatch):
    monkeypatch.setattr(rewriting, "MAX_EDITED_BYTES", 100)
    fs = open_filesystem(tmp_path, durable=False)
    fs.write("log", old := "é\r\n".encode("utf-16") + "a\r\n".encode("utf-16le") * 500_000)
    call = caller(toolkit, fs)
    call("read_file", path="log")
    result = call("write_file", path="log", content="thé\n", append=True)
    assert fs.read("log") == old + "thé\r\n".encode("utf-16le")
    assert result.data["version"] == fs.stat("log").version
    assert result.preview is None or result.preview.diff.endswith("bytes]\n@@ -0,0 +1 @@\n+thé\n")
    assert fs.usage().history_bytes < 2000
    fs.undo(result.undo_id)
    assert fs.read("log") == old


def test_an_append_looks_past_a_plain_start_for_the_encoding(open_store, monkeypatch):
    monkeypatch.setattr(edit, "_SAMPLE_BYTES", 64)
    fs, text = open_store("memory"), "plain\n" * 50 + "le café est prêt à côté\n" * 9
    fs.write("a", text.encode("cp1252"))
    caller(Toolkit(allow="write"), fs)("write_file", path="a", content="thé\n", append=True)
    assert fs.read_text("a", "cp1252") == text + "thé\n"


def test_history_grows_by_about_the_size_of_each_change(open_store):
    fs, noise = open_store("memory"), random.Random(0)
    lines = [f"{n} {noise.randbytes(38).hex()}\n" for n in range(10_500)]
    fs.write_many({"table": "".join(lines), "log": "".join(lines[:3000])})
    call = caller(Toolkit(allow="write"), fs)
    for line in lines[:40]:
        call("write_file", path="log", content=line, append=True)
    assert fs.usage().history_bytes < 40 * 1500
    sizes = []
    for line in lines[500::2000]:
        call("edit_file", path="table", edits=[{"old_text": line, "new_text": "edited\n"}])
        sizes.append(fs.usage().history_bytes)
    # The first edit saves the file. The others save the pieces that differ from it.
    assert sizes[-1] - sizes[0] < sizes[0] / 3
