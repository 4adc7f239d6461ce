"""Previews that wait for an answer.

Each is a saved draft, with the action's answer as its note. One that cannot be stored, such as one
with callbacks, can wait in the toolkit's cache instead.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import fields
from datetime import timedelta
from typing import Any, cast

from pydantic import BaseModel

from vfs_actions.definition.context import DEFAULT_FILESYSTEM
from vfs_actions.definition.errors import ActionError, logger
from vfs_actions.definition.models import Image
from vfs_actions.definition.results import Preview
from vfs_actions.definition.runs import fingerprint
from vfs_actions.definition.seen import Seen, as_seen
from vfs_actions.definition.transaction import Transaction
from vfs_core import Change, VFSError, WaitingDraft

#: The note that takes the place of a preview once it has been declined.
_DECLINED = {"declined": True}
#: What a preview in memory counts as. The content of its drafts is mostly on disk.
_BYTES_IN_MEMORY = 4 << 20
#: As long as a saved preview lasts.
_KEPT_FOR = timedelta(days=7)


class UsedError(ActionError):
    """The saved preview has been landed already, or declined."""

    def __init__(self, is_declined: bool = False) -> None:
        self.is_declined = is_declined
        what = "change was declined" if is_declined else "approval has been used"
        super().__init__(
            "conflict", f"This {what}, so nothing was done. Repeat the call if it is due."
        )


class SavedDigests:
    """The digests under which one call has saved previews, for a host that declines without one."""

    def __init__(self, transaction: Transaction, call_id: str) -> None:
        who = transaction.context
        self._base = transaction.views(DEFAULT_FILESYSTEM).writable
        self._directory = fingerprint(who.tenant, who.actor, who.run_id, call_id)

    def add(self, digest: str) -> None:
        with suppress(VFSError):
            self._base.private("previews", ttl=_KEPT_FOR).write(f"{self._directory}/{digest}", b"")

    def all(self) -> list[str]:
        with suppress(VFSError):
            return [
                each.name for each in self._base.private("previews").list_contents(self._directory)
            ]
        return []


class SavedPreview:
    """The saved drafts of one preview, in the filesystems that `transaction` can reach."""

    def __init__(self, transaction: Transaction, call_id: str, digest: str) -> None:
        who = transaction.context
        self._transaction = transaction
        self._key = fingerprint(who.tenant, who.actor, who.run_id, call_id, digest)

    def _draft(self, name: str = DEFAULT_FILESYSTEM) -> WaitingDraft:
        base = self._transaction.views(name).writable
        return WaitingDraft.open_in(base, fingerprint(self._key, name))

    def _can_hold(self, name: str = DEFAULT_FILESYSTEM) -> bool:
        fs = self._transaction.views(name).writable
        return fs.supports("revisions") and fs.supports("write")

    def save(self, preview: Preview) -> bool:
        """Save what the transaction has drafted. Return false if the action must run again."""
        drafted = self._transaction
        names = list(drafted.drafts)
        if drafted.has_callbacks or not all(map(self._can_hold, [DEFAULT_FILESYSTEM, *names])):
            return False
        if (output := _encoded(drafted.output)) is None:
            return False
        note = {
            "preview": {field.name: getattr(preview, field.name) for field in fields(preview)},
            "output": output,
            "filesystems": [name for name in names if name != DEFAULT_FILESYSTEM],
            "versions": {path: _seen(each) for path, each in drafted.versions.items()},
            "appends": drafted.appends,
            "paths": drafted.paths,
        }
        try:
            # The note goes last, so that whoever finds it finds all the drafts.
            for name in note["filesystems"]:
                self._draft(name).fill(drafted.drafts[name], True)
            self._draft().fill(drafted.drafts.get(DEFAULT_FILESYSTEM), note)
        except VFSError as error:
            logger.warning("A preview could not be saved, so its action will run again: %s", error)
            return False
        return True

    def keep_in_memory(self, preview: Preview, drafted: Transaction) -> None:
        """Keep a preview that is not saved, so that this toolkit need not run it again."""
        # In a list, so that only one of two threads can take it.
        self._transaction.policy.cache.put(self._memory_key, [(preview, drafted)], _BYTES_IN_MEMORY)

    def take_from_memory(self) -> tuple[Preview, Transaction] | None:
        with suppress(IndexError):
            kept = self._transaction.policy.cache.get(self._memory_key) or []
            preview, drafted = kept.pop()
            # Its callbacks may use the `deps` that they were made with.
            if not drafted.has_callbacks or drafted.context.deps is self._transaction.context.deps:
                return preview, drafted
        return None

    @property
    def _memory_key(self) -> object:
        transaction = self._transaction
        return "preview", transaction.view_id, transaction.context.undo_group, self._key

    def preview(self) -> Preview | None:
        """Return the saved preview, if it is still waiting."""
        note = self._draft().note() if self._can_hold() else None
        return None if note in (None, _DECLINED) else _preview_in(note)

    def reopen(self) -> Preview | None:
        """Give the transaction the saved drafts and answer, as if the action had just run in it.

        Return `None` if nothing was saved, or it has expired.

        Raises:
            UsedError: It has been landed or declined.
        """
        if not self._can_hold() or not (first := self._draft()).is_filled():
            return None
        if (note := first.note()) in (None, _DECLINED):
            raise UsedError(is_declined=note is not None)
        if (output := _decoded(note["output"])) is None:
            return None
        transaction = self._transaction
        transaction.drafts = {DEFAULT_FILESYSTEM: first}
        transaction.drafts |= {name: self._draft(name) for name in note["filesystems"]}
        transaction.output, transaction.paths[:] = output, note["paths"]
        transaction.versions = {path: s and Seen.of(*s) for path, s in note["versions"].items()}
        transaction.appends = note["appends"]
        return _preview_in(note)

    def if_current(self) -> Preview | None:
        """Return the saved preview, unless a path that it changes has changed since."""
        with suppress(VFSError, ActionError):
            preview = self.reopen()
            drafts = cast("list[WaitingDraft]", [*self._transaction.drafts.values()])
            return preview if all(draft.is_current() for draft in drafts) else None
        return None

    def decline(self) -> None:
        """Delete the saved changes, and refuse this digest until its preview is saved again."""
        self.take_from_memory()
        with suppress(VFSError):
            if not self._can_hold() or not (first := self._draft()).is_filled():
                return
            if (note := first.note()) not in (None, _DECLINED):
                first.fill(None, _DECLINED)
                for name in note["filesystems"]:
                    self._draft(name).discard()


def _seen(version: str | None) -> object:
    return None if version is None else [version, as_seen(version).digest, as_seen(version).lines]


def _preview_in(note: dict[str, Any]) -> Preview:
    stored = note["preview"]
    return Preview(**stored | {"changes": [Change(*each) for each in stored["changes"]]})


def _encoded(output: BaseModel | str) -> Any:
    """Return `output` as JSON values, or `None` if they would not give the same back."""
    if isinstance(output, str):
        return output
    with suppress(ValueError, TypeError):
        # A dump leaves out the fields that are only for the model.
        excluded = (name for name, field in type(output).model_fields.items() if field.exclude)
        rest = {name: getattr(output, name) for name in excluded}
        image = rest.get("image")
        stored = {
            "model": _name_of(type(output)),
            "json": output.model_dump_json(by_alias=True, round_trip=True),
            "strings": {name: value for name, value in rest.items() if type(value) is str},
            "image": isinstance(image, Image) and [b64encode(image[0]).decode(), image[1]],
        }
        if isinstance(again := _decoded(stored), BaseModel) and dict(again) == dict(output):
            return stored
    return None


def _decoded(stored: Any) -> BaseModel | str | None:
    if isinstance(stored, str):
        return stored
    # Nothing is imported by a stored name: the class must be one that this program has defined.
    waiting = [BaseModel]
    while waiting:
        waiting += (model := waiting.pop()).__subclasses__()
        if _name_of(model) == stored["model"]:
            with suppress(ValueError):
                rest = dict(stored["strings"])
                if image := stored["image"]:
                    rest["image"] = Image(b64decode(image[0]), image[1])
                return model.model_validate_json(stored["json"]).model_copy(update=rest)
    return None


def _name_of(model: type[BaseModel]) -> str:
    return f"{model.__module__}.{model.__qualname__}"
