"""Deleting objects, each only at the version that the caller saw.

S3 reports success for a missing key, and many servers ignore the condition on a delete. So every
delete checks the object first. One with a version also sends the condition, and checks again
before any retry. Where the bucket keeps versions, it then checks what it deleted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core.adapters.s3 import failures, folders
from vfs_core.adapters.s3.bucket import (
    PAGE_SIZE,
    Bucket,
    Reply,
    etag,
    header,
    is_valid_name,
    version_of,
)
from vfs_core.adapters.s3.connection import CONCURRENCY
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.adapters.s3.listing import start_before
from vfs_core.entries import Entry
from vfs_core.errors import (
    AccessDeniedError,
    ConflictError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)
from vfs_core.paths import ancestors, is_within

#: Paths and the versions that they must have; "" for any.
Versions: TypeAlias = Mapping[str, str]
Errors: TypeAlias = dict[str, VFSError]

_WORTH_A_LISTING = 4


def delete(bucket: Bucket, path: str, if_version: str | None) -> None:
    _check(bucket, path, if_version)
    for error in _remove(bucket, {path: if_version or ""}).values():
        raise error
    folders.remove_emptied(bucket, [path])


def delete_many(bucket: Bucket, entries: Sequence[Entry]) -> list[VFSError | None]:
    wanted = {entry.path: entry.version for entry in entries}
    ordered = sorted(wanted)
    errors: Errors = {}
    for start in range(0, len(ordered), PAGE_SIZE):
        batch = {path: wanted[path] for path in ordered[start : start + PAGE_SIZE]}
        try:
            errors |= _check_all(bucket, batch)
            errors |= _remove(bucket, {path: batch[path] for path in batch if path not in errors})
        except VFSError as error:
            errors |= {path: _with_path(path, error) for path in batch if path not in errors}
    folders.remove_emptied(bucket, wanted.keys() - errors)
    return [errors.get(entry.path) for entry in entries]


def _with_path(path: str, error: VFSError) -> VFSError:
    restated = type(error)(error.reason)
    restated.__dict__.update(error.__dict__, path=path)
    return restated


def _fits_a_url(path: str) -> bool:
    """Whether `path` is safe in a URL. `a//b` or `a/../b` may be normalised to another key."""
    return all(map(is_valid_name, path.split("/")))


def _fits_xml(key: str) -> bool:
    return min(key) >= " " and "\ufffe" not in key and "\uffff" not in key


def _check(bucket: Bucket, path: str, version: str | None) -> None:
    if not path or _fits_a_url(path):
        reply = bucket.head(path)
        if reply is None:
            raise bucket.no_file(path)
        found = version_of(reply)
    else:
        row = bucket.listed(path)
        if row is None:
            raise NotFoundError(path=path)
        found = row.version
    if version is not None and found != version:
        raise ConflictError(path=path)


def _check_all(bucket: Bucket, versions: Versions) -> Errors:
    """Check sorted paths: by listing where they are close together, otherwise one at a time."""
    unseen, doubtful = list(versions), []
    while len(unseen) >= _WORTH_A_LISTING:
        directory = _shared_prefix(bucket, unseen)
        just_before = start_before(directory, bucket.key(unseen[0]))
        page = bucket.page(unseen[0], directory, **just_before)
        listed = {row.key[len(bucket.prefix) :]: row.version for row in page.rows()}
        last = max(listed, default="")
        covered = [path for path in unseen if not page.next_token or path <= last]
        doubtful += [
            path
            for path in covered
            if path not in listed or versions[path] not in ("", listed[path])
        ]
        unseen = unseen[len(covered) :]
        if len(covered) < min(CONCURRENCY, len(unseen)):
            break
    return _each(lambda path: _check(bucket, path, versions[path] or None), doubtful + unseen)


def _shared_prefix(bucket: Bucket, ordered: Sequence[str]) -> str:
    """Return the key of the deepest directory that holds all the sorted paths."""
    shared = (above for above in ancestors(ordered[0]) if is_within(ordered[-1], above))
    return bucket.directory_key(next(shared, ""))


def _each(work: Callable[[str], None], paths: Sequence[str]) -> Errors:
    outcomes = in_parallel(outcome_of(work), paths, CONCURRENCY)
    return {path: error for path, error in zip(paths, outcomes, strict=True) if error}


def _remove(bucket: Bucket, versions: Versions) -> Errors:
    singly = [
        path
        for path in versions
        if _fits_a_url(path) and (len(versions) == 1 or not _fits_xml(bucket.key(path)))
    ]
    together = dict(versions)
    for path in singly:
        del together[path]
    errors = _each(lambda path: _remove_one(bucket, path, versions[path]), singly)
    return errors | _remove_together(bucket, together) if together else errors


def _call_with_recheck(operation: str, bucket: Bucket, versions: Versions) -> S3Call:
    """Return a call that checks versions before a retry, so it cannot delete a newer write."""

    def recheck() -> None:
        for error in _check_all(bucket, versions).values():
            if isinstance(error, ConflictError) and len(versions) > 1:
                raise StorageError("a file changed during a retry", path=error.path, retryable=True)
            if not isinstance(error, NotFoundError):
                raise error

    return S3Call(operation, recheck if any(versions.values()) else None)


def _outcome(call: S3Call, error: VFSError) -> VFSError | None:
    """Return the error to report, if any, given that an earlier try may have deleted the key."""
    if not call.in_doubt or isinstance(error, StorageError):
        return error
    if isinstance(error, NotFoundError):
        return None
    reason = f"a reply was lost, so the delete may or may not have landed ({error.reason})"
    return StorageError(reason, path=error.path)


def _remove_one(bucket: Bucket, path: str, version: str) -> None:
    call = _call_with_recheck("DeleteObject", bucket, {path: version})
    try:
        reply = _send_delete(bucket, call, path, version)
    except VFSError as error:
        if outcome := _outcome(call, error):
            raise outcome from None
    else:
        marker = header(reply, "x-amz-version-id")
        if marker and header(reply, "x-amz-delete-marker") == "true":
            for _ in _restore_overtaken(bucket, {path: marker}, {path: version}):
                raise ConflictError(path=path)


def _send_delete(bucket: Bucket, call: S3Call, path: str, version: str) -> Reply:
    if version:
        with suppress(UnsupportedError):
            try:
                return bucket.on_file(call, path, IfMatch=etag(version, path))
            except ConflictError as error:
                if not failures.code_of(error) or bucket.server.is_amazon:
                    raise
                # Some servers match only an ETag without quotes. The others refuse this one too.
                return bucket.on_file(call, path, IfMatch=etag(version, path, quote=""))
    return bucket.on_file(call, path)


def _remove_together(bucket: Bucket, versions: Versions) -> Errors:
    call = _call_with_recheck("DeleteObjects", bucket, versions)
    first = next(iter(versions))
    quiet = bucket.server.is_amazon or not any(versions.values())

    def send(conditional: bool) -> Errors:
        objects = [
            {"Key": bucket.key(path)}
            | ({"ETag": f'"{version}"'} if version and conditional else {})
            for path, version in versions.items()
        ]
        reply = bucket.send(call, first, Delete={"Objects": objects, "Quiet": quiet})
        markers = {
            path: deleted["DeleteMarkerVersionId"]
            for deleted in reply.get("Deleted", ())
            if deleted.get("DeleteMarkerVersionId")
            and (path := deleted.get("Key", "")[len(bucket.prefix) :]) in versions
        }
        errors: Errors = {
            path: ConflictError(path=path) for path in _restore_overtaken(bucket, markers, versions)
        }
        for refusal in reply.get("Errors", ()):
            path = refusal.get("Key", "")[len(bucket.prefix) :]
            if path not in versions:
                raise StorageError("the server refused a key that it did not name", path=first)
            if error := _outcome(call, failures.from_code(refusal.get("Code", ""), 0, path)):
                errors[path] = error
        return errors

    try:
        try:
            return send(conditional=True)
        except VFSError as error:
            if failures.code_of(error) not in ("NotImplemented", "MalformedXML"):
                raise
            return send(conditional=False)
    except VFSError as error:
        raise _outcome(call, error) or error from None


def _restore_overtaken(bucket: Bucket, markers: Mapping[str, str], versions: Versions) -> list[str]:
    """Remove each delete marker that hides another version than expected. Return the paths.

    A server that ignores the condition on a delete removes whatever was written since the check.
    With versioning, that write is still there below the marker.
    """
    # While versioning is suspended, a marker is called "null", and replaces what it deletes.
    checkable = sorted(path for path in markers if versions[path] and markers[path] != "null")
    unchecked = {bucket.key(path): path for path in checkable}
    if not unchecked or bucket.server.is_amazon:
        return []
    overtaken = []

    def check(page: Reply, keys: Iterable[str]) -> None:
        newest: dict[str, Reply] = {}
        for version in page.get("Versions", ()):
            newest.setdefault(version["Key"], version)
        for key in newest.keys() & keys:
            path = unchecked.pop(key)
            # If it is the latest, it was written after the delete, which is as it should be.
            if not newest[key].get("IsLatest") and version_of(newest[key]) != versions[path]:
                overtaken.append(path)

    def listed(prefix: str, **parameters: object) -> Reply:
        return bucket.send("ListObjectVersions", checkable[0], Prefix=prefix, **parameters)

    with suppress(AccessDeniedError, UnsupportedError):
        shared, start = _shared_prefix(bucket, checkable), min(unchecked)[:-1]
        while len(unchecked) > 1:
            before = len(unchecked)
            page = listed(shared, **({"KeyMarker": start} if start > shared else {}))
            check(page, unchecked)
            start = page.get("NextKeyMarker", "")
            if not start or before - len(unchecked) < CONCURRENCY:
                break
        rest = list(unchecked)
        pages = in_parallel(lambda key: listed(key, MaxKeys=10), rest, CONCURRENCY)
        for key, page in zip(rest, pages, strict=True):
            check(page, [key])
    for path in overtaken:
        bucket.on_file("DeleteObject", path, VersionId=markers[path])
    return overtaken
