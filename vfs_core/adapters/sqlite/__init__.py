"""The store for a single SQLite file."""

from vfs_core.adapters.sqlite.adapter import SQLiteAdapter

__all__ = ["SQLiteAdapter"]
