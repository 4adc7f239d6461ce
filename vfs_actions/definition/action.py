"""`Action` and `@action`: the definition from which every provider's tool is derived."""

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
    """A function that a model can call as a tool. Make one with `@action`.

    `mutates`, `destructive`, `idempotent`, `writes_history` and `paged` are as in `action`.

    Attributes:
        name: The name by which the model calls it.
        description: What the model reads about it.
        function: The decorated function.
        input_model: The pydantic model of its arguments.
    """

    name: str
    description: str
    function: Callable[[Any, Any], BaseModel | str]
    input_model: type[BaseModel]
    mutates: bool = False
    destructive: bool = False
    idempotent: bool = True
    writes_history: bool | Callable[[Any], bool] = False
    paged: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ConfigError(f"an action's name is 1 to 64 letters, digits, _ or -: {self.name!r}")
        if not self.description:
            raise ConfigError(f"the action {self.name!r} needs a docstring, for the model to read")

    @cached_property
    def input_schema(self) -> Schema:
        """The arguments' JSON Schema, without `$ref`. It is shared: copy it before changing it."""
        schema = flat_schema(self.input_model)
        if self.paged:
            schema["properties"].setdefault("cursor", {"type": "string"})
        return schema

    @cached_property
    def is_from_host(self) -> bool:
        """Whether `input_model` is defined outside this library."""
        return not self.input_model.__module__.startswith("vfs_actions.")

    def tool_definition(self, provider: Provider, strict: bool) -> Schema:
        """Return the tool definition for `provider`, written for its strict mode if `strict`.

        Raises:
            ConfigError: The input model is recursive, or strict mode cannot describe it.
        """
        try:
            flat = self.input_schema
            schema = strict_schema(flat, provider) if strict else deepcopy(flat)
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
    """Return a decorator that turns `function(params, context)` into an `Action`.

    The function is synchronous, and its docstring is the description that the model reads. `params`
    is annotated with a pydantic model, and `context` is a `RunningContext`. It returns a string, an
    `Output` or any other pydantic model, and raises `ActionError` to fail.

    Args:
        name: 1 to 64 letters, digits, `_` or `-`. The default is the function's name.
        mutates: Whether it changes files. Otherwise `context.fs` is read-only.
        destructive: A hint for hosts that it can remove or replace data. Defaults to `mutates`.
        idempotent: A hint for hosts that a repeat is harmless. Defaults to `not mutates`.
        writes_history: Whether it writes revisions, undo records or `fs.private`. Applying a draft
            does not copy those, so the action runs again after its preview. Pass a function of
            `params` to decide for each call.
        paged: Whether its answer can exceed the budget, so that its schema needs a `cursor`.

    Raises:
        ConfigError: The name or the signature is invalid, or the function has no docstring.

    Example:
        >>> @action()
        ... def count_entries(params: Input, context: RunningContext) -> str:
        ...     "Count the entries in the root."
        ...     return str(len(list(context.fs.list_contents())))
        >>> Toolkit(extra=[count_entries]).run("count_entries", {}, context).text
        '0'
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
        # Only this annotation is resolved: the others may use `TYPE_CHECKING` imports.
        only_first = SimpleNamespace(__annotations__={"params": parameters[0].annotation})
        module_names = getattr(inspect.unwrap(function), "__globals__", {})
        model = get_type_hints(only_first, module_names, dict(local_names))["params"]
        if isinstance(model, type) and issubclass(model, BaseModel):
            return model
    raise ConfigError(f"{function.__name__} must take (params: a pydantic model, context)")
