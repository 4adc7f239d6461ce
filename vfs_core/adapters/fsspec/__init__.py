"""Any store that fsspec has a driver for."""

from vfs_core.adapters.fsspec.adapter import FsspecAdapter

__all__ = ["FsspecAdapter"]
