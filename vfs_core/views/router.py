"""`Router`: the view behind `scoped` and `mount`."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple, TypeVar, TypeVarTuple

from vfs_core import paths
from vfs_core._support.changes import EVERYTHING, NOT_WATCHED, Changes, Mark, outermost
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Capability,
    Content,
    LinkMet,
    Origin,
    ScanOptions,
    Write,
    WriteOptions,
    url_from,
)
from vfs_core.entries import Attributes, Entry, Kind, Visibility
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    IsDirectoryError,
    NotEmptyError,
    NotFoundError,
    VFSError,
)
from vfs_core.views.protocol import Intent, ViewProtocol, admit, origin, quotas

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
_Item = TypeVar("_Item", Entry, Write, Intent)


class Route(NamedTuple):
    """Shows the directory `root` of `adapter` at the path `point`.

    `inward` turns a caller's path into the adapter's, and `outward` does the reverse.
    """

    point: str
    adapter: Adapter
    root: str = ""

    def inward(self, path: str) -> str:
        return paths.rebase(path, self.point, self.root)

    def outward(self, path: str) -> str:
        return paths.rebase(path, self.root, self.point)

    def call(
        self, method: Callable[[str, *_Arguments], _Result], path: str, *arguments: *_Arguments
    ) -> _Result:
        """Call a method of `adapter` for the caller's `path`, and translate any error."""
        try:
            return method(paths.rebase(path, self.point, self.root), *arguments)
        except VFSError as error:
            raise self.translate(error, path) from None

    def translate(self, error: VFSError, asked: str) -> VFSError:
        """Rewrite `error` in the caller's paths, revealing no path outside this route."""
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
        """As `Adapter.scan`, with the path, the options and the entries in the caller's paths."""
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
            raise self.translate(error, path) from None


