"""Base models for what an action takes and gives."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from vfs_actions.errors import ActionError, quoted
from vfs_core import InvalidPathError
from vfs_core.paths import normalize

_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


@dataclass(slots=True)
class PathArguments:
    """What validating one call's paths needs, and the paths that it met."""

    absolute_root: str | None = None
    found: list[str] = field(default_factory=list)


class Image(NamedTuple):
    content: bytes
    media_type: str


def relative_path(path: str, absolute_root: str | None = None) -> str:
    """A model's path, normalised. `/` is the root, and so is `absolute_root` where there is one."""
    if path[:1] == "/" and absolute_root is not None:
        prefix = absolute_root.rstrip("/") + "/"
        if (path + "/").startswith(prefix):
            path = path[len(prefix) :].lstrip("/")
    if path == "/":
        return ""
    if path[:1] == "/" or (path[1:2] == ":" and _WINDOWS_DRIVE.match(path)):
        suggestion = path.lstrip("/") if path[0] == "/" else path[3:].replace("\\", "/")
        raise ActionError(
            "invalid_path",
            f"Paths are relative to the root, not absolute. Try {quoted(suggestion)}.",
        )
    try:
        return normalize(path)
    except InvalidPathError as error:
        raise ActionError("invalid_path", f"Cannot use {quoted(path)}: {error.reason}.") from None


def _validate_path(path: str, info: ValidationInfo) -> str:
    call = info.context
    if not isinstance(call, PathArguments):
        return relative_path(path)
    path = relative_path(path, call.absolute_root)
    call.found.append(path)
    return path


#: A path argument. It reaches the action normalised, with `""` for the root, and is audited.
VirtualPath = Annotated[str, AfterValidator(_validate_path)]


class Input(BaseModel):
    """An action's arguments. Any pydantic model will do; this one is frozen."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, ser_json_bytes="base64"
    )


class Output(BaseModel):
    """An action's answer: `text` and `image` for the model, and the other fields as `data`."""

    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64")

    text: str = Field(default="", exclude=True)
    image: Image | None = Field(default=None, exclude=True)


class Page(Output):
    """Part of a long answer. Unless it is the last, `text` ends with `cut_note(next_cursor)`."""

    next_cursor: str | None = None
