"""Which actions one toolkit has, and what its model calls them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from vfs_actions.actions import BUILT_IN, GROUPS, NEEDS, command
from vfs_actions.definition.action import Action
from vfs_actions.definition.errors import ActionError
from vfs_actions.replies.hints import nearest, no_such_action
from vfs_core import ConfigError, Filesystem

if TYPE_CHECKING:
    from vfs_actions.sandbox.sandbox import Sandbox

_SENTENCE = re.compile(r"(?<=\.) +")
# A name that is also a plain word, such as `diff`, is not taken for the action.
_NAME = re.compile(r"\b[a-z]+(?:_[a-z]+)+\b")


class Selection:
    """The arguments are those of `Toolkit`.

    Attributes:
        actions: Each action, by the name that the model uses.
        names: That name for each built-in action that is allowed, by its original name.
        withheld: The built-in actions that the host has excluded or replaced.
    """

    def __init__(
        self,
        allow: str | Iterable[str],
        extra: Iterable[Action],
        commands: Sandbox | None,
        exclude: str | Iterable[str],
        rename: Mapping[str, str],
        replace: Mapping[str, Action],
        supported_by: Filesystem | None,
        can_undo: bool,
    ) -> None:
        if not isinstance(extra, Iterable):
            raise ConfigError("extra takes a list of actions")
        added = [_checked("extra", action) for action in extra]
        if not isinstance(rename, Mapping) or not isinstance(replace, Mapping):
            raise ConfigError("rename and replace each take a mapping from an action's name")
        if not isinstance(supported_by, Filesystem | None):
            raise ConfigError("supported_by takes a Filesystem")
        kept = {action.name for action in GROUPS["read"]}
        for name in _known("allow", allow, [*GROUPS, *BUILT_IN, *(a.name for a in added)]):
            kept.update([a.name for a in GROUPS[name]] if name in GROUPS else [name])
        # A command can do all that the write group can, so it needs all of that to be allowed.
        can_write = {a.name for a in GROUPS["write"]} - kept <= {
            "undo",
            "apply_patch",
            "replace_text",
        }
        excluded = _known("exclude", exclude, BUILT_IN)
        kept.difference_update(excluded, [] if can_undo else ["undo"])
        _known("rename", rename, [*BUILT_IN, command.NAME])
        self._replaced = _known("replace", replace, BUILT_IN)
        self.withheld = frozenset(excluded + self._replaced)
        for name, action in replace.items():
            if _checked("replace", action).mutates and not BUILT_IN[name].mutates:
                raise ConfigError(f"{name} only reads, so its replacement may not change files")
        self.names = {
            name: rename.get(name, name)
            for name in BUILT_IN
            if name in kept and (name in replace or _can_do(supported_by, name))
        }
        offered = [*(self._offered(name, replace.get(name)) for name in self.names), *added]
        if commands is not None:
            name = self.names[command.NAME] = rename.get(command.NAME, command.NAME)
            offered.append(dataclasses.replace(command.run_command(commands, can_write), name=name))
        self.actions: dict[str, Action] = {}
        for action in offered:
            if action.name in self.actions:
                raise ConfigError(f"two actions are named {action.name!r}")
            self.actions[action.name] = action
        for action in added:
            if action.name in BUILT_IN and action.name not in (*excluded, *rename):
                raise ConfigError(f"two actions are named {action.name!r}; see replace=")

    def refusal(self, name: str) -> ActionError:
        """Return the error for a call of `name`, which `find` gave no action for."""
        if name in self.names and self.names[name] != name:
            return ActionError("unknown_action", f"{name} is called {self.names[name]} here.")
        return no_such_action(name, self.actions, name in BUILT_IN)

    def _offered(self, name: str, replacement: Action | None) -> Action:
        action = replacement or BUILT_IN[name]
        description = action.description
        if replacement is None:
            description = " ".join(filter(None, map(self._made_true, _SENTENCE.split(description))))
        if (self.names[name], description) == (action.name, action.description):
            return action
        return dataclasses.replace(action, name=self.names[name], description=description)

    def _made_true(self, sentence: str) -> str:
        """Rename the actions that `sentence` names. Drop it if the model lacks one of them."""
        if any(name in BUILT_IN and name not in self.names for name in _NAME.findall(sentence)):
            return ""
        return _NAME.sub(lambda found: self.names.get(found[0], found[0]), sentence)

    def as_offered(self, asked: str | Action) -> str | Action:
        """Turn a built-in action's original name, which our own code uses, into the model's."""
        return self.names.get(asked, asked) if isinstance(asked, str) else asked

    def built_in(self, name: str) -> Action | None:
        """Return the action that has or had this name, if it is allowed."""
        return self.actions.get(self.names.get(name, name))

    def find(self, asked: str | Action) -> tuple[str, Action | None]:
        """Return the name under which a call runs, and its action unless that is not allowed.

        A renamed action does not answer to its old name, or a model could get past a host's check
        of the new one.
        """
        if not isinstance(asked, Action):
            return str(asked), self.actions.get(str(asked))
        # An `Action` comes from the host's own code, so only a built-in's name can forbid it.
        if self.actions.get(asked.name) is asked:
            return asked.name, asked
        if asked.name not in BUILT_IN:
            return self.names.get(asked.name, asked.name), asked
        if asked.name in self.names and asked.name not in self._replaced:
            return self.names[asked.name], asked
        return asked.name, None


def _checked(option: str, action: object) -> Action:
    if not isinstance(action, Action):
        raise ConfigError(f"{option} takes functions decorated with @action(...)")
    return action


def _known(option: str, given: str | Iterable[str], choices: Collection[str]) -> list[str]:
    if not isinstance(given, Iterable):
        raise ConfigError(f"{option} takes a name or a list of names")
    names = list(map(str, [given] if isinstance(given, str) else given))
    for name in names:
        if name not in choices:
            what, usual = "built-in action", f"use one of {', '.join(choices)}"
            if option == "allow":
                what, usual = "group or action", "use 'read', 'write' or 'all'"
            advice = f"did you mean {meant!r}?" if (meant := nearest(name, choices)) else usual
            if (option, name) == ("allow", command.NAME):
                advice = "it is enabled by commands=Sandbox(), or by vfs mcp --commands"
            raise ConfigError(f"{option} has no {what} {name!r}; {advice}")
    return names


def _can_do(fs: Filesystem | None, name: str) -> bool:
    if fs is None:
        return True
    # This one may write to another filesystem.
    writes_here = BUILT_IN[name].mutates and name != "copy_between_filesystems"
    has_feature = name not in NEEDS or fs.supports(NEEDS[name])
    return has_feature and (not writes_here or fs.supports("write"))
