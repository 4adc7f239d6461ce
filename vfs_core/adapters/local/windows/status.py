"""What Windows says about an entry, as the `stat` result that POSIX would give."""

from __future__ import annotations

import os
import stat
import struct
import time

from vfs_core._support import nt
from vfs_core.adapters.local.windows import acl

SYMLINK, JUNCTION = 0xA000000C, 0xA0000003
#: Set in the tag of each reparse point that stands for another name.
_NAME_SURROGATE = 0x20000000
#: App aliases and Unix sockets, and the pipes and devices of the Linux subsystem.
_SPECIAL = {0x8000001B, 0x80000023, 0x80000024, 0x80000025, 0x80000026}
#: The start of `FILE_ALL_INFORMATION`, without the fields that are not used.
_ALL = struct.Struct("<8x3qI12xqI?3xQ")
#: The start of `FILE_FULL_DIR_INFORMATION`.
_LISTED = struct.Struct("<16x4q8xI4xI")
_BASIC = struct.Struct("<8x3qI4x")
#: Windows counts steps of 100 ns from the year 1601.
_UNIX_EPOCH = 116_444_736_000_000_000


def tag_of(handle: int) -> int:
    """Return the tag of the reparse point that `handle` is, or 0."""
    if not attributes_of(handle) & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        return 0
    return int.from_bytes(nt.query(handle, nt.ATTRIBUTE_TAG, 8)[4:], "little")


def attributes_of(handle: int) -> int:
    return int(_BASIC.unpack(nt.query(handle, nt.BASIC, _BASIC.size))[3])


def kind_of(attributes: int, tag: int) -> int:
    """Return the `S_IF` constant for an entry. A cloud or compressed file is an ordinary one."""
    if attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        if tag in (SYMLINK, JUNCTION):
            return stat.S_IFLNK
        if tag & _NAME_SURROGATE or tag in _SPECIAL:
            return stat.S_IFSOCK
    return stat.S_IFDIR if attributes & stat.FILE_ATTRIBUTE_DIRECTORY else stat.S_IFREG


def listed_kind(record: bytes) -> int:
    return kind_of(*_LISTED.unpack_from(record)[4:])


def identity(handle: int) -> tuple[int, int]:
    """Return the numbers of the volume and of the file."""
    try:
        volume, low, high = struct.unpack("<3Q", nt.query(handle, nt.ID, 24))
    except OSError:
        # FAT and some servers have only the older, shorter numbers.
        volume = int.from_bytes(nt.query_volume(handle, nt.FS_VOLUME)[8:12], "little")
        return volume, _ALL.unpack_from(nt.query(handle, nt.ALL, 112))[-1]
    # Only ReFS uses the high half. It is mixed in, since an inode number has 64 bits.
    return volume, (low ^ high * 0x9E3779B97F4A7C15) % 2**64


def access_of(handle: int) -> acl.Access | None:
    """Return who may use the entry, or `None` if this user may not ask."""
    try:
        return acl.access_in(nt.query_security(handle))
    except PermissionError:
        return None
    except OSError:
        if nt.volume_has(handle, nt.FILE_PERSISTENT_ACLS):
            raise
        return acl.Access(0o044, True, None)


def of_handle(handle: int) -> os.stat_result:
    found = _ALL.unpack_from(nt.query(handle, nt.ALL, 112))
    *times, attributes, size, names, is_deleted, _ = found
    tag = tag_of(handle) if attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT else 0
    access = access_of(handle)
    mode = _mode(attributes, tag, access.shared if access else 0)
    return _result(mode, identity(handle), 0 if is_deleted else names or 1, size, *times)


def of_record(record: bytes) -> os.stat_result:
    """Describe an entry that cannot be opened, from what its directory says of it."""
    *times, size, attributes, tag = _LISTED.unpack_from(record)
    return _result(_mode(attributes, tag, 0), (0, 0), 1, size, *times)


def _mode(attributes: int, tag: int, shared: int) -> int:
    kind = kind_of(attributes, tag)
    if kind == stat.S_IFREG:
        return kind | shared | (0o400 if attributes & stat.FILE_ATTRIBUTE_READONLY else 0o600)
    return kind | (0o777 if kind == stat.S_IFLNK else 0o700 | shared | shared >> 2)


def _result(
    mode: int,
    numbers: tuple[int, int],
    names: int,
    size: int,
    read: int,
    written: int,
    changed: int,
) -> os.stat_result:
    # FAT keeps no time of change.
    atime, mtime, ctime = (
        (each - _UNIX_EPOCH) * 100 for each in (read, written, changed or written)
    )
    seconds = atime // 10**9, mtime // 10**9, ctime // 10**9
    exact = {"st_atime": atime / 1e9, "st_mtime": mtime / 1e9, "st_ctime": ctime / 1e9}
    exact |= {"st_atime_ns": atime, "st_mtime_ns": mtime, "st_ctime_ns": ctime}
    return os.stat_result((mode, numbers[1], numbers[0], names, 0, 0, size, *seconds), exact)


def touch(handle: int, mtime_ns: int | None = None) -> None:
    """Set the time of change to now, and the time of the last write if one is given.

    Windows may otherwise set them as late as when the handle closes, which would change a version
    that has already been returned. It leaves alone a time that was set through the handle.
    """
    written = 0 if mtime_ns is None else mtime_ns // 100 + _UNIX_EPOCH
    if not (mtime_ns is None or 0 < written < 2**63):
        raise OverflowError("Windows cannot hold this time")
    changed = time.time_ns() // 100 + _UNIX_EPOCH
    nt.set_information(handle, nt.BASIC, _BASIC.pack(0, written, changed, 0))


def set_attributes(handle: int, mask: int, wanted: int) -> None:
    """Make the attributes in `mask` as they are in `wanted`."""
    present = attributes_of(handle)
    if (present ^ wanted) & mask:
        # Zero would mean "leave them", and `NORMAL` counts only when it is alone.
        attributes = present & ~mask | wanted & mask | stat.FILE_ATTRIBUTE_NORMAL
        with nt.create(handle, "", nt.FILE_WRITE_ATTRIBUTES) as writable:
            nt.set_information(writable, nt.BASIC, _BASIC.pack(0, 0, 0, attributes))
