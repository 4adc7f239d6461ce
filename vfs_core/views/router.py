"""The one mapping of paths behind `scoped` and `mount`."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple

from vfs_core import paths
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Capability,
    Content,
    Intent,
    LinkMet,
    Origin,
    ScanOptions,
    Write,
    WriteOptions,
)
from vfs_core.entries import Entry, Kind, Visibility
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    IsDirectoryError,
    NotEmptyError,
    NotFoundError,
    VFSError,
)


class Route(NamedTuple):
    """`adapter`'s directory `root`, shown at `point`."""

    point: str
    adapter: Adapter
    root: str = ""

    def inward(self, path: str) -> str:
        return paths.rebase(path, self.point, self.root)

    def outward(self, path: str) -> str:
        return paths.rebase(path, self.root, self.point)

    def restate(self, error: VFSError, asked: str) -> VFSError:
        """`error` in the caller's paths, with nothing of what lies outside this route."""
        if isinstance(error, LinkMet):
            if error.link == self.root or not paths.is_within(error.link, self.root):
                return AccessDeniedError("a symbolic link leads out of the root", path=asked)
            target = error.target
            inside = target is not None and paths.is_within(target, self.root)
            error.link = self.outward(error.link)
            error.target = self.outward(target or "") if inside else None
        if error.path is not None:
            inside = paths.is_within(error.path, self.root)
            error.path = self.outward(error.path) if inside else asked
        return error

    def scan(self, path: str, options: ScanOptions) -> Iterator[Entry]:
        """`Adapter.scan`, with the path, the options and the entries in the caller's paths."""
        after, descend = options.after, options.descend
        outer = self.point and self.point + "/"
        inner = self.root and self.root + "/"
        if after is not None and not after.startswith(outer):
            if after > outer:
                return
            after = None
        options = options._replace(
            after=after and inner + after[len(outer) :],
            descend=descend and (lambda directory: descend(self.outward(directory))),
        )
        try:
            entries = self.adapter.scan(self.inward(path), options)
            if outer == inner:
                yield from entries
            else:
                cut = len(inner)
                for entry in entries:
                    yield entry.at(outer + entry.path[cut:])
        except VFSError as error:
            raise self.restate(error, path) from None


