"""All that a `Filesystem` holds. A view is a function from one stack to another."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple, cast, get_args

from vfs_core.adapter import Adapter, Capability
from vfs_core.errors import AccessDeniedError, ConfigError, UnsupportedError
from vfs_core.views.rules import NO_RULES, Rules

_CAPABILITIES = get_args(Capability)


class Cache(dict[str, Any]):
    """What this process has learned of one history. It does not travel with a pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()


class Stack(NamedTuple):
    #: The tree, through every view.
    files: Adapter
    #: Where history is kept, or `None` if it is off.
    state: Adapter | None
    cache: Cache
    description: str
    undo_ttl: timedelta
    #: What revisions leave out, besides what is hidden.
    excluded: Rules = NO_RULES
    #: `files` enforces these two. They are here for history, and for `clear`.
    hidden: Rules = NO_RULES
    protected: Rules = NO_RULES
    #: What `files` has no word on, so that its absence means nothing: a revision's gaps.
    unknown: Rules = NO_RULES
    #: The journal of the recording that `files` passes through, if it belongs to `state`.
    journal: object | None = None

    def supports(self, name: str) -> bool:
        if name == "revisions":
            return self.state is not None
        if name not in _CAPABILITIES:
            known = ", ".join(sorted(("revisions", *_CAPABILITIES)))
            raise ConfigError(f"unknown feature {name!r}; the features are {known}")
        return self.files.supports(cast(Capability, name))

    def history(self) -> Adapter:
        if self.state is None:
            raise UnsupportedError("this filesystem has no history; open it with history=")
        return self.state

    def writable_history(self) -> Adapter:
        state = self.history()
        if not state.supports("write"):
            raise AccessDeniedError("the filesystem is read-only")
        return state

    def require_visible(self, path: str) -> None:
        """For history, where a path may have been of either kind."""
        if self.hidden.mentions(path):
            self.files.origin(path)

    def viewed(self, note: str, **changes: Any) -> Stack:
        return self._replace(description=f"{self.description}, {note}", **changes)
