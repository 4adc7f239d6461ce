"""Translating `OSError` into this library's errors, which never show the host path."""

from __future__ import annotations

import errno
import os

from vfs_core.adapters.local.syscalls import is_mount_point
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

NAME_TOO_LONG = "a name in the path is too long for this disk"
BAD_NAME = "this disk cannot hold the name"
NOT_A_FILE = "a pipe, socket or device is not a file"
NOT_PRIVATE = "this disk cannot keep a file private"
READ_ONLY = "the file is read-only"

_MEANINGS: dict[int | None, tuple[type[VFSError], str | None]] = {
    errno.ENOENT: (NotFoundError, None),
    errno.EEXIST: (AlreadyExistsError, None),
    errno.EISDIR: (IsDirectoryError, None),
    errno.ENOTDIR: (NotDirectoryError, None),
    errno.ENOTEMPTY: (NotEmptyError, None),
    errno.EACCES: (AccessDeniedError, None),
    errno.EPERM: (AccessDeniedError, None),
    errno.EROFS: (AccessDeniedError, "the disk is read-only"),
    errno.ENAMETOOLONG: (InvalidPathError, NAME_TOO_LONG),
    errno.EILSEQ: (InvalidPathError, BAD_NAME),
    errno.ENOSPC: (LimitError, "the disk is full"),
    errno.EDQUOT: (LimitError, "the disk quota is used up"),
    errno.EFBIG: (LimitError, "the file is too large for this disk"),
    errno.ENXIO: (UnsupportedError, NOT_A_FILE),
    errno.ENODEV: (UnsupportedError, NOT_A_FILE),
    errno.EOPNOTSUPP: (UnsupportedError, None),
    errno.ENOSYS: (UnsupportedError, "this disk cannot do that"),
}
_TRANSIENT = {errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE}


def translated(error: OSError, path: str) -> VFSError:
    if isinstance(error, VFSError):
        if error.path is None:
            error.path = path
        return error
    if error.errno in _MEANINGS:
        kind, reason = _MEANINGS[error.errno]
        return kind(reason, path=path)
    return _storage_error("the disk failed", error, path)


def refuse_if_mounted(error: OSError, directory: int, name: bytes) -> None:
    """Raise a final error if `error` came from renaming or removing a mount point."""
    if error.errno == errno.EBUSY and is_mount_point(directory, name):
        raise UnsupportedError(
            "a mount point cannot be replaced, moved or deleted; mount its directory instead"
        ) from None


def _storage_error(what: str, error: OSError, path: str) -> StorageError:
    cause = os.strerror(error.errno or errno.EIO)
    return StorageError(f"{what} ({cause})", path=path, retryable=error.errno in _TRANSIENT)


class Translating:
    """Re-raises an `OSError` from the block as a `VFSError` about `path`."""

    __slots__ = ("_path",)

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise self._restated(error) from None

    def _restated(self, error: OSError) -> VFSError:
        return translated(error, self._path)


class Landed(Translating):
    """For the steps after a change has landed: re-raises every `OSError` as a `StorageError`.

    Any other error would tell the caller that nothing changed.
    """

    __slots__ = ()

    def _restated(self, error: OSError) -> VFSError:
        return not_lasting(error, self._path)


def not_lasting(error: OSError, path: str) -> VFSError:
    return _storage_error("the change was made, but may not last", error, path)
