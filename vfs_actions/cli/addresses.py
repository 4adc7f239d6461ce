"""Splitting a location, as the user typed it, into a store and a path in that store."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from vfs_core import ConfigError, InvalidPathError
from vfs_core._support.host_paths import URL, folder_in_url, has_drive, split_top, with_slashes

_NAMED = re.compile(r"(\w[\w.-]*):(.*)", re.DOTALL)
_ARCHIVES = ("zip", "tar", "libarchive")
_PASSWORD = r"(?i)://[^/@:]*:[^/]*@|^s3://[^/]*:|^git\+https?://[^/]*@"
#: A repository, and after `//` a path in it.
_GIT = r"(?is)(git\+[a-z]+://.+?)(?://+(.*))?"


class Address(NamedTuple):
    """What a location means. Only `address_of` knows how each kind of location is spelled."""

    #: What to open: the top of a disk, a URL, or a name in the config.
    store: str
    path: str
    #: What to put before a path in the store to spell its location. `None` if the directories
    #: above the location cannot be searched for a history.
    top: str | None = None
    is_named: bool = False
    #: The location as a path on this machine, if it is one.
    folder: str | None = None
    #: Whether a directory is a scope of the store's history, and cannot be opened on its own.
    has_scopes: bool = False
    #: Whether opening takes `create="on_write"`.
    can_be_created: bool = False


def address_of(text: str, *, follow_link: bool = True) -> Address:
    """Parse `text`. With `follow_link`, a local path that ends in a link means its target."""
    if not text:
        raise InvalidPathError("a location is empty; the current folder is '.'")
    if URL.fullmatch(text) is None:
        if (named := _NAMED.fullmatch(text)) and not has_drive(text):
            name, path = named[1], named[2].lstrip("/")
            return Address(name, path, f"{name}:", is_named=True, has_scopes=True)
        return _local(with_slashes(os.path.expanduser(text)), follow_link)
    if re.search(_PASSWORD, text):
        raise ConfigError(
            "other users can see a command line, so a URL here cannot hold a password;"
            " keep credentials in the environment or a config"
        )
    if in_git := re.fullmatch(_GIT, text):
        repository = in_git[1].removesuffix("/")
        return Address(repository, in_git[2] or "", f"{repository}//", has_scopes=True)
    scheme, _, rest = text.partition("://")
    match scheme.lower():
        case "file" if rest:
            return _local(folder_in_url(rest), follow_link)
        case "sqlite":
            return _in_database(scheme, rest)
        case "s3":
            bucket, _, path = rest.partition("/")
            return Address(f"{scheme}://{bucket}/", path, f"{scheme}://{bucket}/")
        case chain if "::" in chain:
            return Address(text, "")
        case archive if archive in _ARCHIVES and "::" in rest:
            path, _, container = rest.partition("::")
            return Address(f"{scheme}://::{container}", path)
    # Open the parent directory, since a server's root may be unlistable or forbidden.
    is_whole = rest.endswith("/") or "/" not in rest
    server, _, path = rest.partition("/") if is_whole else rest.rpartition("/")
    return Address(f"{scheme}://{server}{'/' * bool(path)}", path)


def _local(folder: str, follow_link: bool) -> Address:
    # The user typed this path, so resolve its links as any other command would.
    directory, name = os.path.split(folder.rstrip("/") or "/")
    if follow_link or name in ("", ".", ".."):
        top, path = split_top(os.path.realpath(folder))
    else:
        top, path = split_top(os.path.join(os.path.realpath(directory), name))
    return Address(top, path, top, folder=folder, can_be_created=True)


def _in_database(scheme: str, rest: str) -> Address:
    """The first name that is a file ends the store, and the rest is a path in it."""
    ends = (at for at, mark in enumerate(rest + "/") if mark == "/")
    end = next((at for at in ends if os.path.isfile(os.path.expanduser(rest[:at]))), None)
    store, path = f"{scheme}://{rest[:end]}", "" if end is None else rest[end:].strip("/")
    top = None if end is None else f"{store}/"
    return Address(store, path, top, has_scopes=True, can_be_created=True)


def joined(text: str, below: str) -> str:
    """Return the location of the path `below` the location `text`."""
    if not below:
        return text
    if (in_git := re.fullmatch(_GIT, text)) and not in_git[2]:
        return f"{in_git[1].removesuffix('/')}//{below}"
    return text + below if with_slashes(text).endswith(("/", ":")) else f"{text}/{below}"