class Router(Adapter):
    """Each path belongs to the route with the longest point above it.

    The points, and the directories that lead to them, always exist and cannot be removed.
    """

    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = sorted(routes, key=lambda route: -len(route.point))
        points = [route.point for route in self._routes]
        self._fixed = {"", *points, *paths.all_ancestors(points)}
        self.concurrency = max(route.adapter.concurrency for route in self._routes)

    def _route(self, path: str) -> Route:
        for route in self._routes:
            if paths.is_within(path, route.point):
                return route
        return _UNMOUNTED

    def _call(self, method: str, path: str, *arguments: object) -> Any:
        route = self._route(path)
        try:
            return getattr(route.adapter, method)(route.inward(path), *arguments)
        except VFSError as error:
            raise route.restate(error, path) from None

    def _on_file(self, method: str, path: str, *arguments: object) -> Any:
        if path in self._fixed:
            raise IsDirectoryError(path=path)
        return self._call(method, path, *arguments)

    def stat(self, path: str) -> Entry:
        try:
            entry: Entry = self._call("stat", path)
        except (NotFoundError, AccessDeniedError) as error:
            if not self._exists_anyway(path, error):
                raise
            return Entry(path, "directory")
        if path in self._fixed and entry.kind != "directory":
            return Entry(path, "directory")
        return entry.at(path)

    def list(self, path: str) -> Iterable[Entry]:
        return self.scan(path, ScanOptions(recursive=False, everything=True))

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        fixed = sorted(d + "/" for d in self._fixed if d != path and paths.is_within(d, path))
        if not fixed:
            return self._scan_route(self._route(path), path, options)
        directories = (Entry(key[:-1], "directory") for key in fixed)
        sources: list[Iterable[Entry]] = [
            [entry for entry in directories if options.reaches(path, entry)],
            self._scan_owned(self._route(path), path, options),
        ]
        sources += (
            self._scan_owned(route, route.point, options)
            for route in self._routes
            if route.point + "/" in fixed and options.enters(path, route.point)
        )
        return heapq.merge(*sources, key=attrgetter("sort_key"))

    def _scan_route(self, route: Route, path: str, options: ScanOptions) -> Iterator[Entry]:
        try:
            yield from route.scan(path, options)
        except (*ABSENT, AccessDeniedError) as error:
            if not self._exists_anyway(path, error):
                raise

    def _exists_anyway(self, path: str, error: VFSError) -> bool:
        """A mount point need not exist in its store; the way to one need not even be visible."""
        return path in self._fixed and (
            isinstance(error, NotFoundError) or path != self._route(path).point
        )

    def _scan_owned(self, route: Route, path: str, options: ScanOptions) -> Iterator[Entry]:
        """What `route` has below `path`, without what other routes cover."""

        def descend(directory: str) -> bool:
            wanted = options.descend is None or options.descend(directory)
            return wanted and self._route(directory) is route

        entries = self._scan_route(route, path, options._replace(descend=descend))
        return (entry for entry in entries if entry.path not in self._fixed)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        entry, reader = self._on_file("open", path)
        return entry.at(path), reader

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        entry, data = self._on_file("read", path, offset, length)
        return entry.at(path), data

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        entry: Entry = self._on_file("write", path, content, options)
        return entry.at(path)

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        return self._in_batches("write_many", writes, lambda write, path: write._replace(path=path))

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return self._in_batches("delete_many", entries, lambda entry, path: entry.at(path))

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        movable = [entry for entry in entries if entry.path not in self._fixed]
        errors = iter(self._in_batches("remove_directories", movable, lambda e, path: e.at(path)))
        return [
            NotEmptyError(path=e.path) if e.path in self._fixed else next(errors) for e in entries
        ]

    def admit(self, intents: Sequence[Intent]) -> None:
        for intent in intents:
            if intent.path in self._fixed and intent.kind is None:
                raise AccessDeniedError("a mount point cannot be removed", path=intent.path)
        inner = [i for i in intents if i.path not in self._fixed or i.kind != "directory"]
        self._in_batches("admit", inner, lambda intent, path: intent._replace(path=path))

    def _in_batches(
        self, method: str, items: Sequence[Any], moved: Callable[[Any, str], object]
    ) -> Sequence[Any]:
        """One call to each route for all of its items, with the outcomes in the items' order."""
        batches: dict[Route, list[int]] = {}
        for index, item in enumerate(items):
            if item.path in self._fixed:
                raise IsDirectoryError(path=item.path)
            batches.setdefault(self._route(item.path), []).append(index)
        outcomes: list[object] = [None] * len(items)
        for route, indexes in batches.items():
            batch = [moved(items[index], route.inward(items[index].path)) for index in indexes]
            try:
                results = getattr(route.adapter, method)(batch)
            except VFSError as error:
                refusal = route.restate(error, items[indexes[0]].path)
                if method == "admit":
                    raise refusal from None
                # Other routes' batches may have landed, and the caller must hear of those.
                for index in indexes:
                    outcomes[index] = refusal
                continue
            for index, result in zip(indexes, results or (), strict=False):
                path = items[index].path
                is_error = isinstance(result, VFSError)
                outcomes[index] = (
                    route.restate(result, path) if is_error else result and result.at(path)
                )
        return outcomes

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        route = self._route(path)
        if path in self._fixed:
            return None
        try:
            entry = route.adapter.copy_from(origin, source, route.inward(path), options)
        except VFSError as error:
            raise route.restate(error, path) from None
        return entry and entry.at(path)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        route = self._route(source)
        if route is not self._route(path) or source in self._fixed or path in self._fixed:
            return False
        return bool(self._call("move", source, route.inward(path), overwrite))

    def delete(self, path: str, if_version: str | None = None) -> None:
        self._on_file("delete", path, if_version)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        if path not in self._fixed:
            self._call("make_directory", path, mode)

    def remove_directory(self, path: str) -> None:
        # A scope's own root may go: the scope still shows it, as empty.
        if path in self._fixed and (path or len(self._fixed) > 1):
            raise NotEmptyError(path=path)
        self._call("remove_directory", path)

    def make_link(self, path: str, target: str) -> Entry:
        entry: Entry = self._on_file("make_link", path, target)
        return entry.at(path)

    def read_link(self, path: str) -> str:
        return str(self._on_file("read_link", path))

    def link_met(self, path: str) -> LinkMet:
        signal: LinkMet = self._on_file("link_met", path)
        self._route(path).restate(signal, path)
        return signal

    def set_mode(self, path: str, mode: int) -> None:
        self._call("set_mode", path, mode)

    def get_visibility(self, path: str) -> Visibility:
        visibility: Visibility = self._call("get_visibility", path)
        return visibility

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        self._call("set_visibility", path, visibility)

    def signed_url(self, path: str, expires_in: timedelta) -> str:
        return str(self._on_file("signed_url", path, expires_in))

    def public_url(self, path: str) -> str:
        return str(self._call("public_url", path))

    def origin(self, path: str) -> Origin:
        return Origin(*self._call("origin", path))

    def quotas(self, path: str) -> Sequence[object]:
        return tuple(self._call("quotas", path))

    def new_mode(self, kind: Kind, path: str) -> int:
        route = self._route(path)
        return route.adapter.new_mode(kind, route.inward(path))

    def supports(self, capability: Capability, path: str = "") -> bool:
        if not path:
            return any(route.adapter.supports(capability, route.root) for route in self._routes)
        route = self._route(path)
        return route.adapter.supports(capability, route.inward(path))

    def _roots_within(self, path: str) -> Iterator[tuple[Adapter, str]]:
        owner = self._route(path)
        yield owner.adapter, owner.inward(path)
        for route in self._routes:
            if route is not owner and paths.is_within(route.point, path):
                yield route.adapter, route.root

    def addresses(self, path: str) -> Sequence[str]:
        roots = self._roots_within(path)
        return [address for adapter, root in roots for address in adapter.addresses(root)]

    def sweep(self, path: str) -> None:
        for adapter, root in self._roots_within(path):
            adapter.sweep(root)

    def is_public(self) -> bool:
        return any(route.adapter.is_public() for route in self._routes)


class _Nothing(Adapter):
    """What is outside every mount."""

    capabilities = frozenset()

    def _missing(self, path: str, *arguments: object) -> Any:
        raise NotFoundError(path=path)

    def _refused(self, path: str, *arguments: object) -> Any:
        raise AccessDeniedError("nothing is mounted here", path=path)

    stat = list = open = delete = remove_directory = _missing  # type: ignore[assignment]
    write = make_directory = make_link = _refused  # type: ignore[assignment]

    def admit(self, intents: Sequence[Intent]) -> None:
        self._refused(intents[0].path)

    def addresses(self, path: str) -> Sequence[str]:
        return ()


_UNMOUNTED = Route("", _Nothing())
