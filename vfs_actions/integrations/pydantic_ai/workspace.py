"""A filesystem, under a toolkit's policy, as a pydantic-ai workspace."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

from pydantic_ai import RunContext, ToolFailed
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
)

import vfs_core
from vfs_actions.actions.command import Command, Ran
from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.results import Result
from vfs_actions.definition.runs import fingerprint
from vfs_actions.integrations import backend_actions
from vfs_actions.integrations.backend_actions import BackendRoot, command_action, root_of, value_of
from vfs_actions.integrations.binding import Binding, ContextSource
from vfs_actions.runtime.toolkit import Toolkit
from vfs_actions.runtime.waiting import look
from vfs_actions.sandbox.sandbox import variables
from vfs_core import Entry

# By error code. These also subclass the builtin errors that the workspace protocol expects.
_ERRORS: dict[str, type[vfs_core.VFSError]] = {
    "not_enabled": vfs_core.AccessDeniedError,
    "not_approved": vfs_core.AccessDeniedError,
    "invalid_arguments": vfs_core.ConfigError,
} | {
    error.code: error
    for error in vfs_core.VFSError.__subclasses__()
    if error.__name__ in vfs_core.__all__
}


class FileWorkspaceBackend:
    """A workspace backend over the files of `context`, rooted at `/`.

    Each operation runs through `toolkit` as the equivalent action, such as `write_file`. A failure
    raises a `VFSError` that is also the matching builtin error, such as `FileNotFoundError`.

    If `toolkit` has `commands`, the backend has `run` too. It is then rooted where commands see the
    files, which `working_dir` returns.
    """

    def __new__(cls, toolkit: Toolkit | None = None, *_others: Any, **_options: Any) -> Self:
        # pydantic-ai takes any backend that has a `run` method to support commands.
        has_commands = cls is FileWorkspaceBackend and command_action(toolkit)
        return cast(Self, object.__new__(_CommandWorkspaceBackend if has_commands else cls))

    def __init__(self, toolkit: Toolkit, context: ActionContext) -> None:
        self._toolkit = toolkit
        self._context = Binding(toolkit, None).context(context)

    @property
    def ref(self) -> WorkspaceRef:
        """The workspace's identity, which depends only on the tenant."""
        return WorkspaceRef(provider="vfs", id=fingerprint(self._context.tenant))

    async def working_dir(self) -> str:
        """Return the filesystem's root: `/`, or the path at which commands see it."""
        return (await self._root()).absolute("")

    async def read_bytes(self, path: str) -> bytes:
        """Return the whole content of the file at `path`."""
        content: bytes = await self._value(backend_actions.read_bytes, path)
        return content

    async def write_bytes(self, path: str, data: bytes) -> None:
        """Create or replace the file at `path` with `data`, unless it changed since it was read."""
        await self._run(*backend_actions.write_call(await self._relative(path), data))

    async def stat(self, path: str) -> FileEntry:
        """Return the entry at `path`, following links."""
        entry = await self._value(backend_actions.stat, path)
        return _file_entry(await self._root(), entry.at(await self._relative(path)))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        """Return the entries directly in the directory `path`, following links where possible."""
        root, entries = await self._root(), await self._value(backend_actions.list_directory, path)
        return [_file_entry(root, entry) for entry in entries]

    async def make_dir(self, path: str) -> None:
        """Create the directory `path`, and any missing parents."""
        await self._run("create_directory", {"path": await self._relative(path)})

    async def remove(self, path: str) -> None:
        """Delete the file, link or whole directory at `path`."""
        if (await self._root()).is_above(path):
            raise vfs_core.ConfigError("the working directory and its parents cannot be removed")
        arguments = {"path": await self._relative(path), "follow_links": False}
        found = await self._run(backend_actions.stat, arguments)
        await self._run(*backend_actions.delete_call(await self._relative(path), found))

    async def exists(self, path: str) -> bool:
        """Whether a file or directory exists at `path`."""
        if (inside := (await self._root()).inside(path)) is None:
            return False
        return bool((await self._run("file_exists", {"path": inside})).data["exists"])

    async def realpath(self, path: str) -> str:
        """Resolve the links in `path`. Refuse one that is absolute, loops or leaves the root."""
        if (await self._root()).is_above(path):
            return path
        return (await self._root()).absolute(await self._value(backend_actions.real_path, path))

    async def move(self, src: str, dst: str) -> None:
        """Move the file or directory `src` to `dst`, replacing a file or link there."""
        await self._transfer(backend_actions.move, src, dst)

    async def copy(self, src: str, dst: str) -> None:
        """Copy the file or directory `src` to `dst`, replacing a file or link there."""
        await self._transfer(backend_actions.copy, src, dst)

    async def _root(self) -> BackendRoot:
        return BackendRoot()

    async def _relative(self, path: str) -> str:
        root = await self._root()
        if (inside := root.inside(path)) is None:
            cause = ActionError("access_denied", f"Only files in {root.place} can be used.")
            raise vfs_core.AccessDeniedError(cause.message) from cause
        return inside

    async def _transfer(self, action: Action, source: str, destination: str) -> None:
        source, destination = await self._relative(source), await self._relative(destination)
        await self._run(action, {"source": source, "destination": destination, "overwrite": True})

    async def _value(self, action: Action, path: str) -> Any:
        return value_of(await self._run(action, {"path": await self._relative(path)}))

    async def _run(self, action: str | Action, arguments: dict[str, Any]) -> Result:
        action = self._toolkit._selection.as_offered(action)
        result = await self._toolkit.arun(action, arguments, self._context)
        if result.error is not None:
            raise _ERRORS.get(result.error.code, vfs_core.VFSError)(result.text) from result.error
        return result


