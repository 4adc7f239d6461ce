"""A git repository's commits, as the revisions of a filesystem on one of its branches."""

from vfs_core.history.git.supplier import GitSupplier

__all__ = ["GitSupplier"]
