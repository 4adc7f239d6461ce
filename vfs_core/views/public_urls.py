"""`PublicUrls`: the view behind the `public_base_url=` option."""

from __future__ import annotations

from urllib.parse import quote

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.errors import ConfigError
from vfs_core.views.base import View


class PublicUrls(View, fast_reads=True, fast_writes=True, fast_deletes=True):
    """Makes `public_url` return the quoted path under `base_url`."""

    def __init__(self, inner: Adapter, base_url: str) -> None:
        if "?" in base_url or "#" in base_url or not base_url.isprintable():
            raise ConfigError("public_base_url must be a plain URL, without a query or fragment")
        super().__init__(inner)
        self._base_url = base_url.rstrip("/")

    def public_url(self, path: str) -> str:
        return f"{self._base_url}/{quote(paths.encode(path))}"
