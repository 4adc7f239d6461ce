"""What a checkout and its filesystem held when they last agreed, and copying between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from vfs_core import paths
from vfs_core.adapter import Adapter, Content, find_unless_behind_link
from vfs_core.entries import Attributes, Entry, Kind
from vfs_core.operations import steady
from vfs_core.operations.content import content_id
from vfs_core.operations.copies import read_and_hash
from vfs_core.operations.edits import Edit, Node, Source
from vfs_core.operations.landing import UnreadableError, reading


class Side:
    """The filesystem or the folder, with the entry that each path had when the two last agreed."""

    def __init__(self, store: Adapter, contents: dict[str, bytes]) -> None:
        self.store = store
        self.seen: dict[str, Entry] = {}
        #: A file's content id, or a link's target. Both sides share this.
        self.contents = contents
        #: The kind, version and mode of each path whose version cannot survive an edit. The bytes
        #: of any other have to be compared.
        self.settled: dict[str, tuple[Kind, str, int | None]] = {}
        #: For the folder: the topmost entries that the last look found to be no change to land.
        self.staying: list[Entry] = []
        #: For the folder: the last time at which no file is known to have been missing.
        self.whole_at = time.time()

    def copy(self, contents: dict[str, bytes]) -> Side:
        twin = Side(self.store, contents)
        twin.seen, twin.settled, twin.whole_at = dict(self.seen), dict(self.settled), self.whole_at
        return twin

    def note(self, entry: Entry, content: bytes, started: float) -> None:
        """Note that `entry`, which was read or written after the time `started`, has `content`."""
        path, kind, version = entry.path, entry.kind, entry.version
        self.seen[path], self.contents[path] = entry, content
        if kind == "directory" or (version and entry.is_settled(started)):
            self.settled[path] = kind, version, entry.mode
        else:
            self.settled.pop(path, None)

    def forget(self, path: str) -> None:
        self.seen.pop(path, None)
        self.contents.pop(path, None)
        self.settled.pop(path, None)

    def distrust(self, tops: Collection[str]) -> None:
        """Have the bytes compared of the files at and below `tops`, whatever their versions."""
        if tops:
            doubted = set(tops)
            self.settled = {
                path: each
                for path, each in self.settled.items()
                if not paths.is_within_any(path, doubted)
            }

    def content_of(self, entry: Entry) -> bytes | None:
        """Return a file's content id or a link's target, or `None` if it cannot be read."""
        with suppress(UnreadableError), reading(entry.path):
            if entry.kind == "symlink":
                return paths.encode(self.store.read_link(entry.path))
            return content_id(steady.content(self.store, entry)[1]) if entry.kind == "file" else b""
        return None

    def has_changed(self, path: str, now: Entry | None, *, by_mode: bool = True) -> bool:
        """Whether `now` differs from what was seen. A new version of the same bytes does not."""
        if (was := self.seen.get(path)) is None or now is None:
            return was is not now
        if was.kind != now.kind or (by_mode and was.mode != now.mode):
            return True
        if now.kind == "directory" or (
            path in self.settled and self.settled[path][1] == now.version
        ):
            return False
        started = time.time()
        if now.kind == "file" and now.size != was.size:
            return True
        if self.content_of(now) != self.contents[path]:
            return True
        self.note(now, self.contents[path], started)
        return False


class Transfer:
    """Plans copies from one side to the other, and notes on both what has arrived."""

    def __init__(self, origin: Side, target: Side) -> None:
        self.origin, self.target = origin, target
        self._started = time.time()
        #: What each planned path gets: the origin's entry, and its content.
        self._sent: dict[str, tuple[Entry, bytes]] = {}

    def copy_of(self, entry: Entry, attributes_for: Callable[[Entry], Attributes]) -> Node:
        """Plan a copy of the origin's `entry`, which is to have `attributes_for` it."""
        store, path = self.origin.store, entry.path
        if entry.kind != "file":
            with reading(path):
                target = paths.encode(store.read_link(path)) if entry.kind == "symlink" else b""
            self._sent[path] = entry, target
            return Node(entry.kind, len(target), target, attributes_for(entry))

        def done(opened: Entry, content: bytes) -> None:
            self._sent[path] = opened, content

        def load() -> tuple[Content, Attributes]:
            opened, content = read_and_hash(store, entry, done)
            with reading(path):
                return content, attributes_for(opened)

        return Node("file", entry.size, b"", Attributes(entry.mode), None, Source(load))

    def expect(self, entry: Entry, content: bytes) -> None:
        """Plan for the target to get the origin's `entry` in another way, such as by a rename."""
        self._sent[entry.path] = entry, content

    def arrived(self, entry: Entry, written: float | None = None) -> None:
        """Note that the target has `entry`. Its version is trusted as of the time `written`."""
        if (sent := self._sent.pop(entry.path, None)) is not None:
            self.origin.note(*sent, self._started)
            self.target.note(entry, sent[1], written or self._started)

    def gone(self, path: str) -> None:
        self.origin.forget(path)
        self.target.forget(path)

    def note_the_rest(self, edits: Iterable[Edit]) -> None:
        """Note the outcome of the edits that wrote no file: directories, renames and removals."""
        for edit in edits:
            if edit.after is None:
                self.gone(edit.path)
            elif edit.after.source is None and edit.path in self._sent:
                found = find_unless_behind_link(self.target.store, edit.path)
                if found is not None and found.kind == edit.after.kind:
                    self.arrived(found)
