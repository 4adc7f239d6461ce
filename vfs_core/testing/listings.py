"""Listing and matching."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vfs_core.testing.checks import Checks, paths_of

if TYPE_CHECKING:
    from vfs_core.filesystem import Filesystem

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
