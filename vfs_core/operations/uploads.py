"""Uploads that a browser posts straight to the store.

No S3 server can make a form's post conditional, and a form can be posted again and again. So a form
leads to a hidden key of its own. Finishing the upload copies that to the path through every view,
as an ordinary write.
"""

from __future__ import annotations

import math
import os
import re
import time
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from vfs_core import paths
from vfs_core.adapter import (
    Adapter,
    Origin,
    WriteOptions,
    find,
    require_no_clash,
    require_replaceable,
)
from vfs_core.adapters import staging
from vfs_core.entries import Entry, SignedUpload, guess_content_type
from vfs_core.errors import ConfigError, LimitError, NotFoundError, UnsupportedError, VFSError
from vfs_core.operations import files, links
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, QuotaExempt, admit, origin, quotas
from vfs_core.views.quota import Quota

_ID = re.compile(r"([0-9]{1,12})-([0-9]{1,19})-([01])-[0-9a-f]{32}-((?:[2-7][0-9a-f]){1,255})")
_SWEEP_SECONDS = 600
_MOST_REMEMBERED = 4096
#: When this process last looked for expired posts, by the address of each store.
_swept: dict[str, float] = {}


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

    def digest(self, place: Origin) -> str:
        """Name this upload to `place`. An altered id, or another path, gives another name."""
        from hashlib import sha256

        return sha256(paths.encode(f"{self.id}/{place.path}")).hexdigest()[:32]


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
    name = terms.digest(place)
    try:
        key = staging.key_for(expires, name)
        url, fields = place.adapter.signed_upload(key, expires_in, max_bytes, content_type)
        _sweep_now_and_then(place.adapter)
        for quota in _quotas(store, path):
            quota.hold(name, max_bytes, expires)
    except VFSError as error:
        _release(store, path, name)
        error.path = path
        raise
    return SignedUpload(url, fields, terms.id)


def finish(store: Adapter, path: str, upload_id: str, options: WriteOptions) -> Entry:
    terms, asked, path = _Terms.of(upload_id), path, links.resolve(store, path)
    admit(store, [Intent(path, None, "file", quota_exempt=True)])
    place = _in_its_store(store, path)
    name = terms.digest(place)
    posted = Origin(place.adapter, staging.key_for(terms.expires, name))
    try:
        is_in_time = time.time() < terms.expires + staging.GRACE_SECONDS
        if not is_in_time or (entry := find(*posted)) is None:
            raise NotFoundError("nothing has been posted, or the upload is finished or expired")
        if entry.size > terms.max_bytes:  # Not every server enforces the form's limit.
            raise LimitError(f"the upload is over {terms.max_bytes:,} bytes")
        # Exact extras, since some servers let a browser add headers that were not signed.
        options = options._replace(
            overwrite=terms.overwrite, content_type=terms.content_type, extras=options.metadata
        )
        require_no_clash(store, [path])
        if (limits := _quotas(store, path)) and all(quota.holds(name) for quota in limits):
            # The file has its room already, but any new directories do not.
            if parent := paths.parent(path):
                admit(store, [Intent(parent, None, "directory")])
            options = QuotaExempt(*options)
        landed = store.copy_from(posted, entry, path, options) or files.write(
            store,
            path,
            files.read_stream(*posted, files.CHUNK_SIZE, 0, None, entry.version),
            options,
        )
    except VFSError as error:
        error.path = asked
        raise
    _release(store, path, name)
    with suppress(VFSError):  # If this fails, it goes once it has expired.
        posted.adapter.delete_many([entry])
    return landed.at(asked)


def _in_its_store(store: Adapter, path: str) -> Origin:
    """Look past a view that alters data too: a browser posts to the store itself."""
    place = origin(store, path)
    while isinstance(place.adapter, View):
        place = origin(place.adapter.inner, place.path)
    return place


def _quotas(store: Adapter, path: str) -> list[Quota]:
    return [each for each in quotas(store, path) if isinstance(each, Quota)]


def _release(store: Adapter, path: str, name: str) -> None:
    for quota in _quotas(store, path):
        with suppress(VFSError):  # If this fails, the hold expires.
            quota.release(name)


def _sweep_now_and_then(store: Adapter) -> None:
    address, now = str(store.addresses("")), time.monotonic()
    if now - _swept.get(address, -math.inf) > _SWEEP_SECONDS:
        if len(_swept) >= _MOST_REMEMBERED:
            _swept.clear()
        _swept[address] = now
        staging.remove_expired(store)
