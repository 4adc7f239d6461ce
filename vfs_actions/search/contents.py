"""Reading the files of a search, or taking them from a cache, and ruling most of them out."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import closing
from typing import NamedTuple, TypeAlias

from vfs_actions.definition.running import RunningContext
from vfs_actions.documents.conversion import needs_process
from vfs_actions.documents.kinds import FIRST_BYTES, IMAGES, kind_of
from vfs_actions.search.sources import has_stray_nuls
from vfs_actions.search.stretches import Stretch
from vfs_actions.search.walk import VANISHED, Walk
from vfs_actions.text.decoding import BINARY_SAMPLE, WIDE_MARKS, wide_readings
from vfs_core import AccessDeniedError, ConflictError, Entry, VFSError
from vfs_core._support.concurrency import Lock, outcome_of

#: A larger file is searched as a stream, and is not cached.
_LARGEST_WHOLE = 2 * 2**20
#: On disk, this much of a file is read first, to spare the rest if it is binary.
_FIRST_READ = 2**17
# Less than the toolkit's cache, which also holds walks and the text of documents.
_MOST_CACHED = 48 * 2**20
_BYTES_PER_FILE = 300
#: A full cache takes no more files, so that a search of a larger tree does not evict its own first
#: ones. After this long it is emptied, since its files may no longer be the ones that are searched.
_SECONDS_FULL = 600


class Unusual(NamedTuple):
    """A file whose bytes do not tell whether it has a match. A large one has no `data`."""

    data: bytes | None
    #: Whether it is a document that another process has to convert.
    needs_process: bool = False
    #: Stands for `data` in the cache of converted text, which saves hashing it in every search.
    key: object = None


#: A file that is sure to have no text.
OPAQUE = Unusual(b"\0")
LARGE = Unusual(None)
#: Plain `bytes` are text in an encoding that extends ASCII.
Sample: TypeAlias = bytes | Unusual


def is_document(context: RunningContext, path: str, data: bytes) -> bool:
    """Whether a file's text, if it has any, is other than its own bytes."""
    kind = kind_of(data)
    return bool((kind and kind not in IMAGES) or context.converter_for(path))


class _Cache:
    """The files of one view: by path, a stamp or a version, and the sample that goes with it."""

    def __init__(self) -> None:
        self.files: dict[str, tuple[Hashable, Sample]] = {}
        self.size = 0
        self.full_since: float | None = None
        self._lock = Lock()

    def put(self, path: str, stamp: Hashable, sample: Sample) -> None:
        if isinstance(sample, Unusual) and sample.needs_process:
            # By its next use, its text will be cached too.
            sample = sample._replace(needs_process=False)
        with self._lock:
            if old := self.files.pop(path, None):
                self.size -= _size(path, old[1])
            if self.size + (size := _size(path, sample)) <= _MOST_CACHED:
                self.files[path] = stamp, sample
                self.size += size
            elif self.full_since is None:
                self.full_since = time.monotonic()


def _size(path: str, sample: Sample) -> int:
    data = sample if isinstance(sample, bytes) else sample.data or b""
    return len(data) + len(path) + _BYTES_PER_FILE


