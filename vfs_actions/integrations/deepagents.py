"""A filesystem, under a toolkit's policy, as the backend of deepagents' own file tools."""

from __future__ import annotations

import mimetypes
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import Any, Self, cast

from vfs_core._support.lazy import needing

with needing("deepagents", __name__):
    from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
    from deepagents.backends import protocol as backends
    from deepagents.backends.utils import compile_grep_include_glob
    from langgraph.store.memory import InMemoryStore

    from vfs_actions.actions.command import Ran
    from vfs_actions.actions.search import GrepOutput, SearchOutput
    from vfs_actions.definition.action import Action
    from vfs_actions.definition.results import Result
    from vfs_actions.documents.limits import BINARY
    from vfs_actions.integrations import backend_actions
    from vfs_actions.integrations.backend_actions import (
        BackendRoot,
        command_action,
        root_of,
        value_of,
        write_call,
    )
    from vfs_actions.integrations.binding import ContextSource, as_base64, flagged_text
    from vfs_actions.integrations.graph import GraphCalls
    from vfs_actions.runtime.call import Call, Pause
    from vfs_actions.runtime.toolkit import Toolkit
    from vfs_actions.runtime.waiting import look
    from vfs_core import Entry, NotFoundError

__all__ = ["FileBackend", "file_backend"]

#: Where deepagents keeps its own files. The name is reserved, so it cannot shadow a user's file.
_SCRATCH = "/.vfs"
_MAX_MEDIA_BYTES = 20 << 20
#: The most that Anthropic and OpenAI take. A longer PDF is given as text.
_MAX_PDF_PAGES = 100
_MAX_FOUND = 10_000
#: A search starts no new page after this long, because deepagents would soon time it out.
_SEARCH_SECONDS = 5.0
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".heic", ".heif")
_MORE = " [The rest of this line may match too.]"
_LINE_CUT = " [The rest of this line is too long to show.]"
_EDIT_ERRORS = {"no_match": "String not found: ", "ambiguous_match": "Multiple matches: "}
_TRANSFER_ERRORS = {
    "not_found": backends.FILE_NOT_FOUND,
    "not_directory": backends.FILE_NOT_FOUND,
    "is_directory": backends.IS_DIRECTORY,
    "invalid_path": backends.INVALID_PATH,
    "access_denied": backends.PERMISSION_DENIED,
    "not_enabled": backends.PERMISSION_DENIED,
    "not_approved": backends.PERMISSION_DENIED,
}


def file_backend(
    toolkit: Toolkit, *, context: ContextSource = None, approval: bool = False
) -> CompositeBackend:
    """Return a backend for `create_deep_agent` that runs its file tools through `toolkit`.

    It is a `FileBackend`, which describes `context` and `approval`, except that deepagents' own
    transcripts and long tool results go to the graph's state, not among the user's files.

    Example:
        >>> from vfs_actions.integrations.deepagents import file_backend
        >>> backend = file_backend(toolkit)  # For create_deep_agent(model, backend=backend).
    """
    files = FileBackend(toolkit, context=context, approval=approval)
    return CompositeBackend(files, {f"{_SCRATCH}/": StateBackend()}, artifacts_root=_SCRATCH)


class _BuiltInCalls(GraphCalls):
    """Takes the original names of the actions, whatever the toolkit calls them."""

    def _call(
        self, action: str | Action, arguments: Any, call_id: str | None
    ) -> tuple[Call, Pause | None]:
        offered = self._binding.toolkit._selection.as_offered(action)
        return super()._call(offered, arguments, call_id)


