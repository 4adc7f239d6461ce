"""`Call`: one request for one action, from its raw arguments to its audited result."""

from __future__ import annotations

import asyncio
import inspect
import json
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel

from vfs_actions.actions import BUILT_IN
from vfs_actions.actions.command import CommandAction
from vfs_actions.actions.selection import Selection
from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError, Naming
from vfs_actions.definition.models import Output
from vfs_actions.definition.paths import PathArguments
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Preview, Result
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.runs import fingerprint, in_flight
from vfs_actions.definition.transaction import NestedTransaction, Transaction, enclosing
from vfs_actions.replies import budget, hints
from vfs_actions.replies.wording import LISTED_IN_DATA, encodable
from vfs_actions.runtime import audit, outcomes, previews, waiting
from vfs_actions.runtime.arguments import parse
from vfs_actions.runtime.pending import SavedDigests, SavedPreview, UsedError
from vfs_core import AlreadyRecordedError, ConfigError, Draft, VFSError

Arguments: TypeAlias = "Mapping[str, Any] | BaseModel | str | None"
Approver: TypeAlias = "Callable[[Preview], object]"
_Step = TypeVar("_Step")

#: A second preview that fails with one of these says nothing about whether the files changed.
_NOT_ABOUT_THE_FILES = ("storage", "corrupt", "config", "unsupported", "access_denied", "limit")
_BUILT_IN_FUNCTIONS = [action.function for action in BUILT_IN.values()]


class Pause:
    """A host's way of waiting for a person's approval. Subclass it, and pass one to `Call.run`.

    An answer is `True` to approve, or anything else to decline. A string goes back to the model.
    Each method may be async.
    """

    def ask(self, preview: Preview) -> object:
        """Show `preview`, and return the answer.

        A host that cannot wait keeps `preview.digest` and raises instead. The exception comes out
        of `run`, with the preview saved and nothing changed, and the host repeats the call once it
        has the answer.
        """
        raise NotImplementedError

    def resume(self) -> tuple[object, str | None] | None:
        """If this call is such a repeat, return the answer and the digest that it was given for."""
        return None

    def finish(self) -> None:
        """Clean up after a resumed call has been landed or declined."""


