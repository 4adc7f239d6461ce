"""Checks of reading and writing single files."""

from __future__ import annotations

import csv
import gc
import io
import pickle
import random
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from urllib.request import Request, urlopen

import pytest

from vfs_core.errors import LimitError, NotFoundError, UnsupportedError
from vfs_core.filesystem import Filesystem
from vfs_core.testing.checks import Checks, files_of, paths_of, refused, unchanged


class FileChecks(Checks):
    def test_bytes_and_text_come_back_exactly(self, fs: Filesystem) -> None:
        fs.write("deep/er/all.bin", bytes(range(256)))
        fs.write("empty", b"")
        fs.write("text", "\ufeff\u00e9\r\nb\rc\n")
        fs.write("latin", b"\xe9")
        assert fs.read("deep/er/all.bin") == bytes(range(256))
        assert fs.read("empty") == b""
        assert fs.read("text") == b"\xef\xbb\xbf\xc3\xa9\r\nb\rc\n"
        assert fs.read_text("text").endswith("\u00e9\r\nb\rc\n")
        assert fs.read_text("latin", "latin-1") == "\u00e9"

    def test_a_write_keeps_no_hold_on_the_callers_buffer(self, fs: Filesystem) -> None:
        buffer = bytearray(b"one")

        def reused() -> Iterator[memoryview]:
            yield memoryview(buffer)
            buffer[:] = b"two"
            yield memoryview(buffer)

        fs.write("whole", buffer)
        fs.write_stream("streamed", reused())
        assert files_of(fs) == {"whole": b"one", "streamed": b"onetwo"}

    def test_an_entry_describes_its_file(self, fs: Filesystem) -> None:
        written = fs.write("d/a.txt", b"12345")
        entry = fs.stat("d/a.txt")
        assert (entry.path, entry.name, entry.kind, entry.size) == ("d/a.txt", "a.txt", "file", 5)
        assert written == entry
        assert list(fs.list_contents("d")) == [entry]
        assert entry.content_type == "text/plain"
        if entry.modified is not None:
            assert entry.modified.utcoffset() == timedelta(0)
            assert abs(entry.modified - datetime.now(UTC)) < timedelta(minutes=15)
        with pytest.raises(AttributeError):
            entry.size = 6  # type: ignore[misc]
        assert [fs.stat(path).kind for path in ("", ".", "d")] == ["directory"] * 3

    def test_the_version_changes_with_the_content(self, fs: Filesystem) -> None:
        contents = [b"%d" % n * (n if self.coarse_versions else 1) for n in range(1, 7)]
        versions = [fs.write("a", content).version for content in contents[:3]]
        for content in contents[3:]:
            fs.delete("a")
            versions.append(fs.write("a", content).version)
        assert len(set(versions)) == len(contents)
        assert fs.read("a") == contents[-1]
        assert fs.stat("a").version == versions[-1]

    def test_a_range_is_cut_at_the_end_of_the_file(self, fs: Filesystem) -> None:
        data = b"0123456789"
        fs.write_many({"a": data, "empty": b""})
        for offset, length in ((0, 3), (4, None), (8, 5), (3, 0), (10, 1), (99, None), (2, 2**62)):
            expected = data[offset:][:length]
            assert fs.read("a", offset=offset, length=length) == expected
            assert b"".join(fs.read_stream("a", offset=offset, length=length)) == expected
        assert fs.read("a", offset=2**62) == fs.read("empty", length=4) == b""

    def test_streams_go_in_and_out_in_chunks(self, fs: Filesystem) -> None:
        data = random.Random(0).randbytes(300_000)
        pieces = (data[:7], b"", data[7:])
        assert fs.write_stream("a", iter(pieces), max_bytes=len(data)).size == len(data)
        fs.write_stream("b", io.BytesIO(data))
        fs.write_stream("c", iter(()))
        chunks = list(fs.read_stream("a", chunk_size=65536))
        assert b"".join(chunks) == fs.read("b") == data
        assert all(0 < len(chunk) <= 65536 for chunk in chunks)
        assert list(fs.read_stream("c")) == []

    def test_a_failed_stream_changes_nothing(self, fs: Filesystem) -> None:
        def failing(error: Exception) -> Iterator[bytes]:
            yield b"partial"
            raise error

        fs.write("a", b"old")
        with unchanged(fs):
            for path in ("a", "new/b"):
                for error in (RuntimeError("mine"), FileNotFoundError(2, "mine")):
                    with pytest.raises(type(error)) as caught:
                        fs.write_stream(path, failing(error))
                    assert caught.value is error
                with refused(LimitError, path):
                    fs.write_stream(path, iter([b"123", b"456"]), max_bytes=5)

    def test_a_reader_seeks_and_knows_its_entry(self, fs: Filesystem) -> None:
        written = fs.write("a", b"one\ntwo\nthree")
        with fs.open("a") as reader:
            assert reader.entry == written
            assert reader.readline() == b"one\n"
            assert reader.seek(-5, io.SEEK_END) == 8
            assert (reader.read(), reader.read(), reader.tell()) == (b"three", b"", 13)
            reader.seek(4)
            assert reader.read(3) == b"two"
            reader.seek(99)
            assert reader.read(1) == b""
        with fs.open("a", "r") as text:
            assert list(text) == ["one\n", "two\n", "three"]

    def test_file_objects_behave_as_io_defines(self, fs: Filesystem) -> None:
        with fs.open("d/a", "wb") as writer:
            writer.write(b"12345")
            assert (writer.truncate(8), writer.tell(), writer.seek(0, io.SEEK_END)) == (8, 5, 8)
            writer.seek(10)
            writer.write(b"end!")
            assert writer.truncate(13) == 13
            with pytest.raises(ValueError):
                writer.seek(-99, io.SEEK_CUR)
        with fs.open("d/a") as reader:
            assert (reader.read(0), reader.read(2), reader.seek(1, io.SEEK_CUR)) == (b"", b"12", 3)
            with pytest.raises(ValueError):
                reader.seek(-99, io.SEEK_END)
            assert reader.read(99) == b"45\0\0\0\0\0end"
            assert (reader.seek(7, io.SEEK_END), reader.read(), reader.tell()) == (20, b"", 20)
        with fs.open("d/a", "r") as text:
            assert text.read(2) == "12"
        for file, mode in ((writer, "wb"), (reader, "rb"), (text, "r")):
            assert (file.name, file.mode, file.closed) == ("d/a", mode, True)
            with pytest.raises(ValueError):
                file.tell()

    def test_handles_work_with_the_standard_library(self, fs: Filesystem) -> None:
        rows = [["a", "line\nbreak"], ["\u00e9", ""]]
        with fs.open("t.csv", "w", newline="") as table:
            csv.writer(table).writerows(rows)
        with fs.open("t.zip", "wb") as raw, zipfile.ZipFile(raw, "w") as archive:
            archive.writestr("inner", b"zipped")
        with fs.open("t.pickle", "wb") as raw:
            pickle.dump(rows, raw)
        with fs.open("t.csv", "r", newline="") as lines:
            assert list(csv.reader(lines)) == rows
        with fs.open("t.zip") as reader, zipfile.ZipFile(reader) as archive:
            assert archive.read("inner") == b"zipped"
        with fs.open("t.pickle") as reader:
            assert pickle.load(reader) == rows

    def test_a_writer_publishes_only_when_it_ends_well(self, fs: Filesystem) -> None:
        writer = fs.open("a", "wb")
        writer.write(b"first")
        writer.flush()
        assert paths_of(fs.list_contents()) == []
        writer.close()
        with fs.open("b", "wb") as writer:
            writer.write(b"closed early")
            writer.close()
        with pytest.raises(KeyError), fs.open("a", "wb") as writer:
            writer.write(b"torn")
            writer.close()
            raise KeyError
        dropped = fs.open("a", "w")
        dropped.write("dropped")
        del dropped
        gc.collect(1)
        assert files_of(fs) == {"a": b"first", "b": b"closed early"}

    def test_append_and_update(self, fs: Filesystem) -> None:
        if not fs.supports("conditional_write"):
            fs.write("log", b"kept")
            with unchanged(fs):
                with refused(UnsupportedError):
                    fs.append("log", b"more")
                with refused(UnsupportedError):
                    fs.update("log", bytes.upper)
            return
        fs.append("d/log", b"a")
        assert fs.append("d/log", "b").size == 2
        assert fs.update("d/log", bytes.upper) == fs.stat("d/log")
        fs.update("count", lambda old: old + b"1", default=b"0")
        with refused(NotFoundError, "missing"):
            fs.update("missing", bytes.upper)
        with pytest.raises(ZeroDivisionError):
            fs.update("count", lambda old: b"%d" % (1 // 0))
        assert files_of(fs) == {"d/log": b"AB", "count": b"01"}

    def test_many_files_at_once(self, fs: Filesystem) -> None:
        files = {f"d{n % 2}/{n}": b"x" * n for n in range(10)}
        assert paths_of(fs.write_many(files)) == list(files)
        assert fs.read_many(files) == files
        assert (fs.write_many({}), fs.read_many([])) == ([], {})
        with refused(NotFoundError, "missing"):
            fs.read_many(["d0/0", "missing"])
        usage = fs.usage()
        assert (usage.files, usage.bytes) == (10, 45)

    def test_every_spelling_of_a_path_is_one_file(self, fs: Filesystem) -> None:
        assert fs.write("./a//b/", b"x").path == "a/b"
        for spelling in ("a/b", "a/./b", "a/missing/../b", "a/b/", PurePosixPath("a/b")):
            assert fs.stat(spelling).path == "a/b"
        assert files_of(fs) == {"a/b": b"x"}

    def test_odd_names_are_literal(self, fs: Filesystem) -> None:
        files = {f"{name}/{name}": name.encode() for name in self.odd_names}
        fs.write_many(files)
        assert files_of(fs) == files
        assert paths_of(fs.list_contents()) == sorted(self.odd_names, key=lambda name: name + "/")
        for name in self.odd_names[:4]:
            fs.move(f"{name}/{name}", f"{name}.moved")
            fs.delete_directory(name, recursive=True, missing_ok=True)
            files[f"{name}.moved"] = files.pop(f"{name}/{name}")
        assert paths_of(fs.glob("**/*.moved")) == sorted(p for p in files if p.endswith(".moved"))
        assert fs.usage().files == len(files)

    def test_the_content_type_is_kept(self, fs: Filesystem) -> None:
        fs.write("a.json", b"1", content_type="text/x-mine")
        fs.write("no-suffix", b"")
        assert fs.stat("no-suffix").content_type == "application/octet-stream"
        if fs.supports("conditional_write"):
            fs.append("a.json", b"2")
        fs.copy("a.json", "b.json")
        fs.move("b.json", "c.json")
        allowed = ["text/x-mine"] + ([] if self.stores_content_types else ["application/json"])
        assert fs.stat("a.json").content_type in allowed
        assert fs.stat("c.json").content_type in allowed

    def test_metadata_and_headers_go_with_the_content(self, fs: Filesystem) -> None:
        metadata = {"by": "me", "Zo\u00eb: x": " a\r\nx-amz-acl: public-read ", "mode": ""}
        headers = {"Cache-Control": "max-age=60"}
        if not fs.supports("metadata"):
            with unchanged(fs):
                with refused(UnsupportedError, "a"):
                    fs.write("a", b"1", metadata=metadata)
                with refused(UnsupportedError, "a"):
                    fs.write_many({"a": b"1"}, headers=headers)
            return
        assert fs.write("a", b"1", metadata=metadata, headers=headers).metadata == metadata
        fs.write_stream("b", iter([b"1"]), metadata=metadata, headers=headers)
        if fs.supports("conditional_write"):
            fs.append("a", b"2")
            fs.update("b", bytes.upper)
        fs.copy("a", "c")
        fs.move("b", "d")
        for entry in (*fs.list_contents(), fs.stat("a"), fs.read_with_entry("c")[0]):
            assert (entry.metadata, entry.headers) == (metadata, headers)
        fs.write("a", b"3")
        fs.write("c", b"3", metadata={"by": "you"})
        assert (fs.stat("a").metadata, fs.stat("a").headers) == ({}, {})
        assert (fs.stat("c").metadata, fs.stat("c").headers) == ({"by": "you"}, {})

    def test_a_private_file_stays_private(self, fs: Filesystem) -> None:
        if not fs.supports("visibility"):
            fs.write("a", b"1")
            with unchanged(fs):
                with refused(UnsupportedError):
                    fs.write("a", b"2", visibility="public")
                with refused(UnsupportedError):
                    fs.set_visibility("a", "public")
            return
        fs.write("a", b"1", visibility="private")
        fs.write("a", b"2")
        fs.write_stream("a", iter([b"3"]))
        fs.write("open", b"", visibility="public")
        fs.copy("a", "open", overwrite=True)
        fs.copy("a", "b")
        fs.move("b", "c")
        assert [fs.get_visibility(path) for path in ("a", "open", "c")] == ["private"] * 3

    def test_visibility_is_set_and_kept(self, fs: Filesystem) -> None:
        if not fs.supports("visibility"):
            with unchanged(fs), refused(UnsupportedError):
                fs.write_stream("a", iter([b"1"]), visibility="public")
            return
        fs.write("a", b"1", visibility="private")
        fs.set_visibility("a", "public")
        if fs.supports("conditional_write"):
            fs.append("a", b"2")
        fs.copy("a", "b")
        fs.move("b", "c")
        assert [fs.get_visibility(path) for path in "ac"] == ["public"] * 2
        fs.write("a", b"3")
        assert fs.get_visibility("a") == ("private" if self.blind_writes else "public")
        fs.set_visibility("c", "private")
        assert fs.get_visibility("c") == "private"
        with refused(NotFoundError, "missing"):
            fs.get_visibility("missing")
        with refused(NotFoundError, "missing"):
            fs.set_visibility("missing", "private")

    def test_every_write_gives_the_visibility_that_it_is_asked_for(self, fs: Filesystem) -> None:
        if not fs.supports("visibility"):
            with refused(UnsupportedError), fs.open("a", "wb", visibility="public"):
                pass
            return
        fs.write("a", b"1", visibility="public")
        fs.write_stream("b", iter([b"1"]), visibility="public")
        assert [fs.get_visibility(path) for path in "ab"] == ["public"] * 2
        fs.write("a", b"2", visibility="private")
        fs.write_stream("b", iter([b"2"]), visibility="private")
        assert [fs.get_visibility(path) for path in "ab"] == ["private"] * 2

    def test_a_signed_url_where_the_store_has_them(self, fs: Filesystem) -> None:
        fs.write("a b", b"1")
        if fs.supports("signed_url"):
            assert "a%20b" in fs.signed_url("a b", expires_in=timedelta(minutes=1))
        else:
            with refused(UnsupportedError):
                fs.signed_url("a b")

    def test_a_signed_upload_where_the_store_has_them(self, fs: Filesystem) -> None:
        if not fs.supports("signed_upload"):
            with refused(UnsupportedError, "a"):
                fs.signed_upload("a", max_bytes=4)
            return
        form = fs.signed_upload("a", max_bytes=4)
        fields = [(f'"{name}"', text) for name, text in form.fields.items()]
        body = "".join(
            f"--edge\r\nContent-Disposition: form-data; name={name}\r\n\r\n{text}\r\n"
            for name, text in (*fields, ('"file"; filename="b"', "sent"))
        )
        headers = {"Content-Type": "multipart/form-data; boundary=edge"}
        urlopen(Request(form.url, f"{body}--edge--\r\n".encode(), headers)).close()
        assert fs.finish_upload("a", form.id).size == 4
        assert files_of(fs) == {"a": b"sent"}
