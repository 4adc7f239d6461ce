"""`vfs` as a process: in pipes, on a terminal, interrupted, and without its extras."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from vfs_core import open_filesystem

VFS = [sys.executable, "-m", "vfs_actions.cli"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def in_a_plain_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    for name in ("NO_COLOR", "FORCE_COLOR", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)


def after(setup):
    """The command, in an interpreter that runs `setup` first."""
    return [sys.executable, "-c", f"import sys\n{setup}\nfrom vfs_actions.cli import main; main()"]


def without(*modules):
    return after(f"sys.modules.update(dict.fromkeys({modules!r}))")


@contextmanager
def on_terminal(command):
    """Yields the process, and a function that reads its screen up to some bytes or to the end."""
    screen, device = pty.openpty()

    def read(until=None):
        shown = b""
        with suppress(OSError):
            while not (until and until in shown) and (more := os.read(screen, 65536)):
                shown += more
        return shown

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=device, stderr=device) as process:
        os.close(device)
        try:
            yield process, read
        finally:
            process.kill()
            os.close(screen)


def test_help_imports_nothing_heavy():
    report = "import atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run([*after(report), "--help"], text=True, check=True, **PIPES)
    assert "rollback" in done.stdout
    heavy = {"pydantic", "boto3", "rich", "mcp", "fsspec", "chardet", "asyncio"}
    assert "click" in done.stderr.split() and not heavy & set(done.stderr.split())


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [
        ("click", ["--help"], "cli"),
        ("mcp", ["mcp", "."], "mcp"),
        ("boto3 botocore", ["ls", "s3://bucket"], "s3"),
    ],
)
def test_a_missing_extra_is_one_line_that_names_it(missing, arguments, extra, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    done = subprocess.run([*without(*missing.split()), *arguments], text=True, **PIPES)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"the '{extra}' extra" in done.stderr


def test_a_diff_is_coloured_on_a_terminal_and_needs_no_pydantic():
    fs = open_filesystem(".")
    with fs.recording("edit") as tracked:
        tracked.write("a", "new \x1b[2J\n")
    with on_terminal([*without("pydantic", "re2", "mcp"), "diff", ".", tracked.undo_id]) as (
        _,
        read,
    ):
        assert b"\x1b[32m+new \\x1b[2J\x1b[0m" in read()


def test_cat_gives_a_terminal_only_text():
    fs = open_filesystem(".")
    fs.write_many({"wide": "café\t\x1b[2J\r\nend\r\n".encode("utf-16"), "binary": b"\0\x1b[2J"})
    with on_terminal([*VFS, "cat", "wide", "binary"]) as (process, read):
        first, second, error = read().decode().splitlines()
        assert (first, second, process.wait()) == ("café\t\\x1b[2J", "end", 1)
        assert error.startswith("vfs: a binary file")


def test_cat_says_when_it_has_guessed_the_encoding():
    open_filesystem(".").write("old", "le café est prêt à côté\n".encode("cp1252"))
    with on_terminal([*VFS, "cat", "old"]) as (_, read):
        text, remark = read().decode().splitlines()
    assert "café" in text and remark.startswith("Note: old was read as windows-1252, a guess")


def test_a_closed_output_is_no_failure():
    subprocess.run(["sh", "-c", '"$@" >&-', "sh", *VFS, "commit", "--init"], check=True)
    assert open_filesystem(".").list_revisions()


def test_cat_into_head_ends_quietly():
    open_filesystem(".").write("big", b"line\n" * 1_000_000)
    with subprocess.Popen([*VFS, "cat", "big"], **PIPES) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_copy_leaves_no_file_and_no_traceback(number):
    with subprocess.Popen([*VFS, "cp", "-", "out"], stdin=subprocess.PIPE, **PIPES) as process:
        process.stdin.write(bytes(4 * 2**20))  # returns only once the copy is reading
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (128 + number, b"")
    assert os.listdir() == []


#: Holds a copy up, once it has reported progress, until standard input closes.
SLOW_COPY = """
import vfs_core
real = vfs_core.copy_between_filesystems
def slow(*arguments, **options):
    real(*arguments, **options)
    sys.stdin.read()
vfs_core.copy_between_filesystems = slow
"""


def test_long_work_has_a_bar_on_a_terminal_and_none_in_a_pipe():
    open_filesystem(".").write("tree/\x1b[2J[bold]", b"x")
    command = [*after(SLOW_COPY), "cp", "tree"]
    with (
        subprocess.Popen([*command, "piped"], stdin=subprocess.PIPE, **PIPES) as piped,
        on_terminal([*command, "shown"]) as (process, read),
    ):
        screen = read(until=b"[bold]")
        assert b"1/1 files" in screen and b"\\x1b[2J[bold]" in screen
        process.send_signal(signal.SIGINT)
        screen = read()
        assert b"\x1b[?25h" in screen and b"Traceback" not in screen  # the cursor is back
        assert process.wait() == 130
        assert piped.communicate() == (b"", b"")
