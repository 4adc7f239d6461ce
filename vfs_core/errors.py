"""The errors that callers see. Most also subclass the matching built-in exception."""

from __future__ import annotations

import errno
import io
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar


class VFSError(Exception):
    """The base of every error in this library. It never shows a host path or a secret.

    Attributes:
        code: A stable name for the kind of error, such as `"not_found"`.
        reason: The message without the path, so that a view can translate `path` on its own.
        path: The path concerned, relative to the filesystem's root, or `None`.
        about_history: Whether it was keeping the history that failed, rather than the change.
    """

    code: ClassVar[str] = "error"
    _default_reason: ClassVar[str] = "the operation failed"
    _errno: ClassVar[int | None] = None
    errno: int | None
    about_history = False

    def __init__(
        self, reason: str | None = None, *, path: str | None = None, about_history: bool = False
    ) -> None:
        if about_history:
            self.about_history = True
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
    """There is no such path, revision or undo record."""

    code = "not_found"
    _default_reason = "no such file or directory"
    _errno = errno.ENOENT


class RevisionNotFoundError(NotFoundError):
    """No revision has this id, or it has been pruned."""


class AlreadyExistsError(VFSError, FileExistsError):
    """Something is at the path already, and the call may not replace it."""

    code = "already_exists"
    _default_reason = "already exists"
    _errno = errno.EEXIST


class IsDirectoryError(VFSError, IsADirectoryError):
    """The path is a directory, and the call needs a file."""

    code = "is_directory"
    _default_reason = "is a directory"
    _errno = errno.EISDIR


class NotDirectoryError(VFSError, NotADirectoryError):
    """The path, or one of its parents, has to be a directory and is not."""

    code = "not_directory"
    _default_reason = "a file stands where a directory is needed"
    _errno = errno.ENOTDIR


class NotEmptyError(VFSError, OSError):
    """The directory cannot be deleted, because it is not empty."""

    code = "not_empty"
    _default_reason = "the directory is not empty"
    _errno = errno.ENOTEMPTY


class InvalidPathError(VFSError, ValueError):
    """`normalize_path` refuses the path, or it cannot be used so, as in a copy into itself."""

    code = "invalid_path"
    _default_reason = "not a valid path"


class AccessDeniedError(VFSError, PermissionError):
    """A view or the store refuses: the path is hidden, protected, read-only or outside the root."""

    code = "access_denied"
    _default_reason = "access denied"
    _errno = errno.EACCES


class ConflictError(VFSError, OSError):
    """Someone else changed a path first.

    `reason` and `path` are as for `VFSError`. If `paths` is given, `path` is the first of them.

    Attributes:
        mergeable: Whether the same `undo`, `undo_all` or `apply` would succeed with `merge=True`.
    """

    code = "conflict"
    _default_reason = "changed by someone else"

    def __init__(
        self,
        reason: str | None = None,
        *,
        path: str | None = None,
        paths: Iterable[str] = (),
        mergeable: bool = False,
    ) -> None:
        self._paths = tuple(paths)
        self.mergeable = mergeable
        super().__init__(reason, path=self._paths[0] if self._paths else path)

    @property
    def paths(self) -> tuple[str, ...]:
        """Every path that is known to be in conflict."""
        return self._paths or (() if self.path is None else (self.path,))

    def __str__(self) -> str:
        others = len(self._paths) - 1
        hint = ". The changes do not overlap, so merging would succeed" * self.mergeable
        return super().__str__() + (f" and {others} more" if others > 0 else "") + hint


class IncompleteError(VFSError, OSError):
    """A commit, rollback or mirror could not handle some paths. It did all the rest.

    `reason` and `path` are as for `VFSError`.

    Attributes:
        causes: Why each path was left out, by path.
        result: What the call would have returned.
    """

    code = "incomplete"
    _default_reason = "some paths were left out"

    def __init__(
        self,
        reason: str | None = None,
        *,
        causes: Mapping[str, str] | None = None,
        result: Any = None,
    ) -> None:
        self.causes = dict(sorted((causes or {}).items()))
        self.result = result
        super().__init__(reason, path=next(iter(self.causes), None))

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths that were left out, sorted. A directory stands for all that is in it."""
        return tuple(self.causes)

    def __str__(self) -> str:
        others = len(self.causes) - 1
        cause = f" ({self.causes[self.path]})" if self.path in self.causes else ""
        return super().__str__() + cause + (f" and {others} more" if others > 0 else "")


class UnsupportedError(VFSError, io.UnsupportedOperation):
    """The store cannot do this, or the filesystem was opened without an option that it needs."""

    code = "unsupported"
    _default_reason = "this store cannot do that"


class LimitError(VFSError, OSError):
    """A quota or a size limit would be exceeded, or the disk is full."""

    code = "limit"
    _default_reason = "over the limit"


class CorruptError(VFSError, OSError):
    """The stored history is damaged. `Filesystem.delete_history` starts it afresh."""

    code = "corrupt"
    about_history = True
    _default_reason = "the history is damaged"


class StorageError(VFSError, OSError):
    """The store failed. Unlike after any other error, the change may still have been made.

    `reason` and `path` are as for `VFSError`. `retryable` says whether trying again may succeed.
    """

    code = "storage"
    _default_reason = "the store failed"

    def __init__(
        self, reason: str | None = None, *, path: str | None = None, retryable: bool = False
    ) -> None:
        super().__init__(reason, path=path)
        self.retryable = retryable


class ConfigError(VFSError, ValueError):
    """An option or an argument is invalid."""

    code = "config"
    _default_reason = "bad configuration"


class MissingExtraError(ConfigError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def naming(cls, extra: str, needed_for: str) -> MissingExtraError:
        """Build the error that says to install `extra`, which the feature `needed_for` requires."""
        return cls(f"{needed_for} needs the '{extra}' extra: pip install 'PATH_TO_VFS[{extra}]'")


#: The errors that mean a path does not exist. The second is raised if a parent is a file.
ABSENT = (NotFoundError, NotDirectoryError)
