"""One run of the program: the locations that it is given, and the options that commands share."""

from __future__ import annotations

import getpass
import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import click

import vfs_core
from vfs_actions.cli.terminal import escaped
from vfs_core import (
    ConfigError,
    Filesystem,
    IncompleteError,
    InvalidPathError,
    NotDirectoryError,
    NotFoundError,
    VFSError,
    normalize_path,
    open_filesystem,
)
from vfs_core._support.host_paths import has_drive, split_top, with_slashes
from vfs_core.paths import join

if TYPE_CHECKING:
    from vfs_core import Registry

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)(?:://|::(?=.*://))(.*)", re.DOTALL)
_NAMED = re.compile(r"(\w[\w.-]*):(.*)", re.DOTALL)
_ARCHIVES = ("zip", "tar", "libarchive")
_PASSWORD = re.compile(r"://[^/@:]*:[^/]*@|^s3://[^/]*:|^git\+https?://[^/]*@", re.IGNORECASE)
#: A repository, and after `//` a path in it.
_GIT = re.compile(r"(git\+[a-z]+://.+?)(?://+(.*))?", re.IGNORECASE | re.DOTALL)
_DEFAULT_CONFIG = "vfs.toml"

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Result = TypeVar("_Result")


class Location(NamedTuple):
    fs: Filesystem
    path: str
    #: As the user typed it.
    text: str

    def below(self, name: str) -> Location:
        return Location(self.fs, join(self.path, name), _join_as_typed(self.text, name))

    def kind(self, *, follow_links: bool = True) -> str | None:
        with suppress(NotFoundError, NotDirectoryError):
            return self.fs.stat(self.path, follow_links=follow_links).kind
        return None


def name_and_path(text: str) -> tuple[str | None, str]:
    """Split `name:path`. For a URL or a local path, return `None` and the whole text."""
    if not text:
        raise InvalidPathError("a location is empty; the current folder is '.'")
    if _URL.fullmatch(text):
        if _PASSWORD.search(text):
            raise ConfigError(
                "other users can see a command line, so a URL here cannot hold a password;"
                " keep credentials in the environment or a config"
            )
    elif (named := _NAMED.fullmatch(text)) and not has_drive(text):
        return named[1], named[2].lstrip("/")
    return None, text


def folder_of(text: str) -> str | None:
    """Return the local path that a location names, or `None` if it is not local."""
    if (url := _URL.fullmatch(text)) is None:
        is_named = _NAMED.fullmatch(text) and not has_drive(text)
        return None if is_named else with_slashes(os.path.expanduser(text))
    if not (local := re.fullmatch(r"file://(?:localhost)?(/.*)", url[0], re.I | re.DOTALL)):
        return None
    from urllib.parse import unquote

    folder = unquote(local[1], errors="surrogateescape")
    return folder[1:] if has_drive(folder[1:]) else folder


def is_database(text: str) -> bool:
    return text.lower().startswith("sqlite://")


def has_parents(text: str) -> bool:
    """Whether `text` is a path or a URL whose store also shows the directories above it."""
    return (
        folder_of(text) is not None
        or is_database(text)
        or text.lower().startswith(("s3://", "git+"))
    )


def repository_and_path(text: str) -> tuple[str, str] | None:
    """Split a git URL. Return `None` for any other location."""
    found = _GIT.fullmatch(text)
    return found and (found[1].removesuffix("/"), found[2] or "")


def is_whole_store(text: str) -> bool:
    """Whether `text` is a `name:` or a git URL, with no path after it."""
    return not (repository_and_path(text) or name_and_path(text))[1]


def store_and_path(text: str, follow_link: bool) -> tuple[str, str]:
    """Split a local path or a URL into the store to open, and the path inside that store."""
    if (local := folder_of(text)) is not None:
        # The user typed this path, so resolve its links as any other command would.
        directory, name = os.path.split(local.rstrip("/") or "/")
        if follow_link or name in ("", ".", ".."):
            return split_top(os.path.realpath(local))
        return split_top(os.path.join(os.path.realpath(directory), name))
    if in_git := repository_and_path(text):
        return in_git
    scheme, _, rest = text.partition("://")
    if is_database(text):
        # The first name that is a file ends the store, and the rest is a path in it.
        ends = (at for at, mark in enumerate(rest) if mark == "/")
        end = next((at for at in ends if os.path.isfile(os.path.expanduser(rest[:at]))), len(rest))
        return f"{scheme}://{rest[:end]}", rest[end:]
    if "::" in scheme:
        return text, ""
    if scheme.lower() in _ARCHIVES and "::" in rest:
        path, _, container = rest.partition("::")
        return f"{scheme}://::{container}", path
    # Except on S3, open the parent directory: a server's root may be unlistable or forbidden.
    is_whole = scheme.lower() == "s3" or rest.endswith("/") or "/" not in rest
    server, _, path = rest.partition("/") if is_whole else rest.rpartition("/")
    return f"{scheme}://{server}{'/' * bool(path)}", path


def _join_as_typed(text: str, below: str) -> str:
    if below and (in_git := repository_and_path(text)) and not in_git[1]:
        return f"{in_git[0]}//{below}"
    return (
        text + below if with_slashes(text).endswith(("/", ":")) or not below else f"{text}/{below}"
    )


class Session(ExitStack):
    """The shared options of one command, and the filesystems it opens, which close on exit."""

    config: str | None = None
    tenant: str | None = None
    json = False
    yes = False
    #: The root that a history command used, if it is above the place that was given.
    found_root: str | None = None
    #: What the command left out, to report once it has shown its result.
    incomplete: IncompleteError | None = None

    def __init__(self) -> None:
        super().__init__()
        self._stores: dict[str, Filesystem] = {}
        self._located: list[Location] = []

    @property
    def user(self) -> str | None:
        with suppress(KeyError, OSError):
            return getpass.getuser()
        return None

    @cached_property
    def registry(self) -> Registry:
        return self.enter_context(vfs_core.Registry.from_file(self.config or _DEFAULT_CONFIG))

    @property
    def has_config(self) -> bool:
        return self.config is not None or os.path.exists(_DEFAULT_CONFIG)

    @property
    def asks(self) -> bool:
        """Whether a person is there to answer, and has not agreed in advance."""
        streams = sys.stdin, sys.stderr
        return not self.yes and all(each is not None and each.isatty() for each in streams)

    def confirm(self, loss: str) -> None:
        """If a person is there, ask whether to do `loss`, and raise unless they agree."""
        if self.asks:
            question = escaped(f"{loss}? This cannot be undone. [y/N] ")
            print(question, end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise click.ClickException("nothing was changed")

    def partly(self, step: Callable[[], _Result]) -> _Result:
        """Return the result of `step` even if it left paths out. Raising would undo a recording."""
        self.incomplete = None
        try:
            return step()
        except IncompleteError as error:
            self.incomplete = error
            return cast(_Result, error.result)

    def locate(self, text: str, *, follow_link: bool = True) -> Location:
        """Resolve `text` to a path within its disk, bucket or named filesystem."""
        name, path = self.split(text)
        if name is not None:
            fs = self._named(name)
        else:
            store, path = store_and_path(text, follow_link)
            fs = self._store(store, text)
        try:
            return self.remember(Location(fs, normalize_path(path.lstrip("/")), text))
        except VFSError as error:
            error.path = text
            raise

    def _store(self, store: str, text: str) -> Filesystem:
        if store not in self._stores:
            self._stores[store] = self._open(store, text)
        return self._stores[store]

    def remember(self, location: Location) -> Location:
        """Register `location` for `as_typed`, and return it."""
        self._located.append(location)
        return location

    def root(self, text: str, *, create: bool = False) -> Filesystem:
        """Open the directory `text` as a filesystem of its own, with its own history."""
        name, path = self.split(text)
        if name is None:
            if in_git := repository_and_path(text):
                return _scoped(self._store(in_git[0], text), in_git[1], text, create)
            if is_database(text):
                store, path = store_and_path(text, follow_link=True)
                fs = self._open(store, text, **{"create": "on_write"} if create else {})
                return _scoped(fs, path.strip("/"), text, create)
            is_new = create and folder_of(text) is not None
            return self._open(text, text, **{"create": "on_write"} if is_new else {})
        return _scoped(self._named(name), path, text, create)

    def split(self, text: str) -> tuple[str | None, str]:
        """As `name_and_path`, but refuse a name that was likely meant as a file, or vice versa."""
        name, path = name_and_path(text)
        if name is not None and not self.has_config:
            raise ConfigError(
                f"{name}: names a filesystem, but there is no {_DEFAULT_CONFIG} here;"
                f" pass --config, or for a file write ./{text}"
            )
        if (
            self.config
            and "/" not in text
            and not os.path.lexists(text)
            and text in self.registry.names
        ):
            raise ConfigError(f"write {text}: for the filesystem, or ./{text} for a file")
        return name, path

    def as_typed(self, path: str) -> str:
        """Return an error's `path` as the user would spell it, if it is in a known location."""
        for known in sorted(self._located, key=lambda each: -len(each.path)):
            if path == known.path:
                return known.text
            if path.startswith(known.path + "/"):
                return _join_as_typed(known.text, path[len(known.path) + 1 :])
        return path

    def _named(self, name: str) -> Filesystem:
        if self.tenant is None and self.registry.needs_tenant(name):
            raise ConfigError(f"the filesystem {name!r} is one per tenant; pass --tenant")
        return self.registry.get(name, tenant=self.tenant)

    def _open(self, location: str, text: str, **options: Any) -> Filesystem:
        try:
            return self.enter_context(open_filesystem(location, **options))
        except VFSError as error:
            if isinstance(error, NotFoundError) and "create=" in error.reason:
                raise NotFoundError(path=text) from None
            error.path = None if isinstance(error, ImportError) else text
            raise


def _scoped(fs: Filesystem, path: str, text: str, create: bool) -> Filesystem:
    if path and not create and fs.stat(path).kind != "directory":
        raise NotDirectoryError("not a directory", path=text)
    return fs.scoped(path) if path else fs


def _set_on_session(context: click.Context, option: click.Parameter, value: object) -> None:
    """Store a shared option. One typed before or after the command overrides the environment."""
    assert option.name is not None
    is_typed = context.get_parameter_source(option.name) is click.core.ParameterSource.COMMANDLINE
    if is_typed or (value and context.parent is None):
        setattr(context.obj, option.name, value)


def shared_options(command: _Command) -> _Command:
    options: dict[str, dict[str, Any]] = {
        "--json": {"is_flag": True, "help": "Write results and errors as JSON."},
        "--tenant": {"metavar": "ID", "envvar": "VFS_TENANT", "help": "Whose named filesystems."},
        "--config": {
            "metavar": "FILE",
            "envvar": "VFS_CONFIG",
            "help": f"Where names are defined, if not in ./{_DEFAULT_CONFIG}.",
        },
    }
    for flag, settings in options.items():
        command = click.option(flag, expose_value=False, callback=_set_on_session, **settings)(
            command
        )
    return command


yes_option = click.option(
    "-y",
    "--yes",
    is_flag=True,
    expose_value=False,
    callback=_set_on_session,
    help="Do not ask before a loss that cannot be undone.",
)


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and the `Session` as its first argument."""
    return shared_options(click.pass_obj(command))
