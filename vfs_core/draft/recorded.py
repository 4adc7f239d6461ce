"""The recording in which a draft or a checkout is applied."""

from __future__ import annotations

from contextlib import AbstractContextManager

from vfs_core import history
from vfs_core.adapter import Adapter
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.draft.overlay import Overlay
from vfs_core.errors import ConfigError
from vfs_core.history.cache import Cache
from vfs_core.stack import Stack


def recorded(
    base: Stack, into: Stack | None, label: str, actor: str | None
) -> AbstractContextManager[tuple[Adapter, history.Journal]]:
    """Join the recording `into`, or the one that `base` is in, or else start one."""
    stack = into or base
    if stack.state is not base.state:
        raise ConfigError("into= must be a recording of the same filesystem")
    if stack.state is None:
        # Without history, record in memory so that a failed apply can still be put back.
        stack = stack._replace(state=Overlay(MemoryAdapter()), cache=Cache())
    log = stack.writable_history().undo
    return history.joined(stack.tree, log, stack.journal, label, actor=actor)