class FileBackend(backends.BackendProtocol):
    """A deepagents backend over a context's files, rooted at `/`, under the rules of `toolkit`.

    Use it in a `CompositeBackend` of your own. Otherwise, prefer `file_backend`.

    If `toolkit` has `commands`, it is a `SandboxBackendProtocol` too, with `execute`. Its answers
    then name files as commands see them, such as `/workspace/a.txt`, and it takes either form.

    Args:
        context: One `ActionContext` for every call, or a function that takes the run's `context=`
            and returns one. By default the run's `context=` must be the `ActionContext`.
        approval: Whether each change interrupts the graph, with a review request that has its diff.

    Raises:
        ConfigError: An argument has the wrong type.
    """

    def __new__(cls, toolkit: Toolkit | None = None, *_others: Any, **_options: Any) -> Self:
        # deepagents offers the model `execute` if the backend is of that class.
        has_commands = cls is FileBackend and command_action(toolkit)
        return cast(Self, object.__new__(_CommandBackend if has_commands else cls))

    def __init__(
        self, toolkit: Toolkit, *, context: ContextSource = None, approval: bool = False
    ) -> None:
        self._calls = _BuiltInCalls(toolkit, context, approval)
        self._toolkit = toolkit

    def _root(self) -> BackendRoot:
        return BackendRoot()

    async def _aroot(self) -> BackendRoot:
        return BackendRoot()

    def ls(self, path: str) -> backends.LsResult:
        root = self._root()
        result = self._calls.run(backend_actions.list_directory, {"path": root.relative(path)})
        if result.error is None:
            return backends.LsResult(entries=[_file_info(root, e) for e in value_of(result)])
        # The middleware looks for this word to tell a file from a directory.
        is_file = result.error.code == "not_directory"
        return backends.LsResult(error="not_a_directory: " * is_file + result.text)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> backends.ReadResult:
        # The middleware classifies a file by its name, and expects base64 for all but text.
        kind = _kind_of(PurePosixPath(file_path).suffix.lower())
        path = self._root().relative(file_path)
        if kind == "text" and limit <= 0:
            return backends.ReadResult(file_data=_text(""), no_lines_requested=True)
        window = {"start_line": max(offset, 0) + 1, "max_lines": max(limit, 1)}
        result = self._calls.run("read_file", {"path": path} | window)
        if not result.ok:
            return backends.ReadResult(error=_code(result) + result.text)
        found = result.data["kind"]
        is_converted = found in ("document", "archive") or result.data["problem"]
        if kind == "media" and (not is_converted or _is_pdf_for_provider(file_path, result)):
            arguments = {"path": path, "max_bytes": _MAX_MEDIA_BYTES}
            result = self._calls.run(backend_actions.read_bytes, arguments)
            return _media(value_of(result)) if result.ok else backends.ReadResult(error=result.text)
        if result.image and result.image.media_type == mimetypes.guess_type(file_path)[0]:
            return _media(result.image.content)
        if kind == "text" and found in ("text", "document", "archive"):
            return _lines(result)
        if found in ("document", "archive"):
            # Under this name the middleware would send any content as media, so text can only go
            # in an error.
            return backends.ReadResult(error=_as_message(result))
        if result.data["problem"]:
            return backends.ReadResult(error=result.text)
        held = result.data["content_type"] or "text"
        return backends.ReadResult(
            error=f"This file cannot be shown: it holds {held}, {result.data['size']:,} bytes."
        )

    def glob(self, pattern: str, path: str | None = None) -> backends.GlobResult:
        if (root := self._root()).place and root.inside(pattern) not in (None, pattern):
            pattern, path = f"/{root.inside(pattern)}", None
        arguments = {"pattern": _translate_glob(pattern), "path": path or ""}
        found, error, truncation = self._search("glob", arguments, pattern, _MAX_FOUND, _globbed)
        if error:
            return backends.GlobResult(error=error)
        return backends.GlobResult(None, found, truncation is not None, truncation)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        ignore_case: bool = False,
    ) -> backends.GrepResult:
        arguments = {"pattern": pattern, "literal": True, "path": path or ""}
        arguments |= {"glob": glob and _translate_glob(glob), "ignore_case": ignore_case}
        limit = _MAX_FOUND if max_count is None else max(max_count, 0)
        found, error, truncation = self._search("grep", arguments, glob, limit, _matched)
        return backends.GrepResult(error, None if error else found, truncation is not None)

    def _search(
        self,
        action: str,
        arguments: dict[str, Any],
        pattern: str | None,
        limit: int,
        items_of: Callable[[Result], list[dict[str, Any]]],
    ) -> tuple[list[Any], str | None, backends.GlobTruncationReason | None]:
        """Page through a search. Return the matches, any error, and any reason for truncation."""
        found: list[dict[str, Any]] = []
        truncation: backends.GlobTruncationReason | None = None
        deadline = time.monotonic() + _SEARCH_SECONDS
        root = self._root()
        passed_over: Counter[str] = Counter()
        # The protocol has no way to report that git-ignored paths were skipped.
        arguments = arguments | {"include_ignored": True, "path": root.relative(arguments["path"])}
        while True:
            page = self._calls.run(action, arguments)
            if not page.ok:
                return [], page.text, None
            try:
                found += (
                    item | {"path": root.shown(item["path"])}
                    for item in items_of(page)
                    if _passes_dot_rule(pattern, item["path"].removeprefix(arguments["path"]))
                )
            except ValueError as error:
                return [], str(error), None
            if isinstance(page.output, SearchOutput) and page.output.unreadable:
                truncation = "unreadable"
            if isinstance(page.output, GrepOutput):
                # Every backend skips binaries, so one matters only if it was asked for.
                skipped = page.output.not_searched.items()
                passed_over.update(w for p, w in skipped if w != BINARY or p == arguments["path"])
            cursor = arguments["cursor"] = page.data["next_cursor"]
            if len(found) > limit or (cursor and time.monotonic() > deadline):
                return found[:limit], None, "budget"
            if cursor is None and passed_over and not found:
                # No names, since the middleware does not apply its permissions to an error.
                reasons = "; ".join(f"{count} because {why}" for why, count in passed_over.items())
                return [], f"No matches, but some files were not all searched: {reasons}.", None
            if cursor is None:
                return found, None, "unreadable" if passed_over else truncation

    def download_files(self, paths: list[str]) -> list[backends.FileDownloadResponse]:
        root = self._root()
        results = (
            self._calls.run(backend_actions.read_bytes, {"path": root.relative(p)}) for p in paths
        )
        return [
            backends.FileDownloadResponse(path, value_of(r) if r.ok else None, _transfer_error(r))
            for path, r in zip(paths, results, strict=True)
        ]

    # Each change has its own async form, so that an async `approve` runs on the caller's loop.

    def write(self, file_path: str, content: str) -> backends.WriteResult:
        root = self._root()
        result = self._calls.run("write_file", _write_arguments(root.relative(file_path), content))
        return backends.WriteResult(*_error_and_path(root, file_path, result))

    async def awrite(self, file_path: str, content: str) -> backends.WriteResult:
        root = await self._aroot()
        arguments = _write_arguments(root.relative(file_path), content)
        result = await self._calls.arun("write_file", arguments)
        return backends.WriteResult(*_error_and_path(root, file_path, result))

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> backends.EditResult:
        root = self._root()
        arguments = _edit_arguments(root.relative(file_path), old_string, new_string, replace_all)
        return _edited(root, file_path, self._calls.run("edit_file", arguments))

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> backends.EditResult:
        root = await self._aroot()
        arguments = _edit_arguments(root.relative(file_path), old_string, new_string, replace_all)
        return _edited(root, file_path, await self._calls.arun("edit_file", arguments))

    def delete(self, file_path: str) -> backends.DeleteResult:
        root = self._root()
        result = self._calls.run(*self._delete_call(root.relative(file_path)))
        return backends.DeleteResult(*_error_and_path(root, file_path, result))

    async def adelete(self, file_path: str) -> backends.DeleteResult:
        root = await self._aroot()
        call = await look(lambda: self._delete_call(root.relative(file_path)))
        result = await self._calls.arun(*call)
        return backends.DeleteResult(*_error_and_path(root, file_path, result))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[backends.FileUploadResponse]:
        root = self._root()
        return [
            _uploaded(path, self._calls.run(*write_call(root.relative(path), content)))
            for path, content in files
        ]

    async def aupload_files(
        self, files: list[tuple[str, bytes]]
    ) -> list[backends.FileUploadResponse]:
        root = await self._aroot()
        return [
            _uploaded(path, await self._calls.arun(*write_call(root.relative(path), content)))
            for path, content in files
        ]

    def _delete_call(self, path: str) -> tuple[str, dict[str, Any]]:
        arguments = {"path": path, "follow_links": False}
        return backend_actions.delete_call(path, self._calls.run(backend_actions.stat, arguments))


