"""Finding the files that seem deleted, but were moved to a path where new files do not land."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from vfs_core import paths
from vfs_core.adapter import WHOLE_TREE, Adapter, scan_readable
from vfs_core.checkout.sides import Side
from vfs_core.entries import Entry
from vfs_core.errors import VFSError

_BYTES_COMPARED = 2**18
#: A file with a new name and a new inode could be any of the deleted ones. This many are tried.
_GUESSES = 8
#: The clock that stamps files lags behind `time.time` by up to a tick, in seconds.
_TICK = 0.02


def moved_among(
    folder: Side,
    source: Side,
    changed: Mapping[str, Entry | None],
    is_generated: Callable[[str, bool], bool],
) -> Iterator[tuple[str, Entry]]:
    """Yield each deleted path whose file is now at or below `folder.staying`, with its entry."""
    gone = {_identity(folder.seen[path]): path for path, now in changed.items() if now is None}
    landing = [now for now in changed.values() if now]
    for identity in ("", *map(_identity, landing)):
        gone.pop(identity, None)
    written: list[tuple[Entry, Entry]] = []
    for top in folder.staying if gone else ():
        is_directory = top.kind == "directory"
        below = scan_readable(folder.store, top.path, WHOLE_TREE, bool) if is_directory else [top]
        with suppress(VFSError):
            for entry in below:
                if (old := gone.pop(_identity(entry), None)) is not None:
                    yield old, entry
                elif entry.kind == "file" and (entry.mtime or 0) >= folder.whole_at - _TICK:
                    written.append((top, entry))
    if written:
        # One whose name lands elsewhere has moved there, and the ignored file is a build's copy.
        names = {now.name for now in landing if now.path not in folder.seen}
        entries = [folder.seen[path] for path in sorted(gone.values())]
        lost = {was.path: was for was in entries if was.kind == "file" and was.name not in names}
        yield from _edited_too(folder, source, lost, written, is_generated)


def _edited_too(
    folder: Side,
    source: Side,
    lost: dict[str, Entry],
    written: list[tuple[Entry, Entry]],
    is_generated: Callable[[str, bool], bool],
) -> Iterator[tuple[str, Entry]]:
    """Pair `lost` files with newly `written` ones that hold half of their text, as git would.

    An inode only suggests a pair: a deleted file's is soon reused, and `sed -i` makes a new one.
    """
    by_inode = {_inode(was): path for path, was in lost.items()}
    by_tail = {tail: path for path in lost for tail in _tails(path)}
    lines_of = lru_cache(2 * _GUESSES)(_lines)
    for top, entry in written:
        suggested = [by_inode.get(_inode(entry))]
        if not is_generated(top.path, top.kind == "directory"):
            suggested += map(by_tail.get, _tails(entry.path))
            suggested += islice(lost, _GUESSES if entry is top else 0)
        for old in dict.fromkeys(path for path in suggested if path and path in lost):
            before = lines_of(source.store, old)
            if 2 * _size(before & lines_of(folder.store, entry.path)) >= _size(before) > 0:
                del lost[old]
                yield old, entry
                break


def _identity(entry: Entry) -> str:
    # A version on disk ends with the ctime, which is all of it that a rename changes.
    return entry.version.rpartition("-")[0]


def _inode(entry: Entry) -> str:
    return entry.version.partition("-")[0]


def _tails(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for the first of those."""
    return [path, *(paths.relative(path, above) for above in sorted(paths.ancestors(path)))]


def _lines(store: Adapter, path: str) -> Counter[bytes]:
    with suppress(VFSError):
        return Counter(store.read(path, 0, _BYTES_COMPARED)[1].splitlines())
    return Counter()


def _size(lines: Counter[bytes]) -> int:
    return sum(len(line) * count for line, count in lines.items())
