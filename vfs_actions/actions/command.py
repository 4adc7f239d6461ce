"""`run_command`, which only `Toolkit(commands=Sandbox(...))` adds."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from vfs_actions.definition.action import Action
from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import ActionError, logger, quoted
from vfs_actions.definition.models import Input, Output, VirtualPath
from vfs_actions.definition.moves import summarised
from vfs_actions.definition.policy import Views
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies import hints
from vfs_actions.replies.wording import LISTED_IN_DATA, counted, shown
from vfs_core import Change, ConfigError, VFSError
from vfs_core.paths import all_ancestors

if TYPE_CHECKING:
    from vfs_actions.sandbox.process import Finished
    from vfs_actions.sandbox.sandbox import Sandbox
    from vfs_actions.sandbox.workspace import Workspaces

NAME = "run_command"
#: Linux takes no longer argument.
_MAX_COMMAND_BYTES = 131_071
_CHANGES_IN_TEXT, _STRAYS_IN_TEXT = 20, 3
_UNCHANGED = "No file changed."
#: As `timeout` reports a command that ran out of time, and a shell one that was killed.
_TIMED_OUT, _KILLED = 124, 137


def _runnable(command: str) -> str:
    if "\0" in command:
        raise ValueError("it cannot hold a NUL character")
    if len(os.fsencode(command)) > _MAX_COMMAND_BYTES:
        raise ValueError("it is over 128 KiB; write it to a file, and run that")
    return command


class Command(Input):
    #: Whether standard error is kept apart, for a backend whose framework wants that.
    splits_output: ClassVar[bool] = False

    command: Annotated[str, Field(min_length=1), AfterValidator(_runnable)]
    cwd: VirtualPath = Field(default="", description="The directory to start in.")
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False, description="Seconds.")


class Ran(Output):
    _long_field: ClassVar[str | None] = "output"

    exit_code: int
    #: The limit that stopped the command, if one did.
    stopped: str | None
    truncated: bool
    changed: int
    changes: list[dict[str, Any]]
    #: Whether the changes were made, and not dropped.
    applied: bool
    #: The new paths that `remarks` says have not landed.
    not_saved: list[str] = Field(default_factory=list)
    output: str
    stderr: str = Field(default="", exclude=True)
    #: What the text says after the exit code, about limits and changes.
    remarks: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CommandAction(Action):
    """`run_command` for one toolkit. A `Call` never runs it twice."""

    workspaces: Workspaces

    @property
    def asks_first(self) -> bool:
        """Whether it may do more than change files, so that a preview must not run it."""
        return not self.workspaces.sandbox._is_contained

    def place(self, context: ActionContext, views: Views) -> str:
        """Return the absolute path at which the commands of `context` see the root."""
        with _reporting_failures():
            key = _key(context, views)
            return self.workspaces.place(key, views.readable, context.absolute_root)


def run_command(sandbox: Sandbox, can_write: bool) -> CommandAction:
    """Return the action. Unless it `can_write`, it drops what a command has changed."""
    from vfs_actions.sandbox.sandbox import Sandbox
    from vfs_actions.sandbox.workspace import Workspaces

    if not isinstance(sandbox, Sandbox):
        raise ConfigError("commands takes a Sandbox, such as Sandbox()")
    workspaces = Workspaces(sandbox)
    mutates = can_write or not sandbox._is_contained
    return CommandAction(
        name=NAME,
        description=_description(sandbox, can_write),
        function=lambda params, context: _run(workspaces, can_write, params, context),
        input_model=Command,
        mutates=mutates,
        destructive=mutates,
        idempotent=not mutates,
        workspaces=workspaces,
    )


def _description(sandbox: Sandbox, can_write: bool) -> str:
    files = "Its changes to files are dropped."
    if can_write:
        files = (
            "Its changes to files are applied when it ends, except to new git-ignored files, which"
            " only later commands see."
        )
    offline = " It has no network." * sandbox._is_contained
    return (
        f"Run a shell command in the root, and get its exit code and output. {files}{offline} It"
        f" has no input, and background processes end with it. The timeout is {sandbox._timeout:g}"
        f" seconds unless given, and at most {sandbox._max_timeout:g}."
    )


def _key(context: ActionContext, views: Views) -> Hashable:
    """Identify a workspace: one run and actor, on one filesystem under one set of path rules."""
    return context.tenant, context.undo_group, context.actor, views.id


@contextmanager
def _reporting_failures() -> Iterator[None]:
    from vfs_actions.sandbox.process import SandboxFailure

    try:
        yield
    except (SandboxFailure, ConfigError) as failure:
        # Its message may name the host's paths.
        logger.error("The sandbox for commands has failed: %s", failure)
        message = "The sandbox has failed, and no file was changed. The host's log has the cause."
        raise ActionError("config", message) from failure


def _run(workspaces: Workspaces, can_write: bool, params: Command, context: RunningContext) -> Ran:
    sandbox, fs = workspaces.sandbox, context.fs
    timeout = min(params.timeout or sandbox._timeout, sandbox._max_timeout)
    key = _key(context, context._transaction.views(DEFAULT_FILESYSTEM))
    with _reporting_failures(), workspaces.using(key, fs, context.absolute_root) as workspace:
        is_cancelled = context._transaction.is_cancelled
        finished = workspace.run(
            fs, params.command, params.cwd, timeout, params.splits_output, is_cancelled
        )
        if finished is None:
            fs.stat(params.cwd)  # Its error says more, if the path is missing or hidden.
            raise ActionError("not_directory", f"{quoted(params.cwd)} is not a directory.")
        if finished.stopped == "cancelled":
            raise ActionError("cancelled", "The command was cancelled, and no file was changed.")
        try:
            changes = [] if finished.stopped else workspace.changes()
            if changes and workspace.are_too_large(changes):
                finished = finished._replace(stopped="disk")
            if finished.stopped:
                # It may have been in the middle of writing a file.
                reason = _limit_passed(sandbox, finished.stopped, timeout)
                remarks = f"Stopped {reason}. Its changes were dropped."
                return _ran(finished, [], False, remarks, context.max_chars)
            if applies := bool(changes) and can_write and fs.supports("write"):
                workspace.apply()
        except VFSError as error:
            raise _not_applied(finished, error, context.max_chars) from error
        landing = {change.to or change.path for change in changes if change.kind != "deleted"}
        strays = [path for path in workspace.strays if path not in landing]
        left = workspace.left_behind(changes) if can_write else []
        if left:
            landing.update(all_ancestors(landing))
            left = [path for path in left if path not in landing]
        missing = workspace.missing
    remarks = _listing(changes, applies, context.max_chars)
    for remark, paths in (
        ("Not saved, since hidden paths and links out of the root never are", strays),
        (
            "Not saved, and seen only by later commands (git-ignored, or a link that cannot be"
            " stored)",
            left,
        ),
        ("The command did not see these, which could not be read or copied", missing),
    ):
        if paths:
            named = ", ".join(map(quoted, paths[:_STRAYS_IN_TEXT]))
            more = " and more" * (len(paths) > _STRAYS_IN_TEXT)
            remarks = f"{remarks or _UNCHANGED}\n{remark}: {named}{more}."
    ran = _ran(finished, changes, applies, remarks, context.max_chars)
    return ran.model_copy(update={"not_saved": [*strays, *left][:LISTED_IN_DATA]})


def _limit_passed(sandbox: Sandbox, limit: str, timeout: float) -> str:
    limits = sandbox._limits
    return {
        "timeout": f"after {timeout:g} seconds",
        "memory": f"for using over {limits.memory:,} bytes of memory",
        "processes": f"for having over {limits.processes:,} processes, or too many threads",
        "disk": f"because commands have written over {limits.disk:,} bytes; ignored and temporary"
        " files were removed",
    }[limit]


def _listing(changes: list[Change], applied: bool, max_chars: int) -> str:
    if not changes:
        return ""
    lines = [
        f"  {kind} {shown(path)}" + (f" to {shown(to)}" if to else "")
        for path, kind, _, to in summarised(changes)
    ]
    room = min(_CHANGES_IN_TEXT, max_chars // 200)
    if len(lines) > room:
        lines[room:] = [f"  and {len(lines) - room:,} more"]
    paths = counted(len(changes), "path")
    heading = f"Changed {paths}:" if applied else f"Dropped its changes to {paths} (read-only):"
    return "\n".join([heading, *lines])


def _ran(
    finished: Finished, changes: list[Change], applied: bool, remarks: str, max_chars: int
) -> Ran:
    code, output = finished.exit_code, finished.stdout
    if finished.stopped:
        code = _TIMED_OUT if finished.stopped == "timeout" else _KILLED
    heading = f"Exit code {code}. {remarks or _UNCHANGED}\n"
    text = heading + (f"Output:\n{output}" if output else "No output.")
    if len(text) > max_chars:
        # A test run or a build says how it went at its end, which may be fifty pages away.
        end = output[-(max_chars // 4) :].rstrip("\n")
        end = end.partition("\n")[2] or end
        text = f"{heading}Its long output ends with:\n{end}\n\nOutput, from the start:\n{output}"
    return Ran(
        text=text,
        exit_code=code,
        stopped=finished.stopped,
        truncated=finished.truncated,
        changed=len(changes),
        changes=[change._asdict() for change in changes[:LISTED_IN_DATA]],
        applied=applied,
        output=finished.stdout,
        stderr=finished.stderr,
        remarks=remarks,
    )


def _not_applied(finished: Finished, cause: VFSError, max_chars: int) -> ActionError:
    error = hints.explain(cause, None)
    message = (
        f"The command ran, with exit code {finished.exit_code}, but none of its changes were"
        f" applied. {error.message}"
    )
    if end := (finished.stdout + finished.stderr)[-(max_chars // 2) :]:
        message += f"\nIts output ended with:\n{end}"
    return ActionError(error.code, message, error.paths)
