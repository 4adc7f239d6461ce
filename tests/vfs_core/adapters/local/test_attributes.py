"""Owners, ACLs, extended attributes, times and holes, through the adapter."""

import errno
import os
import sys

import pytest

from tests.stores.users import NOBODY, acl, as_ordinary_user, needs_root, users_folder
from vfs_core import Attributes, Entry, LocalAdapter, MemoryAdapter, NotFoundError, WriteOptions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="POSIX ACLs")
ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
IN_2001 = 1_000_000_000_123_456_789


@pytest.fixture
def root():
    with users_folder() as folder:
        try:
            os.setxattr(folder, DEFAULT_ACL, acl())
        except OSError:
            pytest.skip("this disk has no ACLs")
        os.removexattr(folder, DEFAULT_ACL)
        yield folder


@pytest.fixture
def store(root):
    return LocalAdapter(root, durable=False)


def on_disk(path):
    status = path.lstat()
    values = {key: os.getxattr(path, key) for key in os.listxattr(path, follow_symlinks=False)}
    return status.st_mode & 0o7777, status.st_uid, status.st_gid, values


def attributes(store, path):
    return store.attributes(store.stat(path))


def write(store, path, mode=None, **extras):
    return store.write(path, b"1", WriteOptions(mode=mode, extras=tuple(sorted(extras.items()))))


@needs_root
@pytest.mark.parametrize("mode", [0o640, 0o600])
def test_a_file_keeps_everything_through_an_overwrite_and_through_memory(store, root, mode):
    store.write("a", b"1")
    os.chown(root / "a", 1111, 2222)
    for key, value in {ACL: acl(), "user.tag": b"\xff\0", "user.\udcff": b""}.items():
        os.setxattr(root / "a", key, value)
    (root / "a").chmod(mode)
    before = on_disk(root / "a")
    store.write("a", b"2")
    store.write("a", iter([b"3"]))
    assert on_disk(root / "a") == before
    os.utime(root / "a", ns=(0, IN_2001))
    memory = MemoryAdapter()
    memory.write("m", b"3", WriteOptions().giving(attributes(store, "a")))
    memory.move("m", "moved", False)
    store.write("new/b", b"3", WriteOptions().giving(attributes(memory, "moved")))
    assert on_disk(root / "new/b") == before and (root / "new/b").stat().st_mtime_ns == IN_2001
    assert store.attributes(Entry("new/b", "file")) == attributes(store, "a")


@needs_root
def test_directories_and_links_get_their_attributes_back(store, root):
    for name in ("d", "new"):
        store.make_directory(name)
        store.make_link(f"{name}-link", "d")
    os.setxattr(root / "new", "user.stale", b"")
    for key in (ACL, DEFAULT_ACL, "user.tag"):
        os.setxattr(root / "d", key, acl(owner=7))
    os.chown(root / "d", 1111, 2222)
    (root / "d").chmod(0o2750)
    os.lchown(root / "d-link", 3333, 4444)
    plain = attributes(store, "new")._replace(extras=(("group", "0"), ("owner", "0")))
    for end in ("", "-link"):
        store.set_attributes(f"new{end}", attributes(store, f"d{end}"))
        assert on_disk(root / f"new{end}") == on_disk(root / f"d{end}")
    assert on_disk(root / "d")[:3] == (0o2750, 1111, 2222)
    store.set_attributes("new", plain)
    assert on_disk(root / "new") == (0o755, 0, 0, {})


@as_ordinary_user
def test_an_owner_can_set_attributes_on_a_closed_directory(store, root):
    for mode in (0, 0o555):
        store.make_directory(f"{mode}", mode)
        store.set_attributes(f"{mode}", Attributes(0o550, extras=(("xattr:user.a", "31"),)))
        assert on_disk(root / f"{mode}")[::3] == (0o550, {"user.a": b"1"})


def test_extras_replace_what_a_file_had_or_would_inherit(store, root):
    os.setxattr(root, DEFAULT_ACL, acl())
    store.write("old", b"")
    os.setxattr(root / "old", "user.tag", b"red")
    for name in ("old", "new"):
        write(store, name)
        assert on_disk(root / name)[::3] == (0o600, {}), "the ACL's mask is not a group's bits"
        write(store, name, 0o644)
        assert on_disk(root / name)[::3] == (0o644, {})


def test_a_mode_narrows_the_acl_given_with_it(store, root):
    write(store, "narrowed", 0o600, acl=acl(others=4).hex())
    write(store, "whole", acl=acl().hex())
    assert on_disk(root / "narrowed")[::3] == (0o600, {ACL: acl(mask=0)})
    assert on_disk(root / "whole")[::3] == (0o640, {ACL: acl()})


