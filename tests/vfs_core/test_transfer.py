"""Copies between filesystems, batches, progress and URLs."""

from datetime import timedelta
from urllib.request import urlopen

import pytest

from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    InvalidPathError,
    LimitError,
    UnsupportedError,
    copy_between_filesystems,
    mirror,
    mount,
    open_filesystem,
)

FILES = {"d/a": b"1", "d/e/large": bytes(range(256)) * 9000, "d/empty": b""}
KINDS = ["local", "memory", "minio"]


@pytest.mark.parametrize("source_kind", KINDS)
@pytest.mark.parametrize("target_kind", KINDS)
def test_a_tree_is_copied_with_progress_and_stays_private(open_store, source_kind, target_kind):
    source, target, seen = open_store(source_kind), open_store(target_kind), []
    source.write_many(FILES)
    source.write("d/a", b"1", visibility="private")
    source.create_directory("d/nothing")
    copy_between_filesystems(source, "d", target, "x/d", progress=seen.append)
    assert contents(target.scoped("x")) == FILES and target.exists("x/d/nothing")
    assert target.get_visibility("x/d/a") == "private"
    total = sum(map(len, FILES.values()))
    assert seen[-1][1:] == (3, 3, total, total)
    assert [each.bytes_done for each in seen] == sorted(each.bytes_done for each in seen)
    with pytest.raises(AlreadyExistsError):
        copy_between_filesystems(source, "d/empty", target, "x/d/a")
    copy_between_filesystems(source, "d/empty", target, "x/d/a", overwrite=True)
    assert target.read("x/d/a") == b""


@pytest.mark.parametrize("source_kind", ["local", "s3"])
def test_a_public_file_is_never_made_public_on_s3(open_store, source_kind):
    source, target = open_store(source_kind), open_store("s3")
    source.write("a.bin", b"1", visibility="public")
    copy_between_filesystems(source, "a.bin", target, "copied")
    mirror(source, target)
    assert [target.get_visibility(path) for path in ("copied", "a.bin")] == ["private"] * 2


def test_a_copy_within_one_service_moves_no_content_through_here(open_proxied, minio):
    source, proxy = open_proxied("minio")
    target = open_filesystem(minio.new_url(), **minio.options | {"endpoint_url": proxy.endpoint})
    source.write("a", b"1" * 1000, content_type="text/x-mine")
    with proxy.counting() as made:
        copy_between_filesystems(source, "a", target, "b")
    assert not {"GetObject", "PutObject", "UploadPart"} & set(made)
    assert (target.read("b"), target.stat("b").content_type) == (b"1" * 1000, "text/x-mine")


def test_overlap_is_seen_through_views_and_second_openings(shared_store):
    url, options = shared_store
    one = open_filesystem(url, **options)
    one.write_many({"d/a": b"1"})
    inner = open_filesystem(url + "/d", **options)
    for source, src, dst in (
        (inner, "a", "d/a"),
        (mount({"m": inner}), "m", "d/new"),
        (inner, "", ""),
    ):
        with pytest.raises(InvalidPathError, match="overlap"):
            copy_between_filesystems(source, src, one, dst, overwrite=True)
    with pytest.raises(InvalidPathError, match="overlap"):
        mirror(inner, one, delete=True)
    copy_between_filesystems(inner, "", one, "d2")
    assert contents(one) == {"d/a": b"1", "d2/a": b"1"}


@pytest.mark.parametrize(("scheme", "name"), [("sqlite", "b.db"), ("git+file", "b.git")])
def test_a_folder_overlaps_a_store_that_lies_in_it(tmp_path, scheme, name):
    url = f"{scheme}://{tmp_path / name}"
    folder, inner = open_filesystem(tmp_path), open_filesystem(url, create=True)
    folder.write("mine", b"1")
    inner.write("d/kept", b"2")
    for source, target in ((inner, folder), (folder, inner)):
        with pytest.raises(InvalidPathError, match=f"overlap; exclude '{name}'"):
            mirror(source, target, delete=True)
        with pytest.raises(InvalidPathError, match="overlap"):
            mirror(source, mount({"m": target}), delete=True)
        with pytest.raises(InvalidPathError, match="overlap"):
            copy_between_filesystems(source, "", target, "", overwrite=True)
    with pytest.raises(ConfigError, match="outside the tree"):
        open_filesystem(tmp_path, history=url)
    copy_between_filesystems(inner, "d", folder, "d")
    mirror(folder, inner, exclude=[name])
    inner.delete("d/kept")
    mirror(inner, folder, delete=True, exclude=[name])
    assert contents(open_filesystem(url)) == {"mine": b"1"} and not folder.exists("d/kept")


