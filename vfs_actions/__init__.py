"""File tools for agents, on any `vfs_core` filesystem, with previews, approval and undo."""

from typing import TYPE_CHECKING

from vfs_core._support.lazy import needing, on_first_use

if TYPE_CHECKING:
    from vfs_actions.actions.rewriting import edit_text
    from vfs_actions.definition.action import Action, action
    from vfs_actions.definition.context import ActionContext
    from vfs_actions.definition.errors import ActionError
    from vfs_actions.definition.models import Image, Input, Output, VirtualPath
    from vfs_actions.definition.results import Event, Preview, Result
    from vfs_actions.definition.running import RunningContext
    from vfs_actions.runtime.call import Call, Pause
    from vfs_actions.runtime.toolkit import Toolkit
    from vfs_actions.sandbox.launch import Launch, Mount
    from vfs_actions.sandbox.sandbox import Sandbox
    from vfs_actions.text.edits import EditableText
    from vfs_actions.text.reviews import Review, ReviewedFile
else:
    # Imported on first use, so that the command line starts without pydantic.
    _load = on_first_use(
        __name__,
        {
            "Action": ".definition.action",
            "ActionContext": ".definition.context",
            "ActionError": ".definition.errors",
            "Call": ".runtime.call",
            "EditableText": ".text.edits",
            "Event": ".definition.results",
            "Image": ".definition.models",
            "Input": ".definition.models",
            "Launch": ".sandbox.launch",
            "Mount": ".sandbox.launch",
            "Output": ".definition.models",
            "Pause": ".runtime.call",
            "Preview": ".definition.results",
            "Result": ".definition.results",
            "Review": ".text.reviews",
            "ReviewedFile": ".text.reviews",
            "RunningContext": ".definition.running",
            "Sandbox": ".sandbox.sandbox",
            "Toolkit": ".runtime.toolkit",
            "VirtualPath": ".definition.models",
            "action": ".definition.action",
            "edit_text": ".actions.rewriting",
        },
    )

    def __getattr__(name: str) -> object:
        with needing("actions", __name__):
            return _load(name)


__all__ = [
    "Action",
    "ActionContext",
    "ActionError",
    "Call",
    "EditableText",
    "Event",
    "Image",
    "Input",
    "Launch",
    "Mount",
    "Output",
    "Pause",
    "Preview",
    "Result",
    "Review",
    "ReviewedFile",
    "RunningContext",
    "Sandbox",
    "Toolkit",
    "VirtualPath",
    "action",
    "edit_text",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
