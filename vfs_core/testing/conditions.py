"""Checks of conditional changes, and of concurrent use from several threads."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from vfs_core.errors import AlreadyExistsError, ConflictError, NotFoundError, UnsupportedError
from vfs_core.filesystem import Filesystem
from vfs_core.testing.checks import Checks, files_of, refused, unchanged

_THREADS = 4


def _unless_unsupported(fs: Filesystem, error: type[ConflictError | AlreadyExistsError]) -> type:
    return error if fs.supports("conditional_write") else UnsupportedError


class ConditionChecks(Checks):
    def test_a_write_on_a_stale_version_is_refused(self, fs: Filesystem) -> None:
        stale = fs.write("a", b"1").version
        current = fs.write("a", b"22").version
        conflict = _unless_unsupported(fs, ConflictError)
        with unchanged(fs):
            for path, version in (("a", stale), ("a", "nonsense"), ("new/missing", current)):
                with refused(conflict, path):
                    fs.write(path, b"x", if_version=version)
                with refused(conflict, path):
                    fs.write_stream(path, iter([b"x"]), if_version=version)
        if conflict is ConflictError:
            current = fs.write("a", b"333", if_version=current).version
            fs.write_stream("a", iter([b"4444"]), if_version=current)
            assert fs.read("a") == b"4444"

    def test_overwrite_false_never_replaces(self, fs: Filesystem) -> None:
        fs.write("a", b"1")
        exists = _unless_unsupported(fs, AlreadyExistsError)
        with refused(exists, "a"):
            fs.write("a", b"1", overwrite=False)
        with refused(exists, "a"):
            fs.write_stream("a", iter([b"2"]), overwrite=False)
        with refused(exists, "a"), fs.open("a", "x") as text:
            text.write("3")
        assert fs.read("a") == b"1"
        if exists is AlreadyExistsError:
            with fs.open("b", "xb") as writer:
                writer.write(b"4")
            assert fs.read("b") == b"4"

    def test_a_condition_holds_to_the_end_of_a_stream(self, fs: Filesystem) -> None:
        def overtaken(path: str) -> Iterator[bytes]:
            yield b"slow"
            fs.write(path, b"quick")
            yield b"er"

        version = fs.write("a", b"1").version
        with refused(_unless_unsupported(fs, ConflictError), "a"):
            fs.write_stream("a", overtaken("a"), if_version=version)
        with refused(_unless_unsupported(fs, AlreadyExistsError), "d/b"):
            fs.write_stream("d/b", overtaken("d/b"), overwrite=False)
        if fs.supports("conditional_write"):
            assert files_of(fs) == {"a": b"quick", "d/b": b"quick"}

    def test_reads_take_a_version(self, fs: Filesystem) -> None:
        stale = fs.write("a", b"1").version
        assert fs.read("a", if_version=stale) == b"1"
        fs.write("a", b"22")
        with refused(ConflictError, "a"):
            fs.read("a", if_version=stale)
        with refused(ConflictError, "a"):
            list(fs.read_stream("a", if_version=stale))
        with refused(ConflictError, "a"):
            fs.open("a", if_version=stale)

    def test_a_delete_on_a_stale_version_is_refused(self, fs: Filesystem) -> None:
        stale = fs.write("a", b"1").version
        current = fs.write("a", b"22").version
        # A server may enforce conditions on writes and not on deletes.
        with refused((ConflictError, UnsupportedError), "a"):
            fs.delete("a", if_version=stale)
        assert fs.read("a") == b"22"
        try:
            fs.delete("a", if_version=current)
        except UnsupportedError:
            assert fs.exists("a")
        else:
            with refused(NotFoundError, "a"):
                fs.delete("a", if_version=current)

    def test_a_stream_never_mixes_two_versions(self, fs: Filesystem) -> None:
        old = b"o" * 200_000
        fs.write("a", old)
        stream = fs.read_stream("a", chunk_size=1000)
        chunks = [next(stream)]
        fs.write("a", b"n" * 300_000)
        with suppress(ConflictError):
            for chunk in stream:
                chunks.append(chunk)
            assert sum(map(len, chunks)) == len(old)
        assert set(b"".join(chunks)) == set(b"o")

    def test_a_reader_sees_the_old_file_or_the_new(self, fs: Filesystem) -> None:
        contents = [bytes([n]) * (40_000 + n) for n in range(8)]
        fs.write("a", contents[0])
        with ThreadPoolExecutor(2) as pool:
            writes = [pool.submit(fs.write, "a", content) for content in contents]
            seen = {fs.read("a")}
            while not all(write.done() for write in writes):
                with suppress(ConflictError):
                    seen.add(fs.read("a"))
        assert [write.result().size for write in writes] == list(map(len, contents))
        assert seen <= set(contents)

    def test_a_counter_loses_no_update(self, fs: Filesystem) -> None:
        def add_one(_: int) -> None:
            fs.update("count", lambda old: b"%d" % (int(old) + 1), default=b"0")

        if not fs.supports("conditional_write"):
            with refused(UnsupportedError):
                add_one(0)
            return
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(add_one, range(16)))
        assert fs.read("count") == b"16"

    def test_one_of_several_creators_wins(self, fs: Filesystem) -> None:
        def create(number: int) -> bytes | None:
            with suppress(_unless_unsupported(fs, AlreadyExistsError)):
                fs.write("new/dir/a", b"%d" % number, overwrite=False)
                return b"%d" % number
            return None

        with ThreadPoolExecutor(_THREADS) as pool:
            winners = list(filter(None, pool.map(create, range(_THREADS))))
        assert len(winners) == fs.supports("conditional_write")
        assert list(files_of(fs).values()) == winners
