"""One call of one action, from its arguments to its result."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import BaseModel

from vfs_actions.definition.action import Action
from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext, fingerprint
from vfs_actions.definition.errors import ActionError, logger
from vfs_actions.definition.models import Output
from vfs_actions.definition.paths import PathArguments
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Result
from vfs_actions.definition.running import Access, DraftAccess, WriteAccess
from vfs_actions.replies import budget
from vfs_actions.replies.hints import explain
from vfs_actions.runtime import replays
from vfs_actions.runtime.arguments import forgive, validate
from vfs_actions.runtime.previews import Rehearsal, stale_preview
from vfs_core import AlreadyRecordedError, ConfigError, Draft, VFSError


@dataclass
class Call:
    """Validated arguments, and the steps that can be taken with them. Steps raise on failure."""

    policy: Policy
    action: Action
    context: ActionContext
    paths: PathArguments
    request_id: str | None
    params: BaseModel = field(init=False)
    #: Where to resume, if the cursor is one that the budget made.
    position: budget.PagePosition | None = None
    _drafts: dict[str, Draft] | None = None

    def parse(self, arguments: object) -> None:
        given = forgive(self.action, arguments)
        cursor = given.pop("cursor", None)
        has_own = cursor is not None and "cursor" in self.action.input_model.model_fields
        if has_own and cursor != "" and not str(cursor).startswith(budget.MARK):
            given["cursor"], cursor = cursor, None
        self.params = validate(self.action, given, self.paths)
        if cursor:
            self.position = budget.position_of(str(cursor), self._id)
            if has_own and self.position.inner:
                self.params = self.params.model_copy(update={"cursor": self.position.inner})

    @property
    def mutates(self) -> bool:
        return self.action.mutates and self.position is None

    def read(self) -> Result:
        access = Access(self.policy, self.context)
        if self.position is not None:
            answer = self.policy.cache.get(self._cache_key(self.position.digest))
            if answer is not None:
                return budget.page(answer, self.position, self._id, self.policy.max_chars)
            if self.action.mutates:
                raise ActionError(
                    "not_found", "The rest of that answer is gone. Do not repeat the call."
                )
        result = self._result(self._act(access))
        self._succeeded(access)
        return result

    def rehearse(self) -> Rehearsal:
        """Run on drafts, writing nothing. `close` discards them."""
        drafts: dict[str, Draft] = {}
        self._drafts = drafts
        with ExitStack() as recordings:
            access = DraftAccess(
                self.policy, self.context, self.action.name, self._key, recordings, drafts
            )
            output = self._act(access)
        return Rehearsal(self.action, self.params, self._id, access, output)

    def prepare(self) -> Rehearsal | Result:
        """Rehearse, unless the request has landed already: a replay needs no approval."""
        if self._key is None:
            return self.rehearse()
        try:
            with suppress(_ClaimOnly), self._recorded():
                rehearsal = self.rehearse()
                raise _ClaimOnly
        except AlreadyRecordedError as earlier:
            return self._replay(earlier)
        return rehearsal

    def land(self, if_preview: str | None, rehearsal: Rehearsal | None) -> Result:
        """Make the change, as one record. With `rehearsal` or `if_preview`, exactly that change."""
        try:
            with self._recorded() as access:
                result = self._result(self._change(access, if_preview, rehearsal))
                if access.records:
                    result.undo_id = access.records[0].undo_id
                if not any(self.paths.found):
                    # The arguments named no path, so the audit trail gets those that changed.
                    self.paths.found[:] = [p for record in access.records for p in record.paths]
                if self._key is not None:
                    for record in access.records:
                        record.set_result(replays.sealed(result, self._id, self.context))
        except AlreadyRecordedError as earlier:
            return self._replay(earlier)
        self._succeeded(access)
        return result

    def close(self) -> None:
        while self._drafts:
            self._drafts.popitem()[1].discard()

    @contextmanager
    def _recorded(self) -> Iterator[WriteAccess]:
        if self._key is not None and not self.policy.undo:
            raise ActionError(
                "unsupported", "A request_id is kept in the undo record, and undo is turned off."
            )
        with ExitStack() as recordings:
            yield WriteAccess(self.policy, self.context, self.action.name, self._key, recordings)

    def _act(self, access: Access) -> BaseModel | str:
        if self.action.mutates:
            names = (DEFAULT_FILESYSTEM, *self.context.filesystems)
            self.paths.refuse_odd_new_names(
                lambda path: any(access.open(name, False).exists(path) for name in names)
            )
        access.paths = self.paths.found
        try:
            output = self.action.function(self.params, self.context._copy(access))
        except ConfigError as error:
            if isinstance(error, ImportError):
                raise
            # The storage library's word for a bad argument, which here came from the model.
            raise ActionError("invalid_arguments", explain(error, None).message) from error
        if not isinstance(output, BaseModel | str):
            raise TypeError(f"{self.action.name} must return a pydantic model or a str")
        return output

    def _change(
        self, access: WriteAccess, if_preview: str | None, rehearsal: Rehearsal | None
    ) -> BaseModel | str:
        if rehearsal is None and if_preview is None:
            return self._act(access)
        if rehearsal is None:
            rehearsal = self._rehearse_again(if_preview)
        elif rehearsal.writes_history:
            rehearsal = self._rehearse_again(rehearsal.preview.digest)
        if not rehearsal.writes_history:
            return rehearsal.apply(access)
        output = self._act(access)
        rehearsal.require_same_changes(access)
        return output

    def _rehearse_again(self, digest: str | None) -> Rehearsal:
        self.close()
        try:
            rehearsal = self.rehearse()
        except (ActionError, VFSError) as error:
            if error.code in _NOT_ABOUT_THE_FILES:
                raise
            raise stale_preview() from error
        if rehearsal.preview.digest != digest:
            raise stale_preview()
        return rehearsal

    def _succeeded(self, access: Access) -> None:
        self.context._keep_versions(access.versions)
        for callback in access.callbacks:
            try:
                callback()
            except Exception:
                logger.exception("An on_success callback of %s failed", self.action.name)

    # The budget.

    def _result(self, output: BaseModel | str) -> Result:
        answer = budget.answer_of(output, self.policy.max_chars, self.action.paged)
        if self.action.mutates and not self.action.paged:
            # Its schema has no cursor, so a model told to repeat the call would act twice.
            answer = answer._replace(text=budget.clipped(answer.text, self.policy.max_chars))
        result = self.fitted(answer)
        result.output = output
        if isinstance(output, Output):
            result.image = output.image
        return result

    def fitted(self, answer: budget.Answer) -> Result:
        fits = len(answer.text) <= self.policy.max_chars
        if fits and answer.data is not None and self.position is None:
            return Result(answer.text, answer.data)
        own_cursor = str(getattr(self.params, "cursor", None) or "")
        position = budget.pinned(answer, self.position or budget.PagePosition(inner=own_cursor))
        self.policy.cache.put(self._cache_key(position.digest), answer, 4 * len(answer.text))
        return budget.page(answer, position, self._id, self.policy.max_chars)

    def _cache_key(self, digest: str) -> object:
        view = self.policy.views(self.context).id
        return view, self.context.undo_group, self.context.actor, self._id, digest

    # Request ids.

    @cached_property
    def _id(self) -> str:
        """The same for the same action and arguments, however they were spelled."""
        arguments = self.params.model_dump(
            mode="json", exclude_unset=True, exclude_defaults=True, exclude={"cursor"}
        )
        return fingerprint(self.action.name, json.dumps(arguments, sort_keys=True))

    @property
    def _key(self) -> str | None:
        if self.request_id is None:
            return None
        context = self.context
        return fingerprint(context.tenant, context.actor, context.run_id, self.request_id)

    def _replay(self, earlier: AlreadyRecordedError) -> Result:
        reading = self.context._copy(Access(self.policy, self.context))
        return replays.replay(earlier.result, self._id, reading)


_NOT_ABOUT_THE_FILES = ("storage", "corrupt", "config", "unsupported", "access_denied", "limit")


class _ClaimOnly(Exception):
    """Leaves a recording without sealing it, which frees its key."""
