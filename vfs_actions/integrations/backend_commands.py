"""What the frameworks' backends need for commands: the action, and paths that match a shell's."""

from __future__ import annotations

import re
from typing import NamedTuple

from vfs_actions.actions.command import NAME, CommandAction
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError
from vfs_actions.replies.wording import encodable
from vfs_actions.runtime.toolkit import Toolkit
from vfs_core import VFSError

#: Where commands see a checkout if it cannot be mounted. A run may have had several in turn.
_ANY_CHECKOUT = re.compile(r".*?/vfs-checkout-\w+/files(?=/|$)")


def command_action(toolkit: object) -> CommandAction | None:
    action = toolkit._selection.built_in(NAME) if isinstance(toolkit, Toolkit) else None
    return action if isinstance(action, CommandAction) else None


class Root(NamedTuple):
    """Converts a backend's absolute paths. `place` is where commands see the root, if any do."""

    place: str = ""

    def inside(self, path: str) -> str | None:
        """Return `path` from the root, or `None` if it is an absolute path of something else."""
        if not path.startswith("/"):
            return path
        if f"{path}/".startswith(f"{self.place}/"):
            return path.removeprefix(self.place).lstrip("/")
        if _ANY_CHECKOUT.fullmatch(self.place) and (earlier := _ANY_CHECKOUT.match(path)):
            return path[earlier.end() :].lstrip("/")
        return None

    def is_above(self, path: str) -> bool:
        """Whether `path` is a directory that holds `place`."""
        return path.startswith("/") and self.place.startswith(f"{path.rstrip('/')}/")

    def relative(self, path: str) -> str:
        """Return `path` from the root, for which `/` also stands."""
        inside = self.inside(path)
        return path.lstrip("/") if inside is None else inside

    def absolute(self, path: str) -> str:
        return f"{self.place}/{path}" if path else self.place or "/"

    def shown(self, path: str) -> str:
        return encodable(self.absolute(path))


def root_of(toolkit: Toolkit, context: ActionContext) -> Root:
    """Return the `Root` of a toolkit's backend. It may block, to make the run's checkout."""
    if (action := command_action(toolkit)) is None:
        return Root()
    try:
        return Root(action.place(context, toolkit._policy.views(context)))
    except (ActionError, VFSError):
        return Root()  # The files can still be used, and a command will report the cause.
