"""`as_path`, compared with `pathlib` on a real folder."""

import copy
import pickle
import stat
import tempfile
import time
from pathlib import Path, PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stores.trees import contents
from vfs_core import AccessDeniedError, ConfigError, InvalidPathError, mount, open_filesystem

TREE = {"a.txt": "1\r\n", "a1": "2", "a[1]": "3", "d/b.txt": "4", "d/e/.c": "5", "x::y/{z}": "6"}
NAMES = [*TREE, "d", "d/e", "x::y", "new", "d/new", "s3:", "*", "a.txt/in"]
PATTERNS = ["*", "*.txt", "**/*", "**/", "*/", "d/*", "*/**/", "a[1]", "*/{z}", "d/e", "?/**/.*"]
CALLS = {
    **{
        name: lambda path, _, name=name: getattr(path, name)()
        for name in ["exists", "is_dir", "is_file", "is_symlink", "read_text", "read_bytes"]
    },
    "size": lambda path, _: stat.S_ISDIR(path.stat().st_mode) or path.stat().st_size,
    "iterdir": lambda path, _: sorted(each.name for each in path.iterdir()),
    "write_text": lambda path, _: path.write_text("é\n", encoding="utf-8"),
    "write_bytes": lambda path, _: path.write_bytes(b"b"),
    "touch": lambda path, _: path.touch(),
    "create": lambda path, _: path.touch(exist_ok=False),
    "mkdir": lambda path, _: path.mkdir(),
    "makedirs": lambda path, _: path.mkdir(parents=True, exist_ok=True),
    "unlink": lambda path, _: path.unlink(),
    "remove": lambda path, _: path.unlink(missing_ok=True),
    "rmdir": lambda path, _: path.rmdir(),
    "replace": lambda path, other: path.replace(other).name,
    "rename": lambda path, other: path.rename(other).name,
    "samefile": lambda path, other: path.samefile(other),
}
MAKES_PARENTS = ("write_text", "write_bytes", "touch", "create", "replace", "rename")


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except (OSError, ValueError) as error:
        return getattr(error, "errno", None) or ValueError


def snapshot(root):
    return {
        str(path.relative_to(root)): path.is_dir() or path.read_bytes() for path in root.rglob("*")
    }


def new_view(kind, folder):
    base = open_filesystem(folder if kind == "local" else "memory://", history=False)
    if kind == "views":
        return mount({"m": base.with_quota(max_files=99)}).scoped("m").restricted(hide=["key"])
    return base.draft() if kind == "draft" else base


@pytest.mark.parametrize("kind", ["local", "views", "draft"])
@settings(max_examples=12)
@given(st.lists(st.tuples(*map(st.sampled_from, (list(CALLS), NAMES, NAMES))), min_size=10))
def test_each_operation_does_what_pathlib_does(kind, steps):
    with tempfile.TemporaryDirectory() as real, tempfile.TemporaryDirectory() as folder:
        ours, theirs = new_view(kind, folder).as_path(), Path(real)
        for name, text in TREE.items():
            (theirs / name).parent.mkdir(parents=True, exist_ok=True)
            for root in (ours, theirs):
                (root / name).write_text(text)
        for call, name, other in steps:
            is_move = call in ("replace", "rename")
            if (
                call in MAKES_PARENTS
                and not (theirs / (other if is_move else name)).parent.exists()
            ):
                continue
            found, wanted = (outcome(CALLS[call], r / name, r / other) for r in (ours, theirs))
            # A move between a path and one inside it can fail for several reasons at once.
            is_nested = is_move and (other.startswith(f"{name}/") or name.startswith(f"{other}/"))
            has_two_faults = is_move and not (theirs / name).exists() and isinstance(found, int)
            assert found == wanted or is_nested or has_two_faults, (call, name, other)
        assert snapshot(ours) == snapshot(theirs)
        for top in ("", "d", "a1", "new"):
            for pattern in PATTERNS:
                found, wanted = (
                    sorted(str(each.relative_to(root)) for each in (root / top).glob(pattern))
                    for root in (ours, theirs)
                )
                assert found == wanted, (top, pattern)


@pytest.mark.parametrize(
    "name", ["a.tar.gz", ".env", "d/a.", "a::b", "s3://b/k", "data:,x", "a?b#c", "d/../a", "/a", ""]
)
def test_names_are_parsed_as_pathlib_does(name):
    root = open_filesystem("memory://").as_path()

    def facts(top):
        path = top / "in" / name
        return [
            *(getattr(path, each) for each in ("name", "stem", "suffix", "suffixes", "parts")),
            [each.parts for each in (path.parent, *path.parents)],
            *(outcome(lambda m=m: m(".x").parts) for m in (path.with_name, path.with_suffix)),
            outcome(lambda: (top / "out" / path.relative_to(top / "in")).parts),
            (path.is_relative_to(top / "in"), path.match("*.gz"), path < top / "j"),
        ]

    assert facts(root) == facts(PurePosixPath("/"))
    assert root / str(root / name) == root / name and (root / name).filesystem is root.filesystem


