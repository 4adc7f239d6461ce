"""Views: adapters that wrap other adapters, to hide, protect, limit or remap their paths."""

from vfs_core.views.base import View

__all__ = ["View"]