class Call:
    """One request for one action. Get one from `Toolkit.call`.

    Bad arguments and storage faults never raise. They come back as a failed `Result`. A call ends
    with its first `Result`, which is audited, and a further step is a `ConfigError`. Once it has
    been previewed, it lands that change or nothing. Use it from one thread at a time.

    Attributes:
        name: The name of the action.
        arguments: The arguments as they were given.
        context: The host's context.
        request_id: With one, a change is made once however often it is sent.
        mutates: Whether the action is allowed, and changes files.
        approve: The toolkit's `approve` function, unless an enclosing call's approval covers it.

    Example:
        >>> call = toolkit.call("write_file", {"path": "plan.md", "content": "ship\\n"}, context)
        >>> call.preview().changes
        [Change(path='plan.md', kind='added', entry_kind='file', to=None)]
        >>> call.run().text
        "Created 'plan.md' (5 bytes)."
    """

    _params: BaseModel
    #: Where to resume a long answer, if the arguments hold a cursor that the budget made.
    _position: budget.PagePosition | None = None
    _is_parsed = _is_saved = _has_ended = _is_abandoned = _is_dry_run = False
    #: The preview that is waiting for an answer, and the transaction that holds its drafts.
    _held: tuple[Preview, Transaction] | None = None

    def __init__(
        self,
        policy: Policy,
        selection: Selection,
        approve: Approver | None,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        request_id: str | None,
    ) -> None:
        if not isinstance(context, ActionContext):
            raise ConfigError("the context must be an ActionContext")
        self.name, self._allowed = selection.find(action)
        self._selection = selection
        #: What the model calls each built-in action, for advice. An inner call keeps the outer's.
        self._names: Mapping[str, str] | None = None if enclosing(context) else selection.names
        self.arguments = arguments
        self.context = context
        self.request_id = request_id
        self.approve = approve
        self._policy = policy
        if (outer := enclosing(context)) and outer.is_approved_by(policy, approve):
            self.approve = None
        self.mutates = self._allowed is not None and self._allowed.mutates
        command = self._allowed if isinstance(self._allowed, CommandAction) else None
        self._is_command = command is not None
        #: Whether the action may do more than change files, so that a preview must not run it.
        self._asks_first = command is not None and command.asks_first
        self._paths = PathArguments(context.absolute_root)
        #: Every digest that was shown or asked for. The change must match them all.
        self._digests: set[str] = set()
        #: Those that were asked for, whose previews an earlier call may have saved.
        self._given_digests: set[str] = set()
        self._drafted: list[Transaction] = []
        #: How `arun` gets a thread. A host replaces it to ration them.
        self._run_step = waiting.on_thread
        self._started = time.perf_counter()

    # Asking, then landing.

    def run(self, *, if_preview: str | None = None, pause: Pause | None = None) -> Result:
        """Ask for any approval that a change needs, then run the action.

        Args:
            if_preview: The digest of an earlier preview. Land exactly that change, or nothing.
            pause: The host's own way of asking. It is asked first, and then `approve`.
        """
        if not self.mutates or (pause is None and self.approve is None):
            return self.land(if_preview)
        steps = self._ask_then_land(if_preview, pause)
        step = next(steps)
        while not isinstance(step, Result):
            try:
                answer = step()
                answer = waiting.wait_for(answer) if inspect.isawaitable(answer) else answer
            except Exception:
                self._set_aside()
                raise
            step = steps.send(answer)
        return step

    async def arun(self, *, if_preview: str | None = None, pause: Pause | None = None) -> Result:
        """As `run`, with `if_preview` and `pause`, but without blocking the event loop.

        If it is cancelled while a change is landing, it raises only once that has ended. A call
        that is still queued, in its preview or waiting for approval changes nothing.
        """
        steps = self._ask_then_land(if_preview, pause)
        step = await self._on_thread(partial(steps.send, None))
        while not isinstance(step, Result):
            try:
                # A plain function may block on a person. An async one only makes its coroutine.
                answer = await waiting.ask_host(step)
                answer = await answer if inspect.isawaitable(answer) else answer
            except Exception:
                await self._on_thread(self._set_aside)
                raise
            step = await self._on_thread(partial(steps.send, answer))
        return step

    async def _on_thread(self, step: Callable[[], _Step]) -> _Step:
        with nullcontext() if self._is_built_in else waiting.watching_for_stalls():
            try:
                return await self._run_step(step, self.mutates)
            except asyncio.CancelledError:
                self._is_abandoned = not self.mutates
                raise

    def _ask_then_land(
        self, if_preview: str | None, pause: Pause | None
    ) -> Generator[Callable[[], object] | Result, Any, None]:
        """Yield each of the host's functions to call, and take its answer. End with the result.

        It is a generator so that `run` and `arun` share it, and differ only in how they wait. A
        cancelled `arun` stops at the next `yield`.
        """
        self._start_step(if_preview)
        askers: list[Approver] = []
        answer, resumed, result = True, None, None
        if pause is not None and self.mutates:
            if (resumed := (yield pause.resume)) is None:
                askers.append(pause.ask)
            else:
                answer, digest = resumed
                self._start_step(digest)
        if self.approve is not None:
            askers.append(partial(waiting.call_safely, "approve", self.approve))
        while askers and answer is True and result is None:
            if isinstance(preview := self.preview(), Result):
                result = preview
            else:
                answer = yield partial(askers.pop(0), preview)
        if result is None:
            result = self.land() if answer is True else self.decline(answer)
        if pause is not None and resumed is not None:
            yield partial(waiting.call_safely, "Pause.finish", pause.finish)
        yield result

    # Waiting for an answer that may come to another process.

    def _saved_preview(self, digest: str) -> SavedPreview:
        self._is_change()
        return SavedPreview(self._begin(), self._id, digest)

    def _save(self) -> bool:
        """Save the preview that is held, if applying its drafts is all that landing it takes."""
        if self._held is not None and not self._is_saved and not enclosing(self.context):
            preview, drafted = self._held
            with suppress(VFSError):
                if not self._writes_history(drafted):
                    self._is_saved = SavedPreview(drafted, self._id, preview.digest).save(preview)
        return self._is_saved

    def _set_aside(self) -> None:
        """End this object's part, and keep its preview for the call that will land it."""
        with closing(self):
            # Running a built-in action again costs little, and gives the same change.
            if not self._save() and not self._is_built_in:
                self._keep_in_memory()

    def _keep_in_memory(self) -> None:
        if self._held is not None and not enclosing(self.context):
            preview, drafted = self._held
            if not self._writes_history(drafted):
                self._saved_preview(preview.digest).keep_in_memory(preview, drafted)
                self._drafted.remove(drafted)

    def _prepare(self) -> Preview | Result:
        """Do `Toolkit.prepare`."""
        with closing(self):
            found = self.preview()
            self._set_aside()
            if self._is_saved and isinstance(found, Preview):
                SavedDigests(self._begin(), self._id).add(found.digest)
            return found

    def _decline_prepared(self, digest: str | None, reason: str | None) -> Result:
        """Do `Toolkit.decline`."""
        with suppress(Exception):
            if digest is None and self._is_change():
                self._given_digests.update(SavedDigests(self._begin(), self._id).all())
        self._start_step(digest)
        return self.decline(reason)

    def _reopen(self) -> tuple[Preview, Transaction] | None:
        """Return the saved preview that was approved, if there is one."""
        if len(self._digests) != 1 or enclosing(self.context):
            return None
        drafted = self._begin()
        saved = SavedPreview(drafted, self._id, *self._digests)
        if held := saved.take_from_memory():
            self._drafted.append(held[1])
            return held
        try:
            preview = saved.reopen()
        except UsedError as error:
            # A file action can safely run again, to see whether it would make the same change.
            if self._is_built_in and not error.is_declined:
                return None
            raise
        if preview is None:
            return None
        self._is_saved = True
        self._drafted.append(drafted)
        return preview, drafted

    # The single steps. None of them asks for approval.

    def preview(self, if_preview: str | None = None) -> Preview | Result:
        """Run the action on a draft, which `run` or `land` then applies without running it again.

        Args:
            if_preview: The digest that the preview must have. Any other is a conflict.

        Returns:
            The `Preview` to approve. Or the `Result`, if there is nothing to approve: the action
            only reads, or it failed, or its `request_id` has already landed, or it is a confined
            command that changed nothing.
        """
        self._start_step(if_preview)
        try:
            if not self._is_change():
                return self._finish(self._read())
            preview, drafted = self._held or self._draft_unless_replayed()
            self._require_digest(preview)
        except Exception as error:
            return self._fail(error)
        self._digests.add(preview.digest)
        self._held = preview, drafted
        if self._is_command and not (preview.changes or self._asks_first or self._is_dry_run):
            return self.land()
        return preview

    def land(self, if_preview: str | None = None) -> Result:
        """Run a call that has been approved. With `if_preview`, land only that preview's change."""
        self._start_step(if_preview)
        try:
            result = self._change() if self._is_change() else self._read()
        except Exception as error:
            return self._fail(error)
        return self._finish(result)

    def decline(self, reason: object = None) -> Result:
        """Return the `not_approved` result. If `reason` is a string, the model is told it."""
        self._start_step(None)
        with suppress(Exception):
            self._is_change()  # Parsing finds the paths for the audit event.
            for digest in self._given_digests:
                self._saved_preview(digest).decline()
        advice = reason if isinstance(reason, str) and reason else "Ask the user how to go on."
        message = f"Not approved, so nothing was changed. {advice}"
        return self._fail(ActionError("not_approved", message))

    def dry_run(self) -> Result:
        """Write nothing, and return a result whose `text` and `preview` say what would change."""
        self.request_id, self._is_dry_run = None, True
        preview = self.preview()
        if isinstance(preview, Result):
            return preview
        data = {
            "digest": preview.digest,
            "changed": len(preview.changes),
            "changes": [change._asdict() for change in preview.changes[:LISTED_IN_DATA]],
        }
        text = encodable(f"Dry run; nothing was changed. {preview.text}")
        result = self._fit(budget.Answer(text, data))
        result.preview = preview
        if self._is_command:
            self._keep_in_memory()
        return self._finish(result, "dry_run")

    def close(self) -> None:
        """Free a preview's drafts now. A call that has ended has freed them already."""
        self._held = None
        while self._drafted:
            for draft in self._drafted.pop().drafts.values():
                draft.close()

    def _start_step(self, digest: str | None) -> None:
        if self._has_ended:
            raise ConfigError("this call has ended; make a new one with toolkit.call")
        if digest is not None:
            self._digests.add(digest)
            self._given_digests.add(digest)

    # Running the action. Everything below raises on failure.

    @property
    def _action(self) -> Action:
        if self._allowed is None:
            raise self._selection.refusal(self.name)
        return self._allowed

    @property
    def _is_built_in(self) -> bool:
        """Whether only this library's code runs, with no effect outside the files."""
        return self._allowed is None or self._allowed.function in _BUILT_IN_FUNCTIONS

    def _is_change(self) -> bool:
        """Parse the arguments, once. Asking for the next page of an answer is never a change."""
        if not self._is_parsed:
            action, request_id = self._action, self.request_id
            if request_id is not None and (not isinstance(request_id, str) or not request_id):
                raise ActionError("invalid_arguments", "request_id must be a non-empty string.")
            self._params, cursor = parse(action, self.arguments, self._paths)
            if cursor:
                self._position = budget.position_of(cursor, self._id)
                if self._position.inner and "cursor" in action.input_model.model_fields:
                    self._params = self._params.model_copy(update={"cursor": self._position.inner})
            self._is_parsed = True
        # `undo` only reads when it lists.
        is_change = self.mutates and self._position is None
        return is_change and not getattr(self._params, "_only_reads", False)

    def _begin(self) -> Transaction:
        parts = self._policy, self.context, self._paths.found
        outer = enclosing(self.context)
        transaction = Transaction(*parts) if outer is None else NestedTransaction(outer, *parts)
        transaction.approve = self.approve
        if self._is_command:
            transaction.is_cancelled = lambda: self._is_abandoned or waiting.is_cancelled()
        return transaction

    def _execute(self, transaction: Transaction) -> None:
        """Call the action's function."""
        names = self.context._filesystem_names
        # A path may be stored in another Unicode form. `_params` keeps the one that the model sent,
        # so that a retry has the same `_id`.
        params, paths = self._params, self._paths
        if stored := paths.respelled(lambda: [transaction.open(name, False) for name in names]):
            params, paths = parse(self._action, self.arguments, stored)[0], stored
            if self._position and self._position.inner:
                params = params.model_copy(update={"cursor": self._position.inner})
        if self.mutates:
            paths.refuse_odd_new_names(
                lambda path: any(transaction.open(name, False).exists(path) for name in names)
            )
        context = (self.context._new_running_context or RunningContext)(transaction)
        transaction.is_running = True
        try:
            with Naming(self._names):
                transaction.output = self._action.function(params, context)
        except ConfigError as error:
            if isinstance(error, ImportError):
                raise
            # The storage library refused an argument, and here the model chose it.
            raise ActionError("invalid_arguments", hints.explain(error, None).message) from error
        finally:
            transaction.is_running = False
        if not isinstance(transaction.output, BaseModel | str):
            raise TypeError(f"{self.name} must return a pydantic model or a str")

    def _read(self) -> Result:
        transaction = self._begin()
        if self._position is not None:
            answer = self._policy.cache.get(self._cache_key(self._position.digest))
            if answer is not None:
                return budget.page(answer, self._position, self._id, self._policy.max_chars)
            if self.mutates or self._is_command:
                message = "The rest of that answer is gone. Do not repeat the call."
                raise ActionError("not_found", message)
        self._execute(transaction)
        result = self._result(transaction.output)
        # Nobody gets an abandoned answer, so its versions must not count as seen.
        if not self._is_abandoned:
            transaction.succeed()
        return result

    def _change(self) -> Result:
        with in_flight(self.context.undo_group), self._recorded() as real:
            if self._asks_first:
                self._run_announced_command(real)
            elif self._digests:
                self._change_as_previewed(real)
            elif isinstance(real, NestedTransaction):
                self._change_within_another(real)
            else:
                self._execute(real)
            result = self._result(real.output)
            if real.records:
                result.undo_id = real.records[0].undo_id
            if not any(self._paths.found):
                # The arguments named no path, so the audit event gets those that changed.
                self._paths.found[:] = [path for record in real.records for path in record.paths]
            for record in real.records if real.key else ():
                record.set_result(outcomes.for_replay(result, self._id, self.context))
        real.succeed()
        return result

    @contextmanager
    def _recorded(self) -> Iterator[Transaction]:
        """Begin the real transaction. Raises `Replayed` if the request has already landed."""
        if self.request_id is not None and enclosing(self.context):
            message = "A call inside an action is a part of its change, and takes no request_id."
            raise ActionError("unsupported", message)
        if self.request_id is not None and not self._policy.undo:
            message = "A request_id is kept in the undo record, and undo is turned off."
            raise ActionError("unsupported", message)
        transaction = self._begin()
        try:
            with transaction.writing(self.name, self._key):
                yield transaction
        except AlreadyRecordedError as earlier:
            raise outcomes.Replayed(outcomes.replay(earlier, self._id, self._begin())) from None

    def _run_announced_command(self, real: Transaction) -> None:
        """Run a command whose preview only said that it would run, once that is approved."""
        if isinstance(real, NestedTransaction):
            # The outer action may be in its preview, or may run twice.
            message = "A command with the network, or not confined, cannot run inside an action."
            raise ActionError("unsupported", message)
        preview, drafted = self._held or self._draft()
        self._require_digest(preview)
        # A saved preview has no changes, but applying it is what uses the approval up.
        previews.apply_drafts(drafted, real, self.name)
        self._execute(real)

    def _change_within_another(self, real: Transaction) -> None:
        """Go through a draft, since the outer action may carry on after this one has failed."""
        if self._declares_history() or self._writes_history(drafted := self._run_on_drafts()):
            real.wrote_history = True
            self._execute(real)
        else:
            previews.apply_drafts(drafted, real, self.name)

    # Previews.

    def _run_on_drafts(self) -> Transaction:
        self._drafted.append(drafted := self._begin())
        with drafted.writing(self.name, self._key, on_drafts=True):
            self._execute(drafted)
        return drafted

    def _draft(self) -> tuple[Preview, Transaction]:
        if saved := self._reopen():
            return saved
        if self._asks_first:
            self._drafted.append(empty := self._begin())
            preview = previews.preview_of(self.name, self._params, self._id, empty)
            return replace(preview, has_run=False), empty
        if self._is_command and self._digests:
            raise ActionError(
                "conflict",
                "No preview of this command is waiting, so nothing was done. A command is not run"
                " again for an earlier approval. Repeat the call if it is still due.",
            )
        drafted = self._run_on_drafts()
        return previews.preview_of(self.name, self._params, self._id, drafted), drafted

    def _draft_unless_replayed(self) -> tuple[Preview, Transaction]:
        if self.request_id is None:
            return self._draft()
        # Only entering a recording shows whether its key has been used. Raising leaves it unsealed.
        with suppress(_ReleaseKey), self._recorded():
            held = self._draft()
            raise _ReleaseKey
        return held

    def _require_digest(self, preview: Preview) -> None:
        if self._digests - {preview.digest}:
            raise previews.stale_preview()

    def _change_as_previewed(self, real: Transaction) -> None:
        if self._held is not None and not self._writes_history(self._held[1]):
            preview, drafted = self._held
        else:
            preview, drafted = self._draft_again()
        self._require_digest(preview)
        if self._writes_history(drafted):
            # A draft cannot carry history over, so run the action for real, and compare.
            real.wrote_history = True
            self._execute(real)
            previews.require_same_changes(drafted, real, preview.changes)
        else:
            # Others may have edited other lines meanwhile, unless the call rules that out.
            merge = getattr(self._params, "if_version", None) is None
            previews.apply_drafts(drafted, real, self.name, merge)

    def _draft_again(self) -> tuple[Preview, Transaction]:
        try:
            return self._draft()
        except (ActionError, VFSError) as error:
            if error.code in _NOT_ABOUT_THE_FILES or isinstance(error, UsedError):
                raise
            raise previews.stale_preview() from error

    def _writes_history(self, drafted: Transaction) -> bool:
        is_known = drafted.wrote_history or self._declares_history()
        return is_known or bool(previews.drafts_with_revisions(drafted))

    def _declares_history(self) -> bool:
        declared = self._action.writes_history
        return declared(self._params) if callable(declared) else declared

    # Request ids.

    @cached_property
    def _id(self) -> str:
        """A digest of the action and its arguments, however they were spelled."""
        arguments = self._params.model_dump(
            mode="json", exclude_unset=True, exclude_defaults=True, exclude={"cursor"}
        )
        return fingerprint(self.name, json.dumps(arguments, sort_keys=True))

    @property
    def _key(self) -> str | None:
        who = self.context
        if outer := enclosing(who):
            return outer.key
        return self.request_id and fingerprint(who.tenant, who.actor, who.run_id, self.request_id)

    # Results.

    def _result(self, output: BaseModel | str) -> Result:
        max_chars, paged = self._policy.max_chars, self._action.paged
        answer = budget.answer_of(output, max_chars, paged)
        if self.mutates and not paged:
            # Its schema has no cursor, so a model that was told to repeat the call would act twice.
            answer = answer._replace(text=budget.clipped(answer.text, max_chars))
        result = self._fit(answer)
        result.output = output
        if isinstance(output, Output):
            result.image = output.image
        return result

    def _fit(self, answer: budget.Answer) -> Result:
        """Return `answer` whole if it fits the budget. Otherwise cache it, and return one page."""
        fits = len(answer.text) <= self._policy.max_chars
        if fits and answer.data is not None and self._position is None:
            return Result(answer.text, answer.data)
        own_cursor = str(getattr(self._params, "cursor", None) or "")
        position = budget.pinned(answer, self._position or budget.PagePosition(inner=own_cursor))
        self._policy.cache.put(self._cache_key(position.digest), answer, 4 * len(answer.text))
        return budget.page(answer, position, self._id, self._policy.max_chars)

    def _cache_key(self, digest: str) -> object:
        view = self._begin().view_id
        return view, self.context.undo_group, self.context.actor, self._id, digest

    def _fail(self, cause: Exception) -> Result:
        if isinstance(cause, outcomes.Replayed):
            return self._finish(cause.result, "replayed")
        with Naming(self._names):
            error = outcomes.explained(cause, self.name, self._begin)
        return self._finish(outcomes.failure(error, cause, self._policy.max_chars), error.code)

    def _finish(self, result: Result, outcome: str = "ok") -> Result:
        """End the call, and audit its result."""
        self._has_ended = True
        result.data = budget.encodable_data(result.data)
        if self._drafted:
            result.preview = self._held[0] if self._held else None
            self.close()
        if audit.is_wanted(self._policy):
            context, undo_id = self.context, result.undo_id
            if outcome == "ok" and self._is_change():
                if enclosing(context):
                    outcome = "nested"
                elif isinstance(context.filesystem, Draft):
                    # Nothing has reached the store, and the undo record ends with the draft.
                    outcome, undo_id = "drafted", None
            paths, name = self._paths.found, self.name[:64]
            audit.report(
                self._policy, context, name, paths, outcome, self._started, undo_id, self.request_id
            )
        return result


class _ReleaseKey(Exception):
    """Leaves a recording without sealing it, which frees its key."""
