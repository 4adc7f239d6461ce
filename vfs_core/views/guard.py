"""`Guard`: the view behind `read_only` and `restricted`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from vfs_core import paths
from vfs_core._support.changes import Changes, Mark, outermost
from vfs_core.adapter import WHOLE_TREE, Adapter, Capability, ScanOptions, find_unless_behind_link
from vfs_core.entries import Entry, Kind, kind_of
from vfs_core.errors import AccessDeniedError, VFSError
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.rules import NO_RULES, Rules

READ_ONLY = "the filesystem is read-only"


class Guard(View, fast_reads=True, fast_writes=True, fast_deletes=True):
    """Denies all access to `hidden` paths, and refuses changes to `protected` ones.

    If `read_only` is an error class, every change raises it, with this `reason`.
    """

    def __init__(
        self,
        inner: Adapter,
        hidden: Rules = NO_RULES,
        protected: Rules = NO_RULES,
        *,
        read_only: type[VFSError] | None = None,
        reason: str = READ_ONLY,
    ) -> None:
        super().__init__(inner)
        self._hidden = hidden
        self._protected = protected
        self._read_only = read_only
        self.reason = reason

    @classmethod
    def refusing_changes(cls, store: Adapter, error: type[VFSError]) -> Guard:
        """Return a read-only view of `store`. Merge with an existing guard, to save a layer."""
        if isinstance(store, Guard):
            return cls(
                store.inner, store._hidden, read_only=store._read_only or error, reason=store.reason
            )
        return cls(store, read_only=error)

    def check_read(self, path: str) -> None:
        if self._hidden.mentions(path) and self._matches(self._hidden, path, None):
            raise AccessDeniedError(path=path)

    def check_change(self, path: str, kind: Kind | None = None) -> None:
        if self._read_only:
            raise self._read_only(self.reason, path=path)
        if self._matches(self._hidden, path, kind):
            raise AccessDeniedError(path=path)
        if self._matches(self._protected, path, kind):
            raise AccessDeniedError("protected from changes", path=path)

    def _matches(self, rules: Rules, path: str, creating: Kind | None) -> bool:
        """Whether `rules` match `path`, as it is or as the kind that a change is `creating`."""
        if not rules.mentions(path):
            return False
        as_directory, as_file = rules.matches(path, True), rules.matches(path, False)
        if as_directory == as_file:
            return as_file
        # A line such as `build/` matches only a directory, so the kind has to be looked up.
        found = find_unless_behind_link(self.inner, path)
        if found is None:
            # Refuse a missing path too, or the error would reveal whether a hidden one exists.
            return as_directory or creating != "directory"
        kinds = {found.kind, creating or found.kind}
        return any(as_directory if kind == "directory" else as_file for kind in kinds)

    def list(self, path: str) -> Iterable[Entry]:
        return self._visible(super().list(path))

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        if not self._hidden:
            return self.inner.scan(path, options)
        is_hidden, wanted = self._hidden.for_walk(), options.descend

        def descend(directory: str) -> bool:
            return not is_hidden(directory, True) and (wanted is None or wanted(directory))

        return self._visible(super().scan(path, options._replace(descend=descend)))

    def _visible(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        is_hidden = self._hidden.for_walk()
        return (each for each in entries if not is_hidden(each.path, each.kind == "directory"))

    def changed_since(self, mark: Mark | None) -> Changes:
        if not (hidden := self._hidden):
            return self.inner.changed_since(mark)
        # A mark made under other rules says nothing about the paths that those hid.
        is_own = mark is not None and isinstance(mark.view, tuple) and mark.view[0] == hidden
        changes = self.inner.changed_since(mark.moment if mark and is_own else None)
        if changes.mark is None:
            return changes
        shown = []
        for path in changes.paths:
            if path and hidden.mentions(path):
                as_directory, as_file = hidden.matches(path, True), hidden.matches(path, False)
                if as_directory and as_file:
                    continue
                if as_directory or as_file:
                    # It may have been visible as the other kind, and its name must not show.
                    path = paths.parent(path)
            shown.append(path)
        return Changes(Mark((hidden, changes.mark.view), changes.mark), outermost(shown))

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        self.check_change(source)
        entry = self.inner.stat(source)
        self.check_change(path, entry.kind)
        if entry.kind == "directory":
            for below in self._scan_refusing_guarded(source):
                self.check_change(paths.rebase(below.path, source, path), below.kind)
        return self._fast_writes and self.inner.move(source, path, overwrite)

    def admit(self, intents: Sequence[Intent]) -> None:
        emptied: set[str] = set()
        for intent in sorted(intents, key=lambda intent: len(intent.path)):
            path, found = intent.path, intent.found
            self.check_change(path, intent.kind)
            if found is not None and found.kind == "directory" and intent.kind != "directory":
                if paths.parent(path) not in emptied and self._is_directory(path):
                    self._scan_refusing_guarded(path)
                emptied.add(path)
        admit(self.inner, intents)

    def _is_directory(self, path: str) -> bool:
        """Whether `inner` has this directory. A draft may ask about one that it only staged."""
        return kind_of(find_unless_behind_link(self.inner, path)) == "directory"

    def _scan_refusing_guarded(self, directory: str) -> Sequence[Entry]:
        """Return all entries below `directory`, or raise if one is hidden or protected."""
        is_guarded = self._hidden.plus(self._protected).for_walk()
        contents = []
        for entry in self.inner.scan(directory, ScanOptions(details=False, everything=True)):
            if is_guarded(entry.path, entry.kind == "directory"):
                reason = "the directory holds something hidden or protected"
                raise AccessDeniedError(reason, path=directory)
            contents.append(entry)
        return contents

    def sweep(self, path: str) -> None:
        if not self._read_only:
            self.inner.sweep(path)

    def supports(self, capability: Capability, path: str = "") -> bool:
        if self._read_only and capability in ("write", "conditional_write", "signed_upload"):
            return False
        return self.inner.supports(capability, path)
