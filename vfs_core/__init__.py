"""One filesystem API over local disk, memory and S3, with revisions, views and undo."""

from typing import TYPE_CHECKING

from vfs_core._support.lazy import on_first_use
from vfs_core.adapter import Adapter, Content, LinkMet, ScanOptions, Write, WriteOptions
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.entries import (
    Attributes,
    Change,
    Entry,
    Kind,
    Progress,
    SignedUpload,
    Usage,
    Visibility,
)
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    CorruptError,
    IncompleteError,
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
from vfs_core.filesystem import Draft, Effect, Filesystem, Recording, WaitingDraft
from vfs_core.functions import copy_between_filesystems, mirror, mount, open_filesystem
from vfs_core.paths import normalize as normalize_path
from vfs_core.patterns import GlobPattern, IgnoreRules
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent

if TYPE_CHECKING:
    from vfs_core.adapters.fsspec import FsspecAdapter
    from vfs_core.adapters.git import GitAdapter
    from vfs_core.adapters.local import LocalAdapter
    from vfs_core.adapters.s3 import S3Adapter
    from vfs_core.adapters.sqlite import SQLiteAdapter
    from vfs_core.aio import AsyncFilesystem
    from vfs_core.checkout import Checkout
    from vfs_core.history import AlreadyRecordedError, Capture, Revision, UndoRecord
    from vfs_core.registry import Registry
    from vfs_core.scanner import Scanner
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "AlreadyRecordedError": ".history",
            "AsyncFilesystem": ".aio",
            "Capture": ".history",
            "Checkout": ".checkout",
            "FsspecAdapter": ".adapters.fsspec",
            "GitAdapter": ".adapters.git",
            "LocalAdapter": ".adapters.local",
            "Registry": ".registry",
            "Revision": ".history",
            "S3Adapter": ".adapters.s3",
            "SQLiteAdapter": ".adapters.sqlite",
            "Scanner": ".scanner",
            "UndoRecord": ".history",
        },
    )

__all__ = [
    "AccessDeniedError",
    "Adapter",
    "AlreadyExistsError",
    "AlreadyRecordedError",
    "AsyncFilesystem",
    "Attributes",
    "Capture",
    "Change",
    "Checkout",
    "ConfigError",
    "ConflictError",
    "Content",
    "CorruptError",
    "Draft",
    "Effect",
    "Entry",
    "Filesystem",
    "FsspecAdapter",
    "GitAdapter",
    "GlobPattern",
    "IgnoreRules",
    "IncompleteError",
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
    "SQLiteAdapter",
    "ScanOptions",
    "Scanner",
    "SignedUpload",
    "StorageError",
    "UndoRecord",
    "UnsupportedError",
    "Usage",
    "VFSError",
    "View",
    "Visibility",
    "WaitingDraft",
    "Write",
    "WriteOptions",
    "copy_between_filesystems",
    "mirror",
    "mount",
    "normalize_path",
    "open_filesystem",
]
