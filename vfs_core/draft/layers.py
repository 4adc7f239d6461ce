"""`Layers`: reading a base through the changes that are staged over it."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from operator import attrgetter
from typing import BinaryIO, NoReturn, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import Lock
from vfs_core.adapter import WHOLE_TREE, Adapter, Capability, LinkMet, Origin, ScanOptions
from vfs_core.draft.stage import Stage, Staged
from vfs_core.entries import Attributes, Entry, Kind, Visibility
from vfs_core.errors import (
    ABSENT,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    UnsupportedError,
)
from vfs_core.operations import files
from vfs_core.views.protocol import Intent, ViewProtocol, admit, quotas, require_readable

_Answer = TypeVar("_Answer", Entry, tuple[Entry, bytes], tuple[Entry, BinaryIO])


class Layers(ViewProtocol):
    """The reading half of `Overlay`. Paths that `stage` says nothing about are read from `base`."""

    def __init__(self, base: Adapter) -> None:
        self.base = base
        self.lock = Lock()
        self.concurrency = files.readers(base)
        self.stage = Stage(base)

    def _lookup(self, path: str) -> Staged | None:
        """Return what is staged at `path`, or `None` if the base should be asked.

        Raise if the staged changes rule the path out, as when it or a parent was deleted.
        """
        with self.lock:
            stage = self.stage
            if not stage.staged:
                return None
            key = stage.key(path)
            if key is not None and (staged := stage.staged[key]):
                return staged if key == path else staged._replace(entry=staged.entry.at(path))
            if not (above := stage.above(path)) and key is None:
                return None
            # The topmost staged parent that is not a directory blocks the path.
            blocked_at = next(
                (e for e in reversed(above) if not _is_directory(stage.staged[above[e]])), None
            )
            shows_through = not above or stage.base_has_directory(next(iter(above.values())))
            if blocked_at is None and key is None and shows_through:
                return None
            blocker = None if blocked_at is None else stage.staged[above[blocked_at]]
        # A hidden path must be reported as denied rather than missing, so ask the base first.
        require_readable(self.base, path)
        if blocked_at is None or blocker is None:
            raise NotFoundError(path=path)
        if blocker.entry.kind == "symlink":
            raise self.link_met(blocked_at)
        raise NotDirectoryError(path=path)

    def _lookup_unless_link(self, path: str) -> Staged | None:
        staged = self._lookup(path)
        if staged and staged.entry.kind == "symlink":
            raise self.link_met(path)
        return staged

    def _from_base(self, path: str, ask: Callable[[], _Answer]) -> _Answer:
        """Call `ask`, and record the entry in `seen` if this is the first look at `path`."""
        while True:
            stage, forgotten = self.stage, self.stage.forgotten
            try:
                answer: _Answer | NotFoundError = ask()
            except NotFoundError as missing:
                answer = missing
            entry = answer[0] if isinstance(answer, tuple) else answer
            with self.lock:
                # Otherwise another thread may have applied a change to `path` since the answer.
                is_current = self.stage is stage and stage.forgotten == forgotten
                if is_current:
                    stage.seen.setdefault(path, entry if isinstance(entry, Entry) else None)
            if is_current:
                if isinstance(answer, NotFoundError):
                    raise answer
                return answer
            if isinstance(answer, tuple) and not isinstance(answer[1], bytes):
                answer[1].close()

    def stat(self, path: str) -> Entry:
        staged = self._lookup(path)
        return staged.entry if staged else self._from_base(path, lambda: self.base.stat(path))

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        if (staged := self._lookup_unless_link(path)) is None:
            return self._from_base(path, lambda: self.base.open(path))
        if staged.content is not None:
            return staged.entry, staged.content.open()
        if staged.origin is None or staged.entry.kind == "directory":
            raise IsDirectoryError(path=path)
        entry, reader = self.base.open(staged.origin.path)
        return entry.at(path), reader

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        if self._lookup_unless_link(path) is None:
            return self._from_base(path, lambda: self.base.read(path, offset, length))
        return super().read(path, offset, length)

    def list(self, path: str) -> Iterable[Entry]:
        return self.scan(path, ScanOptions(recursive=False, everything=True))

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        top = self._lookup_unless_link(path)
        if top and top.entry.kind != "directory":
            raise NotDirectoryError(path=path)
        with self.lock:
            stage = self.stage
            known_as = stage.spelled(path)
            staged = {each: stage.staged[each] for each in stage.below(known_as, options.recursive)}
        if not staged and not top:
            return self.base.scan(path, options)

        def covering(listed: str) -> str | None:
            """Return the key of what was staged over an entry of the base, when the scan began."""
            return (
                listed
                if listed in staged
                else next((k for k in stage.twins(listed) if k in staged), None)
            )

        def descend(directory: str) -> bool:
            key = covering(directory)
            shows = key is None or (_is_directory(staged[key]) and stage.base_has_directory(key))
            return shows and (options.descend or bool)(directory)

        def from_base() -> Iterator[Entry]:
            if top is None or stage.base_has_directory(known_as):
                entries = self.base.scan(path, options._replace(descend=descend))
                yield from (entry for entry in entries if covering(entry.path) is None)

        own = [each.entry for each in staged.values() if each]
        if known_as != path:
            own = [entry.at(paths.rebase(entry.path, known_as, path)) for entry in own]
        own = [entry for entry in own if options.reaches(path, entry)]
        by_key = attrgetter("sort_key")
        return heapq.merge(sorted(own, key=by_key), from_base(), key=by_key)

    def get_visibility(self, path: str) -> Visibility:
        if (staged := self._lookup_unless_link(path)) is None:
            visibility = self.base.get_visibility(path)
            self.stage.seen_visibility.setdefault(path, visibility)
            return visibility
        if staged.entry.mode is not None:
            return super().get_visibility(path)
        return self.attributes(staged.entry).visibility or "private"

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        if (staged := self._lookup(entry.path)) is None:
            attributes = self.base.attributes(entry, with_acl)
            if with_acl and entry.kind == "file" and entry.mode is None:
                self.stage.seen_visibility.setdefault(
                    entry.path, attributes.visibility or "private"
                )
            return attributes
        if staged.attributes is None:
            return self.base.attributes(staged.origin or entry, with_acl)
        # Where the store has modes, a changed entry keeps the extras that it is not given.
        if staged.attributes.extras is None and staged.origin and entry.mode is not None:
            with suppress(*ABSENT):
                return staged.attributes._replace(extras=self.base.attributes(staged.origin).extras)
        return staged.attributes

    def read_link(self, path: str) -> str:
        if (staged := self._lookup(path)) is None:
            return self.base.read_link(path)
        if staged.entry.kind != "symlink":
            raise InvalidPathError("not a symbolic link", path=path)
        return staged.target

    def link_met(self, path: str) -> LinkMet:
        return super().link_met(path) if self._lookup(path) else self.base.link_met(path)

    # Questions passed on to the base.

    def admit(self, intents: Sequence[Intent]) -> None:
        growth = dict(self.stage.growth)
        # Add the growth staged by any draft that is stacked on this one.
        for quota, (size, count) in ((intents and intents[0].staged) or {}).items():
            own = growth.get(quota, (0, 0))
            growth[quota] = own[0] + size, own[1] + count
        admit(self.base, [i._replace(staged=growth) for i in intents] if growth else intents)

    def supports(self, capability: Capability, path: str = "") -> bool:
        if capability in ("signed_url", "signed_upload", "implicit_directories"):
            return False
        # Asking a store whether it enforces conditions may write to it, which a draft must not do.
        return self.base.supports(
            "write" if capability == "conditional_write" else capability, path
        )

    def signed_url(self, path: str, expires_in: timedelta, disposition: str | None = None) -> str:
        require_readable(self.base, path)
        raise UnsupportedError("a draft has no signed URLs; apply it first", path=path)

    def public_url(self, path: str) -> str:
        return self.base.public_url(path)

    def new_mode(self, kind: Kind, path: str) -> int:
        return self.base.new_mode(kind, path)

    def is_same_name(self, path: str, other: str) -> bool:
        return self.base.is_same_name(path, other)

    def quotas(self, path: str) -> Sequence[object]:
        return quotas(self.base, path)

    def addresses(self, path: str) -> Sequence[str]:
        return self.base.addresses(path)

    def origin(self, path: str) -> Origin:
        require_readable(self.base, path)
        return Origin(self, path)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a draft cannot be pickled: the copy would be separate")


def _is_directory(staged: Staged | None) -> bool:
    return staged is not None and staged.entry.kind == "directory"
