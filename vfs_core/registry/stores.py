"""`Store`: a location and its options, validated at load time and opened later for a tenant."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from vfs_core import paths
from vfs_core._support.host_paths import URL, folder_in_url, has_drive, is_link, with_slashes
from vfs_core.adapter import Adapter
from vfs_core.adapters import GIT_SCHEMES, is_sqlite, open_adapter
from vfs_core.errors import AccessDeniedError, ConfigError
from vfs_core.registry.settings import SLOT, Setting, case_safe_name, suggestion

_S3_ENCRYPTION = ("server_side_encryption", "kms_key_id")
_S3_REQUEST_OPTIONS = ("requester_pays", *_S3_ENCRYPTION)
_SQLITE, _GIT = "sqlite://", "git+file://"
_BUCKET_SCHEMES = ("s3", "gs", "gcs")
_BUCKET_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    #: `"file"` for a folder.
    scheme: str
    #: An absolute folder or a URL, with `SLOT` where the tenant goes.
    location: str
    options: Mapping[str, Any]
    #: The tenant whose override names this location.
    owner: str | None
    setting: Setting

    @property
    def is_template(self) -> bool:
        return SLOT in self.location

    @property
    def is_private(self) -> bool:
        """Whether each tenant gets a different store."""
        return self.is_template or self.owner is not None

    @cached_property
    def is_on_disk(self) -> bool:
        """Whether it is a folder, a git repository in one, or a SQLite file."""
        return self.scheme in ("file", "git+file") or is_sqlite(self.scheme)

    @property
    def authority(self) -> str:
        """The bucket or host."""
        return "" if self.is_on_disk else self.location.partition("://")[2].partition("/")[0]

    def fill(self, template: str, tenant: str | None) -> str:
        if tenant is None:
            return template
        return template.replace(SLOT, tenant if self.scheme == "s3" else case_safe_name(tenant))

    def open(self, tenant: str | None, *, is_history: bool = False) -> Adapter:
        if self.scheme == "memory":
            return open_adapter("memory://")
        location = self._location_for(tenant) if self.is_template else self.location
        options = dict(self.options)
        if is_history and self.is_on_disk:
            options.pop("create", None)
        if self.scheme == "git+file":
            location = _GIT + quote(location.removeprefix(_GIT), "/:", errors="surrogateescape")
        return open_adapter(location, on_first_write=is_history or self.is_private, **options)

    @cached_property
    def parent_url(self) -> str | None:
        """The URL of the directory that holds all tenants, for a template on an fsspec store.

        Opening it once saves a connection per tenant, and works before a tenant's folder exists.
        """
        is_built_in = self.is_on_disk or self.scheme in ("memory", "s3", *GIT_SCHEMES)
        if is_built_in or not self.is_template or SLOT in self.authority:
            return None
        if self.scheme in _plugins():
            return None
        return self.location.partition(SLOT)[0].rpartition("/")[0] + "/"

    def directory(self, tenant: str | None) -> str:
        """Return the tenant's root, relative to `parent_url`."""
        return paths.normalize(self._location_for(tenant)[len(self.parent_url or "") :])

    def _location_for(self, tenant: str | None) -> str:
        """Fill in the template, and raise if the result is not a safe place for `tenant`."""
        location = self.fill(self.location, tenant)
        if SLOT in self.authority and not _BUCKET_NAME.fullmatch(self.fill(self.authority, tenant)):
            raise ConfigError(
                "the tenant id goes in a bucket's name, which takes 3 to 63 lower-case letters, "
                "digits, dots and hyphens"
            )
        both = (each.removeprefix(_SQLITE).removeprefix(_GIT) for each in (self.location, location))
        templates, names = (each.split("/") for each in both)
        slots = [index for index, template in enumerate(templates) if SLOT in template]
        if any(paths.is_reserved(names[index]) for index in slots):
            raise ConfigError("the tenant id would make a reserved name")
        if self.is_on_disk:
            if sys.platform == "win32":
                from vfs_core.adapters.local.windows.names import objection

                if reason := next(filter(None, (objection(names[at]) for at in slots)), None):
                    raise ConfigError(f"the tenant id cannot name a folder: {reason}")
            # Whoever can write in the tenant's folder could have put a link there.
            for depth in range(slots[0] + 2, len(names) + 1):
                if is_link("/".join(names[:depth])):
                    raise AccessDeniedError("a symbolic link is on the way to the tenant's root")
        return location

    def require_present(self) -> None:
        """Raise if a shared folder is missing and `create` is not set: it is probably a typo."""
        is_made = self.is_private or self.options.get("create")
        if self.scheme == "file" and not is_made and not os.path.isdir(self.location):
            raise self.setting.error("no such folder; options = { create = true } makes it")

    def service(self) -> str:
        """Return a name for the service. Equal paths in one service are the same storage."""
        if self.scheme != "s3":
            # So that a tenant's database inside another's folder is seen to overlap it.
            return "file" if self.is_on_disk else self.scheme
        from vfs_core.adapters.s3.connection import service_at

        client = self.options.get("client")
        endpoint = (
            (client and client.meta.endpoint_url)
            or self.options.get("endpoint_url")
            or os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL")
        )
        with self.setting.prefixing_errors():
            try:
                return f"s3:{service_at(endpoint) if endpoint else 'aws'}"
            except ValueError:
                raise ConfigError("endpoint_url must look like https://host:port") from None


