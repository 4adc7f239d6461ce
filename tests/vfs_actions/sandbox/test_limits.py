"""A command that passes a limit is stopped, and none of its changes land."""

import asyncio
import os
import threading

import pytest

from tests.vfs_actions.sandbox.methods import CONFINING, SYSTEM_PYTHON, Shell, sandbox_by

HOG = f"{SYSTEM_PYTHON} -S -c 'import time; x = b\"x\" * (15 << 20); time.sleep(30)'"
THREADS = (
    f"{SYSTEM_PYTHON} -S -c 'import _thread, time\n"
    "for _ in range(70): _thread.start_new_thread(time.sleep, (30,))\ntime.sleep(30)'"
)
FILL = "head -c 600000 /dev/zero"


@pytest.mark.parametrize("method", CONFINING)
@pytest.mark.parametrize(
    "limit, options, command",
    [
        ("timeout", {"timeout": 0.3}, "trap '' TERM; sleep 30"),
        ("memory", {"max_memory": 30 << 20}, f"{HOG} & {HOG} & wait"),
        ("processes", {"max_processes": 8}, "for n in $(seq 12); do sleep 30 & done; wait"),
        ("processes", {"max_processes": 4}, THREADS),
        ("disk", {"max_disk": 1 << 20}, f"{FILL} > a; {FILL} > $TMPDIR/b"),
        ("disk", {"max_disk": 1 << 20}, f"exec 3>a 4>b; rm a b; {FILL} >&3; {FILL} >&4; sleep 30"),
        ("disk", {"max_disk": 1 << 20}, f"{FILL} > a; ln a b"),
    ],
    ids=["timeout", "memory", "processes", "threads", "disk", "deleted-files", "hard-links"],
)
def test_a_limit_stops_the_command(method, limit, options, command, tmp_path):
    shell = Shell(tmp_path, sandbox_by(method, **options))
    result = shell(f"echo half > half.txt; echo begun; {command}")
    assert result.data["stopped"] == limit and result.data["output"].startswith("begun\n")
    assert result.data["exit_code"] == (124 if limit == "timeout" else 137)
    assert "Its changes were dropped" in result.text and not shell.fs.exists("half.txt")
    assert shell.output("ls", timeout=30) == ""


def test_ignored_files_cannot_fill_the_disk_a_command_at_a_time(tmp_path):
    shell = Shell(tmp_path, sandbox_by(max_disk=1 << 20))
    assert shell(f"{FILL} > ~/a").data["stopped"] is None
    assert shell(f"{FILL} > ~/b").data["stopped"] == "disk"
    assert shell.output("ls ~") == ""
    shell.fs.write("large", bytes(2 << 20))
    assert shell("true").error.code == "limit"


def test_a_call_cannot_ask_for_more_time_than_the_host_allows(tmp_path):
    shell = Shell(tmp_path, sandbox_by(timeout=0.05, max_timeout=0.1))
    assert "Stopped after 0.1 seconds" in shell("sleep 30", timeout=60).text


def test_long_output_keeps_its_start_and_its_end(tmp_path):
    result = Shell(tmp_path, sandbox_by(max_output=1000))("seq 100000; echo > done.txt")
    output = result.data["output"]
    assert output.startswith("1\n2\n") and output.endswith("\n100000\n") and len(output) < 1100
    assert "[587,895 bytes are left out.]" in output
    assert result.data["truncated"] and result.data["applied"]


def test_only_so_many_checkouts_are_kept_and_close_removes_them(tmp_path):
    (kept := tmp_path / "kept").mkdir()
    shell = Shell(tmp_path / "root", sandbox_by(directory=kept, max_checkouts=2))
    for _ in range(3):
        shell.context = type(shell.context)(shell.fs)
        shell.output("true")
    assert len(os.listdir(kept)) == 2
    shell.output("mkdir -p ~/$(printf 'd/%.0s' $(seq 1100))")
    shell.toolkit.close()
    assert os.listdir(kept) == []


@pytest.mark.parametrize("how", ["cancel", "cancel read-only", "close"])
def test_a_command_that_nobody_waits_for_is_stopped(how, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    allow = "read" if "read-only" in how else "write"
    ended = threading.Event()
    sandbox = sandbox_by(directory=kept, timeout=600)
    shell = Shell(tmp_path / "root", sandbox, allow=allow, on_event=lambda _: ended.set())

    async def main():
        arguments = {"command": "touch started; sleep 500"}
        task = asyncio.create_task(shell.toolkit.arun("run_command", arguments, shell.context))
        while not any(kept.glob("*/files/started")):
            await asyncio.sleep(0.01)
        shell.toolkit.close() if how == "close" else task.cancel()
        await asyncio.wait([task])
        assert await asyncio.to_thread(ended.wait, 60)

    asyncio.run(main())
    assert not shell.fs.exists("started") and (how != "close" or os.listdir(kept) == [])
