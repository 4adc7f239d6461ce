"""`Remote`: the server that a cached bare clone fetches from and pushes to."""

from __future__ import annotations

import base64
import hashlib
import ipaddress
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import pygit2

from vfs_core._support.concurrency import attempts
from vfs_core.adapters.git.failures import translated
from vfs_core.adapters.git.names import BRANCHES, TAGS
from vfs_core.adapters.git.object_files import flush_directory
from vfs_core.adapters.git.repository import FAILURES, Repository, is_ref_name
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    NotFoundError,
    StorageError,
    VFSError,
)

TRACKING = "refs/remotes/origin/"
_SCRATCH = "refs/vfs/fetching/"
#: libgit2 would send the token on to whichever host a redirect names.
CLONE_SETTINGS = {"http.followRedirects": "false"}
_CONNECT_MS, _SILENCE_MS = 30_000, 300_000
#: Only this library writes in the clone, and it holds no lock for this long unless it has died.
_STALE_SECONDS = 10.0
_STALE = "someone else has moved the server's branch; pull, then push again"
_MOVED = "fast.forward|lock ref|failed to (lock|update)|fetch first|stale info|incorrect old"

_Result = TypeVar("_Result")


def default_cache() -> str:
    # Not `~/.cache`, which people clear: a clone holds work that has not been pushed.
    return os.path.join(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "vfs", "git")


def checked_url(url: str, has_token: bool) -> str:
    """Return `url` without a final slash. No error quotes it, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.hostname and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        is_valid = False
    if "@" in url or "?" in url:
        raise ConfigError("a git URL holds no credentials and no query; pass token= and ref=")
    if not is_valid or parts.scheme not in ("http", "https"):
        raise ConfigError(
            "a git URL starts with git+https://HOST/, git+http://HOST/ or git+file://"
        )
    if has_token and parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise ConfigError("a token is sent only over git+https://, or to this machine")
    return parts.scheme + url[len(parts.scheme) :].rstrip("/")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Remote:
    """The token is held only here, and given only to libgit2's callback."""

    def __init__(self, url: str, username: str, token: str | None) -> None:
        for name, value in ("username", username), ("token", "-" if token is None else token):
            if not (isinstance(value, str) and value and value.isprintable()):
                raise ConfigError(f"{name} must be a str of printable characters, and not empty")
        self.url = checked_url(url, token is not None)
        self._username = username
        self._token = token

    def clone_in(self, cache: str) -> str:
        """Return the folder of this server's clone, within the owner-only folder `cache`."""
        try:
            os.makedirs(cache, 0o700, exist_ok=True)
            folder = os.path.join(cache, hashlib.sha256(self.url.encode()).hexdigest()[:32])
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            raise translated(error, "create the cache") from None
        return os.path.join(folder, "clone.git")

    def fetch(self, clone: Repository) -> dict[str, bytes]:
        """Fetch every branch and new tag, and the default branch. Return the server's refs."""

        def fetch(remote: pygit2.Remote, callbacks: _Callbacks) -> dict[str, bytes]:
            heads = remote.list_heads(callbacks, proxy=True)
            refs = {head.name: head.oid.raw for head in heads if head.name and _is_kept(head.name)}
            if not all(map(clone.has, refs.values())):
                _download(clone, remote, callbacks)
            _record(clone, refs)
            default = next((head.symref_target for head in heads if head.name == "HEAD"), None)
            if default and default.startswith(BRANCHES) and default != f"{BRANCHES}{clone.head()}":
                clone.git.references.create("HEAD", default, force=True)
            return refs

        for _ in attempts(2 * _STALE_SECONDS):
            try:
                return self._call(clone, "fetch", fetch)
            except _Locked:
                for lock in Path(clone.folder).glob("**/*.lock"):
                    with suppress(OSError):
                        if time.time() - lock.stat().st_mtime > _STALE_SECONDS:
                            lock.unlink()
        raise StorageError("cannot fetch: the clone stayed locked", retryable=True)

    def push(
        self, clone: Repository, refs: Mapping[str, bytes], is_stale: Callable[[bytes], bool]
    ) -> None:
        """Set the server's `refs` to these ids. It takes each only if no one has moved it.

        `is_stale` is given the commit that the server has for a branch, and may stop the push.
        """
        specs = [f"{oid.hex()}:{ref}" for ref, oid in refs.items()]

        def push(remote: pygit2.Remote, callbacks: _Callbacks) -> list[str]:
            callbacks.is_stale = is_stale
            remote.push(specs, callbacks=callbacks, proxy=True)
            return callbacks.refusals

        if refusals := self._call(clone, "push", push):
            said = self._without_token("; ".join(refusals))
            if re.search(_MOVED, said):
                raise ConflictError(_STALE)
            raise AccessDeniedError(f"the server refused the push: {said}")

    def _call(
        self, clone: Repository, doing: str, work: Callable[[pygit2.Remote, _Callbacks], _Result]
    ) -> _Result:
        # libgit2 waits for ever by default, and has these settings only for the whole process.
        settings = pygit2.settings
        settings.server_connect_timeout = settings.server_connect_timeout or _CONNECT_MS
        settings.server_timeout = settings.server_timeout or _SILENCE_MS
        try:
            # A handle of its own, since other threads go on using the clone meanwhile.
            remote = Repository(clone.folder).git.remotes.create_anonymous(self.url)
            return work(remote, _Callbacks(self._username, self._token))
        except VFSError:
            raise
        except FAILURES as error:
            failure = self._translated(error, doing, clone.folder)
        # Outside the `except`, so that the error does not keep libgit2's as its context.
        raise failure

    def _translated(self, error: Exception, doing: str, folder: str) -> VFSError:
        text = str(error)
        if ".lock" in text or "old reference value" in text or _SCRATCH in text:
            return _Locked(f"cannot {doing}: the clone is locked", retryable=True)
        if re.search("non-fastforwardable|not present locally", text):
            return ConflictError(_STALE)
        if re.search("status code: 40[13]|authentication", text):
            return AccessDeniedError(f"cannot {doing}: the server denies access")
        if "status code: 404" in text:
            return NotFoundError("the server has no such repository, or hides it from this token")
        if "redirect" in text:
            return ConfigError("the server redirects elsewhere; open the URL that it has moved to")
        if folder in text or "object format" in text:
            return translated(error, doing)
        is_lasting = "certificate" in text
        return StorageError(
            f"cannot {doing}: {self._without_token(text)}", retryable=not is_lasting
        )

    def _without_token(self, text: str) -> str:
        """Make a server's words safe to show. It may have quoted the request."""
        if self._token:
            header = base64.b64encode(f"{self._username}:{self._token}".encode()).decode()
            for secret in (header.rstrip("="), self._token, quote(self._token, safe="")):
                text = text.replace(secret, "***")
        return "".join(each if each.isprintable() else " " for each in text[:300])


