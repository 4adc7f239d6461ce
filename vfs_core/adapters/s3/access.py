"""Visibility on S3: object ACLs, where they take effect, and whether the bucket is public."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from vfs_core import paths
from vfs_core.adapter import WriteOptions
from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.bucket import Bucket, Reply
from vfs_core.adapters.s3.headers import Headers
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.entries import OWN_EXTRA, Extras, Visibility
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

_CACHE_SECONDS = 300
_EVERYONE = "http://acs.amazonaws.com/groups/global/AllUsers"
_PUBLIC = f'READ uri="{_EVERYONE}"'
_GRANTS = OWN_EXTRA + "grants"
_GRANT = r'(READ|WRITE|READ_ACP|WRITE_ACP|FULL_CONTROL) ((?:id|uri|emailAddress)="[\w.:/@$+=-]+")'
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
                if reason == _IGNORED:
                    self._store(_why_acls_are_off, reason)
                raise UnsupportedError(f"cannot make a file public: {reason}", path=path)

    def headers_for(self, path: str, options: WriteOptions) -> Headers:
        """Return the headers that give a new object the visibility and grants in `options`."""
        is_public = options.visibility == "public"
        if is_public:
            self.require_public(path)
        grants = dict(options.extras or ()).get(_GRANTS)
        if not grants or options.visibility == "private" or not self.has_acls(path):
            return {"x-amz-acl": "public-read"} if is_public else {}
        # S3 refuses a canned ACL beside explicit grants.
        headers: Headers = {}
        for grant in grants.split(",") + [_PUBLIC] * is_public:
            parsed = re.fullmatch(_GRANT, grant, re.ASCII)
            if parsed is None:
                raise ConfigError(f"{_GRANTS} is not a list of grants", path=path)
            name = "x-amz-grant-" + parsed[1].lower().replace("_", "-")
            headers[name] = ", ".join(filter(None, (headers.get(name), parsed[2])))
        return headers

    def describe(self, path: str) -> tuple[Visibility | None, Extras]:
        """Return the `visibility` and the extras that describe an object's ACL."""
        try:
            acl = self._acl(path)
        except AccessDeniedError:
            return None, ()  # Assume private, which exposes nothing.
        grants = {_spelled(grant) for grant in acl.get("Grants", ())} - {_PUBLIC, ""}
        is_plain = grants <= {f'FULL_CONTROL id="{acl.get("Owner", {}).get("ID")}"'}
        extras = () if is_plain else ((_GRANTS, ",".join(sorted(grants))),)
        return "public" if _visibility(acl) == "public" else None, extras

    def get(self, path: str) -> Visibility:
        return _visibility(self._acl(path))

    def _acl(self, path: str) -> Reply:
        if not path or not self.has_acls(path):
            return {}
        try:
            acl = self._bucket.fetch(S3Call("GetObjectAcl", self._stop_retry_on_moto), path)
        except UnsupportedError:
            self._store(_why_acls_are_off, "the server has no ACLs")
            return {}
        except StorageError as error:
            # moto, which users test on, crashes on GetObjectAcl for a copy made without an ACL.
            if self._bucket.server.is_moto and failures.code_of(error) in ("", "500"):
                return {}
            raise
        if acl is None and not self._bucket.is_directory(path):
            raise NotFoundError(path=path)
        return acl or {}

    def _stop_retry_on_moto(self) -> None:
        if self._bucket.server.is_moto:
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
        if not bucket.server.is_minio:
            status = _setting(bucket, "GetBucketPolicyStatus", "").get("PolicyStatus", {})
            if status.get("IsPublic") or bucket.server.is_amazon:
                return bool(status.get("IsPublic"))
        # Others may not report it. MinIO calls a bucket public only if anyone can write to it too.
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
    if bucket.server.ignores_acls:
        return _IGNORED
    controls = _setting(bucket, "GetBucketOwnershipControls", path).get("OwnershipControls", {})
    rules = [rule.get("ObjectOwnership") for rule in controls.get("Rules", ())]
    if "BucketOwnerEnforced" in rules:
        return "the bucket has ACLs turned off (its object ownership is BucketOwnerEnforced)"
    return _IGNORED if bucket.server.ignores_acls else ""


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


def _spelled(grant: Reply) -> str:
    """Return a grant as its permission and its grantee, the latter as a header spells it."""
    grantee = grant.get("Grantee", {})
    for field, name in (("ID", "id"), ("URI", "uri"), ("EmailAddress", "emailAddress")):
        if grantee.get(field):
            return f'{grant.get("Permission")} {name}="{grantee[field]}"'
    return ""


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
    statements = json.loads(policy or "{}").get("Statement", ())
    for statement in [statements] if isinstance(statements, dict) else statements:
        principal = statement.get("Principal")
        if (
            statement.get("Effect") == "Allow"
            and matches(principal.get("AWS") if isinstance(principal, dict) else principal, "*")
            and matches(statement.get("Action"), "s3:GetObject")
            and matches(statement.get("Resource"), history)
        ):
            return True
    return False
