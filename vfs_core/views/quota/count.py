"""`Count`: what all processes know about one quota, and the file that holds it."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from vfs_core.adapter import Adapter, WriteOptions
from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    UnsupportedError,
    VFSError,
)
from vfs_core.views.quota.amounts import DIRECTORY, NOTHING, Amount, total
from vfs_core.views.state import blaming_history

_MAX_FILE_BYTES = 2**20


class Share(NamedTuple):
    """Room that one process has reserved. It may have used any part of it."""

    room: Amount
    #: Changes at every renewal.
    serial: int = 0
    machine: str = ""
    pid: int = 0
    #: Whether it is a small share with a long lease, which nobody waits for.
    is_long: bool = False


class Hold(NamedTuple):
    """Room for one file that a browser may upload, until the Unix time `expires`."""

    size: int
    expires: int


class Count(NamedTuple):
    """The state of one quota. It holds no limit, so views with different limits can share it.

    Attributes:
        used: At least what is stored, apart from what was stored under `shares`.
        shares: The shares by id, the least recently renewed first.
        queue: The ids of the shares that want the lock. The first one holds it.
        estimates: How many changes since the last listing may have left `used` too high.
        listed_at: When the tree was last listed, by the clock of whoever did so, or `None`.
        floor: Set while plans have overdrawn the quota: the level that they started from.
        holds: The room that signed uploads hold, by name. No process has to renew it.
    """

    used: Amount = NOTHING
    shares: Mapping[str, Share] = MappingProxyType({})
    queue: tuple[str, ...] = ()
    estimates: int = 0
    listed_at: float | None = None
    floor: Amount | None = None
    holds: Mapping[str, Hold] = MappingProxyType({})

    @property
    def held(self) -> Amount:
        if not self.holds:
            return NOTHING
        now = time.time()
        sizes = [size for size, expires in self.holds.values() if expires > now]
        return Amount(sum(sizes), len(sizes))

    @property
    def reserved(self) -> Amount:
        return total(share.room for share in self.shares.values())

    @property
    def reserved_for_long(self) -> Amount:
        return total(share.room for share in self.shares.values() if share.is_long)

    @property
    def total(self) -> Amount:
        """The most that can be stored once every change in flight has landed."""
        return self.used.plus(self.reserved).plus(self.held)

    @property
    def entries(self) -> int:
        return self.used.files + self.used.others

    def without(self, ids: Collection[str]) -> Count:
        return self._replace(
            shares={each: share for each, share in self.shares.items() if each not in ids},
            queue=tuple(each for each in self.queue if each not in ids),
        )


class CountFile:
    """Reads and conditionally writes the count called `name` in the history `state`."""

    def __init__(self, state: Adapter, name: str) -> None:
        self._state = state
        self._path = f"{DIRECTORY}/{name}"
        self.is_remote = state.supports("remote")

    def read(self) -> tuple[Count, str | None]:
        """Return the count and its version. A missing or damaged count is one never listed."""
        try:
            entry, data = self._state.read(self._path, 0, _MAX_FILE_BYTES)
        except ABSENT:
            return Count(), None
        except VFSError as error:
            raise blaming_history(error, "read the quota's count") from None
        return _decode(data), entry.version

    def write(self, count: Count, version: str | None) -> str | None:
        """Replace `version` and return the new version, or `None` if someone else wrote first."""
        options = WriteOptions(overwrite=version is not None, if_version=version)
        try:
            return self._state.write(self._path, _encode(count), options).version
        except (ConflictError, AlreadyExistsError, *ABSENT):
            return None
        except VFSError as error:
            is_public = isinstance(error, ConfigError) and self._state.is_public()
            if is_public or isinstance(error, UnsupportedError):
                raise NoPlaceForCount from None
            raise blaming_history(error, "write the quota's count") from None


class NoPlaceForCount(UnsupportedError):
    """The store turned out to be public, or not to enforce conditional writes."""


def _encode(count: Count) -> bytes:
    import json
    from zlib import crc32

    # On S3 a version is a hash of the content, so the nonce keeps versions from repeating.
    fields = count._asdict() | {"shares": dict(count.shares), "nonce": os.urandom(8).hex()}
    now = time.time()
    fields["holds"] = {name: hold for name, hold in count.holds.items() if hold.expires > now}
    body = json.dumps(fields, separators=(",", ":")).encode()
    return b"%08x %s\n" % (crc32(body), body)


@lru_cache(maxsize=64)
def _decode(data: bytes) -> Count:
    import json
    from zlib import crc32

    checksum, _, body = data.rstrip().partition(b" ")
    with suppress(ValueError, TypeError, KeyError):
        if int(checksum, 16) == crc32(body):
            fields = json.loads(body)
            shares = fields["shares"].items()
            return Count(
                Amount(*fields["used"]),
                {each: Share(Amount(*room), *rest) for each, (room, *rest) in shares},
                tuple(fields["queue"]),
                fields["estimates"],
                fields["listed_at"],
                fields["floor"] and Amount(*fields["floor"]),
                {name: Hold(*hold) for name, hold in fields.get("holds", {}).items()},
            )
    return Count()