def test_links_and_modes(open_store):
    root = open_store("local").as_path()
    (root / "d").mkdir(0o700)
    (root / "d/a").touch(0o600)
    (root / "d/up").symlink_to(root / "d")
    (root / "broken").symlink_to("gone")
    assert [stat.S_IMODE((root / name).stat().st_mode) for name in ("d", "d/a")] == [0o700, 0o600]
    assert (root / "d/up/a").resolve() == root / "d/a" and (root / "d/up").samefile("d")
    assert stat.S_ISLNK((root / "d/up").lstat().st_mode) and not (root / "broken").exists()
    assert [(top.path, *names) for top, *names in root.walk()] == [
        ("", ["d"], ["broken"]),
        ("d", [], ["a", "up"]),
    ]
    assert str((root / "broken").readlink()) == "gone"
    (root / "broken").unlink()
    assert [path.name for path in root.iterdir()] == ["d"]


def test_a_path_stays_in_its_view(fs):
    fs.write_many({"one/a": "1", "one/.env": "KEY", "two/a": "2"})
    one, two = (fs.scoped(name).restricted(hide=[".env"]).as_path() for name in ("one", "two"))
    assert one / "a" != two / "a" and not (one / "a").is_relative_to(two)
    assert (one / "/a").read_text() == "1" and list(one.rglob("*")) == [one / "a"]
    for error, attempt in [
        (InvalidPathError, (one / "../two/a").read_text),
        (AccessDeniedError, (one / ".env").read_text),
        (AccessDeniedError, (fs.at(fs.commit()).as_path() / "one/a").unlink),
        (ConfigError, lambda: one / (two / "a")),
        (OSError, lambda: (one / "a").rename(two / "b")),
    ]:
        with pytest.raises(error):
            attempt()
    assert (one / "a").copy("file:///b").path == "file:/b"
    (one / "a").move_into(two / "d")
    assert contents(fs) == {"one/.env": b"KEY", "one/file:/b": b"1", "two/a": b"2", "two/d/a": b"1"}


def test_it_is_a_upath_and_trades_files_with_others(open_store, tmp_path):
    from upath import UPath

    fs = open_store("local")
    fs.write("d/a", "1")
    path = fs.as_path() / "d/a"
    assert isinstance(path, UPath) and path.fs.cat(path.path) == b"1"
    assert path == UPath(str(path), **path.storage_options) == UPath(path.parent, "a")
    assert path == UPath(path) == copy.deepcopy(path) == pickle.loads(pickle.dumps(path))
    assert tmp_path / path.relative_to(fs.as_path()) == tmp_path / "d/a"
    path.parent.copy(tmp_path / "copy")
    path.parent.move_into(tmp_path)
    UPath(tmp_path / "copy").copy(fs.as_path() / "back")
    assert contents(fs) == {"back/a": b"1"} and (tmp_path / "d/a").read_text() == "1"


def test_a_file_that_is_reached_in_two_ways_is_not_copied_onto_itself(tmp_path):
    from upath import UPath

    (real := tmp_path / "a").write_text("1")
    ours, again = (open_filesystem(tmp_path).as_path() / "a" for _ in range(2))
    for source, target in [(ours, real), (ours, again), (UPath(real), ours)]:
        for transfer in (source.copy, source.move):
            with pytest.raises(InvalidPathError):
                transfer(target)
    assert real.read_text() == "1"


def test_touch_sets_the_time_and_keeps_the_rest(fs):
    before = fs.write("a", "1", metadata={"by": "us"})
    time.sleep(0.002)
    (fs.as_path() / "a").touch()
    after = fs.stat("a")
    assert (fs.read("a"), after.metadata) == (b"1", {"by": "us"})
    assert fs.supports("implicit_directories") or after.mtime > before.mtime  # S3 counts seconds.
    with pytest.raises(AccessDeniedError):
        (fs.read_only().as_path() / "a").touch()


def test_links_that_lead_nowhere_and_paths_of_another_kind(tmp_path):
    fs = open_filesystem(tmp_path / "root", create=True)
    fs.write_many({"d/a": "1", "b": "2", ".env": "key"})
    for name, target in {"loop": "loop", "out": tmp_path, "key": ".env", "l": "b"}.items():
        (tmp_path / "root" / name).symlink_to(target)
    root = fs.restricted(hide=[".env"]).as_path()
    assert [path.name for path in root.rglob("*") if path.is_file()] == ["b", "a", "l"]
    assert (root / "l").copy("l2", follow_symlinks=False).readlink().name == "b"
    assert (root / "d/a").copy(tmp_path / "new/a").read_text() == "1"
    for same in (tmp_path / "root/d/a", fs.scoped("d").as_path() / "a"):
        assert (root / "d/a").samefile(same) and not (root / "b").samefile(same)
    assert not (root / "d/a").samefile(tmp_path / "new/a")
    with fs.draft() as draft:
        assert not (draft.as_path() / "b").samefile("d/a")
    assert not (fs.at(fs.commit()).as_path() / "b").samefile("d/a")


def test_paths_from_one_location_are_in_one_filesystem(tmp_path):
    from upath import UPath

    one, other, again = (UPath(f"vfs://{name}", filesystem=tmp_path) for name in "aba")
    one.write_text("1")
    assert one == again and one.rename(other).read_text() == "1"
    assert one != UPath("vfs://a", filesystem=tmp_path.parent)
