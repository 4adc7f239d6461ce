"""SFTP, with the modes and links that fsspec's driver does not show."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from paramiko import sftp as wire

from vfs_core import paths
from vfs_core.adapter import Content, WriteOptions, chunks_of
from vfs_core.adapters.fsspec.driver import Driver, TimedEntry, reader_of
from vfs_core.adapters.fsspec.generic import is_name
from vfs_core.adapters.fsspec.sftp_channel import Channel, Offset, Status
from vfs_core.entries import Entry, Kind
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)

#: The bytes per request that every server accepts, and the bytes in flight at once.
_PACKET = 2**15
_WINDOW = 2**20
_MOST_SECONDS_AHEAD = 30
_CREATE = wire.SFTP_FLAG_WRITE | wire.SFTP_FLAG_CREATE | wire.SFTP_FLAG_EXCL
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


class SftpDriver(Driver):
    capabilities = frozenset({"write", "remote", "modes", "visibility", "links"})
    concurrency = 8
    renames_anything = True
    sets_times = True

    def __init__(self, fs: Any, root: str, is_owner: bool) -> None:
        super().__init__(fs, root, is_owner)
        self._open_channel = Channel(fs.ftp if is_owner else fs.client.open_sftp())
        self._server = "{}:{}".format(*fs.client.get_transport().getpeername())
        self._user = fs.client.get_transport().get_username()

    def _renew(self) -> None:
        super()._renew()
        self._open_channel = Channel(self._fs.ftp)

    @property
    def _channel(self) -> Channel:
        # Reading `self.fs` reconnects after a fork.
        if self.fs and not self._open_channel.is_open:
            with self._lock:
                if not self._open_channel.is_open:
                    self.close()
                    self._renew()
        return self._open_channel

    def _full(self, path: str) -> bytes:
        return paths.encode(f"{self._root.rstrip('/')}/{path}" if path else self._root)

    def prepare(self, create: bool) -> None:
        root = self._root or "."
        for directory in reversed([root, *paths.ancestors(root)] if create else []):
            with suppress(VFSError):
                self._channel.ask(wire.CMD_MKDIR, paths.encode(directory), Status())
        with suppress(NotFoundError):
            if _entry("", self._channel.ask(wire.CMD_STAT, paths.encode(root))).kind == "directory":
                self._root = _first_name(self._channel.ask(wire.CMD_REALPATH, paths.encode(root)))
                return
        raise ConfigError("the root is not a directory; create=True makes a missing one")

    def describe(self, paths: Sequence[str]) -> Iterator[Entry | None]:
        replies = self._channel.ask_all([(wire.CMD_LSTAT, self._full(path)) for path in paths])
        for path, reply in zip(paths, replies, strict=True):
            try:
                yield _entry(path, reply.result())
            except NotFoundError:
                yield None

    def list(self, path: str) -> Iterable[Entry]:
        channel = self._channel
        handle = channel.ask(wire.CMD_OPENDIR, self._full(path)).get_binary()
        try:
            while page := channel.ask(wire.CMD_READDIR, handle):
                for _ in range(page.get_int()):
                    name, _long_name = paths.decode(page.get_binary()), page.get_binary()
                    entry = _entry(paths.join(path, name), page)
                    if is_name(name):
                        yield entry
        finally:
            channel.finished_handles.append(handle)

    def open(self, entry: Entry) -> tuple[Entry, BinaryIO]:
        channel, path = self._channel, entry.path
        request = (wire.CMD_OPEN, self._full(path), wire.SFTP_FLAG_READ, Status())
        handle = channel.ask(*request).get_binary()
        try:
            opened = _entry(path, channel.ask(wire.CMD_FSTAT, handle))
        except VFSError:
            channel.finished_handles.append(handle)
            raise

        def fetch(offset: int, size: int) -> bytes:
            data, end = bytearray(), offset + size
            while (at := offset + len(data)) < end:
                starts = range(at, min(at + _WINDOW, end), _PACKET)
                reads = [(wire.CMD_READ, handle, Offset(n), min(_PACKET, end - n)) for n in starts]
                *replies, status = channel.ask_all([*reads, (wire.CMD_FSTAT, handle)])
                now = _entry(path, status.result())
                # A file that has grown is assumed to be appended to, which leaves these bytes.
                if now.size <= opened.size and now.version != opened.version:
                    raise ConflictError("changed while it was read")
                for start, reply in zip(starts, replies, strict=True):
                    # After a short read the rest is asked for again.
                    if start == offset + len(data) and (part := reply.result()):
                        data += part.get_binary()
                if offset + len(data) == at:
                    break
            return bytes(data)

        return reader_of(opened, fetch, lambda: channel.finished_handles.append(handle))

    def put(self, path: str, content: Content, options: WriteOptions, old: Entry | None) -> Entry:
        channel, mode = self._channel, options.mode
        # Owner-only until the file has the right group.
        first = Status(mode=None if mode is None else mode & 0o700)
        handle = channel.ask(wire.CMD_OPEN, self._full(path), _CREATE, first).get_binary()
        try:
            if mode is not None:
                self._give_mode(channel, handle, mode, old)
            _send(channel, handle, content)
        except BaseException:
            channel.finished_handles.append(handle)
            raise
        channel.ask(wire.CMD_CLOSE, handle)
        if options.modified_ns is not None:
            with suppress(AccessDeniedError, UnsupportedError):
                self._stamp(path, options.modified_ns // 10**9)
        entry = _entry(path, channel.ask(wire.CMD_LSTAT, self._full(path)))
        # Times are in whole seconds, so a quick rewrite could keep the old file's version.
        if old and old.size == entry.size and old.mtime is not None:  # noqa: SIM102
            if 0 <= old.mtime - (entry.mtime or 0) < _MOST_SECONDS_AHEAD:
                with suppress(AccessDeniedError, UnsupportedError):
                    self._stamp(path, old.mtime + 1)
                entry = _entry(path, channel.ask(wire.CMD_LSTAT, self._full(path)))
        return entry

    def _give_mode(self, channel: Channel, handle: bytes, mode: int, old: Entry | None) -> None:
        if old is not None:
            both = [(wire.CMD_LSTAT, self._full(old.path)), (wire.CMD_FSTAT, handle)]
            was, now = (Status.read(each.result()).owners for each in channel.ask_all(both))
            for owners in dict.fromkeys((was, now and was and (now[0], was[1]))):
                with suppress(AccessDeniedError, UnsupportedError):
                    if owners != now:
                        channel.ask(wire.CMD_FSETSTAT, handle, Status(owners=owners))
                    break
            else:
                # The file has a different group, which must get no more access than others have.
                mode &= ~0o070 | (mode & 0o007) << 3
        # Gateways to object storage have no modes to set.
        with suppress(UnsupportedError):
            channel.ask(wire.CMD_FSETSTAT, handle, Status(mode=mode))

    def touch(self, entry: Entry) -> None:
        self._stamp(entry.path, max(time.time(), (entry.mtime or 0) + 1))

    def _stamp(self, path: str, moment: float) -> None:
        times = Status(mtime=min(max(int(moment), 0), 2**32 - 1))
        self._channel.ask(wire.CMD_SETSTAT, self._full(path), times)

    def rename(self, source: str, path: str) -> None:
        names = self._full(source), self._full(path)
        try:
            self._channel.ask(wire.CMD_EXTENDED, b"posix-rename@openssh.com", *names)
        except UnsupportedError:
            self._channel.ask(wire.CMD_RENAME, *names)

    def remove(self, path: str) -> None:
        self._channel.ask(wire.CMD_REMOVE, self._full(path))

    def make_directory(self, path: str, mode: int | None) -> None:
        self._channel.ask(wire.CMD_MKDIR, self._full(path), Status(mode=mode))

    def remove_directory(self, path: str) -> None:
        self._channel.ask(wire.CMD_RMDIR, self._full(path))

    def set_mode(self, path: str, mode: int) -> None:
        self._channel.ask(wire.CMD_SETSTAT, self._full(path), Status(mode=mode))

    def read_link(self, path: str) -> str:
        return _first_name(self._channel.ask(wire.CMD_READLINK, self._full(path)))

    def make_link(self, path: str, target: str) -> None:
        # Servers follow OpenSSH's argument order, which is the reverse of the specification's.
        self._channel.ask(wire.CMD_SYMLINK, paths.encode(target), self._full(path))

    def addresses(self) -> Sequence[str]:
        # Two users of one server may share a tree, or each be confined to their own.
        root = self._root.rstrip("/")
        return [f"sftp:{user}{self._server}{root}" for user in ("", f"{self._user}@")]

    def close(self) -> None:
        if self._process == os.getpid():
            self._open_channel.close()
            if self._is_owner:
                self._fs.client.close()


def _send(channel: Channel, handle: bytes, content: Content) -> None:
    writes: list[Sequence[object]] = []
    offset = 0

    def flush() -> None:
        for reply in channel.ask_all(writes):
            reply.result()
        writes.clear()

    for chunk in chunks_of(content):
        for start in range(0, len(chunk), _PACKET):
            part = chunk[start : start + _PACKET]
            writes.append((wire.CMD_WRITE, handle, Offset(offset), part))
            offset += len(part)
            if len(writes) * _PACKET >= _WINDOW:
                flush()
    flush()


def _first_name(message: Any) -> str:
    message.get_int()
    return paths.decode(message.get_binary())


def _entry(path: str, message: Any) -> Entry:
    found = Status.read(message)
    bits = found.mode or 0
    kind = _KINDS.get(stat.S_IFMT(bits), "other")
    if kind == "directory":
        return Entry(path, kind, 0, found.mtime, "", bits & 0o7777)
    size = found.size or 0
    return TimedEntry(path, kind, size, found.mtime, f"{size:x}-{found.mtime}", bits & 0o777)
