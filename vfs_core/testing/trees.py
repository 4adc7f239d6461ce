"""Checks of listings and directories, and of deleting, copying and moving."""

from __future__ import annotations

from vfs_core.errors import (
    AlreadyExistsError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
)
from vfs_core.filesystem import Filesystem
from vfs_core.testing.checks import Checks, files_of, paths_of, refused, tree_of, unchanged

# "-" and "." sort before "/", and "0" after it.
_IN_ORDER = ["B", "a-b", "a.txt", "a", "a/b", "a/b/c", "a/z", "a0", "e", "\u00e9"]
_DIRECTORIES = {"a", "a/b", "e"}


def _fill(fs: Filesystem) -> None:
    fs.write_many({path: b"12" for path in _IN_ORDER if path not in _DIRECTORIES})
    fs.create_directory("e")


class ListingChecks(Checks):
    def test_a_new_filesystem_is_empty(self, fs: Filesystem) -> None:
        assert list(fs.list_contents(recursive=True)) == list(fs.glob("**")) == []
        assert fs.exists("") and not fs.exists("a")
        assert fs.supports("write")

    def test_listings_are_in_code_point_order(self, fs: Filesystem) -> None:
        _fill(fs)
        expected = [(path, "directory" if path in _DIRECTORIES else "file") for path in _IN_ORDER]
        for details in (False, True):
            entries = list(fs.list_contents(recursive=True, details=details))
            assert [(entry.path, entry.kind) for entry in entries] == expected
        assert [entry.size for entry in entries] == [2 * (kind == "file") for _, kind in expected]
        assert paths_of(fs.list_contents()) == [path for path in _IN_ORDER if "/" not in path]
        assert paths_of(fs.list_contents("a")) == ["a/b", "a/z"]
        assert paths_of(fs.list_contents("a", recursive=True)) == ["a/b", "a/b/c", "a/z"]
        assert paths_of(fs.list_contents("e")) == []

    def test_a_listing_resumes_after_any_entry(self, fs: Filesystem) -> None:
        _fill(fs)
        for recursive in (True, False):
            entries = list(fs.list_contents(recursive=recursive))
            for done, entry in enumerate(entries, 1):
                after = (entry, entry.path, entry.sort_key)[done % 3]
                rest = fs.list_contents(recursive=recursive, after=after)
                assert paths_of(rest) == paths_of(entries[done:])
        assert paths_of(fs.list_contents("a", recursive=True, after="a/gone/x")) == ["a/z"]
        assert paths_of(fs.list_contents("a", after="B")) == ["a/b", "a/z"]
        assert paths_of(fs.list_contents("a", after="z")) == []

    def test_paging_skips_nothing_among_names_with_one_stem(self, fs: Filesystem) -> None:
        # A server that sorts each directory by name, not by whole path, reorders these.
        files = ["a-b/a", "a.b/a", "a/a", "a/a-b", "a/a.b/a", "a0"]
        fs.write_many(dict.fromkeys(files, b""))
        keys = sorted([*files, "a-b/", "a.b/", "a/", "a/a.b/"])
        for after in (*keys, "a+", "a.", "a/a.b/b"):
            rest = fs.list_contents(recursive=True, after=after)
            assert [entry.sort_key for entry in rest] == [key for key in keys if key > after], after

    def test_a_listing_agrees_with_stat(self, fs: Filesystem) -> None:
        fs.write("d/typed.txt", b"123", content_type="application/pdf")
        fs.write_stream("d/streamed.txt", iter([b"1"]), content_type="application/pdf")
        fs.write("empty.txt", b"")
        for listed in [*fs.list_contents(recursive=True), *fs.list_contents("d")]:
            found = fs.stat(listed.path)
            assert (listed.kind, listed.size) == (found.kind, found.size)
            if listed.kind == "file":
                assert (listed.version, listed.mode) == (found.version, found.mode)
                assert listed.content_type == found.content_type
                if listed.mtime is not None and found.mtime is not None:
                    assert abs(listed.mtime - found.mtime) <= 2
            if self.stores_content_types and listed.path.startswith("d/"):
                assert found.content_type == "application/pdf"

    def test_a_listing_keeps_out_of_directories_on_request(self, fs: Filesystem) -> None:
        _fill(fs)
        entries = fs.list_contents(recursive=True, descend=lambda path: path != "a/b")
        assert paths_of(entries) == [path for path in _IN_ORDER if path != "a/b/c"]

    def test_glob(self, fs: Filesystem) -> None:
        fs.write_many(dict.fromkeys([".h.py", "a.py", "b.md", "s/c.py", "s/t/d.py", "s/[x]"], b""))
        for pattern, expected in {
            "*.py": [".h.py", "a.py"],
            "**/*.py": [".h.py", "a.py", "s/c.py", "s/t/d.py"],
            "?.{py,md}": ["a.py", "b.md"],
            "[!a].*": ["b.md"],
            "s/*": ["s/[x]", "s/c.py", "s/t"],
            "*/t/d.py": ["s/t/d.py"],
            "s/[[]x]": ["s/[x]"],
            "a.py": ["a.py"],
            "A.PY": [],
            "missing/**": [],
            "a.py/*": [],
        }.items():
            assert paths_of(fs.glob(pattern)) == expected, pattern


