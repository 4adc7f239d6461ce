"""`RunningContext`: what an action receives, and its only way to the files."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.seen import as_seen
from vfs_actions.definition.transaction import Transaction
from vfs_core import Filesystem
from vfs_core.paths import is_within


class RunningContext(ActionContext):
    """The context that an action receives: the host's, with its files under the toolkit's policy.

    The toolkit makes one each time that it runs an action. A host never does. A call that the
    action makes with it, on any toolkit, is a part of the action's own call.
    """

    _transaction: Transaction

    def __init__(self, transaction: Transaction) -> None:
        vars(self).update(vars(transaction.context))
        self._transaction = transaction

    @property
    def fs(self) -> Filesystem:
        """The filesystem to work on. It is read-only unless the action declares `mutates`.

        Changes are recorded for undo. In a preview, they go to a draft.
        """
        return self._transaction.fs

    def named(self, name: str | None, *, writing: bool = False) -> Filesystem:
        """Return the filesystem called `name` under the same policy, read-only unless `writing`.

        Raises:
            ActionError: The context has no filesystem of that name.
        """
        return self._transaction.open(name or DEFAULT_FILESYSTEM, writing)

    def over(
        self, filesystem: Filesystem, *, filesystems: Mapping[str, Filesystem | str] | None = None
    ) -> ActionContext:
        transaction = self._transaction
        derived = transaction.context.over(filesystem, filesystems=filesystems)
        derived._transaction = transaction if transaction.name_of(filesystem) else None
        return derived

    def on_success(self, callback: Callable[[], object]) -> None:
        """Run `callback` once the call has succeeded: not after a dry run, a refusal or a replay.

        An action may run on a draft, or twice, so put every effect outside `fs` here.
        """
        self._transaction.callbacks.append(callback)

    @property
    def request_key(self) -> str | None:
        """For a change with a `request_id`, a digest that is the same each time it is sent."""
        return self._transaction.key

    @property
    def max_chars(self) -> int:
        """The length of the longest text that fits in one answer."""
        return self._transaction.policy.max_chars

    @property
    def deadline(self) -> float:
        """The `time.monotonic()` at which a search should stop and return what it has."""
        return self._transaction.deadline

    def note_version(self, path: str, version: str | None) -> None:
        """Note that the model has seen this `version` of `path`, or with `None` that it is gone.

        Overwriting any other version is then a conflict. The note is kept if the call succeeds.
        """
        self._transaction.versions[path] = version

    def known_version(self, path: str) -> str | None:
        """Return the version of `path` that the model last saw, if any.

        If the file has a new version but the same bytes, as after a `touch`, return the new one.
        """
        known = self._transaction.known_version(path)
        return None if known is None else as_seen(known).current_version(self.fs, path)

    def known_paths(self, directory: str) -> list[str]:
        """Return the files at or below `directory` of which the model has seen a version."""
        return [path for path in list(self.versions) if is_within(path, directory)]

    def converter_for(self, path: str) -> Callable[[bytes], str] | None:
        """Return the one of the toolkit's `converters` that gives the text of `path`, if any."""
        for suffix, converter in self._transaction.policy.converters.items():
            if path.lower().endswith(suffix):
                return converter
        return None

    def note_paths(self, paths: Iterable[str]) -> None:
        """Add `paths` to the audit event, which starts with the call's `VirtualPath` arguments."""
        self._transaction.paths += paths

    def remember(self, key: Hashable, value: object, size: int) -> None:
        """Cache `value`, of about `size` bytes, for later read-only calls on this filesystem.

        Nothing is dropped when files change, so `key` must hold a version or come from a cursor.
        """
        transaction = self._transaction
        transaction.policy.cache.put((transaction.view_id, key), value, size)

    def recall(self, key: Hashable) -> Any:
        """Return what `remember` cached under `key`, or `None`."""
        transaction = self._transaction
        return transaction.policy.cache.get((transaction.view_id, key))
