"""Base models for an action's arguments and its answer."""

from __future__ import annotations

from typing import Annotated, ClassVar, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from vfs_actions.definition.paths import PathArguments, relative_path


class Image(NamedTuple):
    """An image for the model: its bytes as `content`, and a `media_type` such as `image/png`."""

    content: bytes
    media_type: str


def _validate_path(path: str, info: ValidationInfo) -> str:
    call = info.context
    return call.take(path) if isinstance(call, PathArguments) else relative_path(path)


#: A path argument. It reaches the action normalised, with `""` for the root, and is audited.
VirtualPath = Annotated[str, AfterValidator(_validate_path)]


class Input(BaseModel):
    """A frozen base class for an action's arguments. Any other pydantic model also works."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, ser_json_bytes="base64"
    )


class OnePath(Input):
    path: VirtualPath


class Output(BaseModel):
    """A base class for an action's answer. The fields that a subclass adds become `Result.data`.

    Attributes:
        text: The answer for the model. If it is empty, the model gets the other fields as JSON.
        image: An image to show the model as well.
    """

    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64")

    #: A field that `text` ends with. In a paged answer, each page's data has its own part of it.
    _long_field: ClassVar[str | None] = None

    text: str = Field(default="", exclude=True)
    image: Image | None = Field(default=None, exclude=True)


class Page(Output):
    """Part of a long answer. Unless it is the last, `text` ends with `cut_note(next_cursor)`."""

    next_cursor: str | None = None
