"""The S3 end of a chained URL, such as `zip://::s3://bucket/a.zip`, read without s3fs."""

from __future__ import annotations

import io
from typing import Any, cast

import fsspec

from vfs_core import paths
from vfs_core.adapters import open_adapter
from vfs_core.errors import UnsupportedError

#: fsspec finds the drivers of a chained URL by name alone.
CHAINED_SCHEME = "vfss3"


class _S3Files(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Opens objects for reading, which is all that an archive driver asks of its source."""

    protocol = CHAINED_SCHEME
    cachable = False

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def _open(self, path: str, mode: str = "rb", **unused: Any) -> io.BufferedIOBase:
        if mode != "rb":
            raise UnsupportedError("an archive on S3 is read-only")
        bucket, _, key = path.partition("/")
        _, raw = open_adapter(f"s3://{bucket}", **self._options).open(paths.normalize(key))
        reader = io.BufferedReader(cast(io.RawIOBase, raw))
        vars(reader)["path"] = path  # The tar driver infers the compression from it.
        return reader


fsspec.register_implementation(CHAINED_SCHEME, _S3Files, clobber=True)