def read_store(url: Setting, folder: str, owner: str | None) -> Store:
    """Return the store at `url`, without options. A relative path starts from `folder`."""
    location = url.template()
    found = URL.fullmatch(location)
    scheme, rest = (found[1].lower(), found[2]) if found else ("", location)
    if scheme in GIT_SCHEMES and re.search("#" if scheme == "git+file" else "[#?@]", rest):
        raise url.error("pass ref and token as options, not in the URL")
    if scheme in ("", "file", "git+file"):
        with url.prefixing_errors():
            path = folder_in_url(rest) if scheme else os.path.expanduser(rest)
        if path.count(SLOT) != location.count(SLOT) or not path:
            raise url.error("does not name a folder")
        scheme = scheme or "file"
        location = _GIT * (scheme != "file") + _absolute(url, folder, path)
    elif is_sqlite(scheme):
        # SQLite adds "-wal" to a file's name for its log, which must not be another tenant's file.
        if not rest or re.search(re.escape(SLOT) + r"[^./]*$", rest):
            raise url.error("name the file with a suffix, as in sqlite://tenants/{tenant}.db")
        location = _SQLITE + _absolute(url, folder, os.path.expanduser(rest))
    elif scheme == "memory":
        if rest.strip("/") and SLOT not in rest:
            raise url.error("write memory://, or memory://{tenant} for a store per tenant")
    else:
        _check_url(url, scheme, location)
    return Store(scheme, location, {}, owner, url)


def _absolute(url: Setting, folder: str, path: str) -> str:
    path = with_slashes(path)
    if not has_drive(path) and ("\\" in path or re.match("[A-Za-z][A-Za-z0-9]*:/", path)):
        raise url.error("write a folder with forward slashes and no drive, or a URL with '://'")
    if not path.replace(SLOT, "").isprintable():
        raise url.error("the folder's name holds a character that cannot be printed")
    names = with_slashes(os.path.join(folder, path)).split("/")
    first = next((index for index, name in enumerate(names) if SLOT in name), len(names))
    if ".." in names[first:]:
        raise url.error("'..' cannot come after {tenant}")
    above = os.path.realpath("/".join(names[:first]) + "/")
    below = (name for name in names[first:] if name not in ("", "."))
    return with_slashes(os.path.join(above, *below))


