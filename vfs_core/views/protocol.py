"""What views say to each other, beyond the methods of a store.

Call the functions here rather than the methods. They take any adapter, and do the right thing when
it is a plain store.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeGuard

from vfs_core.adapter import Adapter, Origin, WriteOptions
from vfs_core.entries import Entry, Kind


class QuotaExempt(WriteOptions):
    """Options for a write that may take a quota past its limit. It is still counted.

    A write that puts a file back or finishes an undo record is never refused. One that is a step of
    a plan, admitted just before in the same context, may pass the limit only by what the plan goes
    on to delete.
    """

    __slots__ = ()


class Intent(NamedTuple):
    """A change that is about to be made to one path.

    Attributes:
        path: The path that will change.
        found: What is there now, as far as the caller knows.
        kind: What will be there, or `None` for a removal. Removing a directory means removing all
            that is in it, whether or not the caller can see it.
        size: The size of the new file.
        quota_exempt: If true, a quota counts the change but never refuses it.
        staged: For each quota, the bytes and files that a draft holds and has not yet applied.
        emptied: For a removal, how many of the nearest directories above it go too, once empty.
    """

    path: str
    found: Entry | None
    kind: Kind | None
    size: int = 0
    quota_exempt: bool = False
    staged: Mapping[object, tuple[int, int]] | None = None
    emptied: int = 0

    @classmethod
    def to_write(cls, path: str, found: Entry | None, size: int, options: WriteOptions) -> Intent:
        """Describe a write of `size` bytes with `options` at `path`, which now holds `found`."""
        return cls(path, found, "file", size, isinstance(options, QuotaExempt))

    @property
    def growth(self) -> tuple[int, int]:
        """The bytes and files that this adds to a store."""
        found = self.found if self.found is not None and self.found.kind == "file" else None
        is_file = self.kind == "file"
        return self.size * is_file - (found.size if found else 0), is_file - (found is not None)


class ViewProtocol(Adapter):
    """An adapter that stands on other adapters. To write a view, subclass `View` instead."""

    @abstractmethod
    def admit(self, intents: Sequence[Intent]) -> None:
        """Raise now, changing nothing, if one of `intents` is sure to be refused.

        It is called before a change to many paths begins, and for each change staged in a draft.
        """

    @abstractmethod
    def quotas(self, path: str) -> Sequence[object]:
        """Return a token for each quota that `path` counts against.

        A draft adds up what it has staged by these tokens. Only where there is one does it check
        a stream chunk by chunk, and does `write_many` look up the files that it replaces.
        """

    @abstractmethod
    def origin(self, path: str) -> Origin:
        """Return the adapter from which `path` may be copied, or raise if it may not be read."""

    def check_path(self, path: str, kind: Kind) -> None:
        """Ask `admit` about a new entry of this `kind` at `path`."""
        self.admit([Intent(path, None, kind)])

    def check_removal(self, entry: Entry) -> None:
        """Ask `admit` about removing `entry`."""
        self.admit([Intent(entry.path, entry, None)])


def is_view(store: Adapter) -> TypeGuard[ViewProtocol]:
    """Whether `store` is a view. `isinstance` is several times slower on an abstract class."""
    return ViewProtocol in type(store).__mro__


def admit(store: Adapter, intents: Sequence[Intent]) -> None:
    """See `ViewProtocol.admit`. A store is asked only what it could never hold or change."""
    if is_view(store):
        store.admit(intents)
        return
    for intent in intents:
        if intent.found is not None:
            store.check_removal(intent.found)
        if (kind := intent.kind) and (intent.found is None or intent.found.kind != kind):
            store.check_path(intent.path, kind)


def quotas(store: Adapter, path: str) -> Sequence[object]:
    """See `ViewProtocol.quotas`. A store has none."""
    return store.quotas(path) if is_view(store) else ()


def origin(store: Adapter, path: str) -> Origin:
    """See `ViewProtocol.origin`. A store is the origin of its own files."""
    return store.origin(path) if is_view(store) else Origin(store, path)


def require_readable(store: Adapter, path: str) -> None:
    """Raise if a view hides `path`, whether or not it exists."""
    origin(store, path)
