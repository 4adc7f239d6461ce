"""Walking a tree under `.gitignore` rules and a deadline, and fetching the files in it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from vfs_actions.definition.running import RunningContext
from vfs_actions.documents.kinds import IMAGES, kind_of
from vfs_actions.search.sources import has_stray_nuls
from vfs_actions.text.decoding import (
    BINARY_SAMPLE,
    WIDE_MARKS,
    decode,
    is_binary,
    wide_readings,
)
from vfs_actions.text.excerpts import BLOCK_SIZE
from vfs_core import (
    AccessDeniedError,
    ConflictError,
    Entry,
    Filesystem,
    IgnoreRules,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    paths,
)
from vfs_core._support.concurrency import in_parallel
from vfs_core.patterns import MAX_COMPILE_COST, parse_ignore_file

#: The errors raised when a path is deleted or replaced after it was listed.
VANISHED = (NotFoundError, NotDirectoryError, IsDirectoryError)

_WORKERS = 16
_LARGEST_CACHED = 2 * BLOCK_SIZE
# Less than the cache's size, so that searching a large tree does not evict its own first files.
_CACHED_PER_CALL = 48 * 2**20
_BYTES_PER_ENTRY = 400

_GITIGNORE = ".gitignore"
_LOOKAHEAD = 1000

# The ignore files that apply in a directory, nearest first, each with its own prefix's length
# and the compile cost that is left for those below it.
_Rules = tuple[tuple[int, IgnoreRules, int], ...]


class Walk:
    """The entries below `root` that are not ignored. `root` is entered even if it is ignored."""

    def __init__(
        self,
        context: RunningContext,
        root: str,
        *,
        after: str = "",
        include_ignored: bool = False,
        descend: Callable[[str], bool] | None = None,
    ) -> None:
        self._context = context
        self._root = root
        self._after = after
        self._include_ignored = include_ignored
        self._wanted = descend
        self._ahead: deque[Entry] = deque()
        self._listing: Iterator[Entry] = iter(())
        # The ignored directory being skipped. "/" matches nothing, since paths are relative.
        self._skipped_prefix = "/"
        self.contents = Contents(context)
        self.met_ignored = False
        #: An ignore file that was over the limits, so that some of its lines were not applied.
        self.oversized_ignore_file: str | None = None
        #: If the deadline ended the walk, the `after` value that resumes it.
        self.stopped_at: str | None = None

    def __iter__(self) -> Iterator[Entry]:
        self._listing = readable_entries(
            self._context.fs,
            self._root,
            self.contents.unreadable,
            after=self._after,
            descend=self._descend,
            details=self.contents.is_remote,
        )
        deadline, now = self._context.deadline, time.monotonic
        ahead, listing = self._ahead, self._listing
        open_directories = self._rules_above()
        directory, rules = "/", open_directories[-1][1]
        honours_rules = not self._include_ignored
        previous = None
        while entry := ahead.popleft() if ahead else next(listing, None):
            if now() > deadline and previous:
                self.stopped_at = previous.sort_key
                return
            previous = entry
            path = entry.path
            # While no rules apply, only a name that sorts no later than ".gitignore" can add any.
            if honours_rules and (rules or path[path.rfind("/") + 1] <= "."):
                if path.startswith(self._skipped_prefix):
                    continue
                if (parent := path[: path.rfind("/") + 1]) != directory:
                    directory, rules = parent, self._enter(open_directories, parent, entry)
                if rules and self._ignores(rules, path, entry.kind == "directory"):
                    continue
            yield entry

    def _descend(self, directory: str) -> bool:
        if self.met_ignored and (directory + "/").startswith(self._skipped_prefix):
            return False
        return self._wanted is None or self._wanted(directory)

    def _ignores(self, rules: _Rules, path: str, is_directory: bool) -> bool:
        for prefix_length, ignore_file, _ in rules:
            verdict = ignore_file.verdict(path[prefix_length:], is_directory)
            if verdict is not None:
                if verdict:
                    self.met_ignored = True
                    if is_directory:
                        self._skipped_prefix = path + "/"
                return verdict
        return False

    def _rules_above(self) -> list[tuple[str | None, _Rules]]:
        """Load the rules of the directories above the start, whose ignore files are not listed."""
        opened: list[tuple[str | None, _Rules]] = [(None, ())]
        place = self._after if paths.is_within(self._after, self._root) else ""
        place = place or self._root
        if self._include_ignored or not place:
            return opened
        for prefix in ("", *(place[: i + 1] for i, mark in enumerate(place) if mark == "/")):
            is_below_root = len(prefix) > len(self._root) + 1 or (prefix and not self._root)
            if is_below_root and self._ignores(opened[-1][1], prefix[:-1], True):
                break
            opened.append((prefix, self._add_rules(self._look_up(prefix), opened[-1][1])))
        return opened

    def _enter(self, opened: list[tuple[str | None, _Rules]], prefix: str, first: Entry) -> _Rules:
        while not prefix.startswith(opened[-1][0] or ""):
            opened.pop()
        if opened[-1][0] != prefix:
            opened.append((prefix, self._add_rules(self._look_ahead(prefix, first), opened[-1][1])))
        return opened[-1][1]

    def _look_ahead(self, prefix: str, first: Entry) -> Entry | None:
        """Find a directory's ignore file by reading ahead in the listing, where it sorts early."""
        wanted = prefix + _GITIGNORE
        if first.path > wanted:
            return None
        for entry in chain([first], tuple(self._ahead), self._read_ahead()):
            if entry.sort_key >= wanted:
                return entry if entry.path == wanted else None
        return self._look_up(prefix) if len(self._ahead) >= _LOOKAHEAD else None

    def _read_ahead(self) -> Iterator[Entry]:
        for entry in islice(self._listing, _LOOKAHEAD - len(self._ahead)):
            self._ahead.append(entry)
            yield entry

    def _look_up(self, prefix: str) -> Entry | None:
        fs, wanted = self._context.fs, prefix + _GITIGNORE
        try:
            if not self.contents.is_remote:
                return fs.stat(wanted, follow_links=False)
            # A listing takes one request, whereas `stat` of a missing file takes two.
            near = fs.list_contents(prefix, after=resume_point(wanted[:-1]))
            found = next((entry for entry in near if entry.sort_key >= wanted), None)
            return found if found and found.path == wanted else None
        except (*VANISHED, AccessDeniedError):
            return None

    def _add_rules(self, ignore_file: Entry | None, outer: _Rules) -> _Rules:
        if ignore_file is None or ignore_file.kind != "file":
            return outer
        room = outer[0][2] if outer else MAX_COMPILE_COST
        data = self.contents.fetch(ignore_file)[1] if room > 0 else None
        if data is None:
            self.oversized_ignore_file = ignore_file.path
            return outer
        if is_binary(data):
            return outer
        key = (_GITIGNORE, data, room)
        if (parsed := self._context.recall(key)) is None:
            parsed = parse_ignore_file(decode(data).text, room)
            self._context.remember(key, parsed, len(data) + 100 * (room - parsed[1]))
        rules, room, is_whole = parsed
        if not is_whole:
            self.oversized_ignore_file = ignore_file.path
        return ((len(ignore_file.path) - len(_GITIGNORE), rules, room), *outer)


