"""Diffs of a file's exact bytes, in the format that `git apply` and `patch` read."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from vfs_actions.definition.paths import entry_at
from vfs_actions.text.decoding import is_binary
from vfs_actions.text.diffs import MAX_DIFF_BYTES, hunks, is_too_large, split_lines
from vfs_core import Change, Entry, Filesystem, NotFoundError, paths

_LINK_MODE = 0o120000
_NO_OBJECT = "0" * 40
# A line of a binary patch starts with a letter for the number of bytes that it holds.
_LENGTH_LETTERS = (ascii_uppercase + ascii_lowercase).encode()
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


class _Blob(NamedTuple):
    """A file or a link, as git sees it."""

    fs: Filesystem
    entry: Entry
    #: `None` if it is too large to hold in memory.
    data: bytes | None

    @property
    def mode(self) -> int:
        if self.entry.kind == "symlink":
            return _LINK_MODE
        return 0o100755 if (self.entry.mode or 0) & 0o100 else 0o100644

    @property
    def size(self) -> int:
        return self.entry.size if self.data is None else len(self.data)

    def chunks(self) -> Iterable[bytes]:
        return self.fs.read_stream(self.entry.path) if self.data is None else [self.data]

    def object_id(self) -> str:
        digest = hashlib.sha1(b"blob %d\0" % self.size, usedforsecurity=False)
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


def patch(
    old: Filesystem, new: Filesystem, changes: Iterable[Change], left_out: Callable[[str], object]
) -> Iterator[bytes]:
    """Yield a patch from `old` to `new`, and call `left_out` with each path that it cannot hold.

    Those are empty directories, changes to permissions other than the executable bit, and files of
    which the history has no copy.
    """
    # Plain headers are enough for most changes. After one of git's, they would be read as its end.
    has_git_headers = False
    for path in _paths(changes):
        try:
            before, after = _blob(old, path), _blob(new, path)
        except NotFoundError:
            left_out(path)
            continue
        pairs = [(before, after)]
        if before and after and before.entry.kind != after.entry.kind:
            pairs = [(before, None), (None, after)]
        elif _is_same(before, after):
            left_out(path)
            continue
        for before, after in pairs:
            has_git_headers = has_git_headers or _needs_git_header(before, after)
            yield from _file_patch(path, before, after, has_git_headers)


def _paths(changes: Iterable[Change]) -> Iterable[str]:
    """Return each changed path. A move is a deletion and an addition, of each file in it."""
    changes = list(changes)
    parents = {paths.parent(change.path) for change in changes}
    return dict.fromkeys(
        path
        for path, kind, entry_kind, _ in changes
        if not (kind == "moved" and entry_kind == "directory" and path in parents)
    )


def _blob(fs: Filesystem, path: str) -> _Blob | None:
    # Below a directory that a link has replaced, `path` would lead to another file.
    if any(_is_link(fs, directory) for directory in sorted(paths.ancestors(path))):
        return None
    if (entry := entry_at(fs, path, follow_links=False)) is None:
        return None
    if entry.kind == "symlink":
        return _Blob(fs, entry, os.fsencode(fs.read_link(path)))
    if entry.kind != "file":
        return None
    if entry.size <= MAX_DIFF_BYTES:
        return _Blob(fs, entry, fs.read(path))
    fs.open(path).close()  # If it cannot be read, fail before its header is written.
    return _Blob(fs, entry, None)


def _is_link(fs: Filesystem, path: str) -> bool:
    entry = None if fs.supports("remote") else entry_at(fs, path, follow_links=False)
    return entry is not None and entry.kind == "symlink"


def _is_same(before: _Blob | None, after: _Blob | None) -> bool:
    if before is None or after is None:
        return before is after
    return before.mode == after.mode and _has_same_content(before, after)


def _has_same_content(before: _Blob, after: _Blob) -> bool:
    if before.data is None and after.data is None and before.size == after.size:
        return before.object_id() == after.object_id()
    return before.size == after.size and before.data == after.data


def _has_lines(blob: _Blob | None) -> bool:
    return blob is None or not (
        blob.data is None or is_too_large(blob.data) or is_binary(blob.data)
    )


def _needs_git_header(before: _Blob | None, after: _Blob | None) -> bool:
    blobs = [blob for blob in (before, after) if blob]
    return any(blob.mode != 0o100644 or not blob.size or not _has_lines(blob) for blob in blobs)


def _file_patch(
    path: str, before: _Blob | None, after: _Blob | None, has_git_header: bool
) -> Iterator[bytes]:
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    is_same = before is not None and after is not None and _has_same_content(before, after)
    if has_git_header:
        yield f"diff --git {old_name} {new_name}\n{_modes(before, after)}".encode()
        if not is_same:
            ids = (blob.object_id() if blob else _NO_OBJECT for blob in (before, after))
            mode = f" {after.mode:o}" if before and after and before.mode == after.mode else ""
            yield f"index {'..'.join(ids)}{mode}\n".encode()
    if is_same:
        return
    if not (_has_lines(before) and _has_lines(after)):
        yield b"GIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)  # For `git apply --reverse`.
        return
    # Latin-1 maps each byte to one character and back.
    old, new = (split_lines(((b and b.data) or b"").decode("latin-1")) for b in (before, after))
    if old or new:
        names = old_name if before else "/dev/null", new_name if after else "/dev/null"
        yield "--- {}\n+++ {}\n".format(*names).encode()
        yield "".join(hunks(old, new)).encode("latin-1")


def _modes(before: _Blob | None, after: _Blob | None) -> str:
    if before and after:
        is_same = before.mode == after.mode
        return "" if is_same else f"old mode {before.mode:o}\nnew mode {after.mode:o}\n"
    if before:
        return f"deleted file mode {before.mode:o}\n"
    return f"new file mode {after.mode:o}\n" if after else ""


def _quoted(name: str) -> str:
    """Return a name in ASCII: as a C string if it has a space or any unusual byte."""
    raw = name.encode("utf-8", "surrogateescape")
    escaped = _NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], raw).decode()
    return name if escaped == name and " " not in name else f'"{escaped}"'


def _literal(blob: _Blob | None) -> Iterator[bytes]:
    """Yield a whole file as one hunk of a binary patch: deflated, in lines of base 85."""
    yield b"literal %d\n" % (blob.size if blob else 0)
    compressor, width = zlib.compressobj(1), len(_LENGTH_LETTERS)
    pending = b""
    for chunk in blob.chunks() if blob else ():
        pending += compressor.compress(chunk)
        whole = len(pending) - len(pending) % width
        yield _base85_lines(pending[:whole])
        pending = pending[whole:]
    yield _base85_lines(pending + compressor.flush()) + b"\n"


def _base85_lines(data: bytes) -> bytes:
    width = len(_LENGTH_LETTERS)
    pieces = (data[start : start + width] for start in range(0, len(data), width))
    return b"".join(
        b"%c%s\n" % (_LENGTH_LETTERS[len(piece) - 1], base64.b85encode(piece, pad=True))
        for piece in pieces
    )
