"""Turning the failures of libgit2 and of the disk into this library's errors."""

import errno
import os

from vfs_core.errors import AccessDeniedError, LimitError, StorageError, VFSError


def translated(error: BaseException, doing: str) -> VFSError:
    """Describe a failure without libgit2's text, which holds host paths."""
    text = str(error)
    if any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT)):
        return LimitError(f"cannot {doing}: the disk is full")
    if any(os.strerror(code) in text for code in (errno.EACCES, errno.EPERM, errno.EROFS)):
        return AccessDeniedError(f"cannot {doing}: permission denied")
    if "config file" in text or "gitconfig" in text:
        return StorageError(f"cannot {doing}: a git config file, such as HOME's, is unreadable")
    if isinstance(error, KeyError):
        return StorageError(f"cannot {doing}: the repository lacks an object; run git fsck")
    if ".lock" in text:
        return StorageError(f"cannot {doing}: another program has left it locked", retryable=True)
    return StorageError(f"cannot {doing}: the repository failed; run git fsck")
