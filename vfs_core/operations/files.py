"""Reading and changing single files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO, TypeAlias, cast

from vfs_core import metadata
from vfs_core._support import arguments
from vfs_core._support.concurrency import all_in_parallel, attempts
from vfs_core._support.readers import metered, read_fully
from vfs_core.adapter import (
    Adapter,
    Content,
    LinkMet,
    Write,
    WriteOptions,
    chunks_of,
    find_unless_behind_link,
)
from vfs_core.entries import Attributes, Entry, Extras, Visibility, kind_of
from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    LimitError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)
from vfs_core.operations import links, spelling
from vfs_core.paths import normalize, parent
from vfs_core.views.protocol import Intent, admit

Publish: TypeAlias = Callable[[Adapter, str, Content, WriteOptions], Entry]

CHUNK_SIZE = 2**20
#: Each of them may hold buffers and open files.
_MOST_READERS = 32
#: The total time that a change may pause between retries while it keeps losing races.
CONTENTION_SECONDS = 120
_GZIP_MAGIC = b"\x1f\x8b"


def open_version(store: Adapter, path: str, if_version: str | None) -> tuple[Entry, BinaryIO]:
    entry, reader = links.follow(store.open, path)
    if if_version is not None and entry.version != if_version:
        reader.close()
        raise ConflictError(path=path)
    return entry if entry.path == path else entry.at(path), reader


def read_stream(
    store: Adapter,
    path: str,
    chunk_size: int,
    offset: int,
    length: int | None,
    if_version: str | None,
) -> Iterator[bytes]:
    return stream(*open_version(store, path, if_version), chunk_size, offset, length)


def stream(
    entry: Entry,
    reader: BinaryIO,
    chunk_size: int = CHUNK_SIZE,
    offset: int = 0,
    length: int | None = None,
) -> Iterator[bytes]:
    """Return the chunks of an open file, up to `entry.size`. The iterator closes `reader`."""

    def chunks() -> Iterator[bytes | None]:
        with reader:
            yield None
            remaining = entry.size - offset if length is None else min(entry.size - offset, length)
            try:
                if offset and remaining > 0:
                    reader.seek(offset)
                while chunk := read_fully(reader, min(chunk_size, remaining)):
                    remaining -= len(chunk)
                    yield chunk
            except VFSError as error:
                # The reader's error has the store's path, and the caller needs the view's.
                error.path = entry.path
                raise

    started = chunks()
    # Enter the `with` block, so that closing or dropping the generator closes the reader.
    next(started)
    return cast(Iterator[bytes], started)


def read_many(store: Adapter, paths: Sequence[str]) -> dict[str, bytes]:
    workers = store.concurrency if store.supports("remote") else 1
    contents = all_in_parallel(lambda path: links.follow(store.read, path)[1], paths, workers)
    return dict(zip(paths, contents, strict=True))


def finder(store: Adapter) -> Callable[[str], Entry | None]:
    """Return `find_unless_behind_link`, for many paths. It does not ask below a missing one."""
    missing: set[str] = set()

    def find(path: str) -> Entry | None:
        entry = None if parent(path) in missing else find_unless_behind_link(store, path)
        if entry is None:
            missing.add(path)
        return entry

    return find


def readers(store: Adapter) -> int:
    """Return how many reads to make at once. Threads only help on a remote store."""
    return min(store.concurrency, _MOST_READERS) if store.supports("remote") else 1


def write_options(
    overwrite: object,
    if_version: object,
    wanted: object,
    content_type: object,
    named: object = None,
    headers: object = None,
) -> WriteOptions:
    """Validate the options that a caller gave to a write."""
    if overwrite is False and if_version is not None:
        raise ConfigError("if_version replaces a file, so it cannot go with overwrite=False")
    media_type = arguments.optional_text("content_type", content_type)
    if media_type and not (media_type.isascii() and media_type.isprintable()):
        raise ConfigError("content_type must be printable ASCII, such as 'text/plain'")
    if media_type and len(media_type) > 255:
        raise ConfigError("content_type is over 255 characters")
    return WriteOptions(
        arguments.flag("overwrite", overwrite),
        arguments.optional_text("if_version", if_version),
        None if wanted is None else arguments.visibility(wanted),
        media_type,
        metadata=metadata.extras_of(named, headers),
    )


def writes_of(mapping: Mapping[str, arguments.Data], options: WriteOptions) -> list[Write]:
    """Validate the argument of `Filesystem.write_many`."""
    if not isinstance(mapping, Mapping):
        raise arguments.refusal("mapping", "a mapping from paths to data", mapping)
    by_path: dict[str, Write] = {}
    for path, data in mapping.items():
        if (name := normalize(path)) in by_path:
            raise ConfigError("two keys name the same file", path=name)
        by_path[name] = Write(name, arguments.as_bytes(data), options)
    return list(by_path.values())


def write(store: Adapter, path: str, content: Content, options: WriteOptions) -> Entry:
    if options.is_conditional:
        require_conditions(store, path)
    if options.metadata:
        require_metadata(store, path)
    entry = links.follow(store.write, path, content, options)
    return entry if entry.path == path else entry.at(path)


def require_conditions(store: Adapter, path: str) -> None:
    # On a read-only store, let the change itself fail with the clearer "read-only" error.
    if not store.supports("conditional_write", path) and store.supports("write", path):
        raise UnsupportedError("this store cannot make a change conditional", path=path)


def require_metadata(store: Adapter, path: str) -> None:
    if not store.supports("metadata", path) and store.supports("write", path):
        raise UnsupportedError("this store cannot keep metadata or headers", path=path)


def bounded(chunks: Iterator[bytes], max_bytes: int | None, path: str) -> Iterator[bytes]:
    def check(size: int) -> None:
        if max_bytes is not None and size > max_bytes:
            raise LimitError(f"the stream is over {max_bytes:,} bytes", path=path)

    return metered(chunks, check)


def file_or_none(found: Entry | None) -> Entry | None:
    """Return `found` if it is a file, the only kind of entry that a write replaces."""
    return found if kind_of(found) == "file" else None


def write_many(store: Adapter, writes: Sequence[Write]) -> list[Entry]:
    for each in writes:
        if each.options.metadata:
            require_metadata(store, each.path)
    intents = [Intent(path, None, "file", len(data)) for path, data, _ in writes]
    try:
        admit(store, intents)
    except LimitError:
        # The batch may fit in place of what it replaces. Looking that up costs requests.
        found = (file_or_none(links.locate(store, intent.path)[1]) for intent in intents)
        admit(store, [i._replace(found=f) for i, f in zip(intents, found, strict=True)])
    for twin, path in spelling.respellings(store, (write.path for write in writes)):
        raise spelling.clash(path, twin)
    entries = []
    for each, outcome in zip(writes, store.write_many(writes), strict=True):
        if isinstance(outcome, LinkMet):
            outcome = write(store, *each)
        if isinstance(outcome, VFSError):
            raise outcome
        entries.append(outcome)
    return entries


def describing(named: object, headers: object) -> Publish:
    """Return `write`, but with a caller's metadata and headers, where given, replacing the old."""
    if named is headers is None:
        return write
    new = metadata.extras_of(named, headers)
    given = {metadata.META: named, metadata.HEADER: headers}
    kinds = tuple(kind for kind in given if given[kind] is not None)

    def publish(store: Adapter, path: str, content: Content, options: WriteOptions) -> Entry:
        return write(store, path, content, _with_metadata(options, new, kinds))

    return publish


