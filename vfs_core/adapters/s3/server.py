"""`Server`: what is known about the server behind one bucket.

The vendor is read from the headers of its replies. The results of the tests in `trials` are cached
here. Adapters on the same client and bucket share one `Server`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from vfs_core._support.concurrency import Lock
from vfs_core.adapters.s3.connection import Connection
from vfs_core.errors import AccessDeniedError

_Answer = TypeVar("_Answer")
_VENDORS = ("AmazonS3", "MinIO", "SeaweedFS")
_REMEMBERED_WRITES = 10_000


class Server:
    def __init__(self, service: str) -> None:
        self._on_amazons_host = service == "aws"
        self._vendor = ""
        self._answers: dict[Hashable, Any] = {}
        self._lock = Lock()
        self._has_replied = False
        self._listed_out_of_order = False
        self._latest: dict[str, tuple[str, float]] = {}
        #: The keys where a write from this process left both the ETag and the time as they were.
        self.rewritten: set[str] = set()

    def note_write(self, key: str, version: str, mtime: float) -> None:
        """Remember a write that may have changed only headers, too soon for a listing to show."""
        old_version, then = self._latest.get(key, ("", 0))
        # The reply's time can be a second later than the object's.
        if old_version == version and mtime - then <= 1:
            if len(self.rewritten) >= _REMEMBERED_WRITES:
                self.rewritten.clear()
            self.rewritten.add(key)
        elif old_version:
            self.rewritten.discard(key)
        if len(self._latest) >= _REMEMBERED_WRITES:
            self._latest = {}
        self._latest[key] = version, mtime

    def note_reply(self, headers: Mapping[str, str]) -> None:
        """Learn from a reply. One that names no vendor may be a load balancer's own."""
        self._has_replied |= bool(headers)
        if "x-amzn-requestid" in headers and "x-amz-request-id" not in headers:
            # moto does not identify itself, but it misspells the request id header.
            self._vendor = "moto"
        elif (name := headers.get("server", "")).startswith(_VENDORS):
            self._vendor = next(filter(name.startswith, _VENDORS))
        elif not self._vendor and "seaweed-x-amz-etag" in headers:
            self._vendor = "SeaweedFS"

    def identify(self, request: Callable[[], object]) -> None:
        """Make `request` if no reply has arrived yet. Only one thread of a batch makes it."""
        if self.is_unidentified:
            with suppress(AccessDeniedError):  # A refusal names the server too.
                self.answer("vendor", lambda: bool(request()))

    def note_keys_out_of_order(self) -> None:
        self._listed_out_of_order = True

    def answer(self, question: Hashable, ask: Callable[[], _Answer]) -> _Answer:
        """Return the answer to `question`. `ask` is called until it first returns one."""
        if question not in self._answers:
            with self._lock:
                if question not in self._answers:
                    self._answers[question] = ask()
        return cast(_Answer, self._answers[question])

    def known_answer(self, question: Hashable) -> Any:
        return self._answers.get(question)

    @property
    def is_unidentified(self) -> bool:
        """Whether no reply has arrived yet that could name the vendor."""
        return not (self._has_replied or self._on_amazons_host)

    @property
    def is_amazon(self) -> bool:
        return self._on_amazons_host and self._vendor == "AmazonS3"

    @property
    def is_minio(self) -> bool:
        return self._vendor == "MinIO"

    @property
    def is_moto(self) -> bool:
        return self._vendor == "moto"

    @property
    def may_drop_connections(self) -> bool:
        """MinIO silently drops the connection after it refuses a write."""
        return self.is_minio or self.is_unidentified

    @property
    def ignores_acls(self) -> bool:
        return self._vendor in ("MinIO", "SeaweedFS")

    @property
    def keeps_folders(self) -> bool:
        """Whether keys are stored in a tree of real folders. `folders` deals with the effects."""
        return self._vendor == "SeaweedFS" or (self._listed_out_of_order and not self._vendor)


_lock = Lock()
_servers: WeakKeyDictionary[object, dict[str, Server]] = WeakKeyDictionary()


def server_of(connection: Connection, bucket: str) -> Server:
    with _lock:
        known = _servers.setdefault(connection.identity, {})
        if bucket not in known:
            known[bucket] = Server(connection.service)
        return known[bucket]
