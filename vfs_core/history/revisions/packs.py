"""Packs: files of concatenated objects, each identified and verified by its digest."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import BinaryIO

from vfs_core import paths
from vfs_core._support.readers import open_blocks
from vfs_core.adapter import Adapter, WriteOptions
from vfs_core.errors import ABSENT, IsDirectoryError, RevisionNotFoundError, VFSError
from vfs_core.history import storage
from vfs_core.history.frames import damaged
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import trees
from vfs_core.history.revisions.log import Log, Place
from vfs_core.history.revisions.trees import BLOCK, BLOCK_LIST, BLOCK_SIZE, TREE, Node, digest_of
from vfs_core.views.stack import Stack

DIRECTORY = "packs"
is_pack_name = re.compile("[0-9a-f]{32}").fullmatch
_PACK_SIZE = 16 * 2**20
#: Small objects are read in windows of this size, since their neighbours are usually needed next.
_WINDOW = 2**18


def pack_path(pack: bytes) -> str:
    return f"{DIRECTORY}/{pack.hex()}"


def epoch_of(pack: bytes) -> int:
    """Return the pack's epoch. In any later epoch, it is garbage unless the log refers to it."""
    return int.from_bytes(pack[:5])


class PackWriter:
    def __init__(self, state: Adapter, epoch: int, options: WriteOptions = storage.CREATE) -> None:
        self.places: dict[bytes, Place] = {}
        self._state = state
        self._epoch = epoch
        self._options = options
        self._start_pack()

    def _start_pack(self) -> None:
        self._pack = self._epoch.to_bytes(5) + os.urandom(11)
        self._parts: list[bytes] = []
        self._size = 0

    def add(self, digest: bytes, data: bytes) -> None:
        self.places[digest] = Place(self._pack, self._size, len(data))
        self._parts.append(data)
        self._size += len(data)
        if self._size >= _PACK_SIZE:
            self.flush()

    def flush(self) -> None:
        if self._parts:
            storage.write(self._state, pack_path(self._pack), b"".join(self._parts), self._options)
            self._start_pack()

    def abandon(self) -> None:
        """Delete the packs written so far. `prune` removes any that this fails to delete."""
        with suppress(VFSError):
            storage.remove(self._state, {pack_path(each.pack) for each in self.places.values()})


class Objects:
    """Reads stored objects, and never returns bytes that do not match their digest."""

    def __init__(self, stack: Stack, log: Log) -> None:
        self._stack = stack
        self._state = stack.history()
        self._log = log
        self._first_epoch = log.epoch
        #: Directories of the live tree, which may be in no pack.
        self.unsaved_trees: Mapping[bytes, bytes] = {}
        self._window = lru_cache(64)(self._read_window)
        self._decoded = lru_cache(1024)(self._decode_tree)

    def get(self, role: bytes, digest: bytes) -> bytes:
        while True:
            log = self._log
            place = log.place_of(digest)
            data = None if place is None else self._read(place)
            if place is not None and data is not None:
                if digest_of(role, data) != digest:
                    raise damaged(pack_path(place.pack), "fails its checksum")
                return data
            # A prune may have moved the object to another pack.
            self._log = now = logs.load(self._stack)
            was_dropped = place is None and log.epoch != self._first_epoch
            if now.segments and now.epoch == log.epoch and not was_dropped:
                raise damaged(pack_path(place.pack) if place else "an object", "is missing")
            if now.place_of(digest) is None:
                raise RevisionNotFoundError("the revision has been pruned or erased")

    def _read(self, place: Place) -> bytes | None:
        number, start = divmod(place.offset, _WINDOW)
        try:
            if start + place.length <= _WINDOW:
                return self._window(place.pack, number)[start : start + place.length]
            return self._state.read(pack_path(place.pack), place.offset, place.length)[1]
        except (*ABSENT, IsDirectoryError):
            return None

    def _read_window(self, pack: bytes, number: int) -> bytes:
        return self._state.read(pack_path(pack), number * _WINDOW, _WINDOW)[1]

    def children(self, directory: Node) -> Mapping[str, Node]:
        return self._decoded(directory.digest, directory.size)

    def _decode_tree(self, digest: bytes, entries: int) -> Mapping[str, Node]:
        data = self.unsaved_trees.get(digest)
        return trees.decode(self.get(TREE, digest) if data is None else data, entries)

    def block_digests(self, file: Node) -> list[bytes]:
        if file.size <= BLOCK_SIZE:
            return [file.digest]
        listed = self.get(BLOCK_LIST, file.digest)
        if len(listed) != 32 * -(-file.size // BLOCK_SIZE):
            raise damaged("a list of blocks", "does not fit its file")
        return [listed[at : at + 32] for at in range(0, len(listed), 32)]

    def _block(self, file: Node, number: int, digest: bytes) -> bytes:
        block = self.get(BLOCK, digest)
        if len(block) != min(BLOCK_SIZE, file.size - number * BLOCK_SIZE):
            raise damaged("a block", "does not fit its file")
        return block

    def blocks(self, file: Node) -> Iterator[bytes]:
        return (self._block(file, *each) for each in enumerate(self.block_digests(file)))

    def open(self, file: Node) -> BinaryIO:
        digests = self.block_digests(file)
        return open_blocks(file.size, BLOCK_SIZE, lambda n: self._block(file, n, digests[n]))

    def link_target(self, link: Node) -> str:
        target = self.get(BLOCK, link.digest)
        if not 0 < len(target) <= paths.MAX_PATH_BYTES or b"\0" in target:
            raise damaged("a link", "is malformed")
        return paths.decode(target)
