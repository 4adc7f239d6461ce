"""The errors that callers see. Each has a `code` and a virtual `path`, never a host path."""

from __future__ import annotations

import errno
import io
from collections.abc import Iterable
from typing import Any, ClassVar


class VFSError(Exception):
    """The base of every error in this library.

    `reason` never holds the path, so that a view can restate `path` in its own terms.
    """

    code: ClassVar[str] = "error"
    _default_reason: ClassVar[str] = "the operation failed"
    _errno: ClassVar[int | None] = None
    errno: int | None

    def __init__(self, reason: str | None = None, *, path: str | None = None) -> None:
        self.reason = reason or self._default_reason
        self.path = path
        super().__init__(self.reason)
        if self._errno is not None:
            self.errno = self._errno

    def __str__(self) -> str:
        if self.path is None:
            return self.reason
        shown = self.path if len(self.path) <= 300 else self.path[:300] + "..."
        return f"{self.reason}: {shown or '.'!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason,), self.__dict__


class NotFoundError(VFSError, FileNotFoundError):
    code = "not_found"
    _default_reason = "no such file or directory"
    _errno = errno.ENOENT


class RevisionNotFoundError(NotFoundError):
    """No revision has this id, or it has been pruned."""


class AlreadyExistsError(VFSError, FileExistsError):
    code = "already_exists"
    _default_reason = "already exists"
    _errno = errno.EEXIST


class IsDirectoryError(VFSError, IsADirectoryError):
    code = "is_directory"
    _default_reason = "is a directory"
    _errno = errno.EISDIR


class NotDirectoryError(VFSError, NotADirectoryError):
    code = "not_directory"
    _default_reason = "a file stands where a directory is needed"
    _errno = errno.ENOTDIR


class NotEmptyError(VFSError, OSError):
    code = "not_empty"
    _default_reason = "the directory is not empty"
    _errno = errno.ENOTEMPTY


class InvalidPathError(VFSError, ValueError):
    code = "invalid_path"
    _default_reason = "not a valid path"


class AccessDeniedError(VFSError, PermissionError):
    code = "access_denied"
    _default_reason = "access denied"
    _errno = errno.EACCES


class ConflictError(VFSError, OSError):
    """Someone else changed a path first. `paths` names every one that is known to clash."""

    code = "conflict"
    _default_reason = "changed by someone else"

    def __init__(
        self, reason: str | None = None, *, path: str | None = None, paths: Iterable[str] = ()
    ) -> None:
        self._paths = tuple(paths)
        super().__init__(reason, path=self._paths[0] if self._paths else path)

    @property
    def paths(self) -> tuple[str, ...]:
        return self._paths or (() if self.path is None else (self.path,))

    def __str__(self) -> str:
        others = len(self._paths) - 1
        return super().__str__() + (f" and {others} more" if others > 0 else "")


class UnsupportedError(VFSError, io.UnsupportedOperation):
    code = "unsupported"
    _default_reason = "this store cannot do that"


class LimitError(VFSError, OSError):
    code = "limit"
    _default_reason = "over the limit"


class CorruptError(VFSError, OSError):
    code = "corrupt"
    _default_reason = "the history is damaged"


class StorageError(VFSError, OSError):
    """The store failed. Unlike after any other error, a change may still have landed."""

    code = "storage"
    _default_reason = "the store failed"

    def __init__(
        self, reason: str | None = None, *, path: str | None = None, retryable: bool = False
    ) -> None:
        super().__init__(reason, path=path)
        self.retryable = retryable


class ConfigError(VFSError, ValueError):
    """A bad option or argument."""

    code = "config"
    _default_reason = "bad configuration"


class MissingExtraError(ConfigError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def naming(cls, extra: str, needed_for: str) -> MissingExtraError:
        return cls(f"{needed_for} needs the '{extra}' extra: pip install 'PATH_TO_VFS[{extra}]'")


# Either way nothing is at the path.
ABSENT = (NotFoundError, NotDirectoryError)
