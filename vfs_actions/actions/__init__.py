"""The built-in actions, and the groups by which a host allows them."""

from __future__ import annotations

from collections.abc import Iterable

from vfs_actions.actions import edit, history, listing, read, search, tree, undo, upload
from vfs_actions.definition.action import Action
from vfs_actions.replies.hints import nearest
from vfs_core import ConfigError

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


def select(
    allow: str | Iterable[str], extra: Iterable[Action], can_undo: bool
) -> dict[str, Action]:
    """Return, by name, the read actions, the groups and actions in `allow`, and `extra`."""
    if not isinstance(allow, Iterable) or not isinstance(extra, Iterable):
        raise ConfigError("allow takes a group or a list of names, and extra a list of actions")
    added: dict[str, Action] = {}
    for action in extra:
        if not isinstance(action, Action):
            raise ConfigError("extra takes functions decorated with @action(...)")
        if action.name in BUILT_IN or action.name in added:
            raise ConfigError(f"two actions are named {action.name!r}")
        added[action.name] = action
    choices = {name: (action,) for name, action in (BUILT_IN | added).items()} | GROUPS
    allowed = set(_READ)
    for name in map(str, [allow] if isinstance(allow, str) else allow):
        if name not in choices:
            meant = nearest(name, choices)
            advice = f"did you mean {meant!r}?" if meant else "use 'read', 'write' or 'all'"
            if name == "run_command":
                advice = "it is enabled by commands=Sandbox(), or by vfs mcp --commands"
            raise ConfigError(f"allow has no group or action {name!r}; {advice}")
        allowed.update(choices[name])
    if not can_undo:
        allowed.discard(undo.undo)
    return {action.name: action for action in _ALL if action in allowed} | added