class _CommandBackend(FileBackend, backends.SandboxBackendProtocol):
    @cached_property
    def id(self) -> str:
        return f"vfs-{uuid.uuid4().hex}"

    def _root(self) -> BackendRoot:
        return root_of(self._toolkit, self._calls.context())

    async def _aroot(self) -> BackendRoot:
        return await look(self._root)

    def execute(self, command: str, *, timeout: int | None = None) -> backends.ExecuteResponse:
        return _executed(self._calls.run("run_command", _command_arguments(command, timeout)))

    async def aexecute(
        self, command: str, *, timeout: int | None = None
    ) -> backends.ExecuteResponse:
        arguments = _command_arguments(command, timeout)
        return _executed(await self._calls.arun("run_command", arguments))


def _command_arguments(command: str, timeout: int | None) -> dict[str, Any]:
    # In deepagents 0 means no limit. The action lowers any timeout to the sandbox's longest.
    return {"command": command} | ({} if timeout is None else {"timeout": timeout or 1e9})


def _executed(result: Result) -> backends.ExecuteResponse:
    data = result.data
    if "exit_code" not in data or data.get("undone"):
        return backends.ExecuteResponse(flagged_text(result), 1)
    # A replay has only the first page.
    output = result.output.output if isinstance(result.output, Ran) else data["output"]
    is_cut = data["truncated"] or bool(result.output is None and data.get("next_cursor"))
    if data["stopped"] or data.get("not_saved") or (data["changed"] and not data["applied"]):
        output += f"\n[{data['remarks']}]"
    return backends.ExecuteResponse(output, data["exit_code"], is_cut)


