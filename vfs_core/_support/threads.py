"""The pool of worker threads that every event loop in the process shares.

The loop's default executor will not do: it has few threads, DNS lookups need them too, and a
fixed pool deadlocks once all its threads wait for work that is queued behind them. Here a job needs
one of `SLOTS` slots to start. One that may wait for other jobs releases its slot and keeps running.
"""

from __future__ import annotations

import _thread
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Protocol

#: How many jobs run at once. It matches the size of an S3 client's connection pool.
SLOTS = 64
STALL_SECONDS = 0.5
_IDLE_SECONDS = 30


class Job(Protocol):
    def execute(self) -> Callable[[], object]:
        """Do the work, and return a function that notifies the caller. Neither may raise."""

    def refuse(self, error: Exception) -> None:
        """Fail without running, because no thread could be started."""


class Threads:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._queued: OrderedDict[Job, None] = OrderedDict()
        self._in_slots: set[Job] = set()
        #: The inboxes of idle threads. The one that finished last is reused first.
        self._idle: dict[SimpleQueue[Job], None] = {}
        self._last_start = 0.0
        self._busy = 0
        self._is_draining = False

    def submit(self, job: Job) -> None:
        with self._lock:
            self._queued[job] = None
            self._start_queued()

    def withdraw(self, job: Job) -> bool:
        """Remove `job` from the queue, and return whether it was there. If so, it never runs."""
        with self._lock:
            return self._queued.pop(job, True) is None

    def release_slot(self, job: Job) -> None:
        """Let another job start while `job` keeps running, since `job` may be waiting for it."""
        with self._lock:
            self._in_slots.discard(job)
            self._start_queued()

    def release_slots_if_stalled(self) -> None:
        """Release every slot if jobs are queued and none has started for `STALL_SECONDS`.

        The jobs in the slots may all be waiting for a lock whose holder waits for a queued job.
        """
        with self._lock:
            if self._queued and time.monotonic() - self._last_start >= STALL_SECONDS:
                self._in_slots.clear()
                self._start_queued()

    def drain(self) -> None:
        """Start no more jobs, and block until the running ones end. For a process that exits."""
        with self._lock:
            self._is_draining = True
        while self._busy:
            time.sleep(0.005)

    def _start_queued(self) -> None:
        while self._queued and len(self._in_slots) < SLOTS and not self._is_draining:
            job, _ = self._queued.popitem(last=False)
            inbox = self._idle.popitem()[0] if self._idle else self._start_thread(job)
            if inbox is not None:
                self._in_slots.add(job)
                self._busy += 1
                self._last_start = time.monotonic()
                inbox.put(job)

    def _start_thread(self, job: Job) -> SimpleQueue[Job] | None:
        inbox: SimpleQueue[Job] = SimpleQueue()
        try:
            # `Thread.start` would block until the thread runs, which is slow while others are busy.
            _thread.start_new_thread(self._launch, (inbox,))
        except RuntimeError as error:
            job.refuse(error)
            return None
        return inbox

    def _launch(self, inbox: SimpleQueue[Job]) -> None:
        """Serve `inbox` on a `Thread`, which debuggers and profilers see, or failing that here."""
        try:
            # A daemon is safe: a change is always awaited to its end, and a read need not finish.
            threading.Thread(target=self._serve, args=(inbox,), name="vfs-aio", daemon=True).start()
        except RuntimeError:
            self._serve(inbox)

    def _serve(self, inbox: SimpleQueue[Job]) -> None:
        while self._serve_one(inbox):
            pass

    def _serve_one(self, inbox: SimpleQueue[Job]) -> bool:
        """Run the next job. Return false if the thread has been idle for too long and is to end."""
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                return self._idle.pop(inbox, True) is not None
        notify = job.execute()
        # Become idle before notifying the caller, so that its next call reuses this thread.
        with self._lock:
            self._idle[inbox] = None
            self._busy -= 1
            self._in_slots.discard(job)
            self._start_queued()
        notify()
        return True


THREADS = Threads()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=THREADS.reset)
