"""Uploads that a browser posts straight to the store.

No S3 server can make a form's post conditional, and a form can be posted again and again. So a form
leads to a hidden key of its own. Finishing the upload copies that to the path through every view,
as an ordinary write. If the host never asks for that, `awaited.py` or a sweep does.
"""

from __future__ import annotations

import logging
import math
import os
import re
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import unquote

from vfs_core import paths
from vfs_core.adapter import (
    Adapter,
    Origin,
    WriteOptions,
    find,
    require_no_clash,
    require_replaceable,
)
from vfs_core.entries import Entry, SignedUpload, guess_content_type
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)
from vfs_core.operations import awaited, files, links
from vfs_core.operations.content import content_id
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, QuotaExempt, admit, origin, quotas
from vfs_core.views.quota import Quota

_ID = re.compile(r"([0-9]{1,12})-([0-9]{1,19})-([01])-[0-9a-f]{32}-((?:[2-7][0-9a-f]){1,255})")
#: A post that began just before its form expired needs time to end.
GRACE_SECONDS = 3600
#: A sweep leaves a newer post to `finish_upload`, which may be about to record it for undo.
_PATIENCE_SECONDS = 60
_SWEEP_SECONDS = 600
_MOST_REMEMBERED = 4096
#: When this process last swept, by the address of each view's root.
_swept: dict[str, float] = {}
_log = logging.getLogger("vfs_core")


class _Terms(NamedTuple):
    """What was signed. It travels in the upload's id, so that any process can finish it."""

    id: str
    expires: int
    max_bytes: int
    overwrite: bool
    content_type: str

    @classmethod
    def of(cls, upload_id: str) -> _Terms:
        if not (found := _ID.fullmatch(upload_id)):
            raise ConfigError("upload_id is not the id of a signed upload")
        content_type = bytes.fromhex(found[4]).decode()
        return cls(upload_id, int(found[1]), int(found[2]), found[3] == "1", content_type)

    @classmethod
    def of_post(cls, post: Entry) -> _Terms:
        """Read the terms from a post's key and type. If the type was not signed, `key` differs."""
        start = post.name.rpartition("-")[0]
        return cls.of(f"{start}-{(post.content_type or '').encode().hex()}")

    def key(self, place: Origin) -> str:
        """Return where the post waits. An altered id, or another path, gives another key."""
        start = self.id.rpartition("-")[0]
        return f"{awaited.directory_for(place.path)}/{start}-{_digest(self.content_type)}"


def _digest(text: str) -> str:
    return sha256(paths.encode(text)).hexdigest()[:32]


def sign(
    store: Adapter, path: str, max_bytes: int, expires_in: timedelta, options: WriteOptions
) -> SignedUpload:
    path = links.resolve(store, path)
    # The quota is asked below, when the room is held.
    admit(store, [Intent(path, None, "file", max_bytes, quota_exempt=True)])
    place = _in_its_store(store, path)
    if not store.supports("signed_upload", path):
        reason = "a signed upload needs S3 with credentials, or memory, and cannot go to a draft"
        raise UnsupportedError(reason, path=path)
    if not options.overwrite or not path:
        require_replaceable(store, path, find(store, path), options)
        files.require_conditions(store, path)
    content_type = options.content_type or guess_content_type(path)
    expires = math.ceil(time.time() + expires_in.total_seconds())
    parts = expires, max_bytes, int(options.overwrite), os.urandom(16).hex()
    terms = _Terms.of("-".join(map(str, (*parts, content_type.encode().hex()))))
    key = terms.key(place)
    try:
        url, fields = place.adapter.signed_upload(key, expires_in, max_bytes, content_type)
        _sweep_now_and_then(store, path, place)
        for quota in _quotas(store, path):
            quota.hold(_digest(key), max_bytes, expires)
    except VFSError as error:
        _release(store, path, key)
        error.path = path
        raise
    finish_unasked = partial(_finish_unasked, store, path, place)
    awaited.add(awaited.Form(place, key, expires + GRACE_SECONDS, finish_unasked))
    return SignedUpload(url, fields, terms.id)


def finish(store: Adapter, path: str, upload_id: str, options: WriteOptions) -> Entry:
    terms, asked, path = _Terms.of(upload_id), path, links.resolve(store, path)
    admit(store, [Intent(path, None, "file", quota_exempt=True)])
    place = _in_its_store(store, path)
    try:
        if (post := find(place.adapter, terms.key(place))) is None:
            raise NotFoundError("nothing has been posted, or the upload is finished or expired")
        land = partial(_land, store, path, place, post, terms)
        try:
            landed = land(options._replace(overwrite=terms.overwrite))
        except (AlreadyExistsError, LimitError):
            if (there := _copy_of(post, place, store, path)) is None:
                raise
            landed = land(options._replace(if_version=there.version)) if options.metadata else there
    except VFSError as error:
        error.path = asked
        raise
    with suppress(VFSError):  # If this fails, a sweep clears up.
        _mark_done(store, path, place, post)
        place.adapter.delete_many([post])
    return landed.at(asked)