def _with_metadata(options: WriteOptions, new: Extras, kinds: tuple[str, ...]) -> WriteOptions:
    return options._replace(
        metadata=metadata.replaced(options.metadata, new, kinds),
        extras=None if options.extras is None else metadata.replaced(options.extras, new, kinds),
    )


def append(
    store: Adapter, path: str, data: Content | Callable[[], Content], publish: Publish = write
) -> Entry:
    """Add `data` to a file. Give a stream as a function that starts it again for each attempt."""
    require_conditions(store, path)
    is_plain = publish is write and isinstance(data, bytes)
    if is_plain and (entry := links.follow(store.append, path, data)):
        return entry if entry.path == path else entry.at(path)

    def ending() -> Content:
        return data() if callable(data) else data

    def extended(current: str) -> tuple[Entry, Content]:
        entry, reader = store.open(current)
        old = stream(entry, reader)
        if entry.size <= CHUNK_SIZE and isinstance(data, bytes):
            return entry, b"".join((*old, data))
        return entry, (chunk for part in (old, chunks_of(ending())) for chunk in part)

    return _rewrite(store, path, extended, ending, publish)


def update(
    store: Adapter,
    path: str,
    change: Callable[[bytes], bytes],
    default: bytes | None,
    publish: Publish = write,
) -> Entry:
    was_gzip = False

    def changed(current: str) -> tuple[Entry, Callable[[], Content]]:
        nonlocal was_gzip
        entry, old = store.read(current)
        was_gzip = old.startswith(_GZIP_MAGIC)
        return entry, lambda: change(old)

    def readable(store: Adapter, path: str, new: Content, options: WriteOptions) -> Entry:
        if was_gzip and isinstance(new, bytes) and new[:2] != _GZIP_MAGIC:
            # With that header, no browser could read what is no longer compressed.
            options = _with_metadata(options, (), ("header:content-encoding",))
        return publish(store, path, new, options)

    first_content = None if default is None else lambda: change(default)
    return _rewrite(store, path, changed, first_content, readable)


