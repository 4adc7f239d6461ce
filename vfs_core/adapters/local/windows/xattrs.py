"""What Windows keeps beside a file's data, as the extended attributes that the adapter preserves.

They are the access control list, the hidden and system attributes, the style of a link, and small
alternate data streams, such as the one that marks a download. The stream `x` is `user.x`.
"""

from __future__ import annotations

import errno
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress

from vfs_core._support import nt
from vfs_core.adapters.local.windows import acl, links, names, opening, status

ACL = "system.posix_acl_access"
USER = "user."
#: No stream can have these names, because of the colon.
_FLAGS, _LINK_STYLE = USER + "windows:attributes", USER + "windows:link"
_KEPT_FLAGS = (
    stat.FILE_ATTRIBUTE_HIDDEN
    | stat.FILE_ATTRIBUTE_SYSTEM
    | stat.FILE_ATTRIBUTE_NOT_CONTENT_INDEXED
)
#: Linux's limit for an extended attribute.
_MOST_BYTES = 64 * 1024
_REFUSED = (errno.EACCES, errno.EPERM, errno.ENOSYS, errno.EILSEQ, errno.ENAMETOOLONG)


def read(handle: int) -> dict[str, bytes]:
    """Return the attributes of an open entry. A list that cannot be read is given as `b""`."""
    mode = status.of_handle(handle).st_mode
    if stat.S_ISLNK(mode):
        return {_LINK_STYLE: links.style_of(handle)}
    values = dict(_streams(handle))
    if flags := status.attributes_of(handle) & _KEPT_FLAGS:
        values[_FLAGS] = flags.to_bytes(4, "little")
    if (access := status.access_of(handle)) is None:
        values[ACL] = b""
    elif access.own is not None:
        values[ACL] = acl.saved(mode, access.inherits, access.own)
    return values


def read_in(directory: int, name: bytes) -> dict[str, bytes]:
    try:
        with opening.entry(directory, name) as handle:
            return read(handle)
    except (PermissionError, FileNotFoundError):
        return {ACL: b""}


def _streams(handle: int) -> Iterator[tuple[str, bytes]]:
    if not nt.volume_has(handle, nt.FILE_NAMED_STREAMS):
        return
    # Each is a `FILE_STREAM_INFORMATION`, with a name such as ":Zone.Identifier:$DATA".
    for record in nt.records(nt.query(handle, nt.STREAM, 16 * 1024)):
        length, size = int.from_bytes(record[4:8], "little"), int.from_bytes(record[8:16], "little")
        name = nt.narrow(record[24 : 24 + length])[1:].rpartition(":")[0]
        if name and size <= _MOST_BYTES and not names.objection(name):
            with (
                suppress(PermissionError, FileNotFoundError),
                nt.create(handle, ":" + name, nt.FILE_READ_DATA) as stream,
            ):
                yield USER + name, nt.read(stream, size, 0) if size else b""


def put(handle: int, key: str, value: bytes) -> bool:
    """Set one attribute. Return `False` if this disk or this user cannot."""
    try:
        if key == ACL:
            inherits, rules = acl.loaded(value)
            set_rules(handle, rules, inherits=inherits)
        elif key == _FLAGS:
            status.set_attributes(handle, _KEPT_FLAGS, int.from_bytes(value[:4], "little"))
        elif (name := _stream_name(handle, key)) and len(value) <= _MOST_BYTES:
            with nt.create(
                handle, name, nt.FILE_WRITE_DATA, disposition=nt.FILE_OVERWRITE_IF
            ) as to:
                nt.write(to, value)
        else:
            return False
    except OSError as error:
        if error.errno not in _REFUSED:
            raise
        return False
    return True


def remove(handle: int, key: str) -> bool:
    """Remove one attribute. Return `False` if this disk or this user cannot."""
    with suppress(PermissionError):
        if key == ACL:
            is_directory = status.attributes_of(handle) & stat.FILE_ATTRIBUTE_DIRECTORY
            set_rules(handle, acl.private(bool(is_directory)), inherits=False)
        elif key == _FLAGS:
            status.set_attributes(handle, _KEPT_FLAGS, 0)
        elif name := _stream_name(handle, key):
            with suppress(FileNotFoundError), nt.create(handle, name, nt.DELETE) as stream:
                nt.set_information(stream, nt.DISPOSITION, b"\1")
        return True
    return False


def set_on_link(directory: int, name: bytes, values: Mapping[str, bytes]) -> None:
    links.restyle(directory, name, values.get(_LINK_STYLE))


def set_rules(handle: int, rules: bytes, *, inherits: bool) -> None:
    with nt.create(handle, "", nt.READ_CONTROL | nt.WRITE_DAC) as writable:
        if inherits or status.attributes_of(handle) & stat.FILE_ATTRIBUTE_DIRECTORY:
            nt.set_security_of_tree(writable, rules, inherits=inherits)
        if not inherits:
            nt.set_security(writable, acl.protected(rules))


def _stream_name(handle: int, key: str) -> str | None:
    name = key.removeprefix(USER)
    is_valid = name and name != key and not names.objection(name)
    return ":" + name if is_valid and nt.volume_has(handle, nt.FILE_NAMED_STREAMS) else None
