"""`vfs://` URLs. The examples in docs/fsspec.md run them with pandas and the other libraries."""

import pickle
import random

import fsspec
import pytest

from vfs_core import AccessDeniedError, ConfigError, InvalidPathError, Registry, open_filesystem


def read(url, **options):
    with fsspec.open(url, **options) as file:
        return file.read()


def test_the_options_choose_the_filesystem(new_store):
    url, options = new_store("s3")
    by_url = {"filesystem": url, "options": options}
    with fsspec.open("vfs://d/a", "w", **by_url) as file:
        file.write("1")
    fs = open_filesystem(url, **options)
    first = fs.commit()
    with fsspec.open("vfs://d/a", "a", filesystem=fs) as file:
        file.write("2")
    bridge, path = fsspec.url_to_fs("vfs://d/a", **by_url)
    assert pickle.loads(pickle.dumps(bridge)).cat(path) == b"12"
    assert read("vfs://d/a", **by_url, revision=first.id) == b"1"


def test_a_tenant_never_gets_anothers_filesystem(vfs_config):
    registry = Registry()
    registry.register("home", lambda tenant: open_filesystem("memory://"))
    tokens = set()
    for source in (registry, vfs_config):
        for tenant in ("a", "b"):
            options = {"registry": source, "name": "home", "tenant": tenant}
            fsspec.filesystem("vfs", **options).pipe("who", tenant.encode())
            tokens.add(fsspec.get_fs_token_paths("vfs://who", storage_options=options)[1])
        for tenant in ("a", "b"):
            mine = source.get("home", tenant=tenant) if source is registry else None
            assert read("vfs://who", registry=source, name="home", tenant=tenant) == tenant.encode()
            assert mine is None or read("vfs://who", filesystem=mine) == tenant.encode()
    assert len(tokens) == 4
    with pytest.raises(AccessDeniedError):
        read("vfs://.env", **options)


@pytest.fixture
def vfs_config(tmp_path):
    (tmp_path / "vfs.toml").write_text(
        '[filesystems.home]\nurl = "memory://{tenant}"\nhide = [".env"]\n'
    )
    return tmp_path / "vfs.toml"


def test_a_path_cannot_choose_the_store(tmp_path):
    (tmp_path / "secret").write_text("KEY")
    (tmp_path / "root").mkdir()
    for path in ("../secret", f"secret::file://{tmp_path}", f"::{tmp_path}/secret"):
        with pytest.raises(InvalidPathError):
            read(f"vfs://{path}", filesystem=tmp_path / "root")
    for path in (
        f"{tmp_path}/secret",
        f"file://{tmp_path}/secret",
        f"secret?filesystem={tmp_path}",
    ):
        with pytest.raises(FileNotFoundError):
            read(f"vfs://{path}", filesystem=tmp_path / "root")


def test_unclear_options_are_refused(tmp_path, vfs_config):
    for options in [
        {},
        {"url": tmp_path},
        {"filesystem": ""},
        {"filesystem": "memory://"},
        {"filesystem": tmp_path, "tenant": "a"},
        {"filesystem": tmp_path, "name": "home"},
        {"filesystem": tmp_path, "options": "create"},
        {"name": "home", "tenant": "a"},
        {"name": "home", "registry": vfs_config},
    ]:
        with pytest.raises(ConfigError):
            fsspec.filesystem("vfs", **options)


def test_configured_defaults_leave_as_fsspec_alone(monkeypatch, tmp_path):
    (tmp_path / "a").write_text("default")
    monkeypatch.setitem(fsspec.config.conf, "vfs", {"filesystem": str(tmp_path)})
    assert read("vfs://a") == b"default"
    assert not open_filesystem("memory://").as_fsspec().exists("a")


def test_a_driver_that_fsspec_caches_never_serves_another_tenant():
    store = open_filesystem("memory://")
    for tenant in ("a", "b"):
        (fs := store.scoped(tenant)).write("who", tenant)
        (registry := Registry()).register("home", fs)
        for options in ({"filesystem": fs}, {"registry": registry, "name": "home"}):
            assert read("simplecache::vfs://who", vfs=options) == tenant.encode()
        assert fsspec.filesystem("dir", path="/", fs=fs.as_fsspec()).cat("who") == tenant.encode()


@pytest.mark.parametrize("cache", ["blockcache", "filecache", "simplecache"])
@pytest.mark.parametrize("size", [0, 10_000])
def test_every_cache_of_fsspec_can_stand_in_front(tmp_path, cache, size):
    fs, data = open_filesystem("memory://"), random.Random(0).randbytes(size)
    options = {"vfs": {"filesystem": fs}, cache: {"cache_storage": str(tmp_path)}}
    with fsspec.open(f"{cache}::vfs://d/a", "wb", **options) as file:
        file.write(data)
    assert fs.read("d/a") == data
    cached, path = fsspec.url_to_fs(f"{cache}::vfs://d/a", **options)
    for start in (size // 2, 0, 0):
        with cached.open(path, block_size=4096) as file:
            file.seek(start)
            assert file.read() == data[start:]


def test_a_file_opened_without_a_cache_reads_one_version():
    fs = open_filesystem("memory://")
    fs.write("a", "one\ntwo\n")
    with fs.as_fsspec().open("a", cache_type="none") as file:
        assert file.readline() == b"one\n"
        fs.write("a", "changed")
        assert file.read() == b"two\n"
