"""A driver's errors, restated without its message, which may hold a URL, a password or a path."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    IsDirectoryError,
    LimitError,
    MissingExtraError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

_BY_TYPE: dict[type[Exception], type[VFSError]] = {
    FileNotFoundError: NotFoundError,
    FileExistsError: AlreadyExistsError,
    IsADirectoryError: IsDirectoryError,
    NotADirectoryError: NotDirectoryError,
    PermissionError: AccessDeniedError,
    NotImplementedError: UnsupportedError,
}
_BY_ERRNO: dict[object, type[VFSError]] = {
    errno.ENOTEMPTY: NotEmptyError,
    errno.ENOSPC: LimitError,
    errno.EDQUOT: LimitError,
}

_EXTRA_WITH = {"paramiko": "sftp", "aiohttp": "http", "requests": "http"}


def translated(error: Exception, path: str | None) -> VFSError:
    if isinstance(error, VFSError):
        return error
    for builtin, kind in _BY_TYPE.items():
        if isinstance(error, builtin):
            return kind(path=path)
    number = getattr(error, "errno", None)
    if number in _BY_ERRNO:
        return _BY_ERRNO[number](path=path)
    # A TLS error has a number too, but not one of the system's.
    is_system = number in errno.errorcode and "SSL" not in type(error).__name__
    cause = os.strerror(number) if number and is_system else type(error).__name__
    retryable = isinstance(error, OSError | EOFError)
    return StorageError(f"the store failed ({cause})", path=path, retryable=retryable)


@contextmanager
def translating(path: str | None) -> Iterator[None]:
    try:
        yield
    except VFSError as error:
        error.path = path if error.path is None else error.path
        raise
    except Exception as error:
        raise translated(error, path) from None


def refusal_to_open(error: Exception, scheme: str) -> VFSError:
    """What it means that a driver could not be made."""
    if isinstance(error, VFSError):
        return error
    if isinstance(error, ImportError):
        cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
        package = (cause.name or "its driver").partition(".")[0]
        if package in _EXTRA_WITH:
            return MissingExtraError.naming(_EXTRA_WITH[package], f"{scheme}://")
        return ConfigError(f"{scheme}:// needs a package that is not installed: {package}")
    if isinstance(error, TypeError | ValueError) and not isinstance(error, OSError):
        if name := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
            return ConfigError(f"unknown option {name[1]!r} for {scheme}://")
        if name := re.match(r"Protocol not known: ([\w+.-]+)$", str(error)):
            return ConfigError(f"no store is known for {name[1]}://")
        return ConfigError(f"the URL or an option is not valid for {scheme}://")
    return translated(error, None)
