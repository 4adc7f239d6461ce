"""One filesystem API over local disk, memory and S3, with revisions, views and undo."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vfs_core.adapter import Adapter, Content, Intent, LinkMet, ScanOptions, Write, WriteOptions
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.entries import Change, Entry, Kind, Progress, Usage, Visibility
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    CorruptError,
    InvalidPathError,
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
from vfs_core.filesystem import Draft, Filesystem, Recording
from vfs_core.history import AlreadyRecordedError, Revision, UndoRecord
from vfs_core.opening import mount, open_filesystem
from vfs_core.paths import normalize as normalize_path
from vfs_core.patterns import GlobPattern, IgnoreRules
from vfs_core.transfer import copy_between_filesystems, mirror

if TYPE_CHECKING:
    from vfs_core.adapters.fsspec import FsspecAdapter
    from vfs_core.adapters.local import LocalAdapter
    from vfs_core.adapters.s3 import S3Adapter
    from vfs_core.aio import AsyncFilesystem
    from vfs_core.registry import Registry

_ON_FIRST_USE = {
    "AsyncFilesystem": "vfs_core.aio",
    "FsspecAdapter": "vfs_core.adapters.fsspec",
    "LocalAdapter": "vfs_core.adapters.local",
    "Registry": "vfs_core.registry",
    "S3Adapter": "vfs_core.adapters.s3",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'vfs_core' has no attribute {name!r}")
        return getattr(import_module(_ON_FIRST_USE[name]), name)


__all__ = [
    "AccessDeniedError",
    "Adapter",
    "AlreadyExistsError",
    "AlreadyRecordedError",
    "AsyncFilesystem",
    "Change",
    "ConfigError",
    "ConflictError",
    "Content",
    "CorruptError",
    "Draft",
    "Entry",
    "Filesystem",
    "FsspecAdapter",
    "GlobPattern",
    "IgnoreRules",
    "Intent",
    "InvalidPathError",
    "IsDirectoryError",
    "Kind",
    "LimitError",
    "LinkMet",
    "LocalAdapter",
    "MemoryAdapter",
    "MissingExtraError",
    "NotDirectoryError",
    "NotEmptyError",
    "NotFoundError",
    "Progress",
    "Recording",
    "Registry",
    "Revision",
    "S3Adapter",
    "ScanOptions",
    "StorageError",
    "UndoRecord",
    "UnsupportedError",
    "Usage",
    "VFSError",
    "Visibility",
    "Write",
    "WriteOptions",
    "copy_between_filesystems",
    "mirror",
    "mount",
    "normalize_path",
    "open_filesystem",
]
