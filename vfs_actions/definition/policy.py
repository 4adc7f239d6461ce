"""`Policy`: a toolkit's limits and path rules, and the cache that its calls share."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import ActionError, logger
from vfs_actions.definition.results import Event
from vfs_core import ConfigError, Filesystem
from vfs_core._support.arguments import count, flag
from vfs_core._support.concurrency import Lock
from vfs_core.patterns import VERSION_CONTROL, IgnoreRules

# The gitignore lines that a toolkit hides unless `default_hide` is off. None ends in "/", since any
# of these may be a link.
_PLACES = (
    *(".ssh", ".aws", ".azure", ".gnupg"),
    *(
        "**/.config/gcloud",
        "**/.docker/config.json*",
        "**/.kube/config*",
        "**/.streamlit/secrets.toml",
    ),
)
# These end in a wildcard, so they match most backups as they are.
_FAMILIES = (".env[._-]*", ".envrc.*", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*")
_FILES = (
    *("*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd"),
    *(".git-credentials", ".vault-token", ".s3cfg", "*credentials.json", "*.tfstate"),
    *("_netrc", ".dockercfg", ".dev.vars", "kubeconfig", "client_secret*.json"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
)
# What editors, merge tools and people add to the name of a copy. A model can read through gzip.
_BACKUPS = ("~", ".~*~", ".sw?", ".bak*", ".backup", ".old", ".orig", ".save*", ".gz")
_TEMPLATES = ("example", "sample", "template")
_PUBLIC = (
    *("id_*.pub", "*[._-]pub.pem", "pubkey.pem", "cacert.pem", "chain.pem", "fullchain.pem"),
    *("public.pem", "*[._-]public.pem", "*public[_-]key.pem", "public.key", "*[._-]public.key"),
)

DEFAULT_HIDDEN = (
    *VERSION_CONTROL,
    *_PLACES,
    *_FAMILIES,
    *(name + ending for name in _FILES for ending in ("", *_BACKUPS)),
    # Emacs puts `#` around the name, and Vim puts a dot before it unless it has one.
    *(rf"\#{name}#" for name in (*_FAMILIES, *_FILES)),
    *(f".{name}.sw?" for name in _FAMILIES if not name.startswith(".")),
    *(f"!.env*[._-]{word}" for word in (*_TEMPLATES, "dist", "tmpl", "tpl")),
    *(f"!{start}{word}.env" for word in _TEMPLATES for start in ("", "*[._-]")),
    *(f"!{name}" for name in _PUBLIC),
)


_CACHE_BYTES = 64 << 20
_BYTES_PER_ENTRY = 300


class Views(NamedTuple):
    """One filesystem with the policy's path rules applied. `id` namespaces its cache entries."""

    writable: Filesystem
    readable: Filesystem
    id: object


class Policy:
    """A toolkit's options, validated. `Toolkit` describes each one."""

    def __init__(
        self,
        withheld: frozenset[str],
        on_event: Callable[[Event], object] | None,
        hide: Iterable[str],
        protect: Iterable[str],
        default_hide: bool,
        max_chars: int,
        search_seconds: float,
        undo: bool,
        max_undo_bytes: int,
        converters: Mapping[str, Callable[[bytes], str]],
    ) -> None:
        if not (on_event is None or callable(on_event)) or inspect.iscoroutinefunction(on_event):
            raise ConfigError("on_event must be a function of one Event, and not async")
        #: The built-in actions that the host has excluded or replaced.
        self.withheld = withheld
        self.on_event = on_event
        defaults = DEFAULT_HIDDEN if flag("default_hide", default_hide) else ()
        self._hide = defaults + IgnoreRules(hide).lines
        self._protect = IgnoreRules(protect).lines
        self.max_chars = count("max_chars", max_chars, 200)
        self.undo = flag("undo", undo)
        self.max_undo_bytes = count("max_undo_bytes", max_undo_bytes, 0)
        if not isinstance(search_seconds, int | float) or not search_seconds >= 0:
            raise ConfigError("search_seconds must be a number of seconds")
        self.search_seconds = search_seconds
        if not isinstance(converters, Mapping) or not all(
            isinstance(suffix, str) and suffix.strip(".") and callable(function)
            for suffix, function in converters.items()
        ):
            raise ConfigError("converters maps a suffix such as '.rtf' to a function of bytes")
        #: The longest suffix first, so that `.tar.gz` wins over `.gz`.
        self.converters = {
            "." + suffix.lower().lstrip("."): converters[suffix]
            for suffix in sorted(converters, key=len, reverse=True)
        }
        self.cache = LruCache(_CACHE_BYTES)
        self._views: WeakKeyDictionary[Filesystem, Views] = WeakKeyDictionary()

    def views(self, context: ActionContext, name: str = DEFAULT_FILESYSTEM) -> Views:
        try:
            fs = context.resolve(name)
        except ConfigError as error:
            # Its message may name a config file, or other tenants' filesystems.
            logger.error("The filesystem of %r cannot be opened: %s", context, error)
            message = "The host has not set this filesystem up correctly. Its log has the cause."
            raise ActionError("config", message) from error
        return self.views_of(fs)

    def views_of(self, fs: Filesystem) -> Views:
        views = self._views.get(fs)
        if views is None:
            view = fs.restricted(hide=self._hide, protect=self._protect)
            views = self._views[fs] = Views(view, view.read_only(), object())
        return views


class LruCache:
    """A thread-safe cache that evicts the least recently used entries beyond `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._free = self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        size += _BYTES_PER_ENTRY
        with self._lock:
            self._free += self._entries.pop(key, (None, 0))[1]
            if value is None or size > self._max_bytes:
                return
            self._entries[key] = (value, size)
            self._free -= size
            while self._free < 0:
                self._free += self._entries.popitem(last=False)[1][1]
