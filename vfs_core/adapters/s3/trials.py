"""Finding out what a server enforces, by trying it on an object of our own.

Servers ignore, refuse or misread the conditions on a write, and say nothing of it beforehand. Each
question here is asked once for a bucket, when a write first depends on the answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, TypeVar

from vfs_core import paths
from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.bucket import MIB, Bucket, Reply, version_of
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.errors import (
    AccessDeniedError,
    ConflictError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

_Answer = TypeVar("_Answer")
_Outcome = Literal["accepted", "refused", "unsupported"]
_NO_SUCH_VERSION = "0" * 32
_NOT_UNDERSTOOD = ("InvalidArgument", "InvalidRequest", "InvalidPart", "400")
_FAULTS = {"accepted": "ignores", "refused": "always refuses", "unsupported": "does not implement"}


class Conditions(NamedTuple):
    """How a server treats the conditions on a PutObject.

    Attributes:
        create_fault, replace_fault: Why If-None-Match and If-Match cannot be relied on, or "".
        quote: What If-Match needs around an ETag. Ceph and Spaces refuse the standard quotes.
        needs_the_key: Whether If-Match fails on a missing key. MinIO writes it.
    """

    create_fault: str = ""
    replace_fault: str = ""
    quote: str = '"'
    needs_the_key: bool = True

    @property
    def are_enforced(self) -> bool:
        return not (self.create_fault or self.replace_fault)


def conditions(bucket: Bucket, path: str) -> Conditions:
    return _ask(bucket, path, "conditions", _try_conditions, lambda found: found.are_enforced)


def known_conditions(bucket: Bucket) -> Conditions | None:
    found: Conditions | None = bucket.server.known_answer("conditions")
    return found


def enforces_on_completion(bucket: Bucket, path: str, replacing: bool) -> bool:
    """Whether CompleteMultipartUpload enforces If-Match, or else If-None-Match."""
    quote = conditions(bucket, path).quote

    def ask(trial: _Trial) -> bool:
        version = trial.create()
        if not replacing:
            return trial.complete(IfNoneMatch="*") == "refused"
        return (
            trial.complete(IfMatch=quote + _NO_SUCH_VERSION + quote) == "refused"
            and trial.complete(IfMatch=quote + version + quote) == "accepted"
        )

    return bucket.server.is_amazon or _ask(bucket, path, ("completion", replacing), ask, bool)


def takes_unequal_parts(bucket: Bucket, path: str) -> bool:
    """Whether the parts of an upload may grow. R2 refuses that, but only at the very end."""

    def ask(trial: _Trial) -> bool:
        return trial.complete((5 * MIB, 5 * MIB + 1, 1)) == "accepted"

    return bucket.server.is_amazon or _ask(bucket, path, "unequal parts", ask, lambda _: True)


def _try_conditions(trial: _Trial) -> Conditions:
    # This one writes nothing on a server that enforces it. On Amazon it is the only one, so that
    # a bucket's event rules and Object Lock never meet a trial object.
    server = trial.bucket.server
    try:
        on_missing = trial.put(IfMatch=f'"{_NO_SUCH_VERSION}"')
    except AccessDeniedError:
        if not server.is_amazon:
            raise
        on_missing = "refused"  # There, If-Match also needs the permission to read.
    if on_missing == "refused" and server.is_amazon:
        return Conditions()

    creating = "accepted" if on_missing == "accepted" else trial.put(IfNoneMatch="*")
    version = trial.version or trial.create()
    if creating == "accepted":
        again = trial.put(IfNoneMatch="*")
        create_fault = "" if again == "refused" else _FAULTS[again]
    else:
        create_fault = _FAULTS[creating]

    for quote in ('"', ""):
        matching = trial.put(IfMatch=quote + (trial.version or version) + quote)
        if matching != "refused":
            break
    if matching == "accepted":
        stale = trial.put(IfMatch=quote + _NO_SUCH_VERSION + quote)
        replace_fault = "" if stale == "refused" else _FAULTS[stale]
    else:
        replace_fault = _FAULTS[matching]
    return Conditions(
        create_fault and f"the server {create_fault} If-None-Match",
        replace_fault and f"the server {replace_fault} If-Match",
        quote,
        needs_the_key=bool(quote) and on_missing == "refused",
    )


def _ask(
    bucket: Bucket,
    path: str,
    question: object,
    ask: Callable[[_Trial], _Answer],
    is_good: Callable[[_Answer], bool],
) -> _Answer:
    def ask_in(directory: str) -> _Answer:
        for _ in range(2):  # A bad answer may only mean that someone deleted the trial object.
            with _trial(bucket, directory, path) as trial:
                if is_good(answer := ask(trial)):
                    break
        return answer

    def ask_where_allowed() -> _Answer:
        try:
            return ask_in("")
        except AccessDeniedError:
            if "/" not in path:
                raise
            return ask_in(paths.parent(path))

    return bucket.server.answer(question, ask_where_allowed)


@contextmanager
def _trial(bucket: Bucket, directory: str, path: str) -> Iterator[_Trial]:
    # A temporary file's name, which listings leave out, but one that is easy to spot in a log.
    name = paths.temporary_name()
    trial = _Trial(bucket, bucket.key(paths.join(directory, f"{name[:5]}trial{name[10:]}")), path)
    try:
        yield trial
    finally:
        if trial.may_exist:
            with suppress(VFSError):
                bucket.send("DeleteObject", path, Key=trial.key)


class _Trial:
    """One trial object. Errors name `path`, the file whose write is waiting for the answer."""

    def __init__(self, bucket: Bucket, key: str, path: str) -> None:
        self.bucket = bucket
        self.key = key
        self._path = path
        self.version = ""
        self.may_exist = False

    def _send(self, call: str | S3Call, **parameters: Any) -> Reply:
        return self.bucket.send(call, self._path, Key=self.key, **parameters)

    def create(self) -> str:
        self.may_exist = True
        self.version = version_of(self._send("PutObject", ContentLength=0))
        return self.version

    def put(self, **condition: str) -> _Outcome:
        return self._publish("PutObject", ContentLength=0, **condition)

    def complete(self, sizes: Sequence[int] = (1,), **condition: str) -> _Outcome:
        upload = {"UploadId": self._send("CreateMultipartUpload")["UploadId"]}
        outcome = None
        try:
            parts = []
            for number, size in enumerate(sizes, 1):
                reply = self._send("UploadPart", PartNumber=number, Body=bytes(size), **upload)
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
            outcome = self._publish(
                "CompleteMultipartUpload", MultipartUpload={"Parts": parts}, **upload, **condition
            )
            return outcome
        finally:
            if outcome != "accepted":
                with suppress(VFSError):
                    self._send("AbortMultipartUpload", **upload)

    def _publish(self, operation: str, **parameters: Any) -> _Outcome:
        call = S3Call(operation, hang_up=self.bucket.server.may_drop_connections)
        try:
            self.version = version_of(self._send(call, **parameters))
        except VFSError as error:
            self.may_exist |= call.in_doubt
            if isinstance(error, ConflictError | NotFoundError):
                if call.in_doubt:  # It may have been refused because an earlier try landed.
                    reason = "a reply was lost while testing the server's conditions"
                    raise StorageError(reason, path=self._path, retryable=True) from None
                return "refused"
            if isinstance(error, UnsupportedError) or failures.code_of(error) in _NOT_UNDERSTOOD:
                return "unsupported"
            raise
        self.may_exist = True
        return "accepted"
