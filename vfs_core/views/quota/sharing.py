"""One account for each count in this process, shared by all its views however short-lived."""

from __future__ import annotations

import os
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from vfs_core._support.concurrency import Lock
from vfs_core.adapter import Adapter
from vfs_core.errors import VFSError
from vfs_core.views.protocol import origin
from vfs_core.views.quota.account import Account
from vfs_core.views.quota.places import Places

_MAX_RECENT = 1024


class Key(NamedTuple):
    """Identifies a count by the addresses of its history, or of its tree if it has none."""

    addresses: tuple[str, ...]
    has_file: bool
    name: str


class Shared:
    """What the views of one count share."""

    def __init__(self) -> None:
        self.account, self.places = Account(), Places()
        self.pid = os.getpid()


_lock = Lock()
_in_use: weakref.WeakValueDictionary[Key, Shared] = weakref.WeakValueDictionary()
_recent: OrderedDict[Key, Shared] = OrderedDict()


def shared_by(key: Key, store: Adapter) -> Shared:
    """Return what is shared under `key`, whose addresses are those of `store`."""
    with _lock:
        shared = _in_use.get(key)
        if shared is None or shared.pid != os.getpid():
            # A forked child must not spend its parent's share.
            shared = _in_use[key] = Shared()
            if not _forget_with_store(key, store):
                return shared
        elif key not in _recent:
            return shared
        _recent[key] = shared
        _recent.move_to_end(key)
        if len(_recent) > _MAX_RECENT:
            _recent.popitem(last=False)
        return shared


def _forget_with_store(key: Key, store: Adapter) -> bool:
    """Return whether `key` may outlive its views. The address of a memory store gets reused."""
    if not any(address.startswith("object:") for address in key.addresses):
        return True
    with suppress(VFSError):
        owner, path = origin(store, "")
        if tuple(owner.addresses(path)) == key.addresses:
            weakref.finalize(owner, _recent.pop, key, None)
            return True
    return False
