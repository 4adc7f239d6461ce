"""`Toolkit`: which actions a model may call, and under which rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import TYPE_CHECKING

from vfs_actions.actions import command
from vfs_actions.actions.review import files_of_run
from vfs_actions.actions.selection import Selection
from vfs_actions.actions.undo import applying, undo_all
from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Event, Preview, Result
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.runs import wait_for_changes
from vfs_actions.definition.schemas import Provider, Schema, fitting_anthropic
from vfs_actions.definition.transaction import enclosing
from vfs_actions.runtime.audit import capturing
from vfs_actions.runtime.call import Approver, Arguments, Call
from vfs_actions.text.reviews import Review, loaded
from vfs_core import ConfigError, Draft, Filesystem
from vfs_core._support.arguments import flag, note, path_list
from vfs_core.paths import PathLike

if TYPE_CHECKING:
    from vfs_actions.sandbox.sandbox import Sandbox
    from vfs_core import Capture


class Toolkit:
    """Runs actions for a model. One serves every context, since each call says whose it is.

    Args:
        allow: `"read"`, `"write"`, `"all"`, or names of actions to allow beside the read ones.
        extra: The host's own actions, made with `@action`. Passing one allows it.
        exclude: Built-in actions to leave out. This and the other options use original names. It
            removes a tool, not a permission: without `write_file`, `apply_patch` still writes.
        rename: The names by which the model is to know built-in actions.
        replace: The host's own actions, each to take the name and group of a built-in one.
        supported_by: Leave out the built-in actions that this filesystem cannot do.
        commands: Adds `run_command`, confined by this `Sandbox`. Nothing else enables it. Its
            changes are dropped unless `allow` has the whole write group.
        converters: By suffix, functions from a file's bytes to the text that `read_file` and
            `grep` give for it.
        approve: Called with the `Preview` before each change, sync or async. Only `True` approves,
            and a string goes back to the model.
        on_event: Called with an `Event` after each call.
        hide: Gitignore lines for paths that no action can see or touch.
        protect: Gitignore lines for paths that can be read but not changed.
        default_hide: Whether to hide `.git`, `.hg`, `.env`, `.ssh` and the like as well.
        max_chars: The length of the longest answer. A longer one comes in pages.
        search_seconds: When a search stops and returns what it has, with a cursor.
        undo: If false, changes are not recorded, so they need no history and cannot be undone.
        max_undo_bytes: A change that would have to save more than this is refused.

    Attributes:
        actions: The allowed actions, by the names that the model uses.

    Raises:
        ConfigError: An option is invalid, or names an unknown action.

    Example:
        >>> toolkit = Toolkit(allow="write", protect=["LICENSE"])
        >>> toolkit.run("write_file", {"path": "LICENSE", "content": ""}, context).error.code
        'access_denied'
    """

    def __init__(
        self,
        *,
        allow: str | Iterable[str] = "read",
        extra: Iterable[Action] = (),
        exclude: str | Iterable[str] = (),
        rename: Mapping[str, str] = MappingProxyType({}),
        replace: Mapping[str, Action] = MappingProxyType({}),
        supported_by: Filesystem | None = None,
        commands: Sandbox | None = None,
        converters: Mapping[str, Callable[[bytes], str]] = MappingProxyType({}),
        approve: Approver | None = None,
        on_event: Callable[[Event], object] | None = None,
        hide: Iterable[str] = (),
        protect: Iterable[str] = (),
        default_hide: bool = True,
        max_chars: int = 20_000,
        search_seconds: float = 10.0,
        undo: bool = True,
        max_undo_bytes: int = 1 << 30,
    ) -> None:
        if not (approve is None or callable(approve)):
            raise ConfigError("approve must be a function of one Preview")
        self.approve = approve
        self._selection = Selection(
            allow, extra, commands, exclude, rename, replace, supported_by, undo
        )
        self.actions: Mapping[str, Action] = MappingProxyType(self._selection.actions)
        self._policy = Policy(
            self._selection.withheld,
            on_event,
            hide,
            protect,
            default_hide,
            max_chars,
            search_seconds,
            undo,
            max_undo_bytes,
            converters,
        )

    @property
    def max_chars(self) -> int:
        """The length of the longest answer."""
        return self._policy.max_chars

    @property
    def undo(self) -> bool:
        """Whether changes are recorded, which a `request_id` needs."""
        return self._policy.undo

    def schemas(self, provider: Provider, *, strict: bool = False) -> list[Schema]:
        """Return the allowed actions as tool definitions.

        Args:
            provider: `"openai"` (Chat Completions), `"anthropic"` or `"mcp"`.
            strict: Whether to write them for the provider's strict mode. Anthropic limits how much
                of a request may be strict, so the tools that do not fit stay ordinary.

        Raises:
            ConfigError: The provider is unknown, or strict mode cannot describe an action.
        """
        if provider not in ("openai", "anthropic", "mcp"):
            raise ConfigError('the provider must be "openai", "anthropic" or "mcp"')
        tools = {a: a.tool_definition(provider, strict) for a in self.actions.values()}
        if strict and provider == "anthropic":
            ranked = sorted(tools, key=lambda action: not action.mutates)
            fitting = list(fitting_anthropic(tools[action]["input_schema"] for action in ranked))
            for action, fits in zip(ranked, fitting, strict=True):
                if not fits:
                    tools[action] = action.tool_definition(provider, False)
        return list(tools.values())

    def call(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
    ) -> Call:
        """Return a `Call` that has not run yet. Each method below is one step of such a call.

        Args:
            action: The name of an allowed action, or an `Action` itself.
            arguments: As the model sent them: a mapping or a JSON string. Or a pydantic model.
            context: Whose call it is, and on which files.
            request_id: With one, a change is made once however often it is sent.
        """
        return Call(
            self._policy, self._selection, self.approve, action, arguments, context, request_id
        )

    def run(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        dry_run: bool = False,
        if_preview: str | None = None,
    ) -> Result:
        """Run one action, asking `approve` first if it is a change.

        Args:
            action: The name of an allowed action, or an `Action` itself.
            arguments: As the model sent them: a mapping or a JSON string. Or a pydantic model.
            context: Whose call it is, and on which files.
            request_id: With one, a change is made once however often it is sent.
            dry_run: Write nothing, and describe the change in `result.preview`.
            if_preview: The digest of an earlier preview. Land exactly that change, or nothing.

        Returns:
            The result. Bad arguments and storage faults do not raise: they set `result.error`.

        Example:
            >>> toolkit.run("write_file", {"path": "plan.md", "content": "ship"}, context).text
            "Created 'plan.md' (4 bytes)."
        """
        call = self.call(action, arguments, context, request_id=request_id)
        return call.dry_run() if dry_run else call.run(if_preview=if_preview)

    async def arun(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        dry_run: bool = False,
        if_preview: str | None = None,
    ) -> Result:
        """As `run`, without blocking the event loop. Cancellation is as in `Call.arun`."""
        call = self.call(action, arguments, context, request_id=request_id)
        if dry_run:
            return await call._on_thread(call.dry_run)
        return await call.arun(if_preview=if_preview)

    # For hosts that wait for approval in their own way. None of these asks `approve`.

    def prepare(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
    ) -> Preview | Result:
        """As `call`, then return the `Preview`, or the `Result` if there is nothing to approve.

        The preview is saved for a week, so that `land` need not run the action again.
        """
        return self.call(action, arguments, context, request_id=request_id)._prepare()

    def land(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        if_preview: str | None = None,
    ) -> Result:
        """As `run`, for a call that has already been approved, on this replica or another."""
        return self.call(action, arguments, context, request_id=request_id).land(if_preview)

    def decline(
        self,
        action: str | Action,
        arguments: Arguments,
        context: ActionContext,
        *,
        request_id: str | None = None,
        reason: str | None = None,
        if_preview: str | None = None,
    ) -> Result:
        """As `call`, then return the audited `not_approved` result, with `reason` for the model.

        The previews that `prepare` saved for this call can no longer be landed. With `if_preview`,
        that holds only for the one with this digest.
        """
        call = self.call(action, arguments, context, request_id=request_id)
        return call._decline_prepared(if_preview, reason)

    # For the host itself, whatever `allow` says.

    def review(self, context: ActionContext) -> Review:
        """Return the net effect of the run of `context`: what it has changed and not undone.

        It shows the run's own changes, even to a file that someone else has edited since, and
        never a path that the toolkit hides. On a saved draft, it shows all that the draft holds.

        Raises:
            ActionError: Undo is turned off, or the history has lost a record of the run.

        Example:
            >>> result = toolkit.run("write_file", {"path": "todo.md", "content": "a\\n"}, context)
            >>> [(file.path, file.lines_added) for file in toolkit.review(context).files]
            [('todo.md', 1)]
        """
        reading = RunningContext(self.call(undo_all, None, context)._begin())
        return Review(loaded(files_of_run(reading)))

    def undo_all(
        self,
        context: ActionContext,
        *,
        paths: Iterable[PathLike] | None = None,
        after: str | None = None,
        merge: bool = False,
        request_id: str | None = None,
        dry_run: bool = False,
    ) -> Result:
        """Undo every change of the run of `context` in one step, and keep other people's work.

        It first waits for the run's changes that this process is still landing, for up to 30
        seconds. `request_id` and `dry_run` are as in `run`.

        Args:
            paths: Undo only the changes at or below these, as `review` names them.
            after: The `undo_id` of one of the run's calls. Undo only what the run did after it.
            merge: In a text file that someone has changed since, keep their changes to other lines.

        Returns:
            The result. On a conflict nothing changes, `result.error.paths` names the files, and
            `result.error.mergeable` says whether `merge` would succeed.
        """
        chosen = None if paths is None else path_list(paths)
        arguments = {"paths": chosen, "after": after, "merge": merge}
        call = self.call(undo_all, arguments, context, request_id=request_id)
        try:
            if not enclosing(context):
                wait_for_changes(context.undo_group)
        except ActionError as error:
            return call._fail(error)
        return call.dry_run() if dry_run else call.land()

    def apply(
        self,
        draft: Draft,
        context: ActionContext,
        *,
        label: str = "apply",
        paths: Iterable[str] | None = None,
        merge: bool = False,
        request_id: str | None = None,
    ) -> Result:
        """Apply a draft as one audited, undoable change of the run of `context`.

        Args:
            draft: A draft of the context's filesystem, such as one that actions have changed
                through `context.over(draft)`.
            label: The name of the change in undo records and audit events.
            paths, merge: As in `Draft.apply`.
            request_id: As in `run`.
        """
        if not isinstance(draft, Draft):
            raise ConfigError("apply takes a Draft, from fs.draft()")
        chosen = None if paths is None else path_list(paths)
        call = self.call(
            applying(draft, chosen, flag("merge", merge)), None, context, request_id=request_id
        )
        call.name = note("label", label)
        return call.land()

    def close(self) -> None:
        """Stop any running commands, and remove the checkouts that they keep. Later calls work."""
        if isinstance(action := self._selection.built_in(command.NAME), command.CommandAction):
            action.workspaces.close()

    def capture(
        self, context: ActionContext, *, label: str = "shell"
    ) -> AbstractContextManager[Capture]:
        """Return a `with` block whose changes to the tree, by any program, join a run.

        It is for a host that has a shell of its own. They become one undo record and one audit
        event of the run of `context`, both called `label`. Hidden files are not saved, so changes
        to them cannot be undone.
        """
        return capturing(self._policy, context, label)

    def __repr__(self) -> str:
        return f"<Toolkit {', '.join(self.actions)}>"


def hosted(toolkit: object) -> Toolkit:
    """Validate the toolkit that is given to an integration or an agent, and return it."""
    if not isinstance(toolkit, Toolkit):
        raise ConfigError("toolkit must be a Toolkit")
    kind = type(toolkit)
    # Hosts use `call`, so a check in an overridden `run` would be skipped without a sign.
    if kind.call is Toolkit.call and (kind.run, kind.arun) != (Toolkit.run, Toolkit.arun):
        raise ConfigError("this would not call your run or arun; use approve=, or override call")
    return toolkit
