"""How a location is spelled: a path on this machine, a URL, or `name:path`."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from vfs_core import ConfigError, Filesystem, InvalidPathError, NotDirectoryError, NotFoundError

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)(?:://|::(?=.*://))(.*)", re.DOTALL)
_NAMED = re.compile(r"(\w[\w.-]*):(.*)", re.DOTALL)
_ARCHIVES = ("zip", "tar", "libarchive")
_PASSWORD = re.compile(r"://[^/@:]*:[^/]*@|^s3://[^/]*:", re.IGNORECASE)


class Location(NamedTuple):
    fs: Filesystem
    path: str
    #: As the user typed it.
    text: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def below(self, name: str) -> Location:
        return Location(self.fs, f"{self.path}/{name}".strip("/"), joined(self.text, name))

    def kind(self, *, follow_links: bool = True) -> str | None:
        with suppress(NotFoundError, NotDirectoryError):
            return self.fs.stat(self.path, follow_links=follow_links).kind
        return None


def name_and_path(text: str) -> tuple[str | None, str]:
    """The config's name in a location, if it has one, and the rest."""
    if not text:
        raise InvalidPathError("a location is empty; the current folder is '.'")
    if _URL.fullmatch(text):
        if _PASSWORD.search(text):
            raise ConfigError(
                "other users can see a command line, so a URL here cannot hold a password;"
                " keep credentials in the environment or a config"
            )
    elif named := _NAMED.fullmatch(text):
        return named[1], named[2].lstrip("/")
    return None, text


def folder_of(text: str) -> str | None:
    """The path on this machine that a location names, if it names one."""
    if (url := _URL.fullmatch(text)) is None:
        return None if _NAMED.fullmatch(text) else os.path.expanduser(text)
    if not (local := re.fullmatch(r"file://(?:localhost)?(/.*)", url[0], re.I | re.DOTALL)):
        return None
    from urllib.parse import unquote

    return unquote(local[1], errors="surrogateescape")


def store_and_path(text: str, follow_link: bool) -> tuple[str, str]:
    if (local := folder_of(text)) is not None:
        # These links are the user's own, so they lead wherever they do for any other command.
        directory, name = os.path.split(local.rstrip("/") or "/")
        if follow_link or name in (".", ".."):
            return "/", os.path.realpath(local)
        return "/", os.path.join(os.path.realpath(directory), name)
    scheme, _, rest = text.partition("://")
    if "::" in scheme:
        return text, ""
    if scheme.lower() in _ARCHIVES and "::" in rest:
        path, _, container = rest.partition("::")
        return f"{scheme}://::{container}", path
    # A server may have nothing to show at its top, or keep users out of it.
    is_whole = scheme.lower() == "s3" or rest.endswith("/") or "/" not in rest
    server, _, path = rest.partition("/") if is_whole else rest.rpartition("/")
    return f"{scheme}://{server}{'/' * bool(path)}", path


def joined(text: str, below: str) -> str:
    return text + below if text.endswith(("/", ":")) or not below else f"{text}/{below}"
