"""A config's `hide`, `protect` and `read_only`, which go above every quota."""

from __future__ import annotations

from collections.abc import Sequence

from vfs_core import views
from vfs_core.adapter import Adapter, Intent
from vfs_core.registry.definitions import Definition, Definitions
from vfs_core.views.base import Wrapper
from vfs_core.views.stack import Stack


def restricted(stack: Stack, definition: Definition) -> Stack:
    stack = views.restricted(stack, definition.hide, definition.protect)
    return views.read_only(stack) if definition.read_only else stack


def restricted_as_defined(stack: Stack, definitions: Definitions, name: str) -> Stack:
    """The unrestricted `stack` of `name`, with its own restrictions and those of all it mounts.

    Mounting restricted members instead would keep what they hide from the mount's quota.
    """
    definition = definitions[name]
    if definition.mounts:
        members = {
            point: restricted_as_defined(views.scoped(stack, point), definitions, member)
            for point, member in definition.mounts.items()
        }
        again = views.mounted(members, None)
        files = _AdmittedWhole(again.files, stack.files)
        stack = stack._replace(files=files, hidden=again.hidden, protected=again.protected)
    return restricted(stack, definition)


class _AdmittedWhole(Wrapper):
    """Mounts admit a batch a member at a time, but the quota below must see its total."""

    def __init__(self, inner: Adapter, whole: Adapter) -> None:
        super().__init__(inner)
        self._whole = whole

    def admit(self, intents: Sequence[Intent]) -> None:
        self.inner.admit(intents)
        self._whole.admit(intents)