@pytest.mark.parametrize("how", ["exclude", "hide", "protect"])
def test_a_mirror_leaves_the_log_of_a_database_that_it_leaves(open_store, how):
    source, target, lines = open_store("memory"), open_store("memory"), ["*.db", "travel"]
    source.write("travel-journal", b"no log")
    target.write_many({"a.db": b"SQLite format 3\0", "a.db-wal": b"rows", "gone-wal": b""})
    if how == "exclude":
        source.write("a.db-wal", b"another database's rows")
        mirror(source, target, delete=True, exclude=lines)
    else:
        mirror(source, target.restricted(**{how: lines}), delete=True)
    assert contents(target).keys() == {"a.db", "a.db-wal", "travel-journal"}
    assert target.read("a.db-wal") == b"rows"


@pytest.mark.parametrize("history", ["{}/backup", "{}/backup/below"])
def test_a_mirror_does_not_delete_a_separate_history(tmp_path, history):
    backup = open_filesystem(tmp_path / "backup", create=True)
    fs = open_filesystem(tmp_path / "tree", create=True, history=history.format(tmp_path))
    fs.write("a", b"1")
    revision = fs.commit()
    assert [change.path for change in mirror(fs, backup, delete=True)] == ["a"]
    assert fs.list_revisions() == [revision]


def test_a_mirror_does_not_delete_the_database_that_has_its_sources_history(tmp_path):
    backup = open_filesystem(tmp_path / "backup", create=True)
    fs = open_filesystem(tmp_path / "tree", create=True, history=f"sqlite://{tmp_path}/backup/h.db")
    fs.write("a", b"1")
    fs.commit()
    with pytest.raises(InvalidPathError, match="history"):
        mirror(fs, backup, delete=True)
    assert backup.exists("h.db")


def test_views_bind_both_ends_of_a_copy(open_store):
    source, target = open_store("memory"), open_store("memory")
    source.write_many({"d/.env": b"1", "d/a": b"2"})
    with pytest.raises(AccessDeniedError):
        copy_between_filesystems(source, "d", target.restricted(protect=[".env"]), "d")
    assert contents(target) == {}
    copy_between_filesystems(source.restricted(hide=[".env"]), "d", target, "d")
    assert contents(target) == {"d/a": b"2"}


def test_a_batch_that_would_be_refused_writes_nothing(fs):
    with pytest.raises(LimitError):
        fs.with_quota(max_bytes=3).write_many({"a": b"12", "b": b"34"})
    with pytest.raises(AccessDeniedError):
        fs.restricted(protect=["b"]).write_many({"a": b"12", "b": b"34"})
    assert contents(fs) == {}


def test_a_batch_on_s3_is_one_request_a_file(open_proxied):
    fs, proxy = open_proxied("minio")
    files = {f"d/{n}": b"%d" % n for n in range(20)}
    with proxy.counting() as made:
        fs.write_many(files)
        assert fs.read_many(files) == files
    # The first request of a process finds out which server it is.
    assert made == ["HeadObject"] + ["PutObject"] * 20 + ["GetObject"] * 20


def test_a_signed_url_downloads_and_obeys_the_view(open_store):
    view = open_store("minio").scoped("acme")
    view.write_many({"a b#?+%.txt": b"1", ".env": b"2"})
    with urlopen(view.signed_url("a b#?+%.txt", expires_in=timedelta(minutes=1))) as reply:
        assert reply.read() == b"1"
    for error, call in (
        (AccessDeniedError, lambda: view.restricted(hide=[".env"]).signed_url(".env")),
        (ConfigError, lambda: view.signed_url(".env", expires_in=timedelta(days=8))),
        (UnsupportedError, lambda: open_store("local").signed_url("a")),
    ):
        with pytest.raises(error):
            call()


def test_a_public_url_is_quoted_and_grants_nothing(open_store):
    fs = open_store("memory", public_base_url="https://cdn.example/files/")
    fs.write("acme/a b#?.txt", b"1")
    url = fs.scoped("acme").public_url("a b#?.txt")
    assert url == "https://cdn.example/files/acme/a%20b%23%3F.txt"
    assert fs.get_visibility("acme/a b#?.txt") == "private"
    with pytest.raises(AccessDeniedError):
        fs.restricted(hide=["acme/"]).public_url("acme/a")
    with pytest.raises(UnsupportedError):
        open_store("memory").public_url("a")