def _is_kept(ref: str) -> bool:
    return ref.startswith((BRANCHES, TAGS)) and is_ref_name(ref.split("/", 2)[2])


def _download(clone: Repository, remote: pygit2.Remote, callbacks: _Callbacks) -> None:
    """Get the objects of every branch and tag, over the connection that listed them.

    libgit2 would go on to write each ref as a file, with two flushes. It is stopped at the first.
    """
    scratch = _SCRATCH + os.urandom(8).hex()
    specs = [f"+{kind}*:{scratch}/{kind}*" for kind in (BRANCHES, TAGS)]
    callbacks.has_answered, callbacks.only_downloads = False, True
    try:
        with suppress(_Downloaded):
            remote.fetch(specs, callbacks=callbacks, proxy=True)
    finally:
        shutil.rmtree(Path(clone.folder, scratch), ignore_errors=True)


def _record(clone: Repository, refs: Mapping[str, bytes]) -> None:
    """Note the server's branches and new tags in one step, by replacing git's `packed-refs`."""
    known = set(clone.refs(TAGS))  # A tag that is here already is never moved.
    new = {
        (TRACKING + ref.removeprefix(BRANCHES) if ref.startswith(BRANCHES) else ref): oid.hex()
        for ref, oid in refs.items()
        if ref not in known
    }
    packed, lock = Path(clone.folder, "packed-refs"), Path(clone.folder, "packed-refs.lock")
    file = lock.open("xb")
    try:
        with file:
            before = packed.read_bytes() if packed.exists() else b""
            found = re.findall(rb"(?m)^([0-9a-f]{40}) (.+)$", before)
            rows = {ref: oid for oid, ref in found if not ref.startswith(TRACKING.encode())}
            rows = {ref.encode(): oid.encode() for ref, oid in new.items()} | rows
            lines = (b"%s %s\n" % (rows[ref], ref) for ref in sorted(rows))
            after = b"".join([b"# pack-refs with: sorted \n", *lines])
            if after != before:
                file.write(after)
                file.flush()
                os.fsync(file.fileno())
        if after == before:
            lock.unlink()
        else:
            lock.replace(packed)
    except BaseException:
        lock.unlink(missing_ok=True)
        raise
    if after != before:
        flush_directory(clone.folder)
    # A ref with a file of its own, as a push leaves it, would count before the packed one.
    for loose in Path(clone.folder, TRACKING).rglob("*"):
        if loose.suffix != ".lock" and loose.is_file():
            loose.unlink(missing_ok=True)


class _Downloaded(Exception):
    """The objects have arrived."""


class _Locked(StorageError):
    """Another fetch holds a ref of the clone."""


class _Callbacks(pygit2.RemoteCallbacks):
    def __init__(self, username: str, token: str | None) -> None:
        super().__init__()
        self._login = token and pygit2.UserPass(username, token)
        self.has_answered = self.only_downloads = False
        self.is_stale: Callable[[bytes], bool] = lambda _: False
        self.refusals: list[str] = []

    def credentials(self, *_: Any, **__: Any) -> pygit2.UserPass:
        if not self._login:
            raise AccessDeniedError("the server asks for a login; pass token=")
        if self.has_answered:
            raise AccessDeniedError("the server refused the token")
        self.has_answered = True
        return self._login

    def update_tips(self, *_: Any, **__: Any) -> None:
        if self.only_downloads:
            raise _Downloaded

    def push_negotiation(self, updates: list[Any]) -> None:
        for update in updates:
            if update.dst_refname.startswith(TAGS) and update.src and update.src != update.dst:
                name = update.dst_refname.removeprefix(TAGS)
                raise ConflictError(f"the server's tag {name!r} names another commit")
            if update.dst_refname.startswith(BRANCHES) and self.is_stale(update.src.raw):
                raise ConflictError(_STALE)

    def push_update_reference(self, refname: str, message: str | None) -> None:
        if message:
            self.refusals.append(message)
