"""The diff of one path between two filesystems."""

from __future__ import annotations

from vfs_actions.definition.lookup import entry_at
from vfs_actions.text.diffs import MAX_DIFF_BYTES, header, summary, unified_diff
from vfs_core import Change, Entry, Filesystem


def describe_change(old: Filesystem | None, new: Filesystem, change: Change) -> str:
    """A unified diff, or a header and one line where that cannot show it. Never follows a link."""
    path = change.path
    before = entry_at(old, path, follow_links=False) if old and change.kind != "added" else None
    after = None if change.kind == "deleted" else entry_at(new, path, follow_links=False)
    entries = [entry for entry in (before, after) if entry]
    if not entries:
        return ""
    top = header(path, before is not None, after is not None)
    if any(entry.kind != "file" for entry in entries):
        return f"{top}[{_kind(old, before)} -> {_kind(new, after)}]\n"
    if any(entry.size > MAX_DIFF_BYTES for entry in entries):
        sizes = (entry.size if entry else 0 for entry in (before, after))
        return top + summary("too large to compare", *sizes)
    diff = unified_diff(path, _content(old, before), _content(new, after))
    if before and after and before.mode and after.mode and before.mode != after.mode:
        return f"{top}[mode {before.mode:o} -> {after.mode:o}]\n{diff[len(top) :]}"
    return diff or f"{top}[same content]\n"


def _content(fs: Filesystem | None, entry: Entry | None) -> bytes | None:
    return fs.read(entry.path, length=MAX_DIFF_BYTES + 1) if fs and entry else None


def _kind(fs: Filesystem | None, entry: Entry | None) -> str:
    if fs is None or entry is None:
        return "nothing"
    if entry.kind == "symlink":
        target = fs.read_link(entry.path)
        # An absolute target is a path of the host.
        return "link" if target.startswith("/") else f"link to {target!r}"
    return entry.kind
