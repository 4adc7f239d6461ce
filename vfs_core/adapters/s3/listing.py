"""Directories and listings, built from S3's flat, sorted pages of keys."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core.adapter import ScanOptions
from vfs_core.adapters.s3 import folders
from vfs_core.adapters.s3.bucket import MAX_KEY_BYTES, Bucket, ListingPage, Row, is_valid_name
from vfs_core.adapters.s3.connection import CONCURRENCY
from vfs_core.adapters.s3.headers import ListedEntry, RewrittenEntry
from vfs_core.entries import Entry
from vfs_core.errors import (
    AlreadyExistsError,
    InvalidPathError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    VFSError,
)

_LAST_CHARACTER = "\U0010ffff"
# When a listing starts inside `lib/`, MinIO counts the keys of `lib-old/` against the page size,
# and may end the listing early. Appending this tag, as MinIO does to its own markers, prevents
# that. Other servers treat it as part of a key that does not exist.
_WALK_TO_THE_END = "[minio_cache:v2,return:]"
_SENDING_SECONDS = 0.002
_PAGES_AHEAD = 16
_LISTINGS_KEPT, _STARTS_KEPT = 16, 2000


class _Keys:
    """The rows under a prefix, in order, fetched a page at a time."""

    def __init__(
        self, bucket: Bucket, path: str, prefix: str, *, after: str = "", shallow: bool = False
    ) -> None:
        self._bucket = bucket
        self._path = path
        self._prefix = prefix
        self._after = after
        self._delimiter = {"Delimiter": "/"} if shallow else {}
        self._skipped: str | None = None
        self.any_seen = False

    def skip(self, prefix: str) -> None:
        """Leave out the keys to come that start with `prefix`, and fetch no page for them."""
        self._skipped = prefix

    def __iter__(self) -> Iterator[Row]:
        bucket, name = self._bucket, (self._prefix, bool(self._delimiter))
        page = first = self._first_page()
        prefetch = False
        rows: list[Row] | None = None
        ahead = _PagesAhead(self._fetch, bucket.page_starts.get(name, ()))
        reordering = folders.Reordering(bucket, self._path, self._prefix)
        starts: list[str] = []
        counted = 0
        while True:
            following: Callable[[], ListingPage] = partial(
                self._fetch, ContinuationToken=page.next_token
            )
            # Prefetch only once the caller has read a whole page, and so probably wants the rest.
            if prefetch and page.next_token and not ahead:
                following = _in_background(following)
                time.sleep(_SENDING_SECONDS)  # Let it go out, before the parsing holds the GIL.
            rows = page.rows() if rows is None else rows
            self.any_seen |= bool(rows)
            reached = rows[-1].key if rows else ""
            is_last = page.next_token is None
            if bucket.server.keeps_folders:
                # Such a server calls a page the last if it fills up at the edge of a folder.
                is_last &= bool(self._delimiter) or len(rows) < page.capacity
                rows = reordering.ready(rows, is_last)
                reached = reordering.reached
            # The next listing's pages must overlap, and each has room for a few new keys.
            step = page.capacity - page.capacity // 100
            for row in rows:
                counted += 1
                if self._skipped is None or not row.key.startswith(self._skipped):
                    if counted >= step:
                        starts += start_before(self._prefix, row.key).values()
                        counted = 1
                    yield row
            if is_last:
                break
            jump = self._jump_from(reached) or ({} if page.next_token else {"StartAfter": reached})
            if jump:
                starts += jump.values()
                counted, following = 0, partial(self._fetch, **jump)
            page, rows = ahead.after(jump.get("StartAfter", reached)) or (following(), None)
            prefetch = not jump
        if self._after <= self._prefix and not bucket.server.keeps_folders:
            _remember(bucket, name, [] if page is first else starts)

    def _first_page(self) -> ListingPage:
        server = self._bucket.server
        if not server.keeps_folders:
            start = start_before(self._prefix, self._after)
            page = self._fetch(**start)
            if not start or not server.keeps_folders:  # This reply may be the first to say so.
                return page
        after = self._after
        if self._delimiter:  # Such a server loses keys if a listing of one level starts deeper.
            after = after[: after.find("/", len(self._prefix)) + 1 or None]
        after = folders.earliest_needed(self._bucket, self._path, self._prefix, after)
        return self._fetch(**start_before(self._prefix, after, whole_folder=True))

    def _fetch(self, **start: str | None) -> ListingPage:
        return self._bucket.page(self._path, self._prefix, **self._delimiter, **start)

    def _jump_from(self, key: str) -> dict[str, str]:
        if self._delimiter or self._skipped is None or not key.startswith(self._skipped):
            return {}
        jump = start_before(self._prefix, self._skipped + _LAST_CHARACTER)
        start = jump.get("StartAfter", "")
        return jump if key < start and start.startswith(self._skipped) else {}


class _PagesAhead:
    """Pages that are fetched at once, from where the last listing of a prefix was split.

    Those starts are only guesses. A page is used only if it starts at or before the key that the
    listing has reached, so no key is missed, whatever has been added or removed since.
    """

    def __init__(self, fetch: Callable[..., ListingPage], starts: Iterable[str]) -> None:
        self._fetch = fetch
        self._starts = deque(starts)
        self._coming: deque[tuple[str, Callable[[], ListingPage]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._starts or self._coming)

    def after(self, key: str) -> tuple[ListingPage, list[Row]] | None:
        """Return a page that goes on from `key`, with its rows after `key`, if there is one."""
        starts, coming = self._starts, self._coming
        while len(starts) > 1 and starts[1] <= key:
            starts.popleft()
        while len(coming) > 1 and coming[1][0] <= key:
            coming.popleft()
        if starts and starts[0] <= key:
            coming.clear()
        while starts and len(coming) < _PAGES_AHEAD:
            start = starts.popleft()
            coming.append((start, _in_background(partial(self._fetch, StartAfter=start))))
        if not coming or coming[0][0] > key:
            return None
        page = coming.popleft()[1]()
        rows = [row for row in page.rows() if row.key > key]
        return (page, rows) if rows or not page.next_token else None


def _remember(bucket: Bucket, name: Hashable, starts: list[str]) -> None:
    if starts or name in bucket.page_starts:
        # A new dictionary, so that other threads need no lock.
        others = [each for each in bucket.page_starts.items() if each[0] != name]
        latest = [(name, sorted(set(starts))[:_STARTS_KEPT])] if starts else []
        bucket.page_starts = dict((others + latest)[-_LISTINGS_KEPT:])


def _in_background(fetch: Callable[[], ListingPage]) -> Callable[[], ListingPage]:
    """Start `fetch` on another thread, and return a function that waits for its result."""
    from concurrent.futures import ThreadPoolExecutor

    pool, process = ThreadPoolExecutor(1, thread_name_prefix="vfs"), os.getpid()
    coming = pool.submit(fetch)
    pool.shutdown(wait=False)
    return lambda: coming.result() if os.getpid() == process else fetch()


def start_before(prefix: str, key: str, *, whole_folder: bool = False) -> dict[str, str]:
    """Return a `StartAfter` parameter just before `key` that every server accepts, or `{}`.

    With `whole_folder`, the start for `a/` is before `a`.
    """
    # Each of these is refused in `StartAfter` by at least one server.
    key = re.split("[\0-\x1f\ud800-\udfff\ufffe\uffff]|(?<![^/])[.][.]?/", key, maxsplit=1)[0]
    key = key.encode()[: MAX_KEY_BYTES - 2 * len(_WALK_TO_THE_END)].decode(errors="ignore")
    key = key.rstrip(" /" if whole_folder else " ")
    lower = (chr(code) for code in range(ord(key[-1:] or " ") - 1, 31, -1))
    sendable = (each for each in lower if each > "\uffff" or (each.isprintable() and each != "/"))
    key = key[:-1] + next(sendable, "")
    if key == prefix or not key.startswith(prefix):
        return {}
    return {"StartAfter": key + _LAST_CHARACTER + _WALK_TO_THE_END}


def scan(
    bucket: Bucket, path: str, options: ScanOptions, *, show_reserved: bool = False
) -> Iterator[Entry]:
    recursive, after, descend, _, everything = options
    after = after or ""
    top, cut = bucket.directory_key(path), len(bucket.prefix)
    if len(top.encode()) > MAX_KEY_BYTES:
        raise _no_directory(bucket, path)
    keys = _Keys(bucket, path, top, after=bucket.prefix + after, shallow=not recursive)
    look_up, rewritten = bucket.entry_at, bucket.server.rewritten
    inside = top  # The deepest directory that has been yielded and entered.

    def unreachable(row: Row, temporary: bool = False) -> Iterator[Entry]:
        if everything:
            for key, size, mtime, version in [row] if row.version else _Keys(bucket, path, row.key):
                if key[cut:] > after:
                    yield Entry(key[cut:], "other", size, mtime, version)
        elif not temporary:
            import logging

            logging.getLogger("vfs_core").warning(
                "no path can spell the S3 key %r, so it is not listed", row.key[cut:]
            )

    for row in keys:
        key = row.key
        while not key.startswith(inside) and inside != top:
            inside = inside[: inside.rfind("/", 0, -1) + 1]
        while len(key) > len(inside):
            name, slash, _rest = key[len(inside) :].partition("/")
            reserved = paths.is_reserved(name)
            temporary = reserved and paths.is_temporary(name.casefold())
            if temporary or not is_valid_name(name):
                yield from unreachable(row, temporary)
                break
            shown = not reserved or everything or show_reserved
            if not slash:
                if shown and key[cut:] > after:
                    listed = RewrittenEntry if key in rewritten else ListedEntry
                    yield listed(key[cut:], row.size, row.mtime, row.version, key, look_up)
                break
            below = inside + name + "/"
            if shown and below[cut:] > after:
                yield Entry(below[cut:-1], "directory")
            if reserved or not recursive or (descend and not descend(below[cut:-1])):
                keys.skip(below)
                break
            inside = below
    if path and not keys.any_seen and not (after and bucket.is_directory(path)):
        raise _no_directory(bucket, path)


def _no_directory(bucket: Bucket, path: str) -> NotDirectoryError | NotFoundError:
    return (NotDirectoryError if bucket.head(path) else NotFoundError)(path=path)


def checked_marker(bucket: Bucket, path: str) -> str:
    try:
        return bucket.key(path + "/")
    except InvalidPathError as error:
        error.path = path
        raise


def make_directory(bucket: Bucket, path: str) -> None:
    if not path:
        return
    marker = checked_marker(bucket, path)
    in_the_way = list(in_parallel(bucket.head, [path, *paths.ancestors(path)], CONCURRENCY))
    if any(in_the_way):
        raise (AlreadyExistsError if in_the_way[0] else NotDirectoryError)(path=path)
    bucket.send("PutObject", path, Key=marker, ContentLength=0)


def remove_directory(bucket: Bucket, path: str) -> None:
    marker = _removable_marker(bucket, path)
    rows = bucket.first_keys(path, marker, 2)
    if not rows:
        raise _no_directory(bucket, path)
    if any(row.key != marker for row in rows):
        raise NotEmptyError(path=path)
    bucket.send("DeleteObject", path, Key=marker)
    folders.remove_emptied(bucket, [path])


def remove_directories(bucket: Bucket, directories: Sequence[str]) -> list[VFSError | None]:
    """Remove directories with one listing per tree. Most have no marker, and are already gone."""
    leaving = set(directories)
    tops = [path for path in leaving if leaving.isdisjoint(paths.ancestors(path))]
    marked: set[str] = set()
    occupied: set[str] = set()
    errors: dict[str, VFSError] = {}

    def keys_left(top: str) -> list[str]:
        prefix = _removable_marker(bucket, top)
        rows = _Keys(bucket, top, prefix) if len(prefix.encode()) <= MAX_KEY_BYTES else ()
        return [row.key[len(bucket.prefix) :] for row in rows]

    for top, left in zip(tops, in_parallel(outcome_of(keys_left), tops, CONCURRENCY), strict=True):
        if isinstance(left, VFSError):
            errors[top] = left
            continue
        for key in left:
            if key.endswith("/") and key[:-1] in leaving:
                marked.add(key[:-1])
            else:
                occupied.update(paths.ancestors(key))

    def remove_marker(path: str) -> None:
        for unlisted in errors.keys() & {path, *paths.ancestors(path)}:
            raise errors[unlisted]
        if path in occupied:
            raise NotEmptyError(path=path)
        if path not in marked:
            raise NotFoundError(path=path)
        bucket.send("DeleteObject", path, Key=bucket.directory_key(path))

    workers = CONCURRENCY if len(marked) > 1 else 1
    outcomes = list(in_parallel(outcome_of(remove_marker), directories, workers))
    folders.remove_emptied(bucket, (path + "/" for path in marked))
    return outcomes


def _removable_marker(bucket: Bucket, path: str) -> str:
    if not path:
        raise InvalidPathError("the root cannot be removed", path=path)
    return bucket.directory_key(path)
