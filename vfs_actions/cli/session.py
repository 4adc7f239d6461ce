"""One run of the program: the locations that it is given, and the options that commands share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import click

import vfs_core
from vfs_actions.cli.addresses import Address, address_of, joined
from vfs_actions.cli.terminal import escaped
from vfs_core import (
    ConfigError,
    Filesystem,
    IncompleteError,
    NotDirectoryError,
    NotFoundError,
    VFSError,
    normalize_path,
    open_filesystem,
)
from vfs_core.paths import join

if TYPE_CHECKING:
    from vfs_core import Registry

_DEFAULT_CONFIG = "vfs.toml"

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Result = TypeVar("_Result")


class Location(NamedTuple):
    fs: Filesystem
    path: str
    #: As the user typed it.
    text: str

    def below(self, name: str) -> Location:
        return Location(self.fs, join(self.path, name), joined(self.text, name))

    def kind(self, *, follow_links: bool = True) -> str | None:
        with suppress(NotFoundError, NotDirectoryError):
            return self.fs.stat(self.path, follow_links=follow_links).kind
        return None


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
        import getpass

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
        address = self.address(text, follow_link=follow_link)
        fs = self._store(address, text)
        try:
            return self.remember(Location(fs, normalize_path(address.path.lstrip("/")), text))
        except VFSError as error:
            error.path = text
            raise

    def _store(self, address: Address, text: str) -> Filesystem:
        store = address.store
        if address.is_named:
            if self.tenant is None and self.registry.needs_tenant(store):
                raise ConfigError(f"the filesystem {store!r} is one per tenant; pass --tenant")
            return self.registry.get(store, tenant=self.tenant)
        if store not in self._stores:
            self._stores[store] = self._open(store, text)
        return self._stores[store]

    def remember(self, location: Location) -> Location:
        """Register `location` for `as_typed`, and return it."""
        self._located.append(location)
        return location

    def root(self, text: str, *, create: bool = False, watch: bool = False) -> Filesystem:
        """Open the directory `text` as a filesystem of its own, with its own history."""
        address = self.address(text)
        options: dict[str, Any] = {"watch": True} if watch else {}
        if create and address.can_be_created:
            options["create"] = "on_write"
        if not address.has_scopes:
            return self._open(text, text, **options)
        fs = self._open(address.store, text, **options) if options else self._store(address, text)
        if address.path and not create and fs.stat(address.path).kind != "directory":
            raise NotDirectoryError("not a directory", path=text)
        return fs.scoped(address.path) if address.path else fs

    def address(self, text: str, *, follow_link: bool = True) -> Address:
        """As `address_of`, but refuse a name that was likely meant as a file, or vice versa."""
        address = address_of(text, follow_link=follow_link)
        if address.is_named and not self.has_config:
            raise ConfigError(
                f"{address.store}: names a filesystem, but there is no {_DEFAULT_CONFIG} here;"
                f" pass --config, or for a file write ./{text}"
            )
        if (
            self.config
            and "/" not in text
            and not os.path.lexists(text)
            and text in self.registry.names
        ):
            raise ConfigError(f"write {text}: for the filesystem, or ./{text} for a file")
        return address

    def as_typed(self, path: str) -> str:
        """Return an error's `path` as the user would spell it, if it is in a known location."""
        for known in sorted(self._located, key=lambda each: -len(each.path)):
            if path == known.path:
                return known.text
            if path.startswith(known.path + "/"):
                return joined(known.text, path[len(known.path) + 1 :])
        return path

    def _open(self, location: str, text: str, **options: Any) -> Filesystem:
        try:
            return self.enter_context(open_filesystem(location, **options))
        except VFSError as error:
            if isinstance(error, NotFoundError) and address_of(text).can_be_created:
                raise NotFoundError(path=text) from None
            error.path = None if isinstance(error, ImportError) else text
            raise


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