@lru_cache(256)
def _kind_of(suffix: str) -> str:
    """Return `"text"`, `"image"` or `"media"`, as deepagents classifies a name with `suffix`."""
    # Its table is private and grows, so ask one of its own backends. They slice only text.
    backend = StoreBackend(store=InMemoryStore(), namespace=lambda _: ("probe",))
    backend.write(f"/probe{suffix}", "one\ntwo\n")
    found = backend.read(f"/probe{suffix}", 0, 1).file_data
    if found is None or found["content"].rstrip() == "one":
        return "text"
    return "image" if suffix in _IMAGE_SUFFIXES else "media"


def _file_info(root: BackendRoot, entry: Entry) -> backends.FileInfo:
    is_directory = entry.kind == "directory"
    info = backends.FileInfo(path=root.shown(entry.sort_key), is_dir=is_directory, size=entry.size)
    if entry.modified:
        info["modified_at"] = entry.modified.isoformat()
    return info


def _text(content: str) -> backends.FileData:
    return backends.FileData(content=content, encoding="utf-8")


def _media(content: bytes) -> backends.ReadResult:
    return backends.ReadResult(
        file_data=backends.FileData(content=as_base64(content), encoding="base64")
    )


def _is_pdf_for_provider(name: str, page: Result) -> bool:
    """Whether to send a file as the PDF that it is. A provider reads scans too."""
    marker = re.match(r"\[Page 1 of (\d+)\]", page.data["content"])
    is_small = page.data["size"] <= _MAX_MEDIA_BYTES
    # Without the `documents` extra the pages cannot be counted, so send the file anyway.
    is_sound = (
        int(marker[1]) <= _MAX_PDF_PAGES if marker else "extra" in (page.data["problem"] or "")
    )
    return name.lower().endswith(".pdf") and is_small and is_sound


