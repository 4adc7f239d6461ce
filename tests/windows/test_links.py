"""Symbolic links, junctions and other reparse points, on the model of NTFS."""

import ctypes

import pytest

from tests.windows.ntfs import CLOUD, JUNCTION, LINUX_LINK, SYMLINK
from tests.windows.test_names import calls_on, contents, short_name
from vfs_core import (
    AccessDeniedError,
    InvalidPathError,
    UnsupportedError,
    VFSError,
    open_filesystem,
)
from vfs_core._support import nt


@pytest.fixture
def outside(root):
    (root.parent / "root-outside").mkdir()
    (root.parent / "root-outside/secret").write_bytes(b"secret")
    return root.parent / "root-outside"


def test_the_model_follows_a_link_unless_it_is_told_not_to(ntfs, root, outside):
    ntfs.link(root / "out", outside / "secret", is_directory=False)
    with nt.create(None, f"\\??\\{root}\\out", nt.FILE_READ_DATA, options=0) as handle:
        assert nt.read(handle, 9, 0) == b"secret"
    ntfs.followed.pop()


def test_no_link_leads_out_of_the_root(ntfs, fs, root, outside):
    fs.write("plain", b"1")
    ntfs.link(root / "junction", outside, JUNCTION)
    ntfs.link(root / "absolute", outside)
    ntfs.link(root / "relative", "..\\root-outside")
    ntfs.link(root / "climbing", f"{root}\\..\\root-outside")
    ntfs.link(root / "volume", "\\Volume{0}\\", JUNCTION)
    ntfs.link(root / "file", outside / "secret", is_directory=False)
    before = contents(outside)
    for link in ("junction", "absolute", "relative", "climbing", "volume"):
        for call in (*calls_on(fs, f"{link}/secret"), lambda at=link: list(fs.list_contents(at))):
            with pytest.raises(AccessDeniedError):
                call()
    for call in (fs.read, lambda path: fs.write(path, b""), lambda path: fs.append(path, b"x")):
        with pytest.raises(AccessDeniedError):
            call("file")
    assert {each.kind for each in fs.list_contents(recursive=True)} == {"file", "symlink"}
    fs.clear()
    assert (list(root.iterdir()), contents(outside)) == ([], before)
    assert not ntfs.handles


def test_a_link_inside_the_root_is_followed_and_checked_by_the_views(ntfs, fs, root):
    fs.write_many({"data/a": b"1", "hidden things/key": b"secret"})
    ntfs.link(root / "junction", str(root / "data").upper(), JUNCTION)
    ntfs.link(root / "data/latest", "..\\data\\a", is_directory=False)
    ntfs.link(root / "long", root / "hidden things", JUNCTION)
    ntfs.link(root / "short", short_name(root / "hidden things"))
    ntfs.link(root / "dotted", "hidden things.")
    view = fs.restricted(hide=["hidden things/"])
    view.write("junction/latest", b"2")
    assert view.read("data/a") == view.read("junction/a") == b"2"
    assert view.read_link("data/latest") == "../data/a"
    for link in ("long", "short", "dotted"):
        with pytest.raises(VFSError):
            view.read(f"{link}/key")
    assert fs.read("long/key") == b"secret"


def test_a_directory_that_becomes_a_junction_during_a_write(ntfs, fs, root, outside):
    def chunks():
        yield b"ours"
        ntfs.link(root / "new", outside, JUNCTION)

    with pytest.raises(AccessDeniedError):
        fs.write_stream("new/secret", chunks())
    assert (outside / "secret").read_bytes() == b"secret"


def test_a_root_that_becomes_a_junction(ntfs, fs, root, outside):
    root.rmdir()
    ntfs.link(root, outside, JUNCTION)
    with pytest.raises(AccessDeniedError, match="root"):
        fs.read("secret")


@pytest.mark.parametrize("how", ["undo", "rollback"])
def test_each_style_of_link_comes_back_as_it_was(ntfs, fs, root, outside, how):
    fs.write("tree/z/a", b"1")
    ntfs.link(root / "tree/junction", outside, JUNCTION)
    ntfs.link(root / "tree/absolute", outside)
    ntfs.link(root / "tree/directory", "z")
    ntfs.link(root / "tree/dangling", "gone")
    ntfs.link(root / "tree/file", "z\\a", is_directory=False)

    def links():
        found = {path: ntfs.file(path) for path in (root / "tree").iterdir() if path.name != "z"}
        return {path: (file.tag, file.target(), path.is_dir()) for path, file in found.items()}

    before, first = links(), fs.commit()
    with fs.recording("delete") as recording:
        recording.delete_directory("tree", recursive=True)
    fs.undo(recording.undo_id) if how == "undo" else fs.rollback(first)
    assert links() == before
    assert fs.diff(first) == []


def test_without_the_privilege_only_a_junction_can_be_made(ntfs, fs, root):
    fs.write("data/a", b"1")
    ntfs.link(root / "junction", root / "data", JUNCTION)
    ntfs.may_make_symlinks = False
    with fs.recording("delete") as recording:
        recording.delete("junction")
    fs.undo(recording.undo_id)
    assert fs.read("junction/a") == b"1"
    with pytest.raises(UnsupportedError, match="Developer Mode"):
        fs.create_link("link", "data")
    assert sorted(path.name for path in root.iterdir()) == [".vfs", "data", "junction"]


def test_a_new_link_to_a_directory_is_a_directory_to_windows(ntfs, fs, root):
    fs.write("data/a", b"1")
    fs.create_link("folder", "data")
    fs.create_link("file", "data/a")
    assert [(root / name).is_dir() for name in ("folder", "file")] == [True, False]
    assert ntfs.file(root / "file").tag == SYMLINK
    assert ntfs.file(root / "file").target() == ("data\\a", True)
    fs.move("file", "folder", overwrite=True)
    assert fs.read("folder") == b"1"


def test_a_disk_without_links_says_so(fs, root):
    if not hasattr(ctypes.windll.ntdll, "wine_get_version"):
        pytest.skip("this disk may have links")
    with pytest.raises(UnsupportedError):
        fs.create_link("link", "data")
    assert list(root.iterdir()) == []


def test_cloud_files_are_ordinary_and_unknown_links_are_not_followed(ntfs, root):
    fs = open_filesystem(root)
    fs.write_many({"cloud/a": b"from the server", "linux": b""})
    for path in (root, root / "cloud", root / "cloud/a"):
        ntfs.tag(path, CLOUD)
    ntfs.tag(root / "linux", LINUX_LINK)
    kinds = {each.path: each.kind for each in fs.list_contents(recursive=True)}
    assert kinds == {"cloud": "directory", "cloud/a": "file", "linux": "other"}
    fs.append("cloud/a", b"!")
    assert fs.read("cloud/a") == b"from the server!"
    with pytest.raises(UnsupportedError):
        fs.read("linux")


def test_a_cloud_file_is_fetched_though_its_tag_is_hidden(ntfs, fs, root):
    fs.write("a", b"from the server")
    ntfs.file(root / "a").is_disguised = True
    assert fs.read("a") == b"from the server"


def test_no_spelling_of_a_target_makes_a_link_that_leads_out(ntfs, fs, root, outside):
    # The views check the last only as far as the name that is missing.
    for target in ("..\\root-outside", outside.as_posix(), "C:a", "gone/..\\..\\root-outside"):
        with pytest.raises((InvalidPathError, AccessDeniedError)):
            fs.create_link("link", target)
    assert list(root.iterdir()) == []
