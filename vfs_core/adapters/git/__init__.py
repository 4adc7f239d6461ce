"""The store for a branch of a git repository. pygit2 is imported only when one is opened."""

from vfs_core.adapters.git.adapter import GitAdapter

__all__ = ["GitAdapter"]
