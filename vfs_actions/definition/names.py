"""Advice that names an action. A toolkit may have renamed that action, or left it out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_current: ContextVar[Mapping[str, str] | None] = ContextVar("action_names", default=None)


@contextmanager
def naming(names: Mapping[str, str] | None) -> Iterator[None]:
    """Make `advice` use `names`: what the model calls each built-in action that it has.

    With `None`, the names stay as they are.
    """
    token = _current.set(_current.get() if names is None else names)
    try:
        yield
    finally:
        _current.reset(token)


def advice(*templates: str) -> str:
    """Return the first template whose actions the model has, with their names filled in, or `""`.

    A template is fixed text, such as `" Use {delete_file}."`. Never put a user's text in one.
    """
    names = _current.get()
    for template in templates:
        if names is None or all(name in names for name in _PLACEHOLDER.findall(template)):
            return _PLACEHOLDER.sub(lambda found: names[found[1]] if names else found[1], template)
    return ""
