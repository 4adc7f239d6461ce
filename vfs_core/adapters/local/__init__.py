"""The store for a directory on disk. No path or link can lead out of that directory."""

from vfs_core.adapters.local.adapter import LocalAdapter

__all__ = ["LocalAdapter"]
