"""A directory on disk, which no path or link can lead out of."""

from vfs_core.adapters.local.adapter import LocalAdapter

__all__ = ["LocalAdapter"]
