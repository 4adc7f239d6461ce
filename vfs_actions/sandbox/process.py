"""Running a `Plan` under the supervisor, and collecting its output."""

from __future__ import annotations

import marshal
import os
import selectors
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from vfs_actions.sandbox.child.supervisor import descendants
from vfs_actions.sandbox.launch import Plan
from vfs_actions.sandbox.limits import DiskMeter, Limits, Stop, has_more_processes, uses_more_memory

_START = "import sys; sys.path.append(sys.argv[1]); from child.supervisor import main; main()"
_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_CHECK_SECONDS = 0.05
#: How long the output may stay open after the supervisor has ended every process that it knows.
_DRAIN_SECONDS = 2.0


class SandboxFailure(Exception):
    """The command could not be started, or is not known to have ended. For the host's log."""


class Finished(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str
    #: Whether the middle of an output was left out.
    truncated: bool
    stopped: Stop | None


class _Capture:
    """Keeps the start and the end of a stream, `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._limit, self._kept = limit, bytearray()
        self.dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if len(self._kept) > 2 * self._limit:
            self._trim()

    def _trim(self) -> None:
        extra = max(len(self._kept) - self._limit, 0)
        del self._kept[self._limit // 2 : self._limit // 2 + extra]
        self.dropped += extra

    def text(self) -> str:
        self._trim()
        if self.dropped:
            middle = self._limit // 2
            self._kept[middle:middle] = f"\n[{self.dropped:,} bytes are left out.]\n".encode()
        return self._kept.decode(errors="replace")


class Process:
    """A supervisor that is waiting for its plan. Python starts while the caller prepares that.

    Leaving the `with` block ends the command and everything that it started.
    """

    def __init__(self, limits: Limits, *, split_output: bool = False) -> None:
        self._limits = limits
        self._report, self._their_report = os.pipe()
        try:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, _PACKAGE],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if split_output else subprocess.STDOUT,
                pass_fds=[self._their_report],
                # Ctrl-C must reach only the host, which then stops the command in good order.
                start_new_session=True,
            )
        except BaseException:
            os.close(self._report)
            raise
        finally:
            os.close(self._their_report)

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_error: object) -> None:
        self._stop()
        self._supervisor.__exit__(None, None, None)
        os.close(self._report)

    def _stop(self) -> None:
        assert self._supervisor.stdin is not None
        # A byte as well, since a process that the host has forked may hold the pipe open.
        with suppress(OSError, ValueError):
            self._supervisor.stdin.write(b"\0")
        self._supervisor.stdin.close()

    def run(
        self,
        plan: Plan,
        timeout: float,
        disk: DiskMeter | None = None,
        is_cancelled: Callable[[], bool] = bool,
    ) -> Finished:
        """Run `plan` until it ends or passes a limit.

        Raises:
            SandboxFailure: It did not start, or one of its processes may still be running.
        """
        if is_cancelled():
            return Finished(0, "", "", False, "cancelled")
        supervisor, limits = self._supervisor, self._limits
        assert supervisor.stdin and supervisor.stdout
        out, err, report = _Capture(limits.output), _Capture(limits.output), _Capture(4096)
        streams = {supervisor.stdout.fileno(): out, self._report: report}
        if supervisor.stderr:
            streams[supervisor.stderr.fileno()] = err
        extra = {"report": self._their_report, "file_size": limits.disk}
        with suppress(BrokenPipeError):
            supervisor.stdin.write(
                marshal.dumps(plan._asdict() | extra | {"processes": limits.processes})
            )
        deadline = time.monotonic() + timeout

        def reason_to_stop() -> Stop | None:
            if is_cancelled():
                return "cancelled"
            if time.monotonic() > deadline:
                return "timeout"
            if has_more_processes(pids := descendants(supervisor.pid), limits.processes):
                return "processes"
            if uses_more_memory(pids, limits.memory):
                return "memory"
            return "disk" if disk and disk.is_over(pids) else None

        stopped = self._collect(streams, reason_to_stop)
        match report.text().split():
            case [code, written] if code.isdigit():
                if disk and not stopped and disk.is_over(written=int(written)):
                    stopped = "disk"
                texts = out.text(), err.text()
                return Finished(int(code), *texts, bool(out.dropped or err.dropped), stopped)
        said = report.text().partition("\n")[0] or (out.text() + err.text())[-1000:]
        raise SandboxFailure(said or "the supervisor was killed")

    def _collect(
        self, streams: dict[int, _Capture], reason_to_stop: Callable[[], Stop | None]
    ) -> Stop | None:
        stopped, next_check, ended = None, time.monotonic() + _CHECK_SECONDS, None
        with selectors.DefaultSelector() as selector:
            for descriptor, capture in streams.items():
                selector.register(descriptor, selectors.EVENT_READ, capture)
            while selector.get_map():
                for key, _ in selector.select(_CHECK_SECONDS):
                    if chunk := os.read(key.fd, 1 << 16):
                        key.data.add(chunk)
                    else:
                        selector.unregister(key.fd)
                        ended = time.monotonic() if key.fd == self._report else ended
                if ended is not None:
                    if selector.get_map() and time.monotonic() > ended + _DRAIN_SECONDS:
                        raise SandboxFailure("a process has outlived its command")
                elif stopped is None and time.monotonic() >= next_check:
                    if stopped := reason_to_stop():
                        self._stop()
                    next_check = time.monotonic() + _CHECK_SECONDS
        return stopped
