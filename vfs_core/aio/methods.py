"""Makers of an async method from a blocking one, each keeping its exact signature."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from vfs_core.aio.calls import Call, OnCancel
from vfs_core.aio.streams import iterate

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

Method: TypeAlias = Callable[Concatenate[Any, _Arguments], _Result]
Awaited: TypeAlias = Coroutine[Any, Any, _Result]


def _on_thread(method: Callable[..., Any], on_cancel: OnCancel) -> Any:
    name = method.__name__

    @wraps(method)
    async def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        work = partial(getattr(self.sync, name), *arguments, **options)
        return await Call[Any](on_cancel).run(work)

    return call


def looking(method: Method[_Arguments, _Result]) -> Method[_Arguments, Awaited[_Result]]:
    return _on_thread(method, "leave")  # type: ignore[no-any-return]


def changing(method: Method[_Arguments, _Result]) -> Method[_Arguments, Awaited[_Result]]:
    return _on_thread(method, "wait")  # type: ignore[no-any-return]


def closing(method: Method[_Arguments, _Result]) -> Method[_Arguments, Awaited[_Result]]:
    return _on_thread(method, "finish")  # type: ignore[no-any-return]


def iterating(
    method: Method[_Arguments, Iterator[_Result]],
) -> Method[_Arguments, AsyncGenerator[_Result, None]]:
    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> AsyncGenerator[_Result, None]:
        return iterate(partial(getattr(self.sync, method.__name__), *arguments, **options))

    return call


def immediate(method: Method[_Arguments, _Result]) -> Method[_Arguments, _Result]:
    """For what never touches the store."""

    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return getattr(self.sync, method.__name__)(*arguments, **options)

    return call
