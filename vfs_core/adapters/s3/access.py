"""Visibility on S3: object ACLs, where they take effect, and whether the bucket is public."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from vfs_core import paths
from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.bucket import Bucket, Reply
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.entries import Visibility
from vfs_core.errors import (
    AccessDeniedError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

_CACHE_SECONDS = 300
_EVERYONE = "http://acs.amazonaws.com/groups/global/AllUsers"
_IGNORED = "the server accepts ACLs but ignores them"


class BucketAccess:
    """Gets and sets visibility, caching the answers of the `_why_*` checks below."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._cache: dict[Callable[..., str], tuple[float, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketAccess, (self._bucket,)

    def _cached(self, question: Callable[[Bucket, str], str], path: str) -> str:
        expiry, answer = self._cache.get(question, (0.0, ""))
        if time.monotonic() >= expiry:
            answer = question(self._bucket, path)
            self._store(question, answer)
        return answer

    def _store(self, question: Callable[[Bucket, str], str], answer: str) -> None:
        self._cache[question] = time.monotonic() + _CACHE_SECONDS, answer

    def has_acls(self, path: str) -> bool:
        return not self._cached(_why_acls_are_off, path)

    def require_public(self, path: str) -> None:
        """Raise unless a public ACL at `path` would take effect."""
        for question in (_why_acls_are_off, _why_public_is_blocked, _why_a_trial_fails):
            if reason := self._cached(question, path):
                raise UnsupportedError(f"cannot make a file public: {reason}", path=path)

    def get(self, path: str) -> Visibility:
        if not path or not self.has_acls(path):
            return "private"
        try:
            acl = self._bucket.fetch(S3Call("GetObjectAcl", self._stop_retry_on_moto), path)
        except UnsupportedError:
            self._store(_why_acls_are_off, "the server has no ACLs")
            return "private"
        except StorageError as error:
            # moto, which users test on, crashes on GetObjectAcl for a copy made without an ACL.
            if self._bucket.connection.is_moto and failures.code_of(error) in ("", "500"):
                return "private"
            raise
        if acl is None and not self._bucket.is_directory(path):
            raise NotFoundError(path=path)
        return _visibility(acl or {})

    def _stop_retry_on_moto(self) -> None:
        if self._bucket.connection.is_moto:
            raise StorageError("not worth another try")

    def set(self, path: str, visibility: Visibility) -> None:
        if not path or self._bucket.head(path) is None:
            if self._bucket.is_directory(path):
                raise UnsupportedError("on S3 only files have a visibility", path=path)
            raise NotFoundError(path=path)
        if visibility == "public":
            self.require_public(path)
            self._bucket.on_file("PutObjectAcl", path, ACL="public-read")
            return
        # Sent even if the cache says that ACLs are off: they may have been turned on since.
        with suppress(UnsupportedError):
            try:
                self._bucket.on_file("PutObjectAcl", path, ACL="private")
            except AccessDeniedError:
                if not _why_acls_are_off(self._bucket, path):
                    raise

    def is_public(self) -> bool:
        bucket = self._bucket
        if not bucket.connection.is_minio:
            status = _setting(bucket, "GetBucketPolicyStatus", "").get("PolicyStatus", {})
            # Check `is_minio` again: this reply may be the first to identify the server.
            if status.get("IsPublic") or not bucket.connection.is_minio:
                return bool(status.get("IsPublic"))
        # MinIO calls a bucket public only if anyone can write to it as well.
        return _lets_anyone_read(_setting(bucket, "GetBucketPolicy", "").get("Policy"), bucket)


def _setting(bucket: Bucket, operation: str, path: str) -> Reply:
    """Fetch a bucket setting. Return `{}` if it is unset, unsupported or access is denied."""
    try:
        return bucket.send(operation, path)
    except (AccessDeniedError, NotFoundError, UnsupportedError):
        return {}
    except StorageError as error:
        if error.retryable or not failures.code_of(error):
            raise
        return {}


def _why_acls_are_off(bucket: Bucket, path: str) -> str:
    if bucket.connection.is_minio:
        return _IGNORED
    controls = _setting(bucket, "GetBucketOwnershipControls", path).get("OwnershipControls", {})
    rules = [rule.get("ObjectOwnership") for rule in controls.get("Rules", ())]
    if "BucketOwnerEnforced" in rules:
        return "the bucket has ACLs turned off (its object ownership is BucketOwnerEnforced)"
    return _IGNORED if bucket.connection.is_minio else ""


def _why_public_is_blocked(bucket: Bucket, path: str) -> str:
    block = _setting(bucket, "GetPublicAccessBlock", path).get("PublicAccessBlockConfiguration", {})
    if block.get("BlockPublicAcls") or block.get("IgnorePublicAcls"):
        return "the bucket's Block Public Access settings forbid it"
    return ""


def _why_a_trial_fails(bucket: Bucket, path: str) -> str:
    """Write a public trial object, the only way to detect ignored ACLs or an account's block."""
    trial = paths.join(paths.parent(path), paths.temporary_name())
    try:
        bucket.send("PutObject", path, Key=bucket.key(trial), ContentLength=0, ACL="public-read")
        try:
            granted = _visibility(bucket.send("GetObjectAcl", path, Key=bucket.key(trial)))
        finally:
            with suppress(VFSError):
                bucket.on_file("DeleteObject", trial)
    except UnsupportedError as error:
        return error.reason
    return "" if granted == "public" else _IGNORED


def _visibility(acl: Reply) -> Visibility:
    readable = any(
        grant.get("Grantee", {}).get("URI") == _EVERYONE
        and grant.get("Permission") in ("READ", "FULL_CONTROL")
        for grant in acl.get("Grants", ())
    )
    return "public" if readable else "private"


def _lets_anyone_read(policy: str | None, bucket: Bucket) -> bool:
    import json

    def matches(patterns: Any, *names: str) -> bool:
        patterns = [patterns] if isinstance(patterns, str) else patterns or ()
        return any(
            fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns for name in names
        )

    history = f"arn:aws:s3:::{bucket.name}/{bucket.prefix}{paths.STATE_DIRECTORY}/any"
    for statement in json.loads(policy or "{}").get("Statement", ()):
        principal = statement.get("Principal")
        if (
            statement.get("Effect") == "Allow"
            and matches(principal.get("AWS") if isinstance(principal, dict) else principal, "*")
            and matches(statement.get("Action"), "s3:GetObject")
            and matches(statement.get("Resource"), history)
        ):
            return True
    return False
