"""Walking a tree under `.gitignore` rules and a deadline."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice

from vfs_actions.definition.running import RunningContext
from vfs_actions.search.sources import version_key
from vfs_actions.text.decoding import decode, is_binary
from vfs_actions.text.excerpts import BLOCK_SIZE
from vfs_core import (
    AccessDeniedError,
    Entry,
    Filesystem,
    IgnoreRules,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    Scanner,
    paths,
)
from vfs_core._support.concurrency import in_parallel
from vfs_core.patterns import MAX_COMPILE_COST, parse_ignore_file

#: The errors raised when a path is deleted or replaced after it was listed.
VANISHED = (NotFoundError, NotDirectoryError, IsDirectoryError)
#: Sorts after every path, since it is longer than any.
END = "\U0010ffff" * paths.MAX_PATH_BYTES
GITIGNORE = ".gitignore"

_LOOKAHEAD = 1000
_LOOKUPS_AT_ONCE = 8
#: It is small, since the entries past the end of a page are listed in vain.
_BATCH_SIZE = 128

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
        self.root = root
        self.after = after
        self.include_ignored = include_ignored
        self._wanted = descend
        self._ahead: deque[Entry] = deque()
        self._listing: Iterator[Entry] = iter(())
        # The ignored directory being skipped. "/" matches nothing, since paths are relative.
        self._skipped_prefix = "/"
        self.scanner = Scanner(context.fs)
        self.is_remote = context.fs.supports("remote")
        self.batch_size = _BATCH_SIZE
        self.unreadable: list[str] = []
        self.met_ignored = False
        #: The sort keys of the ignored entries in the last batch's range.
        self.ignored: list[str] = []
        self.ignore_files: set[str] = set()
        #: An ignore file that was over the limits, so that some of its lines were not applied.
        self.oversized_ignore_file: str | None = None
        #: If the deadline ended the walk, the `after` value that resumes it.
        self.stopped_at: str | None = None

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries, _ in self.batches(self.after) for entry in entries)

    def batches(self, after: str) -> Iterator[tuple[list[Entry], str]]:
        """Yield the entries past `after` in batches, each with the sort key that it reaches."""
        (ahead := self._ahead).clear()
        self._skipped_prefix, self.ignored = "/", []
        self._listing = listing = readable_entries(
            self._context.fs,
            self.root,
            self.unreadable,
            after=after,
            descend=self._descend,
            details=self.is_remote,
        )
        deadline, now = self._context.deadline, time.monotonic
        open_directories = self._rules_above(after)
        directory, rules = "/", open_directories[-1][1]
        honours_rules, size = not self.include_ignored, self.batch_size
        batch: list[Entry] = []
        previous = None
        while entry := ahead.popleft() if ahead else next(listing, None):
            if len(batch) == size and previous:
                yield batch, previous.sort_key
                batch, self.ignored = [], []
            if now() > deadline and previous:
                if batch:
                    yield batch, previous.sort_key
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
                    self.ignored.append(entry.sort_key)
                    continue
            batch.append(entry)
        yield batch, END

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

    def _rules_above(self, after: str) -> list[tuple[str | None, _Rules]]:
        """Load the rules of the directories above the start, whose ignore files are not listed."""
        opened: list[tuple[str | None, _Rules]] = [(None, ())]
        place = after if paths.is_within(after, self.root) else ""
        place = place or self.root
        if self.include_ignored or not place:
            return opened
        prefixes = ["", *(place[: i + 1] for i, mark in enumerate(place) if mark == "/")]
        found = list(
            in_parallel(self._look_up, prefixes, _LOOKUPS_AT_ONCE if self.is_remote else 1)
        )
        for prefix, ignore_file in zip(prefixes, found, strict=True):
            is_below_root = len(prefix) > len(self.root) + 1 or (prefix and not self.root)
            if is_below_root and self._ignores(opened[-1][1], prefix[:-1], True):
                break
            opened.append((prefix, self._add_rules(ignore_file, opened[-1][1])))
        return opened

    def _enter(self, opened: list[tuple[str | None, _Rules]], prefix: str, first: Entry) -> _Rules:
        while not prefix.startswith(opened[-1][0] or ""):
            opened.pop()
        if opened[-1][0] != prefix:
            opened.append((prefix, self._add_rules(self._look_ahead(prefix, first), opened[-1][1])))
        return opened[-1][1]

    def _look_ahead(self, prefix: str, first: Entry) -> Entry | None:
        """Find a directory's ignore file by reading ahead in the listing, where it sorts early."""
        wanted = prefix + GITIGNORE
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
        fs, wanted = self._context.fs, prefix + GITIGNORE
        try:
            if not self.is_remote:
                return fs.stat(wanted, follow_links=False)
            # A listing takes one request, whereas `stat` of a missing file takes two.
            near = fs.list_contents(prefix, after=resume_point(wanted[:-1]))
            found = next((entry for entry in near if entry.sort_key >= wanted), None)
            return found if found and found.path == wanted else None
        except (*VANISHED, AccessDeniedError, InvalidPathError):  # Such as a loop of links.
            return None

    def _add_rules(self, ignore_file: Entry | None, outer: _Rules) -> _Rules:
        if ignore_file is None or ignore_file.kind != "file":
            return outer
        room = outer[0][2] if outer else MAX_COMPILE_COST
        self.ignore_files.add(ignore_file.path)
        data = self.fetch(ignore_file) if room > 0 else None
        if data is None:
            self.oversized_ignore_file = ignore_file.path
            return outer
        if is_binary(data):
            return outer
        key = (GITIGNORE, data, room)
        if (parsed := self._context.recall(key)) is None:
            parsed = parse_ignore_file(decode(data).text, room)
            self._context.remember(key, parsed, len(data) + 100 * (room - parsed[1]))
        rules, room, is_whole = parsed
        if not is_whole:
            self.oversized_ignore_file = ignore_file.path
        return ((len(ignore_file.path) - len(GITIGNORE), rules, room), *outer)

    def fetch(self, entry: Entry) -> bytes | None:
        """Return a file's bytes: empty if it is gone or denied, and `None` if it is large."""
        # A remote entry is from this call's own listing, so a cache hit cannot be stale.
        key = self.is_remote and self.scanner._may_skip_reads and version_key(entry, time.time())
        if (data := self._context.recall(key) if key else None) is None:
            try:
                found, data = self._context.fs.read_with_entry(entry.path, length=BLOCK_SIZE + 1)
            except VANISHED:
                return b""
            except AccessDeniedError:
                self.unreadable.append(entry.path)
                return b""
            if key and found.version == entry.version:
                self._context.remember(key, data, len(data))
        return data if len(data) <= BLOCK_SIZE else None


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
