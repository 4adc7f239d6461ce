"""Turning the failures of libgit2 and of the disk into this library's errors."""

import errno
import os
import re

from vfs_core.errors import AccessDeniedError, LimitError, StorageError, UnsupportedError, VFSError


def translated(error: BaseException, doing: str) -> VFSError:
    """Describe a failure without libgit2's text, which holds host paths."""
    text = str(error)
    if any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT)):
        return LimitError(f"cannot {doing}: the disk is full")
    if any(os.strerror(code) in text for code in (errno.EACCES, errno.EPERM, errno.EROFS)):
        return AccessDeniedError(f"cannot {doing}: permission denied")
    if "config file" in text or "gitconfig" in text:
        return StorageError(f"cannot {doing}: a git config file, such as HOME's, is unreadable")
    if re.search("unsupported (extension|repository version)|object ?format", text):
        return UnsupportedError("libgit2 cannot open this format, such as SHA-256 or reftable")
    if isinstance(error, KeyError):
        return StorageError(
            f"cannot {doing}: an object is missing, as in a partial clone; run git fsck"
        )
    if ".lock" in text:
        return StorageError(f"cannot {doing}: another program has left it locked", retryable=True)
    return StorageError(f"cannot {doing}: the repository failed; run git fsck")