def readable_entries(
    fs: Filesystem,
    root: str,
    refused: list[str],
    *,
    after: str,
    descend: Callable[[str], bool],
    details: bool,
) -> Iterator[Entry]:
    """List recursively, skipping each directory that is denied and adding it to `refused`."""
    denied = None

    def wanted(directory: str) -> bool:
        return directory != denied and descend(directory)

    while True:
        try:
            yield from fs.list_contents(
                root,
                recursive=True,
                after=resume_point(after),
                descend=wanted,
                details=details,
            )
            return
        except AccessDeniedError as error:
            path = error.path or root
            if path in (root, denied) or not paths.is_within(path, root) or path + "/" < after:
                raise
            denied, after = path, path + "/"
            refused.append(path)


def resume_point(sort_key: str) -> Entry | None:
    """Return an entry to pass as `after=`. A bare path would cost a lookup to learn its kind."""
    path = paths.normalize(sort_key)
    return Entry(path, "directory" if sort_key.endswith("/") else "file") if path else None


class Contents:
    """Reads the files of one search. On a remote store, it does so in parallel and caches them."""

    def __init__(self, context: RunningContext) -> None:
        self._context = context
        self._fs = context.fs
        self._room = _CACHED_PER_CALL
        self.is_remote = self._fs.supports("remote")
        self.unreadable: list[str] = []

    def each(self, entries: Iterable[Entry]) -> Generator[tuple[str, bytes | None], None, None]:
        return in_parallel(self.fetch, entries, _WORKERS if self.is_remote else 1)

    def fetch(self, entry: Entry) -> tuple[str, bytes | None]:
        """Return the path and its bytes: empty if it is gone or denied, `None` if it is large."""
        path = entry.path
        try:
            if self.is_remote:
                return path, self._cached(entry)
            # On disk, the `stat` that a cache needs costs nearly as much as the read it saves.
            data = self._fs.read(path, length=BLOCK_SIZE + 1)
            return path, data if len(data) <= BLOCK_SIZE else None
        except VANISHED:
            return path, b""
        except AccessDeniedError:
            self.unreadable.append(path)
            return path, b""

    def is_document(self, path: str, data: bytes) -> bool:
        """Whether a file's text, if it has any, is other than its own bytes."""
        kind = kind_of(data)
        return bool((kind and kind not in IMAGES) or self._context.converter_for(path))

    def is_opaque(self, path: str, data: bytes) -> bool:
        """Whether a file that has a NUL near its start is sure to have no text to search."""
        is_text = data.startswith(WIDE_MARKS) or wide_readings(data) or has_stray_nuls(data)
        return not (is_text or self.is_document(path, data))

    def _download(self, path: str, limit: int, version: str | None = None) -> bytes | None:
        data = self._fs.read(path, length=limit + 1, if_version=version)
        if data.find(0, 0, BINARY_SAMPLE) >= 0 and self.is_opaque(path, data):
            return b"\0" * 4  # A placeholder that is also binary, and smaller to cache.
        return data if len(data) <= limit else None

    def _cached(self, entry: Entry) -> bytes | None:
        limit = _LARGEST_CACHED if entry.size <= _LARGEST_CACHED else BINARY_SAMPLE
        # The version comes from this call's own listing, so a cache hit cannot be stale.
        key = ("content", entry.path, entry.version)
        known: tuple[bytes | None] | None = self._context.recall(key)
        if known is None and self._room > 0 and entry.version and entry.is_settled(time.time()):
            with suppress(ConflictError):
                known = (self._download(entry.path, limit, entry.version),)
                self._context.remember(key, known, len(known[0] or b"") + len(entry.path))
        if known is None:
            return self._download(entry.path, limit)
        self._room -= len(known[0] or b"") + _BYTES_PER_ENTRY
        return known[0]
