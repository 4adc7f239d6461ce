"""File tools for agents, on any `vfs_core` filesystem, with previews, approval and undo."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vfs_actions.definition.action import Action, action
    from vfs_actions.definition.context import ActionContext
    from vfs_actions.definition.errors import ActionError
    from vfs_actions.definition.models import Image, Input, Output, VirtualPath
    from vfs_actions.definition.results import Event, Preview, Result
    from vfs_actions.runtime.toolkit import Toolkit

__all__ = [
    "Action",
    "ActionContext",
    "ActionError",
    "Event",
    "Image",
    "Input",
    "Output",
    "Preview",
    "Result",
    "Toolkit",
    "VirtualPath",
    "action",
]

_MODULES = (
    *(f"definition.{name}" for name in ("errors", "context", "models", "action", "results")),
    "runtime.toolkit",
)
_ACTIONS_EXTRA = ("pydantic", "bs4", "chardet", "re2")


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without pydantic."""
    if name in __all__:
        for module_name in _MODULES:
            module = _import(module_name)
            if name in vars(module):
                globals()[name] = vars(module)[name]
                return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _import(module_name: str) -> ModuleType:
    try:
        return import_module(f"{__name__}.{module_name}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _ACTIONS_EXTRA:
            raise
        from vfs_core.errors import MissingExtraError

        raise MissingExtraError.naming("actions", __name__) from None
