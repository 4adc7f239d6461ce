"""Bindings to the Windows native API, which unlike Win32 opens a name relative to a handle.

Constants have the names that Microsoft's documentation gives them. A failure is an `OSError` with
the `errno` that POSIX would give, or `InUse`.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint16, c_uint32, c_void_p
from functools import cache, wraps
from typing import ParamSpec, Self, TypeVar

from vfs_core._support.concurrency import attempts
from vfs_core.errors import StorageError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# Access rights. On a directory, the first three are to list, to add a file and to add a folder.
FILE_READ_DATA, FILE_WRITE_DATA, FILE_APPEND_DATA = 0x1, 0x2, 0x4
FILE_READ_ATTRIBUTES, FILE_WRITE_ATTRIBUTES = 0x80, 0x100
DELETE, READ_CONTROL, WRITE_DAC, SYNCHRONIZE = 0x10000, 0x20000, 0x40000, 0x100000
FILE_SHARE_DELETE, FILE_SHARE_ALL = 0x4, 0x7
FILE_OPEN, FILE_CREATE, FILE_OVERWRITE_IF = 1, 2, 5
FILE_DIRECTORY_FILE, FILE_OPEN_REPARSE_POINT = 0x1, 0x200000
_FILE_SYNCHRONOUS_IO_NONALERT = 0x20
_OBJ_CASE_INSENSITIVE, _OBJ_DONT_REPARSE = 0x40, 0x1000

# Information classes: `BASIC` stands for `FileBasicInformation`, and so on.
FULL_DIRECTORY, BASIC, RENAME, DISPOSITION, POSITION, ALL, END_OF_FILE = 2, 4, 10, 13, 14, 18, 20
STREAM, ATTRIBUTE_TAG, NORMALIZED_NAME, ID, DISPOSITION_EX, RENAME_EX = 22, 35, 48, 59, 64, 65
FS_VOLUME, FS_ATTRIBUTE = 1, 5

FILE_PERSISTENT_ACLS, FILE_SUPPORTS_POSIX_UNLINK_RENAME, FILE_NAMED_STREAMS = 0x8, 0x400, 0x40000
FSCTL_SET_REPARSE_POINT, FSCTL_GET_REPARSE_POINT = 0x900A4, 0x900A8
FILE_WRITE_TO_END_OF_FILE = -1
_OWNER_SECURITY_INFORMATION, _DACL_SECURITY_INFORMATION = 0x1, 0x4
_PROTECTED_DACL, _UNPROTECTED_DACL = 0x80000000, 0x20000000

_BUFFER_OVERFLOW, _NO_MORE_FILES = 0x80000005, 0x80000006
_NO_SUCH_FILE, _END_OF_FILE, _BUFFER_TOO_SMALL = 0xC000000F, 0xC0000011, 0xC0000023
_NAME_COLLISION, _DELETE_PENDING = 0xC0000035, 0xC0000056
_ERROR_LOCK_VIOLATION = 33
#: `SHARING_VIOLATION`, `FILE_LOCK_CONFLICT` and `USER_MAPPED_FILE`.
_IN_USE = {0xC0000043, 0xC0000054, 0xC0000243}
_ERRNOS = {
    0xC0000002: errno.ENOSYS,  # NOT_IMPLEMENTED
    0xC0000003: errno.ENOSYS,  # INVALID_INFO_CLASS
    0xC000000D: errno.ENOSYS,  # INVALID_PARAMETER
    0xC0000010: errno.ENOSYS,  # INVALID_DEVICE_REQUEST
    0xC00000BB: errno.ENOSYS,  # NOT_SUPPORTED
    _NO_SUCH_FILE: errno.ENOENT,
    _DELETE_PENDING: errno.ENOENT,
    0xC0000034: errno.ENOENT,  # OBJECT_NAME_NOT_FOUND
    0xC000003A: errno.ENOENT,  # OBJECT_PATH_NOT_FOUND
    0xC0000123: errno.ENOENT,  # FILE_DELETED
    _NAME_COLLISION: errno.EEXIST,
    0xC0000022: errno.EACCES,  # ACCESS_DENIED
    0xC0000061: errno.EPERM,  # PRIVILEGE_NOT_HELD
    0xC0000121: errno.EPERM,  # CANNOT_DELETE
    0xC0000033: errno.EILSEQ,  # OBJECT_NAME_INVALID
    0xC0000106: errno.ENAMETOOLONG,  # NAME_TOO_LONG
    0xC0000044: errno.EDQUOT,  # QUOTA_EXCEEDED
    0xC0000802: errno.EDQUOT,  # DISK_QUOTA_EXCEEDED
    0xC000007F: errno.ENOSPC,  # DISK_FULL
    0xC0000904: errno.EFBIG,  # FILE_TOO_LARGE
    0xC000009A: errno.ENOMEM,  # INSUFFICIENT_RESOURCES
    0xC00000A2: errno.EROFS,  # MEDIA_WRITE_PROTECTED
    0xC00000BA: errno.EISDIR,  # FILE_IS_A_DIRECTORY
    0xC00000D4: errno.EXDEV,  # NOT_SAME_DEVICE
    0xC0000101: errno.ENOTEMPTY,  # DIRECTORY_NOT_EMPTY
    0xC0000103: errno.ENOTDIR,  # NOT_A_DIRECTORY
    0xC0000275: errno.EINVAL,  # NOT_A_REPARSE_POINT
    0xC0000279: errno.ENXIO,  # IO_REPARSE_TAG_NOT_HANDLED
    0xC000050B: errno.ELOOP,  # REPARSE_POINT_ENCOUNTERED
}
#: Win32's `ERROR_ACCESS_DENIED`, `ERROR_DISK_FULL`, and two ways to say that a disk has no ACLs.
_WIN32_ERRNOS = {5: errno.EACCES, 112: errno.ENOSPC, 1: errno.EPERM, 50: errno.EPERM}
#: Virus scanners and indexers open a new file for a moment, so it is worth waiting this long.
_IN_USE_SECONDS = 2
_LISTING_BYTES = 64 * 1024
#: Locks on Windows block reads and writes, so the locked byte is beyond the end of any file.
_LOCKED_BYTE = 2**62

_StatusBlock = c_size_t * 2


class _UnicodeString(ctypes.Structure):
    _fields_ = (("length", c_uint16), ("room", c_uint16), ("buffer", c_char_p))


class _ObjectAttributes(ctypes.Structure):
    _fields_ = (
        ("length", c_uint32),
        ("root", c_void_p),
        ("name", ctypes.POINTER(_UnicodeString)),
        ("attributes", c_uint32),
        ("security", c_char_p),
        ("quality", c_void_p),
    )


class InUse(StorageError):
    """Another program has the file open in a way that forbids the call. Nothing has changed."""

    @classmethod
    def error(cls) -> Self:
        return cls("another program has it open", retryable=True)


class Handle(int):
    """A handle, which a `with` block closes."""

    __slots__ = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        close(self)


def patiently(step: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make `step` start again, for a short while, as long as it raises `InUse`."""

    @wraps(step)
    def repeated(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        # By the clock, since a step may itself wait this long for a directory on its way.
        deadline = time.monotonic() + _IN_USE_SECONDS
        for _ in attempts(_IN_USE_SECONDS):
            try:
                return step(*arguments, **options)
            except InUse:
                if time.monotonic() > deadline:
                    raise
        return step(*arguments, **options)

    return repeated


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def failure(status: int) -> OSError:
    if status in _ERRNOS:
        return error(_ERRNOS[status])
    if status in _IN_USE:
        return InUse.error()
    return StorageError(f"the disk failed (NTSTATUS 0x{status:08X})")


def wide(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def narrow(raw: bytes) -> str:
    return raw.decode("utf-16-le", "surrogatepass")


@cache
def _function(name: str, library: str = "ntdll") -> Callable[..., int]:
    if sys.platform == "win32":
        function = ctypes.WinDLL(library, use_last_error=library == "kernel32")[name]
    else:
        function = ctypes.CDLL(library)[name]
    function.restype = c_uint32
    return function


def _call(name: str, handle: int, *arguments: object, allow: tuple[int, ...] = ()) -> int:
    """Call a function whose first argument is a handle. Raise unless it succeeds or is allowed."""
    status = _function(name)(c_void_p(handle), *arguments)
    if status >> 31 and status not in allow:
        raise failure(status)
    return status


def _string(text: str) -> _UnicodeString:
    raw = wide(text)
    if len(raw) > 0xFFFE:
        raise error(errno.ENAMETOOLONG)
    return _UnicodeString(len(raw), len(raw), raw)


def _named(parent: int | None, name: str, flags: int, security: bytes | None = None) -> object:
    size, text = ctypes.sizeof(_ObjectAttributes), ctypes.pointer(_string(name))
    return byref(_ObjectAttributes(size, parent, text, flags, security, None))


def create(
    parent: int | None,
    name: str,
    access: int,
    options: int = FILE_OPEN_REPARSE_POINT,
    disposition: int = FILE_OPEN,
    share: int = FILE_SHARE_ALL,
    security: bytes | None = None,
) -> Handle:
    """Open or create `name` in `parent`, unchecked. An empty name opens `parent` itself again."""
    # `parent` may have been turned into a link since it was opened. A drive letter is a link too.
    flags = _OBJ_CASE_INSENSITIVE | (0 if parent is None else _OBJ_DONT_REPARSE)
    handle = c_size_t()
    status = _function("NtCreateFile")(
        byref(handle),
        access | FILE_READ_ATTRIBUTES | SYNCHRONIZE,
        _named(parent, name, flags, security),
        _StatusBlock(),
        None,
        0,
        share,
        disposition,
        options | _FILE_SYNCHRONOUS_IO_NONALERT,
        None,
        0,
    )
    if status >> 31:
        raise failure(status)
    return Handle(handle.value)


def close(handle: int) -> None:
    _call("NtClose", handle)


def query(handle: int, kind: int, size: int) -> bytes:
    """Return up to `size` bytes of the information of this `kind` about a file."""
    return _query("NtQueryInformationFile", handle, kind, size)


def query_volume(handle: int, kind: int) -> bytes:
    return _query("NtQueryVolumeInformationFile", handle, kind, 128)


def volume_has(handle: int, feature: int) -> bool:
    return bool(int.from_bytes(query_volume(handle, FS_ATTRIBUTE)[:4], "little") & feature)


def _query(function: str, handle: int, kind: int, size: int) -> bytes:
    found = ctypes.create_string_buffer(size)
    _call(function, handle, _StatusBlock(), found, size, kind, allow=(_BUFFER_OVERFLOW,))
    return found.raw


def set_information(handle: int, kind: int, data: bytes) -> None:
    aligned = ctypes.create_string_buffer(data, max(len(data), 32))
    _call("NtSetInformationFile", handle, _StatusBlock(), aligned, len(data), kind)


def path_of(handle: int) -> str:
    r"""Return the full name of an open file, such as `\Device\Mup\server\share\a`."""
    found, object_name_information = ctypes.create_string_buffer(2**16 + 16), 1
    _call("NtQueryObject", handle, object_name_information, found, len(found), None)
    length, _, address = struct.unpack_from("HHP", found)
    return narrow(ctypes.string_at(address, length))


def records(data: bytes) -> Iterator[bytes]:
    """Split a chain of structures that each begin with the offset of the next."""
    start = 0
    while step := int.from_bytes(data[start : start + 4], "little"):
        yield data[start : start + step]
        start += step
    yield data[start:]


def query_directory(directory: int, name: str | None = None) -> list[bytes]:
    """Return a `FILE_FULL_DIR_INFORMATION` for each entry, or for those that answer to `name`."""
    size = _LISTING_BYTES if name is None else 4096
    found, block = ctypes.create_string_buffer(size), _StatusBlock()
    pattern = None if name is None else byref(_string(name))
    arguments = (None, None, None, block, found, size, FULL_DIRECTORY, 0, pattern, 0)
    entries: list[bytes] = []
    # A handle remembers its position and its first pattern, so each query gets a new one.
    with create(directory, "", FILE_READ_DATA, FILE_DIRECTORY_FILE) as at:
        while not _call(
            "NtQueryDirectoryFile", at, *arguments, allow=(_NO_MORE_FILES, _NO_SUCH_FILE)
        ):
            entries += records(ctypes.string_at(found, block[1]))
    return entries


def control(handle: int, code: int, data: bytes = b"", size: int = 0) -> bytes:
    found, block = ctypes.create_string_buffer(size), _StatusBlock()
    buffers = data or None, len(data), found if size else None, size
    _call("NtFsControlFile", handle, None, None, None, block, code, *buffers)
    return found.raw[: block[1]]


@patiently
def read(handle: int, length: int, offset: int) -> bytes:
    found, block = ctypes.create_string_buffer(length), _StatusBlock()
    arguments = (None, None, None, block, found, length, byref(c_int64(offset)), None)
    if _call("NtReadFile", handle, *arguments, allow=(_END_OF_FILE,)):
        return b""
    return ctypes.string_at(found, block[1])


def write(handle: int, data: bytes, offset: int | None = None) -> int:
    block, position = _StatusBlock(), None if offset is None else byref(c_int64(offset))
    _call("NtWriteFile", handle, None, None, None, block, data, len(data), position, None)
    return int(block[1])


def flush(handle: int) -> None:
    _call("NtFlushBuffersFile", handle, _StatusBlock())


def lock_file(handle: int, *, shared: bool) -> bool:
    """Lock a file without waiting, until `unlock_file` or `close`. Return whether that worked."""
    fail_at_once, exclusive = 0x1, 0x2
    return _lock_call("LockFileEx", handle, fail_at_once | (0 if shared else exclusive))


def unlock_file(handle: int) -> None:
    _lock_call("UnlockFileEx", handle)


def _lock_call(name: str, handle: int, *flags: int) -> bool:
    overlapped = ctypes.create_string_buffer(struct.pack("PPQP", 0, 0, _LOCKED_BYTE, 0))
    if _function(name, "kernel32")(c_void_p(handle), *flags, 0, 1, 0, overlapped):
        return True
    if sys.platform == "win32" and ctypes.get_last_error() != _ERROR_LOCK_VIOLATION:
        raise error(errno.ENOSYS)
    return False


def claim(name: str) -> Handle | None:
    """Take `name`, for all users of this machine, until the handle closes, or return `None`."""
    handle = c_size_t()
    named = _named(None, "\\BaseNamedObjects\\" + name, 0)
    status = _function("NtCreateEvent")(byref(handle), SYNCHRONIZE, named, 0, 0)
    if status == _NAME_COLLISION:
        return None
    if status >> 31:
        raise failure(status)
    return Handle(handle.value)


def query_security(handle: int, part: int = _DACL_SECURITY_INFORMATION) -> bytes:
    """Return a self-relative security descriptor with one part, by default the access list."""
    size, status = c_uint32(512), _BUFFER_TOO_SMALL
    while status:
        found = ctypes.create_string_buffer(size.value)
        arguments = part, found, len(found), byref(size)
        status = _call("NtQuerySecurityObject", handle, *arguments, allow=(_BUFFER_TOO_SMALL,))
    return found.raw[: size.value]


def set_security(handle: int, descriptor: bytes) -> None:
    """Give one entry exactly the access control list in a security descriptor."""
    _call("NtSetSecurityObject", handle, _DACL_SECURITY_INFORMATION, descriptor)


def set_security_of_tree(handle: int, acl: bytes, *, inherits: bool) -> None:
    """Set the access control list. Windows adds what is inherited, here and in all below."""
    what = c_uint32(
        _DACL_SECURITY_INFORMATION | (_UNPROTECTED_DACL if inherits else _PROTECTED_DACL)
    )
    code = _function("SetSecurityInfo", "advapi32")(
        c_void_p(handle), 1, what, None, None, acl, None
    )
    if code:
        raise error(_WIN32_ERRNOS.get(code, errno.EIO))


@cache
def current_user(*, as_owner: bool = False) -> bytes:
    """Return the security identifier (SID) of the user that this process runs as.

    With `as_owner`, return the owner that its new files get. For an administrator that is a group.
    """
    token, found, size = c_size_t(), ctypes.create_string_buffer(256), c_uint32()
    this_process, token_query, kind = -1, 0x8, 4 if as_owner else 1
    _call("NtOpenProcessToken", this_process, token_query, byref(token))
    with Handle(token.value) as opened:
        _call("NtQueryInformationToken", opened, kind, found, len(found), byref(size))
    return _sid_at(found.raw, struct.unpack_from("P", found)[0] - ctypes.addressof(found))


def owner_of(handle: int) -> bytes | None:
    """Return the SID of a file's owner, or `None` on a disk that has no owners."""
    if not volume_has(handle, FILE_PERSISTENT_ACLS):
        return None
    descriptor = query_security(handle, _OWNER_SECURITY_INFORMATION)
    return _sid_at(descriptor, int.from_bytes(descriptor[4:8], "little"))


def _sid_at(data: bytes, start: int) -> bytes:
    return data[start : start + 8 + 4 * data[start + 1]]


def process_exists(pid: int) -> bool:
    """Whether a process is running. `os.kill(pid, 0)` would send it Ctrl-C."""
    handle, client, no_such_process = c_size_t(), (c_size_t * 2)(pid, 0), 0xC000000B
    unnamed = _ObjectAttributes(ctypes.sizeof(_ObjectAttributes))
    status = _function("NtOpenProcess")(byref(handle), SYNCHRONIZE, byref(unnamed), client)
    if status >> 31:
        return status != no_such_process
    with Handle(handle.value) as process:
        # One that has ended stays for as long as another holds a handle to it.
        return bool(_call("NtWaitForSingleObject", process, False, byref(c_int64(0))))


@cache
def enable_symbolic_links() -> None:
    """Turn on `SeCreateSymbolicLinkPrivilege`, if this process has it. It starts turned off."""
    _function("RtlAdjustPrivilege")(35, True, False, byref(c_uint32()))