def _rewrite(
    store: Adapter,
    path: str,
    read: Callable[[str], tuple[Entry, Content | Callable[[], Content]]],
    first_content: Callable[[], Content] | None,
    publish: Publish,
) -> Entry:
    """Replace a file on condition that its version is unchanged, and retry on conflict.

    `read` returns the file's entry, and the new content or a function that makes it.
    `first_content` makes the content if the file is missing.
    """
    require_conditions(store, path)
    for _ in attempts(CONTENTION_SECONDS):
        try:
            entry, content = links.follow(read, path)
            options = rewriting(store, entry)
        except NotFoundError:
            if first_content is None:
                raise
            content, options = first_content, WriteOptions(overwrite=False)
        except ConflictError:
            continue
        # Outside the `try`, so that an error from the caller's function never causes a retry.
        ready = content() if callable(content) else content
        try:
            return publish(store, path, ready, options)
        except (ConflictError, AlreadyExistsError):
            continue
    raise ConflictError("others kept changing the file first", path=path)


def get_visibility(store: Adapter, path: str) -> Visibility:
    # Raise for a missing file: a store where everything is private may answer without checking.
    links.stat(store, path)
    return links.follow(store.get_visibility, path)


def rewriting(store: Adapter, entry: Entry, known: Attributes | None = None) -> WriteOptions:
    """Return the options with which new content replaces `entry`, and all else about it stays."""
    options = WriteOptions(if_version=entry.version)
    kept = known or store.attributes(entry)
    # rclone keeps a checksum of the content in the metadata, which would be wrong from now on.
    extras = kept.extras and tuple(each for each in kept.extras if each[0] != "meta:md5chksum")
    if store.supports("modes", entry.path):  # There, any overwrite keeps the other attributes.
        return options._replace(content_type=kept.content_type, metadata=metadata.only(extras))
    return options.giving(Attributes(kept.mode, None, entry.content_type, kept.visibility, extras))


def delete(store: Adapter, path: str, missing_ok: bool, if_version: str | None) -> None:
    if if_version is not None:
        require_conditions(store, path)
    try:
        links.follow(store.delete, path, if_version)
    except ABSENT:
        if not missing_ok:
            raise