class TreeChecks(Checks):
    def test_a_directory_that_was_created_stays(self, fs: Filesystem) -> None:
        for path in ("a/b", "a/b", ""):
            fs.create_directory(path)
        fs.write_many({"a/b/f": b"", "implied/f": b""})
        fs.delete("a/b/f")
        fs.delete("implied/f")
        implied = {} if self.implicit_directories else {"implied": None}
        assert tree_of(fs) == {"a": None, "a/b": None} | implied
        assert fs.exists("implied") == bool(implied)

    def test_deleting_a_file(self, fs: Filesystem) -> None:
        fs.write_many({"a": b"1", "ab": b"2"})
        fs.delete("a")
        fs.delete("a", missing_ok=True)
        with refused(NotFoundError, "a"):
            fs.delete("a")
        assert tree_of(fs) == {"ab": b"2"}

    def test_deleting_a_directory(self, fs: Filesystem) -> None:
        fs.write_many({"d/e/f": b"1", "d/g": b"2", "d-sibling/f": b"3", "d0": b"4"})
        fs.create_directory("d/empty")
        fs.create_directory("empty")
        with refused(NotEmptyError, "d"):
            fs.delete_directory("d")
        fs.delete_directory("empty")
        fs.delete_directory("d", recursive=True)
        fs.delete_directory("d", missing_ok=True)
        with refused(NotFoundError, "d"):
            fs.delete_directory("d", recursive=True)
        assert tree_of(fs) == {"d-sibling": None, "d-sibling/f": b"3", "d0": b"4"}

    def test_clear_empties_the_root(self, fs: Filesystem) -> None:
        fs.write_many({".dot": b"", "d/e/f": b""})
        fs.create_directory("empty")
        fs.clear()
        assert tree_of(fs) == {}
        fs.write("d", b"now a file")
        assert tree_of(fs) == {"d": b"now a file"}

    def test_copying_and_moving_a_file(self, fs: Filesystem) -> None:
        fs.write_many({"a": b"1", "taken": b"2"})
        fs.copy("a", "new/copy")
        fs.write("a", b"changed")
        fs.move("a", "other/moved")
        assert files_of(fs) == {"new/copy": b"1", "other/moved": b"changed", "taken": b"2"}
        fs.copy("new/copy", "taken", overwrite=True)
        fs.move("other/moved", "new/copy", overwrite=True)
        assert files_of(fs) == {"new/copy": b"changed", "taken": b"1"}

    def test_copying_and_moving_a_tree(self, fs: Filesystem) -> None:
        fs.write_many({"d/f": b"1", "d/e/g": b"2", "d2/f": b"3"})
        fs.create_directory("d/empty")
        fs.copy("d", "x/copy")
        fs.move("d", "d-moved")
        inside = {"": None, "/f": b"1", "/e": None, "/e/g": b"2", "/empty": None}
        assert tree_of(fs) == {"d2": None, "d2/f": b"3", "x": None} | {
            top + path: data for top in ("x/copy", "d-moved") for path, data in inside.items()
        }

    def test_overwriting_merges_two_trees(self, fs: Filesystem) -> None:
        fs.write_many({"s/both": b"s", "s/e/new": b"s", "d/both": b"d", "d/own": b"d"})
        fs.copy("s", "d", overwrite=True)
        assert fs.read("d/both") == b"s"
        fs.write("s/both", b"later")
        fs.move("s", "d", overwrite=True)
        assert files_of(fs) == {"d/both": b"later", "d/e/new": b"s", "d/own": b"d"}
        assert not fs.exists("s")

    def test_a_refused_copy_or_move_changes_nothing(self, fs: Filesystem) -> None:
        fs.write_many({"a": b"1", "b": b"2", "d/f": b"3", "d/z": b"4", "e/z/g": b"5"})
        with unchanged(fs):
            for transfer in (fs.copy, fs.move):
                with refused(NotFoundError, "missing"):
                    transfer("missing", "new/b", overwrite=True)
                for src, dst in (("a", "b"), ("d", "e")):
                    with refused(AlreadyExistsError, dst):
                        transfer(src, dst)
                for src, dst in (("a", "./a"), ("d", "d"), ("d", "d/inner"), ("", "new")):
                    with refused(InvalidPathError):
                        transfer(src, dst, overwrite=True)
                with refused(IsDirectoryError, "d"):
                    transfer("a", "d", overwrite=True)
                with refused(NotDirectoryError):
                    transfer("d", "a", overwrite=True)
                with refused(IsDirectoryError, "e/z"):
                    transfer("d", "e", overwrite=True)
