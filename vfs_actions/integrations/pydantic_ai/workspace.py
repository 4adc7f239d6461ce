"""A filesystem, under a toolkit's policy, as a pydantic-ai workspace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic_ai import RunContext, ToolFailed
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import FileEntry, WorkspaceRef

import vfs_core
from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext, fingerprint
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.results import Result
from vfs_actions.integrations import backend_actions
from vfs_actions.integrations.backend_actions import relative, value_of
from vfs_actions.integrations.binding import Binding, ContextSource
from vfs_actions.runtime.toolkit import Toolkit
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
    """A workspace backend over the files of `context`, rooted at `/`. It runs no commands.

    Each operation runs through `toolkit` as the equivalent action, such as `write_file`. A failure
    raises a `VFSError` that is also the matching builtin error, such as `FileNotFoundError`.
    """

    def __init__(self, toolkit: Toolkit, context: ActionContext) -> None:
        self._toolkit = toolkit
        self._context = Binding(toolkit, None).context(context)

    @property
    def ref(self) -> WorkspaceRef:
        """The workspace's identity, which depends only on the tenant."""
        return WorkspaceRef(provider="vfs", id=fingerprint(self._context.tenant))

    async def working_dir(self) -> str:
        """Return `/`, the filesystem's root."""
        return "/"

    async def read_bytes(self, path: str) -> bytes:
        """Return the whole content of the file at `path`."""
        content: bytes = await self._value(backend_actions.read_bytes, path)
        return content

    async def write_bytes(self, path: str, data: bytes) -> None:
        """Create or replace the file at `path` with `data`, unless it changed since it was read."""
        await self._run(*backend_actions.write_call(path, data))

    async def stat(self, path: str) -> FileEntry:
        """Return the entry at `path`, following links."""
        return _file_entry((await self._value(backend_actions.stat, path)).at(relative(path)))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        """Return the entries directly in the directory `path`, following links where possible."""
        return list(map(_file_entry, await self._value(backend_actions.list_directory, path)))

    async def make_dir(self, path: str) -> None:
        """Create the directory `path`, and any missing parents."""
        await self._run("create_directory", {"path": relative(path)})

    async def remove(self, path: str) -> None:
        """Delete the file, link or whole directory at `path`."""
        arguments = {"path": relative(path), "follow_links": False}
        found = await self._run(backend_actions.stat, arguments)
        await self._run(*backend_actions.delete_call(path, found))

    async def exists(self, path: str) -> bool:
        """Whether a file or directory exists at `path`."""
        return bool((await self._run("file_exists", {"path": relative(path)})).data["exists"])

    async def realpath(self, path: str) -> str:
        """Resolve the links in `path`. Refuse one that is absolute, loops or leaves the root."""
        return f"/{await self._value(backend_actions.real_path, path)}"

    async def move(self, src: str, dst: str) -> None:
        """Move the file or directory `src` to `dst`, replacing a file or link there."""
        await self._transfer(backend_actions.move, src, dst)

    async def copy(self, src: str, dst: str) -> None:
        """Copy the file or directory `src` to `dst`, replacing a file or link there."""
        await self._transfer(backend_actions.copy, src, dst)

    async def _transfer(self, action: Action, source: str, destination: str) -> None:
        await self._run(
            action,
            {"source": relative(source), "destination": relative(destination), "overwrite": True},
        )

    async def _value(self, action: Action, path: str) -> Any:
        return value_of(await self._run(action, {"path": relative(path)}))

    async def _run(self, action: str | Action, arguments: dict[str, Any]) -> Result:
        result = await self._toolkit.arun(action, arguments, self._context)
        if result.error is not None:
            raise _ERRORS.get(result.error.code, vfs_core.VFSError)(result.text) from result.error
        return result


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


def _file_entry(entry: Entry) -> FileEntry:
    return FileEntry(
        name=entry.name,
        path=f"/{entry.path}",
        is_dir=entry.kind == "directory",
        size=entry.size if entry.kind == "file" else None,
    )
