"""The conformance suite on each family of writable fsspec stores."""

import hashlib

import pytest
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.implementations.sftp import SFTPFileSystem

from tests.stores.sftp import sftp_server
from vfs_core import Filesystem, FsspecAdapter, mirror, open_filesystem
from vfs_core.testing import FilesystemConformance


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    with sftp_server(tmp_path_factory.mktemp("ssh")) as server:
        options = {k: v for k, v in server.options.items() if k != "known_hosts"}
        fs = SFTPFileSystem("127.0.0.1", port=server.port, username="me", **options)
        yield fs
        fs.client.close()


class TestSftp(FilesystemConformance):
    coarse_versions = True

    @pytest.fixture
    def fs(self, connection, tmp_path):
        with Filesystem(FsspecAdapter(connection, str(tmp_path)), history="memory://") as fs:
            yield fs


class TestStoreWithDirectories(FilesystemConformance):
    @pytest.fixture
    def fs(self, tmp_path):
        store = MemoryFileSystem()
        yield Filesystem(FsspecAdapter(store, str(tmp_path), create=True), history="memory://")
        store.store.clear()
        del store.pseudo_dirs[1:]


class Objects(AsyncFileSystem):
    """Keys and ETags and nothing else, in the manner of the drivers for GCS and Azure."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.objects, self.downloads = {}, 0

    def _row(self, key):
        data = self.objects[key]
        tag = hashlib.md5(data).hexdigest()
        return {"name": key, "type": "file", "size": len(data), "ETag": f'"{tag}"'}

    async def _info(self, path):
        if path in self.objects:
            return self._row(path)
        await self._ls(path)
        return {"name": path, "type": "directory", "size": 0}

    async def _ls(self, path, detail=True):
        if path in self.objects:
            return [self._row(path)]
        below = (key[len(path) + 1 :] for key in self.objects if key.startswith(path + "/"))
        if not (keys := {f"{path}/{rest.partition('/')[0]}" for rest in below}):
            raise FileNotFoundError(path)
        return [await self._info(key) for key in keys]

    async def _cat_file(self, path, start=None, end=None):
        self.downloads += 1
        return self.objects[path][start:end]

    async def _pipe_file(self, path, value):
        self.objects[path] = value

    async def _put_file(self, lpath, rpath):
        with open(lpath, "rb") as file:
            self.objects[rpath] = file.read()

    async def _rm_file(self, path):
        del self.objects[path]


class TestObjectStore(FilesystemConformance):
    implicit_directories = blind_writes = True

    @pytest.fixture
    def fs(self):
        return Filesystem(FsspecAdapter(Objects(), "bucket/prefix"), history="memory://")


def test_a_second_mirror_downloads_nothing_from_an_object_store():
    source, store = open_filesystem("memory://"), Objects()
    target = Filesystem(FsspecAdapter(store, "bucket"), history="memory://")
    source.write_many({"a": b"1", "d/b": b"2"})
    assert len(mirror(source, target)) == 2
    assert (mirror(source, target), store.downloads) == ([], 0)
