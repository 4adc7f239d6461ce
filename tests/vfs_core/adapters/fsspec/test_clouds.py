"""What the drivers for GCS and Azure add to an object store, on models of gcsfs and adlfs."""

import gzip
import sys
from types import SimpleNamespace

import pytest

from tests.stores.trees import contents
from tests.vfs_core.adapters.fsspec.test_conformance import Objects
from vfs_core import (
    AccessDeniedError,
    Filesystem,
    FsspecAdapter,
    StorageError,
    mirror,
    open_filesystem,
)


class Cloud(Objects):
    """Keeps a type and an encoding for each object, and decodes it on the way out."""

    failure = None

    def __init__(self):
        super().__init__()
        self.types, self.encodings = {}, {}

    async def _ls(self, path, detail=True):
        if self.failure:
            raise self.failure
        return await super()._ls(path)

    async def _cat_file(self, path, start=None, end=None):
        data = await super()._cat_file(path, start, end)
        return gzip.decompress(data) if path in self.encodings else data

    async def _pipe_file(self, path, value, **options):
        self.objects[path], self.types[path] = value, self.type_in(**options)
        self.encodings.pop(path, None)

    async def _put_file(self, lpath, rpath, **options):
        with open(lpath, "rb") as file:
            await self._pipe_file(rpath, file.read(), **options)


class Google(Cloud):
    protocol = ("gs", "gcs")

    def type_in(self, content_type="application/octet-stream"):
        return content_type

    def _row(self, key):
        more = {"contentType": self.types.get(key), "contentEncoding": self.encodings.get(key)}
        return super()._row(key) | more


class Azure(Cloud):
    protocol = ("abfs", "az")

    def type_in(self, content_settings):
        return content_settings.content_type

    def _row(self, key):
        more = {"content_type": self.types.get(key), "content_encoding": self.encodings.get(key)}
        return super()._row(key) | {"content_settings": more}


@pytest.fixture(params=[Google, Azure])
def store(request, monkeypatch):
    sdk = SimpleNamespace(ContentSettings=SimpleNamespace)
    monkeypatch.setitem(sys.modules, "azure.storage.blob", sdk)
    return request.param()


@pytest.fixture
def fs(store):
    return Filesystem(FsspecAdapter(store, "bucket"), history="memory://")


def test_a_content_type_is_stored_and_otherwise_guessed(fs, store):
    assert fs.write("a.txt", b"1", content_type="image/png").content_type == "image/png"
    fs.write_stream("b.txt", iter([b"1"]), content_type="image/png")
    fs.write("c.html", b"1")
    expected = ["image/png", "image/png", "text/html"]
    assert [entry.content_type for entry in fs.list_contents()] == expected
    assert list(store.types.values()) == expected


def test_an_encoded_object_is_read_committed_and_mirrored_whole(fs, store):
    text = b"0123456789" * 100
    store.objects["bucket/a"], store.encodings["bucket/a"] = gzip.compress(text), "gzip"
    assert (fs.read("a"), fs.read("a", offset=995, length=3)) == (text, b"567")
    revision = fs.commit()
    assert fs.commit().id == revision.id
    copy = open_filesystem("memory://")
    mirror(fs, copy)
    fs.write("a", b"other")
    fs.rollback(revision)
    assert contents(copy) == contents(fs) == {"a": text}


def with_field(**fields):
    return type("HttpError", (Exception,), fields)("https://secret")


@pytest.mark.parametrize(
    ("failure", "kind", "retryable"),
    [
        (OSError("Forbidden: b/secret/o/a"), AccessDeniedError, False),
        (with_field(code=401), AccessDeniedError, False),
        (with_field(status_code=403), AccessDeniedError, False),
        (with_field(status_code=400), StorageError, False),
        (with_field(code=503), StorageError, True),
    ],
)
def test_a_refusal_is_final_and_an_outage_is_retryable(fs, store, failure, kind, retryable):
    store.failure = failure
    with pytest.raises(kind) as caught:
        fs.read("a")
    assert getattr(caught.value, "retryable", False) == retryable
    assert "secret" not in str(caught.value)
