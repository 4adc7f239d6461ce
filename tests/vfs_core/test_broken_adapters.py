"""The conformance suite fails for adapters that have the faults of real servers."""

import io
import os
import threading
import time

import pytest

from vfs_core import Adapter, Entry, Filesystem, IsDirectoryError, LocalAdapter, MemoryAdapter
from vfs_core.adapter import PLAIN_WRITE, chunks_of, find, require_replaceable
from vfs_core.testing import FilesystemConformance, processes

FORK = "test_a_forked_child_works_and_conditions_hold_between_processes"


class Sound(Adapter):
    """Passes the required methods on. Each subclass breaks one thing."""

    capabilities = frozenset({"write", "conditional_write"})

    def __init__(self, folder):
        self.inner = LocalAdapter(folder, durable=False)

    def stat(self, path):
        return self.inner.stat(path)

    def list(self, path):
        return self.inner.list(path)

    def open(self, path):
        return self.inner.open(path)

    def write(self, path, content, options=PLAIN_WRITE):
        return self.inner.write(path, content, options)

    def delete(self, path, if_version=None):
        self.inner.delete(path, if_version)

    def make_directory(self, path, mode=None):
        self.inner.make_directory(path, mode)

    def remove_directory(self, path):
        self.inner.remove_directory(path)


class ChecksThenWrites(Sound):
    def write(self, path, content, options=PLAIN_WRITE):
        require_replaceable(self, path, find(self, path), options)
        # Stay in the gap until the other process is in it too.
        mark = f"{path}-{os.getpid()}"
        if path == "new-0":
            self.inner.write(mark, b"")
            while sum(entry.name.startswith("new-0-") for entry in self.list("")) < 2:
                time.sleep(0.001)
        return self.inner.write(path, content)


class TrustsItsOwnLastWrite(Sound):
    last = None

    def write(self, path, content, options=PLAIN_WRITE):
        if self.last and options.if_version == self.last.version:
            options = PLAIN_WRITE
        self.last = super().write(path, content, options)
        return self.last


class HoldsALockOverAFork(Sound):
    lock = threading.RLock()

    def write(self, path, content, options=PLAIN_WRITE):
        with self.lock:
            data = b"".join(chunks_of(content))
        return super().write(path, data, options)


class KeepsItsParentsConnection(Sound):
    process = os.getpid()

    def open(self, path):
        if os.getpid() != self.process:
            raise ConnectionResetError
        return super().open(path)


class ResumesByName(Sound):
    def scan(self, path, options):
        for entry in super().scan(path, options._replace(after=None)):
            if entry.path.split("/") > (options.after or "").rstrip("/").split("/"):
                yield entry


class ReadsAnEmptyDirectory(Sound):
    def open(self, path):
        try:
            return super().open(path)
        except IsDirectoryError:
            if any(self.list(path)):
                raise
            return Entry(path, "file"), io.BytesIO()


class GuessesTypesInListings(Sound):
    def __init__(self, folder):
        self.inner = MemoryAdapter()

    def list(self, path):
        rows = super().list(path)
        return [Entry(e.path, e.kind, e.size, e.mtime, e.version, e.mode) for e in rows]


class IgnoresVisibility(Sound):
    capabilities = Sound.capabilities | {"visibility"}

    def write(self, path, content, options=PLAIN_WRITE):
        return super().write(path, content, options._replace(visibility=None, mode=0o644))


class StopsASeekAtTheEnd(Sound):
    def open(self, path):
        class Reader(io.BytesIO):
            def seek(self, offset, whence=0):
                return super().seek(min(offset, entry.size), whence)

        entry, data = self.inner.read(path)
        return entry, Reader(data)


@pytest.mark.parametrize(
    ("adapter", "check", "reason"),
    [
        (ChecksThenWrites, FORK, "both processes created"),
        (TrustsItsOwnLastWrite, FORK, "stale version was accepted"),
        (HoldsALockOverAFork, FORK, "hangs"),
        (KeepsItsParentsConnection, FORK, "ConnectionResetError"),
        (ResumesByName, "test_paging_skips_nothing_among_names_with_one_stem", "a-b"),
        (ReadsAnEmptyDirectory, "test_an_empty_directory_is_not_an_empty_file", "DID NOT RAISE"),
        (GuessesTypesInListings, "test_a_listing_agrees_with_stat", "text/plain"),
        (
            IgnoresVisibility,
            "test_every_write_gives_the_visibility_that_it_is_asked_for",
            "private",
        ),
        (StopsASeekAtTheEnd, "test_file_objects_behave_as_io_defines", "20"),
    ],
)
def test_a_broken_adapter_fails(adapter, check, reason, tmp_path, monkeypatch):
    if adapter is HoldsALockOverAFork:
        monkeypatch.setattr(processes, "PATIENCE", 0.3)
    with pytest.raises((AssertionError, pytest.fail.Exception), match=reason):
        getattr(FilesystemConformance(), check)(Filesystem(adapter(tmp_path), history=False))
