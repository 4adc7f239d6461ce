"""The built-in actions, and the groups by which a host allows them."""

from __future__ import annotations

from typing import Literal

from vfs_actions.actions import edit, history, listing, many_files, read, search, tree, undo, upload
from vfs_actions.definition.action import Action

_READ = (
    read.read_file,
    read.read_stream,
    listing.list_contents,
    listing.stat,
    listing.file_exists,
    listing.get_visibility,
    search.glob,
    search.grep,
    history.list_revisions,
    history.read_revision,
    history.diff,
)
_WRITE = (
    *_READ,
    edit.write_file,
    edit.edit_file,
    many_files.apply_patch,
    many_files.replace_text,
    tree.move_file,
    tree.copy_file,
    tree.delete_file,
    tree.create_directory,
    tree.delete_directory,
    undo.commit,
    undo.undo,
)
_ALL = (
    *_WRITE,
    upload.write_stream,
    tree.copy_between_filesystems,
    tree.set_visibility,
    undo.rollback,
    tree.clear,
)
GROUPS: dict[str, tuple[Action, ...]] = {"read": _READ, "write": _WRITE, "all": _ALL}
BUILT_IN = {action.name: action for action in _ALL}
#: The feature that an action needs of its filesystem, besides `"write"` if it changes files.
NEEDS: dict[str, Literal["revisions", "visibility", "conditional_write"]] = {
    **dict.fromkeys(("list_revisions", "read_revision", "diff"), "revisions"),
    **dict.fromkeys(("commit", "undo", "rollback", "write_stream"), "revisions"),
    **dict.fromkeys(("get_visibility", "set_visibility"), "visibility"),
    **dict.fromkeys(("edit_file", "apply_patch", "replace_text"), "conditional_write"),
}