def _land(
    store: Adapter, path: str, place: Origin, post: Entry, terms: _Terms, options: WriteOptions
) -> Entry:
    if post.size > terms.max_bytes:  # Not every server enforces the form's limit.
        raise LimitError(f"the upload is over {terms.max_bytes:,} bytes")
    # Exact extras, since some servers let a browser add headers that were not signed.
    options = options._replace(content_type=terms.content_type, extras=options.metadata)
    require_no_clash(store, [path])
    if (limits := _quotas(store, path)) and all(q.holds(_digest(post.path)) for q in limits):
        # The file has its room already, but any new directories do not.
        if parent := paths.parent(path):
            admit(store, [Intent(parent, None, "directory")])
        options = QuotaExempt(*options)
    posted = Origin(place.adapter, post.path)
    return store.copy_from(posted, post, path, options) or files.write(
        store, path, files.read_stream(*posted, files.CHUNK_SIZE, 0, None, post.version), options
    )


def _copy_of(post: Entry, place: Origin, store: Adapter, path: str) -> Entry | None:
    """Return the file at `path` if it is just what finishing `post` unasked leaves there."""
    there = files.file_or_none(find(store, path))
    if there is None or there.size != post.size or there.metadata or there.headers:
        return None
    if there.version == post.version:
        return there
    contents = {
        content_id(files.read_stream(holder, entry.path, files.CHUNK_SIZE, 0, None, entry.version))
        for holder, entry in ((place.adapter, post), (store, there))
    }
    return there if len(contents) == 1 else None


def _mark_done(store: Adapter, path: str, place: Origin, post: Entry) -> None:
    """Free the upload's room, and keep a second post to its form from landing unasked."""
    _release(store, path, post.path)
    awaited.forget(post.path)
    place.adapter.write(post.path + awaited.DONE, b"")


def _finish_unasked(store: Adapter, path: str, place: Origin, listed: Entry) -> VFSError | None:
    """Land a post, and leave it for `finish_upload` to find. Return the reason if it is refused."""
    try:
        post = place.adapter.stat(listed.path)
        if (terms := _Terms.of_post(post)).key(place) != post.path:
            raise ConfigError("the post is not of the type that was signed")
        there = find(store, path) if terms.overwrite else None
        if there is None:
            _land(store, path, place, post, terms, WriteOptions(overwrite=False))
        # A later write would have replaced the post. The same version is `finish_upload`'s copy.
        elif (there.mtime or 0) <= (listed.mtime or 0) and there.version != post.version:
            _land(store, path, place, post, terms, WriteOptions(if_version=there.version))
        _mark_done(store, path, place, post)
    except StorageError:
        raise
    except VFSError as refusal:
        return refusal
    return None


def sweep(store: Adapter, root: str = "") -> None:
    """Finish the uploads below `root` that nobody has, and clear up after expired forms."""
    with suppress(VFSError):  # The next sweep tries again.
        if not (store.supports("signed_upload", root) and store.supports("write", root)):
            return
        holder, inner_root = _in_its_store(store, root)
        waiting, now, spent = awaited.waiting_in(holder, inner_root), time.time(), []
        for key, entry in waiting.items():
            expires = entry.name.partition("-")[0]
            if entry.kind != "file" or not expires.isdecimal():
                continue
            is_over = now > int(expires) + GRACE_SECONDS
            is_waiting = not key.endswith(awaited.DONE) and key + awaited.DONE not in waiting
            if is_waiting and (is_over or now - (entry.mtime or 0) > _PATIENCE_SECONDS):
                inner = unquote(paths.relative(paths.parent(key), awaited.DIRECTORY))
                path = paths.rebase(inner, inner_root, root)
                if (place := Origin(holder, inner)) != _mounted_at(store, path):
                    continue
                refusal = _finish_unasked(store, path, place, entry)
                if isinstance(refusal, AccessDeniedError):
                    continue  # It was signed through another view.
                if refusal and is_over:
                    _log.warning("dropped the upload to %r: %s", path, refusal.reason)
                elif is_over:
                    spent.append(Entry(key + awaited.DONE, "file"))
            if is_over:
                spent.append(entry)
        holder.delete_many(spent)
        if not holder.supports("implicit_directories"):
            holder.remove_directories([e for e in waiting.values() if e.kind == "directory"])


def _in_its_store(store: Adapter, path: str) -> Origin:
    """Look past a view that alters data too: a browser posts to the store itself."""
    place = origin(store, path)
    while isinstance(place.adapter, View):
        place = origin(place.adapter.inner, place.path)
    return place


def _mounted_at(store: Adapter, path: str) -> Origin | None:
    """Return `_in_its_store`, or `None` if `path` is hidden or in no store."""
    with suppress(VFSError):
        return _in_its_store(store, path)
    return None


def _quotas(store: Adapter, path: str) -> list[Quota]:
    return [each for each in quotas(store, path) if isinstance(each, Quota)]


def _release(store: Adapter, path: str, key: str) -> None:
    for quota in _quotas(store, path):
        with suppress(VFSError):  # If this fails, the hold expires.
            quota.release(_digest(key))


def _sweep_now_and_then(store: Adapter, path: str, place: Origin) -> None:
    """Sweep all that `store` shows of the store that `path` is in, which may be one of several."""
    root, inner = path, place.path
    while root and _mounted_at(store, paths.parent(root)) == (place.adapter, paths.parent(inner)):
        root, inner = paths.parent(root), paths.parent(inner)
    address, now = str(store.addresses(root)), time.monotonic()
    if now - _swept.get(address, -math.inf) > _SWEEP_SECONDS:
        if len(_swept) >= _MOST_REMEMBERED:
            _swept.clear()
        _swept[address] = now
        sweep(store, root)
