"""A bucket seen two ways: through a filesystem behind a proxy, and raw."""

import pytest

import vfs_core
from tests.stores.proxy import Proxy
from vfs_core.adapters.s3 import connection

MIB = 1 << 20


class WatchedBucket:
    """`fs` goes through `proxy`. `other` is another program's filesystem, and `raw` its client."""

    def __init__(self, server, proxy):
        self.server = server
        self.proxy = proxy
        self.raw = server.client()
        self.renew()

    def renew(self):
        self.proxy.heal()
        self.name = self.server.new_bucket()
        self.url = f"s3://{self.name}/root"
        self.options = self.server.options | {"endpoint_url": self.proxy.endpoint}
        self.fs = vfs_core.open_filesystem(self.url, **self.options)
        self.other = vfs_core.open_filesystem(self.url, **self.server.options)

    def through_client(self, **config):
        """The same filesystem on a boto3 client with this botocore configuration."""
        from botocore.config import Config

        client = self.server.new_client(endpoint_url=self.proxy.endpoint, config=Config(**config))
        return vfs_core.open_filesystem(self.url, client=client)

    def with_pages_of(self, size):
        """The same filesystem on a new client, with at most `size` keys in each listing's page."""
        connection._shared.cache_clear()
        adapter = vfs_core.S3Adapter(self.name, "root", **self.options)
        page = adapter._bucket.page
        adapter._bucket.page = lambda *where, **how: page(
            *where, **how | {"MaxKeys": min(size, how.get("MaxKeys", size))}
        )
        return vfs_core.Filesystem(adapter)

    def impatient(self, seconds, tries):
        """The same filesystem, which waits `seconds` for a reply, and tries `tries` times."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(connection, "_READ_SECONDS", seconds)
            patch.setenv("AWS_MAX_ATTEMPTS", str(tries))
            return vfs_core.open_filesystem(self.url, **self.options)

    def put(self, path, body=b"raw", **parameters):
        self.raw.put_object(Bucket=self.name, Key=f"root/{path}", Body=body, **parameters)

    def head(self, path):
        return self.raw.head_object(Bucket=self.name, Key=f"root/{path}")

    def keys(self):
        listed = self.raw.list_objects_v2(Bucket=self.name).get("Contents", ())
        return [item["Key"].removeprefix("root/") for item in listed]

    def uploads(self):
        listed = self.raw.list_multipart_uploads(Bucket=self.name).get("Uploads", ())
        return [upload["Key"] for upload in listed if self._holds(upload)]

    def _holds(self, upload):
        """MinIO lists the uploads of every bucket."""
        try:
            self.raw.list_parts(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
        except self.raw.exceptions.NoSuchUpload:
            return False
        return True

    def inject(self, operation, fault, **how):
        return self.proxy.inject(fault, when=lambda request: request.operation == operation, **how)


def bucket_fixture(*servers):
    """A fixture for a `WatchedBucket` on each of the server fixtures named."""

    @pytest.fixture(params=servers)
    def watched(request, monkeypatch):
        # Retries need no pauses here.
        monkeypatch.setattr(
            "botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0
        )
        server = request.getfixturevalue(request.param)
        with Proxy(server.endpoint) as proxy:
            yield WatchedBucket(server, proxy)

    return watched