def _check_url(url: Setting, scheme: str, location: str) -> None:
    authority, _, path = location.partition("://")[2].partition("/")
    if scheme == "s3":
        from vfs_core.adapters.s3.bucket import checked_name, checked_prefix

        if "@" in authority:
            raise url.error("pass S3 credentials as options, not in the URL")
        with url.prefixing_errors():
            checked_name(authority.replace(SLOT, "x"))
            checked_prefix(path.replace(SLOT, "x"))
        return
    # Check plugins last, because finding them reads every installed package's metadata.
    if scheme not in GIT_SCHEMES and scheme not in _fsspec_schemes() and scheme not in _plugins():
        known = {*_fsspec_schemes(), *_plugins(), *GIT_SCHEMES, "s3", "memory", "file", "sqlite"}
        raise url.error(f"unknown scheme; {suggestion(scheme, known)}")
    if scheme == "local":
        raise url.error("write a folder as its path, or as file://")
    try:
        urlsplit(location)
    except ValueError:
        raise url.error("is not a valid URL") from None
    if SLOT not in location:
        return
    if SLOT in authority and scheme not in _BUCKET_SCHEMES:
        raise url.error("{tenant} cannot choose the host, since credentials are sent there")
    is_chained = "::" in re.sub(r"\[.*?]", "", location)
    if is_chained or re.search("[?#%]", path) or ".." in path.split("/"):
        raise url.error("{tenant} needs a plain URL, with no '::', '?', '#', '%' or '..'")


def _fsspec_schemes() -> set[str]:
    import fsspec

    return {*fsspec.available_protocols(), *fsspec.registry}


def _plugins() -> set[str]:
    from importlib.metadata import entry_points

    return entry_points(group="vfs_core.adapters").names


def read_options(setting: Setting, scheme: str) -> dict[str, Any]:
    """Parse a store's options. Those of plugins and most fsspec stores cannot be checked here."""
    if scheme == "s3":
        return _s3_options(setting)
    if scheme in GIT_SCHEMES:
        from vfs_core.adapters.git import GitAdapter

        return _built_in_options(setting, GitAdapter)
    if scheme != "file":
        given = setting.table(_option_names(setting, scheme), "option")
        if "on_first_write" in given:
            raise given["on_first_write"].error("unknown option")
        return {name: each.option_value() for name, each in given.items()}
    from vfs_core.adapters.local import LocalAdapter

    options = _built_in_options(setting, LocalAdapter)
    with setting.prefixing_errors():
        # Validate the options on a root that is sure to exist, so that nothing is created.
        LocalAdapter("/", **options)
    return options


def options_of_the_place(inherited: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `inherited` options that new credentials for the same bucket do not replace."""
    kept = ["requester_pays", "ref", "cache"]
    if "client" not in given:
        kept += "endpoint_url", "region"
    if given.keys().isdisjoint(_S3_ENCRYPTION):
        kept += _S3_ENCRYPTION
    return {name: inherited[name] for name in kept if name in inherited}


def _option_names(setting: Setting, scheme: str) -> set[str] | None:
    if scheme == "memory":
        return set()
    if is_sqlite(scheme):
        return {"create"}
    if scheme in _plugins():
        return None
    from vfs_core.adapters.fsspec.connection import option_names
    from vfs_core.adapters.fsspec.driver import refusal_to_open

    with setting.prefixing_errors():
        try:
            return option_names(scheme)
        except ImportError as error:
            raise refusal_to_open(error, scheme) from None


def _s3_options(setting: Setting) -> dict[str, Any]:
    from vfs_core.adapters.s3 import S3Adapter
    from vfs_core.adapters.s3.connection import Settings, connect
    from vfs_core.adapters.s3.headers import RequestOptions

    options = _built_in_options(setting, S3Adapter)
    with setting.prefixing_errors():
        # Do not create a client yet, since that can ask the network for credentials.
        of_requests = {name: options[name] for name in _S3_REQUEST_OPTIONS if name in options}
        RequestOptions(**of_requests)
        of_client = options.keys() - {"client", *of_requests}
        settings = Settings(**{name: options[name] for name in of_client})
        if options.get("client") is not None:
            connect(settings, options["client"])
    return options


def _built_in_options(setting: Setting, adapter: type[Adapter]) -> dict[str, Any]:
    given = setting.table(adapter.__init__.__kwdefaults__ or (), "option")
    return {name: each.option_value() for name, each in given.items()}