class Contents:
    """The files of one search. On disk they are cached from a view's second search on."""

    def __init__(self, context: RunningContext, walk: Walk) -> None:
        self._context = context
        self._walk = walk
        self._has_converters = bool(context._transaction.policy.converters)
        cache = context.recall("contents")
        if cache and time.monotonic() > (cache.full_since or float("inf")) + _SECONDS_FULL:
            cache = False
        if not cache and (walk.is_remote or (cache is False and not walk.after)):
            cache = _Cache()
        elif cache is None:
            context.remember("contents", False, 0)
        self._cache: _Cache | None = cache or None

    def sample_of(self, entry: Entry) -> Sample:
        alone = Stretch([entry], "", "")
        alone.files = alone.entries
        ((_, sample),) = self.candidates(alone, [0], lambda _: True)
        return sample

    def candidates(
        self, stretch: Stretch, chosen: Sequence[int], may_match: Callable[[bytes], bool]
    ) -> Generator[tuple[str, Sample], None, None]:
        """Yield the path and the sample of each of the `chosen` files that may have a match.

        After the deadline it yields every file, so that the caller can stop.
        """
        files, paths, cache = stretch.files, stretch.file_paths, self._cache
        is_of_use = cache and not (cache.full_since and cache.files.keys().isdisjoint(paths))
        stamps = self._stamps(stretch) if is_of_use and chosen else None
        known: list[Sample | None] = [None] * len(chosen)
        if cache and stamps:
            recall = cache.files.get
            known = [
                held[1] if (held := recall(paths[index])) and held[0] == stamps[index] else None
                for index in chosen
            ]
        unread = [files[i] for i, sample in zip(chosen, known, strict=True) if sample is None]
        deadline, now = self._context.deadline, time.monotonic
        try:
            with closing(self._read(unread)) as samples:
                for index, sample in zip(chosen, known, strict=True):
                    if sample is None:
                        sample, is_as_listed = next(samples)
                        if cache and stamps and stamps[index] and is_as_listed:
                            cache.put(paths[index], stamps[index], sample)
                    if type(sample) is not bytes or may_match(sample):
                        yield paths[index], sample
                    elif now() > deadline:
                        yield paths[index], b""
        finally:
            if cache and unread:
                self._context.remember("contents", cache, cache.size)

    def _stamps(self, stretch: Stretch) -> Sequence[Hashable] | None:
        if not self._walk.is_remote:
            return stretch.file_stamps(self._walk.scanner)
        if not self._walk.scanner._may_skip_reads:
            return None
        # These versions come from this call's own listing, so a cache hit cannot be stale.
        now = time.time()
        return [(each.is_settled(now) and each.version) or None for each in stretch.files]

    def _read(self, entries: list[Entry]) -> Generator[tuple[Sample, bool], None, None]:
        """Yield each file's sample, and whether it is of the version that was listed."""
        scanner, is_remote = self._walk.scanner, self._walk.is_remote
        usual = _LARGEST_WHOLE + 1 if is_remote else _FIRST_READ
        small = [entry for entry in entries if entry.size <= _LARGEST_WHOLE]
        large = [entry for entry in entries if entry.size > _LARGEST_WHOLE]
        with (
            closing(scanner.read(small, length=usual)) as reads,
            closing(scanner.read(large, length=BINARY_SAMPLE)) as starts,
        ):
            for entry in entries:
                is_large = large and entry.size > _LARGEST_WHOLE
                data = next(starts if is_large else reads)
                if not isinstance(data, bytes):
                    yield self._after_error(entry.path, data), False
                elif not is_large and len(data) < usual:
                    yield self._sample(entry.path, data), True
                elif self._sample(entry.path, data) is OPAQUE:
                    yield OPAQUE, True
                elif is_large:
                    yield LARGE, True
                elif isinstance(data := self._read_whole(entry.path), bytes):
                    yield self._sample(entry.path, data), True
                else:
                    yield self._after_error(entry.path, data), False

    def _read_whole(self, path: str) -> bytes | VFSError:
        return outcome_of(lambda: self._context.fs.read(path, length=_LARGEST_WHOLE + 1))()

    def _after_error(self, path: str, error: VFSError) -> Sample:
        if isinstance(error, ConflictError):  # It has changed since it was listed.
            if isinstance(again := self._read_whole(path), bytes):
                return self._sample(path, again)
            error = again
        if isinstance(error, AccessDeniedError):
            self._walk.unreadable.append(path)
        elif not isinstance(error, VANISHED):
            raise error
        return b""

    def _sample(self, path: str, data: bytes) -> Sample:
        has_nul = data.find(0, 0, BINARY_SAMPLE) >= 0
        is_usual = not (has_nul or self._has_converters) and len(data) <= _LARGEST_WHOLE
        # Most files end here, so they are spared the full test for a document.
        if is_usual and (not data or (data[0] not in FIRST_BYTES and data[:1024].isascii())):
            return data
        document = is_document(self._context, path, data)
        is_wide = data.startswith(WIDE_MARKS)
        if has_nul and not (document or is_wide or wide_readings(data) or has_stray_nuls(data)):
            return OPAQUE
        if len(data) > _LARGEST_WHOLE:
            return LARGE
        if not (document or has_nul or is_wide):
            return data
        is_built_in = document and not self._context.converter_for(path)
        return Unusual(data, is_built_in and needs_process(kind_of(data) or "", data), object())