class Router(ViewProtocol):
    """Sends each call to the route with the longest mount point at or above its path.

    Mount points and their parents are fixed directories: they always exist and cannot be removed.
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

    def _file_route(self, path: str) -> Route:
        if path in self._fixed:
            raise IsDirectoryError(path=path)
        return self._route(path)

    def stat(self, path: str) -> Entry:
        route = self._route(path)
        try:
            entry = route.call(route.adapter.stat, path)
        except (NotFoundError, AccessDeniedError) as error:
            if not self._is_virtual_directory(path, error):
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
            if not self._is_virtual_directory(path, error):
                raise

    def _is_virtual_directory(self, path: str, error: VFSError) -> bool:
        """Whether `path` is a fixed directory that is shown although its store raised `error`.

        A mount point may be missing from its store. A parent of one may also be hidden, or a file.
        """
        if isinstance(error, AccessDeniedError) and (error.path or "").startswith(path + "/"):
            return False  # It is about a directory further down, and has cut the listing short.
        return path in self._fixed and (
            isinstance(error, NotFoundError) or path != self._route(path).point
        )

    def _scan_owned(self, route: Route, path: str, options: ScanOptions) -> Iterator[Entry]:
        """Scan `route` below `path`, leaving out what other mounts cover."""

        def descend(directory: str) -> bool:
            wanted = options.descend is None or options.descend(directory)
            return wanted and self._route(directory) is route

        entries = self._scan_route(route, path, options._replace(descend=descend))
        return (entry for entry in entries if entry.path not in self._fixed)

    def changed_since(self, mark: Mark | None) -> Changes:
        layout = tuple((route.point, route.root) for route in self._routes)
        is_own = mark is not None and isinstance(mark.view, tuple) and mark.view[0] == layout
        earlier = mark.moment if mark and is_own else [None] * len(layout)
        marks, changed = [], []
        for route, since in zip(self._routes, earlier, strict=True):
            changes = route.adapter.changed_since(since)
            marks.append(changes.mark)
            if changes.covers(route.root):
                changed.append(route.point)
                continue
            inside = (route.outward(p) for p in changes.paths if paths.is_within(p, route.root))
            changed += (path for path in inside if self._route(path) is route)
        if not any(marks):
            return NOT_WATCHED
        now = Mark((layout, *(each and each.view for each in marks)), marks)
        return Changes(now, outermost(changed) if is_own else EVERYTHING)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        route = self._file_route(path)
        entry, reader = route.call(route.adapter.open, path)
        return entry.at(path), reader

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        route = self._file_route(path)
        entry, data = route.call(route.adapter.read, path, offset, length)
        return entry.at(path), data

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        route = self._file_route(path)
        return route.call(route.adapter.write, path, content, options).at(path)

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        return self._in_batches(writes, lambda store, batch: store.write_many(batch))

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return self._in_batches(entries, lambda store, batch: store.delete_many(batch))

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        movable = [entry for entry in entries if entry.path not in self._fixed]
        errors = iter(self._in_batches(movable, lambda store, some: store.remove_directories(some)))
        return [
            NotEmptyError(path=e.path) if e.path in self._fixed else next(errors) for e in entries
        ]

    def admit(self, intents: Sequence[Intent]) -> None:
        for intent in intents:
            if intent.path in self._fixed and intent.kind is None:
                raise AccessDeniedError("a mount point cannot be removed", path=intent.path)
        inner = [i for i in intents if i.path not in self._fixed or i.kind != "directory"]
        for route, batch in self._by_route(inner).items():
            try:
                admit(route.adapter, list(batch.values()))
            except VFSError as error:
                raise route.translate(error, inner[min(batch)].path) from None

    def _by_route(self, items: Sequence[_Item]) -> dict[Route, dict[int, _Item]]:
        """Group `items` by route. Each is kept under its index, with the route's own path."""
        batches: dict[Route, dict[int, _Item]] = {}
        for index, item in enumerate(items):
            route = self._file_route(item.path)
            path = route.inward(item.path)
            moved = item.at(path) if isinstance(item, Entry) else item._replace(path=path)
            batches.setdefault(route, {})[index] = moved
        return batches

    def _in_batches(
        self,
        items: Sequence[_Item],
        send: Callable[[Adapter, Sequence[_Item]], Sequence[Entry | VFSError | None]],
    ) -> Sequence[Any]:
        """Call `send` once for each route, and return the outcomes in the order of `items`."""
        outcomes: list[object] = [None] * len(items)
        for route, batch in self._by_route(items).items():
            try:
                results = send(route.adapter, list(batch.values()))
            except VFSError as error:
                # Not raised: other routes may have changed files, and the caller must learn which.
                refusal = route.translate(error, items[min(batch)].path)
                for index in batch:
                    outcomes[index] = refusal
                continue
            for index, result in zip(batch, results, strict=True):
                path = items[index].path
                if isinstance(result, VFSError):
                    outcomes[index] = route.translate(result, path)
                elif result is not None:
                    outcomes[index] = result.at(path)
        return outcomes

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        if path in self._fixed:
            return None
        route = self._route(path)
        entry = route.call(partial(route.adapter.copy_from, origin, source), path, options)
        return entry and entry.at(path)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        route = self._route(source)
        if route is not self._route(path) or source in self._fixed or path in self._fixed:
            return False
        return route.call(route.adapter.move, source, route.inward(path), overwrite)

    def append(self, path: str, data: bytes) -> Entry | None:
        route = self._file_route(path)
        entry = route.call(route.adapter.append, path, data)
        return entry and entry.at(path)

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        route = self._file_route(path)
        entry = route.call(route.adapter.truncate, path, size, if_version)
        return entry and entry.at(path)

    def delete(self, path: str, if_version: str | None = None) -> None:
        route = self._file_route(path)
        route.call(route.adapter.delete, path, if_version)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        if path not in self._fixed:
            route = self._route(path)
            route.call(route.adapter.make_directory, path, mode)

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        batches: dict[Route, dict[str, int | None]] = {}
        for path, mode in modes.items():
            if path not in self._fixed:
                route = self._route(path)
                batches.setdefault(route, {})[route.inward(path)] = mode
        for route, batch in batches.items():
            try:
                route.adapter.make_directories(batch)
            except VFSError as error:
                raise route.translate(error, route.outward(next(iter(batch)))) from None

    def remove_directory(self, path: str) -> None:
        # The root of a scope may be removed. The scope then shows it as empty.
        if path in self._fixed and (path or len(self._fixed) > 1):
            raise NotEmptyError(path=path)
        route = self._route(path)
        route.call(route.adapter.remove_directory, path)

    def make_link(self, path: str, target: str) -> Entry:
        route = self._file_route(path)
        return route.call(route.adapter.make_link, path, target).at(path)

    def read_link(self, path: str) -> str:
        route = self._file_route(path)
        return route.call(route.adapter.read_link, path)

    def link_met(self, path: str) -> LinkMet:
        route = self._file_route(path)
        signal = route.call(route.adapter.link_met, path)
        route.translate(signal, path)
        return signal

    def set_mode(self, path: str, mode: int) -> None:
        route = self._route(path)
        route.call(route.adapter.set_mode, path, mode)

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        if entry.path in self._fixed and entry.mode is None:
            return Attributes()
        route = self._route(entry.path)
        return route.call(lambda at: route.adapter.attributes(entry.at(at), with_acl), entry.path)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        route = self._route(path)
        route.call(route.adapter.set_attributes, path, attributes)

    def is_same_name(self, path: str, other: str) -> bool:
        route = self._route(path)
        if route is not self._route(other):
            return False
        return route.call(route.adapter.is_same_name, path, route.inward(other))

    def get_visibility(self, path: str) -> Visibility:
        route = self._route(path)
        return route.call(route.adapter.get_visibility, path)

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        route = self._route(path)
        route.call(route.adapter.set_visibility, path, visibility)

    def signed_url(self, path: str, expires_in: timedelta, disposition: str | None = None) -> str:
        route = self._file_route(path)
        return route.call(partial(url_from, route.adapter), path, expires_in, disposition)

    def signed_upload(
        self, path: str, expires_in: timedelta, max_bytes: int, content_type: str
    ) -> tuple[str, dict[str, str]]:
        route = self._file_route(path)
        return route.call(route.adapter.signed_upload, path, expires_in, max_bytes, content_type)

    def public_url(self, path: str) -> str:
        route = self._route(path)
        return route.call(route.adapter.public_url, path)

    def origin(self, path: str) -> Origin:
        route = self._route(path)
        return route.call(partial(origin, route.adapter), path)

    def quotas(self, path: str) -> Sequence[object]:
        route = self._route(path)
        return quotas(route.adapter, route.inward(path))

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


class _Unmounted(Adapter):
    """The store for paths outside every mount. It is empty, and refuses to create anything."""

    capabilities = frozenset()

    def _missing(self, path: str, *arguments: object) -> Any:
        raise NotFoundError(path=path)

    def _refused(self, path: str, *arguments: object) -> Any:
        raise AccessDeniedError("nothing is mounted here", path=path)

    stat = list = open = delete = remove_directory = _missing  # type: ignore[assignment]
    write = make_directory = make_link = check_path = _refused  # type: ignore[assignment]

    def addresses(self, path: str) -> Sequence[str]:
        return ()


_UNMOUNTED = Route("", _Unmounted())
