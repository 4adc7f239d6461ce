"""Checks that bad paths and arguments raise the right error and change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import pytest

from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConfigError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
)
from vfs_core.filesystem import Filesystem
from vfs_core.testing.checks import Checks, refused, unchanged

_Calls: TypeAlias = list[Callable[[Any], object]]

_BAD_PATHS = (
    "/a",
    "..",
    "../a",
    "d/../../a",
    "a\0b",
    "n/" * 2048 + "n",
    "\u00e9/" * 1400,
    "\ud800",
    ".vfs",
    ".VFS/x",
    "d/.Vfs",
    b"a",
    None,
    7,
)


def _reads(fs: Filesystem) -> _Calls:
    return [
        fs.read,
        fs.read_text,
        fs.open,
        lambda path: fs.read(path, length=0),
        lambda path: list(fs.read_stream(path)),
        lambda path: fs.read_many([path]),
    ]


def _writes(fs: Filesystem) -> _Calls:
    return [
        lambda path: fs.write(path, b"x"),
        lambda path: fs.write_stream(path, iter([b"x"])),
        lambda path: fs.write_many({path: b"x"}),
        lambda path: fs.open(path, "wb").close(),
    ]


class RefusalChecks(Checks):
    def test_a_bad_path_is_refused_by_every_call(self, fs: Filesystem) -> None:
        fs.write("a", b"1")
        calls: _Calls = [
            *_reads(fs),
            *_writes(fs),
            fs.stat,
            fs.exists,
            fs.delete,
            fs.create_directory,
            fs.delete_directory,
            fs.get_visibility,
            fs.signed_url,
            fs.scoped,
            fs.list_revisions,
            lambda path: list(fs.list_contents(path)),
            lambda path: fs.append(path, b"x"),
            lambda path: fs.update(path, bytes.upper),
            lambda path: fs.write_many({"good": b"x", path: b"x"}),
            lambda path: fs.set_visibility(path, "private"),
            lambda path: fs.copy("a", path),
            lambda path: fs.copy(path, "b"),
            lambda path: fs.move("a", path),
            lambda path: fs.move(path, "b"),
        ]
        with unchanged(fs):
            for call in calls:
                for path in _BAD_PATHS:
                    with refused(InvalidPathError):
                        call(path)

    def test_a_bad_argument_is_refused(self, fs: Filesystem) -> None:
        fs.write_many({"a": b"1", "d/f": b"2"})
        untyped: Any = fs
        calls: list[Callable[[], object]] = [
            lambda: untyped.read("a", offset=-1),
            lambda: untyped.read("a", length=-1),
            lambda: untyped.read("a", offset="1"),
            lambda: untyped.read_text("a", "no-such-encoding"),
            lambda: untyped.read_many("a"),
            lambda: list(untyped.read_stream("a", chunk_size=0)),
            lambda: untyped.write("a", None),
            lambda: untyped.write("a", 5),
            lambda: untyped.write("a", "\ud800"),
            lambda: untyped.write("a", b"x", visibility="world"),
            lambda: untyped.write("a", b"x", overwrite="no"),
            lambda: untyped.write("a", b"x", if_version=1),
            lambda: untyped.write("a", b"x", overwrite=False, if_version="1"),
            lambda: untyped.write("a", b"x", content_type="text/plain\r\nX-Evil: 1"),
            lambda: untyped.write_stream("a", 5),
            lambda: untyped.write_stream("a", iter([b"x", 5])),
            lambda: untyped.write_stream("a", iter([b"x"]), max_bytes=-1),
            lambda: untyped.write_many({"good": b"x", "a": None}),
            lambda: untyped.append("a", None),
            lambda: untyped.update("a", None),
            lambda: untyped.open("a", "rw"),
            lambda: untyped.open("a", "wb", encoding="utf-8"),
            lambda: untyped.open("a", "w", encoding="no-such-encoding"),
            lambda: untyped.delete("a", missing_ok="yes"),
            lambda: untyped.delete_directory("d", recursive="no"),
            lambda: untyped.move("a", "d/f", overwrite="no"),
            lambda: untyped.set_visibility("a", None),
            lambda: untyped.supports("telepathy"),
            lambda: untyped.commit(None),
            lambda: untyped.list_revisions(limit=-1),
        ]
        with unchanged(fs):
            for call in calls:
                with refused(ConfigError):
                    call()

    def test_a_missing_path_is_not_found(self, fs: Filesystem) -> None:
        fs.write_many({"prefix-only": b"1", "file": b"2"})
        calls: _Calls = [*_reads(fs), fs.stat, fs.delete, lambda path: list(fs.list_contents(path))]
        for call in calls:
            with pytest.raises(FileNotFoundError) as caught:
                call("prefix")
            assert isinstance(caught.value, NotFoundError)
            assert (caught.value.code, caught.value.path) == ("not_found", "prefix")
            assert str(caught.value).endswith(": 'prefix'")
        for path in ("no/such", "file/below"):
            assert not fs.exists(path)
            with refused(ABSENT):
                fs.read(path)

    def test_a_directory_is_not_a_file(self, fs: Filesystem) -> None:
        fs.write("d/f", b"1")
        with unchanged(fs):
            for call in (*_reads(fs), fs.delete, *(() if self.blind_writes else _writes(fs))):
                with refused(IsDirectoryError, "d"):
                    call("d")
            for call in (*_reads(fs), *_writes(fs), fs.delete):
                with refused(IsDirectoryError):
                    call("")
            with refused(InvalidPathError):
                fs.delete_directory("", recursive=True)

    def test_an_empty_directory_is_not_an_empty_file(self, fs: Filesystem) -> None:
        fs.create_directory("d")
        calls: _Calls = [*_reads(fs), lambda path: fs.read(path, offset=1, length=1), fs.delete]
        for call in calls:
            with refused(IsDirectoryError, "d"):
                call("d")
        assert (fs.stat("d").kind, fs.stat("d").size) == ("directory", 0)

    def test_a_file_is_not_a_directory(self, fs: Filesystem) -> None:
        fs.write("f", b"1")
        with unchanged(fs):
            with refused(NotDirectoryError, "f"):
                list(fs.list_contents("f"))
            for recursive in (False, True):
                with refused(NotDirectoryError, "f"):
                    fs.delete_directory("f", recursive=recursive, missing_ok=True)
            with refused((AlreadyExistsError, NotDirectoryError), "f"):
                fs.create_directory("f")
            for call in (fs.create_directory, *(() if self.blind_writes else _writes(fs))):
                with refused(NotDirectoryError):
                    call("f/below/deeper")