class _CommandWithStreams(Command):
    splits_output: ClassVar[bool] = True


class _CommandWorkspaceBackend(FileWorkspaceBackend):
    async def _root(self) -> BackendRoot:
        return await look(lambda: root_of(self._toolkit, self._context))

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """Run a command as `run_command` does, within the sandbox's limits."""
        if isinstance(command, str) != shell:
            raise TypeError("a command is a string with shell=True, and otherwise a sequence")
        line = command if isinstance(command, str) else f"exec {shlex.join(command)}"
        if env:
            settings = (f"{name}={value}" for name, value in variables(env).items())
            line = f'exec {shlex.join(["env", "--", *settings])} "$0" -c {shlex.quote(line)}'
        action = command_action(self._toolkit)
        assert action is not None
        arguments = {"command": line or ":", "timeout": timeout}
        ran = (await self._run(replace(action, input_model=_CommandWithStreams), arguments)).output
        assert isinstance(ran, Ran)
        if ran.stopped == "timeout":
            raise WorkspaceTimeoutError(ran.remarks, stdout=ran.output, stderr=ran.stderr)
        if ran.stopped:
            raise WorkspaceError(ran.remarks)
        if ran.truncated:
            limit = action.workspaces.sandbox._limits.output
            message = f"The command wrote over {limit:,} bytes of output. {ran.remarks}".strip()
            raise WorkspaceOutputLimitError(
                message, limit=limit, stdout=ran.output, stderr=ran.stderr
            )
        is_dropped = ran.not_saved or (ran.changed and not ran.applied)
        dropped = f"[{ran.remarks}]\n" if is_dropped else ""
        return CommandResult(
            exit_code=ran.exit_code, stdout=ran.output, stderr=ran.stderr + dropped
        )


class FileWorkspace(AbstractCapability[Any]):
    """A pydantic-ai capability that makes each run's `ctx.workspace` a `FileWorkspaceBackend`.

    `toolkit` and `context` are as in `FileToolset`. A workspace error that a tool does not catch
    goes to the model as the tool's result.
    """

    def __init__(self, toolkit: Toolkit, *, context: ContextSource = None) -> None:
        super().__init__()
        self._binding = Binding(toolkit, context)

    @classmethod
    def get_serialization_name(cls) -> None:
        """Return `None`, since a toolkit cannot be serialised in an agent's spec."""

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> FileWorkspaceBackend | None:
        # A ref comes from the message history, which a client can forge: it never picks the tenant.
        backend = FileWorkspaceBackend(self._binding.toolkit, self._binding.context(ctx.deps))
        return backend if ref in (None, backend.ref) else None

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, error: Exception, **_call: Any
    ) -> Any:
        if isinstance(error, vfs_core.VFSError) and isinstance(error.__cause__, ActionError):
            raise ToolFailed(error.reason) from error
        raise error


def _file_entry(root: BackendRoot, entry: Entry) -> FileEntry:
    return FileEntry(
        name=entry.name,
        path=root.absolute(entry.path),
        is_dir=entry.kind == "directory",
        size=entry.size if entry.kind == "file" else None,
    )
