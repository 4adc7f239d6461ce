"""`Policy`: a toolkit's limits and path rules, and the cache that its calls share."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import ActionError, logger
from vfs_actions.definition.hidden import DEFAULT_HIDDEN
from vfs_actions.definition.results import Event
from vfs_core import ConfigError, Filesystem
from vfs_core._support.arguments import count, flag
from vfs_core._support.concurrency import new_lock
from vfs_core.patterns import IgnoreRules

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
        self._lock = new_lock()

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
