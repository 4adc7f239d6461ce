"""Races and crashes: every edit lands, and a request acts exactly once."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from tests.stores.proxy import Proxy, refuse
from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

APPEND = ("write_file", {"path": "log.txt", "content": "sent\n", "append": True})
STORAGE_CALLS = {os.write, os.rename, os.replace, os.link, os.unlink, os.mkdir, os.rmdir, os.fsync}


def send(fs, call, request_id="r1", **context):
    return Toolkit(allow="all").run(*call, ActionContext(fs, **context), request_id=request_id)


def edit_line(number):
    edits = [{"old_text": f"line {number}\n", "new_text": f"edited {number}\n"}]
    return "edit_file", {"path": "shared.txt", "edits": edits}


def edit_lines(url, options, numbers):
    toolkit, context = Toolkit(allow="write"), ActionContext(open_filesystem(url, **options))
    results = [toolkit.run(*edit_line(number), context) for number in numbers]
    return [result.text for result in results if not result.ok]


def test_two_processes_editing_one_file_lose_nothing(shared_store):
    url, options = shared_store
    fs = open_filesystem(url, **options)
    fs.write("shared.txt", "".join(f"line {n}\n" for n in range(200)))
    processes = multiprocessing.get_context("spawn" if sys.platform == "win32" else "fork")
    with ProcessPoolExecutor(2, processes) as pool:
        editors = [pool.submit(edit_lines, url, options, range(first, 200, 2)) for first in (0, 1)]
        assert [editor.result() for editor in editors] == [[], []]
    assert fs.read_text("shared.txt") == "".join(f"edited {n}\n" for n in range(200))


@pytest.mark.parametrize("kind", ["local", "memory", "minio"])
def test_parallel_edits_of_one_run_all_land_and_are_all_undone(open_store, toolkit, kind):
    fs = open_store(kind)
    original = "".join(f"line {n}\n" for n in range(12))
    fs.write("shared.txt", original)
    context = ActionContext(fs)
    with ThreadPoolExecutor(4) as pool:
        assert all(r.ok for r in pool.map(lambda n: toolkit.run(*edit_line(n), context), range(12)))
    assert fs.read_text("shared.txt") == original.replace("line", "edited")
    for left in range(11, 5, -1):
        assert toolkit.run("undo", {}, context).ok
        assert fs.read_text("shared.txt").count("edited") == left
    assert toolkit.undo_all(context).ok
    assert fs.read_text("shared.txt") == original


def test_a_repeat_gets_the_first_result(fs):
    first = send(fs, APPEND)
    again = send(
        fs, ("write_file", APPEND[1] | {"path": "./log.txt", "append": "true", "overwrite": False})
    )
    assert (again.text, again.data, again.undo_id) == (first.text, first.data, first.undo_id)
    assert (first.replayed, again.replayed) == (False, True)
    assert send(fs, ("delete_file", {"path": "log.txt"})).error.code == "conflict"
    assert fs.read("log.txt") == b"sent\n"
    fs.undo(first.undo_id)
    after_undo = send(fs, APPEND)
    assert (after_undo.data["undone"], "undone" in after_undo.text) == (True, True)
    assert contents(fs) == {}


def test_ids_are_scoped_by_tenant_actor_and_run(fs):
    for scope in (
        {},
        {"tenant": "x"},
        {"actor": "x"},
        {"run_id": "x"},
        {"actor": "x", "run_id": "x"},
    ):
        assert not send(fs, APPEND, **scope).replayed
    assert fs.read("log.txt") == b"sent\n" * 5


def test_reads_dry_runs_refusals_and_failures_use_up_no_id(fs, toolkit, context):
    assert toolkit.run("list_contents", {}, context, request_id="r1").ok
    assert toolkit.run(*APPEND, context, request_id="r1", dry_run=True).ok
    assert not toolkit.run("delete_file", {"path": "gone"}, context, request_id="r1").ok
    assert (
        not Toolkit(allow="write", approve=lambda p: False)
        .run(*APPEND, context, request_id="r1")
        .ok
    )
    result = toolkit.run(*APPEND, context, request_id="r1")
    assert (result.ok, result.replayed, fs.read("log.txt")) == (True, False, b"sent\n")


@pytest.mark.parametrize("kind", ["local", "memory", "minio"])
@pytest.mark.parametrize("approve", [None, lambda preview: True], ids=["direct", "approved"])
def test_a_request_sent_several_times_at_once_acts_once(open_store, kind, approve):
    fs, toolkit, start = (
        open_store(kind),
        Toolkit(allow="write", approve=approve),
        threading.Barrier(4),
    )

    def race(request_id):
        start.wait()
        return toolkit.run(*APPEND, ActionContext(fs, run_id="run"), request_id=request_id)

    with ThreadPoolExecutor(4) as pool:
        for request_id in "abc":
            results = list(pool.map(race, request_id * 4))
            assert [result.text for result in results if not result.ok] == []
            assert sorted(result.replayed for result in results) == [False, True, True, True]
            assert len({result.undo_id for result in results}) == 1
    assert fs.read("log.txt") == b"sent\n" * 3


def send_until_killed(url, options, call, fatal_step):
    fs, steps = open_filesystem(url, **options), itertools.count()

    def watch(frame, event, function):
        is_step = event == "c_call" and (
            function in STORAGE_CALLS or function.__name__ == "sendall"
        )
        if is_step and next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    fs.exists("log.txt")  # connects, which is slow under a profiler
    threading.setprofile(watch)
    sys.setprofile(watch)
    send(fs, call, run_id="run")
    os.kill(os.getpid(), signal.SIGTERM)


def crashes(new_store, kind, set_up):
    """A store for each storage step of a call, with the call killed just before that step."""
    send(open_filesystem("memory://"), APPEND)  # so that no child has to import anything
    # A fresh interpreter for each of a hundred crashes would take minutes.
    forked = multiprocessing.get_context("fork").Process
    for fatal_step in itertools.count():
        url, options = new_store(kind)
        fs = open_filesystem(url, **options)
        call = set_up(fs)
        process = forked(target=send_until_killed, args=(url, options, call, fatal_step))
        process.start()
        process.join()
        yield fs, call
        if process.exitcode != -signal.SIGKILL:
            assert (process.exitcode, fatal_step > 1) == (-signal.SIGTERM, True)
            return


@pytest.mark.parametrize(
    ("kind", "call", "expected"),
    [
        ("local", APPEND, {"log.txt": b"old\nsent\n", "d/a": b"a", "d/b": b"b"}),
        ("minio", APPEND, {"log.txt": b"old\nsent\n", "d/a": b"a", "d/b": b"b"}),
        (
            "local",
            ("move_file", {"source": "d", "destination": "e"}),
            {"log.txt": b"old\n", "e/a": b"a", "e/b": b"b"},
        ),
    ],
)
@pytest.mark.slow
def test_a_request_killed_at_any_step_acts_once_when_resent(
    new_store, toolkit, kind, call, expected
):
    files = {"log.txt": b"old\n", "d/a": b"a", "d/b": b"b"}
    for fs, _ in crashes(new_store, kind, lambda fs: fs.write_many(files) and call):
        result = send(fs, call, run_id="run")
        assert result.ok, result.text
        assert contents(fs) == expected
        assert toolkit.undo_all(ActionContext(fs, run_id="run")).ok
        assert contents(fs) == files


@pytest.mark.parametrize("final", [False, True])
@pytest.mark.slow
def test_a_chunk_killed_at_any_step_is_added_once_when_resent(new_store, final):
    def begin(fs):
        upload_id = send(fs, ("write_stream", {"path": "a", "chunk": "1"}), None).data["upload_id"]
        return "write_stream", {"path": "a", "chunk": "2", "upload_id": upload_id, "final": final}

    for fs, (name, arguments) in crashes(new_store, "local", begin):
        assert send(fs, (name, arguments), run_id="run").ok
        assert final or send(fs, (name, arguments | {"chunk": "", "final": True}), None).ok
        assert contents(fs) == {"a": b"12"}


def test_an_edit_on_s3_takes_at_most_eight_requests(minio, toolkit):
    with Proxy(minio.endpoint) as proxy:
        fs = open_filesystem(minio.new_url(), **minio.options | {"endpoint_url": proxy.endpoint})
        fs.write("shared.txt", "line 0\nline 1\n")
        context = ActionContext(fs)
        assert toolkit.run(*edit_line(0), context).ok
        assert toolkit.run("read_file", {"path": "shared.txt"}, context).ok
        with proxy.counting() as requests:
            assert toolkit.run(*edit_line(1), context, request_id="r1").ok
        assert len(requests) <= 8, requests

        proxy.inject(refuse(403, "ExpiredToken"), times=None)
        failed = toolkit.run(*APPEND, context)
        assert failed.error.code in ("storage", "access_denied")
        assert "127.0.0.1" not in failed.text
