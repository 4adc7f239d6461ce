"""`Action`: one definition, from which schemas, MCP tools and framework tools all derive."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.schemas import Provider, Schema, flat_schema, strict_schema
from vfs_core import ConfigError

_Params = TypeVar("_Params", bound=BaseModel)
_Context = TypeVar("_Context", bound=ActionContext)

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, eq=False)
class Action:
    """Something a model can ask for. Make one with `@action`."""

    name: str
    description: str
    function: Callable[[Any, Any], BaseModel | str]
    input_model: type[BaseModel]
    mutates: bool = False
    #: Hints for hosts: whether it can remove or replace data, and whether a repeat is harmless.
    destructive: bool = False
    idempotent: bool = True
    #: Whether it writes revisions, undo records or `fs.private`, which a draft cannot carry over.
    #: A function of the arguments says so for each call.
    writes_history: bool | Callable[[Any], bool] = False
    #: Whether its answer can outgrow the budget, so that its schema needs a `cursor`.
    paged: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ConfigError(f"an action's name is 1 to 64 letters, digits, _ or -: {self.name!r}")
        if not self.description:
            raise ConfigError(f"the action {self.name!r} needs a docstring, for the model to read")

    @cached_property
    def input_schema(self) -> Schema:
        """JSON Schema for the arguments, without `$ref`. Shared, so copy it before changing it."""
        schema = flat_schema(self.input_model)
        if self.paged:
            schema["properties"].setdefault("cursor", {"type": "string"})
        return schema

    @cached_property
    def is_from_host(self) -> bool:
        return not self.input_model.__module__.startswith("vfs_actions.")

    def tool_definition(self, provider: Provider, strict: bool) -> Schema:
        """Describe the action in the format of `provider`, for its strict mode if `strict`."""
        try:
            schema = strict_schema(self.input_schema) if strict else deepcopy(self.input_schema)
        except ConfigError as error:
            raise ConfigError(f"{self.name}: {error.reason}") from None
        named: Schema = {"name": self.name, "description": self.description}
        strictness = {"strict": True} if strict else {}
        if provider == "openai":
            return {"type": "function", "function": named | {"parameters": schema} | strictness}
        if provider == "anthropic":
            return named | {"input_schema": schema} | strictness
        hints = {"readOnlyHint": not self.mutates}
        if self.mutates:
            hints |= {"destructiveHint": self.destructive, "idempotentHint": self.idempotent}
        return named | {"inputSchema": schema, "annotations": hints}

    def __repr__(self) -> str:
        return f"<Action {self.name}>"


def action(
    *,
    name: str | None = None,
    mutates: bool = False,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    writes_history: bool | Callable[[Any], bool] = False,
    paged: bool = True,
) -> Callable[[Callable[[_Params, _Context], BaseModel | str]], Action]:
    """Define an action from `fn(params, context)`, with its docstring as the description.

    `params` is annotated with a pydantic model. The function returns an `Output`, any other
    pydantic model, or a string.
    """

    def define(function: Callable[[_Params, _Context], BaseModel | str]) -> Action:
        return Action(
            name=function.__name__ if name is None else name,
            description=re.sub(r"(?<=\S)\n(?=\w)", " ", inspect.getdoc(function) or ""),
            function=function,
            input_model=_input_model(function, sys._getframe(1).f_locals),
            mutates=mutates,
            destructive=mutates if destructive is None else destructive,
            idempotent=not mutates if idempotent is None else idempotent,
            writes_history=writes_history,
            paged=paged,
        )

    return define


def _input_model(function: Callable[..., object], local_names: dict[str, Any]) -> type[BaseModel]:
    if inspect.iscoroutinefunction(function):
        raise ConfigError(f"{function.__name__} must not be async: `arun` gives it a thread")
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) == 2:
        # Only this annotation is resolved: the others may name what only a type checker imports.
        only_first = SimpleNamespace(__annotations__={"params": parameters[0].annotation})
        module_names = getattr(inspect.unwrap(function), "__globals__", {})
        model = get_type_hints(only_first, module_names, dict(local_names))["params"]
        if isinstance(model, type) and issubclass(model, BaseModel):
            return model
    raise ConfigError(f"{function.__name__} must take (params: a pydantic model, context)")