def _as_message(page: Result) -> str:
    content, start = page.data["content"], page.data["start_line"]
    text = f"This file can only be shown as text:\n{content or page.text}"
    if page.data["next_cursor"]:
        text += f"\n[For more, use offset={start + content.count(chr(10), 0, -1)}]"
    return text + _problem_note(page)


def _problem_note(page: Result) -> str:
    problem = None if page.data["next_cursor"] else page.data["problem"]
    return f" [Not all of the file can be read, because {problem}.]" if problem else ""


def _lines(page: Result) -> backends.ReadResult:
    content, start, more = (page.data[key] for key in ("content", "start_line", "next_cursor"))
    if not content:
        is_empty = start == 1 and not more
        return backends.ReadResult(None, _text("")) if is_empty else backends.ReadResult(page.text)
    end = start + content.count("\n", 0, -1)
    if more and not content.endswith("\n"):
        content += _LINE_CUT
    elif note := _problem_note(page):
        content = content.removesuffix("\n") + note
    return backends.ReadResult(
        file_data=_text(content),
        start_line=start,
        end_line=end,
        total_lines=None if more else end,
        next_offset=end if more else None,
    )


def _translate_glob(pattern: str) -> str:
    """In deepagents, a glob without a slash matches at any depth, and one with is anchored."""
    return "./" + pattern.lstrip("/") if "/" in pattern else "**/" + pattern


def _passes_dot_rule(pattern: str | None, path: str) -> bool:
    """Whether deepagents would match `path` too: unlike ours, its wildcards skip a leading dot."""
    if not pattern or "/." not in "/" + path:
        return True
    return compile_grep_include_glob(pattern)(path.lstrip("/"))


def _globbed(page: Result) -> list[dict[str, Any]]:
    return [{"path": path, "is_dir": False} for path in page.data["paths"]]


def _matched(page: Result) -> list[dict[str, Any]]:
    return [
        {"path": m["path"], "line": m["line"], "text": m["text"] + _MORE * ("more_matches" in m)}
        for m in page.data["matches"]
    ]


def _write_arguments(path: str, content: str) -> dict[str, Any]:
    return {"path": path, "content": content, "overwrite": True}


def _edit_arguments(path: str, old: str, new: str, replace_all: bool) -> dict[str, Any]:
    edit = {"old_text": old, "new_text": new, "replace_all": replace_all}
    return {"path": path, "edits": [edit]}


def _error_and_path(root: BackendRoot, path: str, result: Result) -> tuple[str | None, str | None]:
    """Return a deepagents result's first two fields. A replay of an undone change is an error."""
    if not result.ok:
        return f"Error: {_code(result)}{result.text}", None
    if result.data.get("undone"):
        return result.text, None
    return None, root.shown(root.relative(path)) if root.place else path


def _code(result: Result) -> str:
    """Return the words by which deepagents' own backends report this failure, if they have any."""
    if result.error is None:
        return ""
    if isinstance(result.error.__cause__, NotFoundError):
        return f"{backends.FILE_NOT_FOUND}: "
    return _EDIT_ERRORS.get(result.error.code, "")


def _edited(root: BackendRoot, path: str, result: Result) -> backends.EditResult:
    return backends.EditResult(
        *_error_and_path(root, path, result), result.data.get("replacements")
    )


def _uploaded(path: str, result: Result) -> backends.FileUploadResponse:
    return backends.FileUploadResponse(path, _transfer_error(result))


def _transfer_error(result: Result) -> str | None:
    return None if result.error is None else _TRANSFER_ERRORS.get(result.error.code, result.text)