@pytest.mark.parametrize(
    ("extras", "mode"),
    [
        ({"acl": "not hex"}, 0o600),
        ({"acl": "0200000001"}, 0o600),
        ({"acl": acl(users=[(-1, 4)]).hex()}, 0o600),
        ({"group": "-1", "owner": "9" * 5000}, 0o644),
        ({"group": str(2**32 - 1)}, 0o644),
        ({"xattr:trusted.a": "31", f"xattr:{ACL}": acl().hex(), "header:x": "y"}, 0o664),
        ({"xattr:user.a": "z", "xattr:user.\0": "", "xattr:user.\ud800": ""}, 0o664),
        ({"xattr:user.big": "31" * 70_000, "default-acl": acl().hex()}, 0o664),
    ],
)
def test_extras_that_are_not_valid_never_widen_a_file(store, root, extras, mode):
    write(store, "a", 0o664, **extras)
    assert on_disk(root / "a") == (mode, os.getuid(), os.getgid(), {})


@needs_root
@as_ordinary_user
def test_a_group_that_cannot_be_given_narrows_the_file(store, root):
    for mode, narrowed in {0o640: 0o600, 0o604: 0o600, 0o664: 0o644}.items():
        write(store, "a", mode, owner="1111", group="2222")
        assert on_disk(root / "a") == (narrowed, NOBODY, NOBODY, {})
    write(store, "a", 0o640, group="2222", acl=acl(group=4).hex())
    assert on_disk(root / "a")[::3] == (0o640, {ACL: acl(group=0)})
    store.make_directory("d")
    store.set_attributes("d", Attributes(0o750, extras=(("group", "2222"),)))
    assert on_disk(root / "d")[0] == 0o700


def test_a_disk_without_acls_gets_a_private_file(store, root, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EOPNOTSUPP, "")

    monkeypatch.setattr(os, "setxattr", refuse)
    write(store, "a", 0o644, acl=acl(others=4).hex())
    assert on_disk(root / "a")[0] == 0o600


@needs_root
def test_no_step_of_a_write_opens_the_file_to_others(store, root, monkeypatch):
    os.setxattr(root, DEFAULT_ACL, acl(group=4, others=4, users=[(999, 4)]))
    states = []
    for name in ("write", "chown", "fchmod", "setxattr", "removexattr"):
        call = getattr(os, name)

        def watched(file, *arguments, real=call, **options):
            result = real(file, *arguments, **options)
            states.extend(map(on_disk, root.iterdir()))
            return result

        monkeypatch.setattr(os, name, watched)
    write(store, "a", 0o640, group="2222", acl=acl().hex())
    assert len(states) > 2
    assert all(state[0] & 0o077 == 0 or state == on_disk(root / "a") for state in states)


@as_ordinary_user
def test_the_acl_of_an_unreadable_file_is_kept(store, root):
    store.write("a", b"")
    os.setxattr(root / "a", ACL, acl(owner=2))
    store.write("a", b"1")
    assert dict(attributes(store, "a").extras)["acl"] == acl(owner=2).hex()


def test_an_acl_that_cannot_be_read_is_reported_as_a_private_mode(store, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EACCES, "")

    entry = write(store, "a", acl=acl().hex())
    monkeypatch.setattr(os, "getxattr", refuse)
    assert store.attributes(entry).mode == 0o600


@pytest.mark.parametrize("on", ["disk", "memory"])
def test_stamps_follow_attributes_and_an_entry_that_has_gone_has_none(store, on):
    store = store if on == "disk" else MemoryAdapter()
    tagged = (("xattr:user.a", "31"),)
    store.make_directory("d")
    before = store.stat("d").stamp
    while store.stat("d").stamp == before:
        store.set_attributes("d", Attributes(0o711, extras=()))
        store.set_attributes("d", Attributes(0o710, extras=tagged))
    assert before and store.make_link("link", "d").stamp
    store.write("d/a", b"1", WriteOptions(mode=0o640, extras=tagged, modified_ns=IN_2001))
    entry = store.write("d/a", b"2")
    kept = store.attributes(entry)
    assert kept.mode == 0o640 and tagged[0] in kept.extras and kept.modified_ns > IN_2001
    store.delete("d/a")
    with pytest.raises(NotFoundError):
        store.attributes(entry)
    assert tagged[0] not in store.attributes(store.write("d/a", b"3")).extras


def test_versions_stay_unique_when_the_time_is_given(store):
    versions = set()
    for number in range(20):
        versions.add(store.write("a", b"%02d" % number, WriteOptions(modified_ns=IN_2001)).version)
        if number % 5 == 0:
            store.delete("a")
    assert len(versions) == 20


def test_a_write_with_extras_leaves_holes(store, root):
    chunks = [bytes(2**20), b"x" + bytes(2**20) + b"y" * 5000, b"\0", bytes(2**20)]
    for content in (b"".join(chunks), iter(chunks)):
        store.write("a", content, WriteOptions(extras=()))
        assert (root / "a").read_bytes() == b"".join(chunks)
        assert (root / "a").stat().st_blocks * 512 < 100_000
