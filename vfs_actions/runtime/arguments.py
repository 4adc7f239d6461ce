"""Parsing the arguments that a model sends into an action's input model."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from vfs_actions.definition.action import Action
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.paths import PATH_NAMES, PathArguments, with_last_slash
from vfs_actions.definition.schemas import Schema
from vfs_actions.replies.budget import MARK
from vfs_actions.replies.hints import nearest

_PROBLEMS_SHOWN = 4
_CONSTRAINTS = ("pattern", "enum", "const")
_NULL_AS_TEXT = re.compile(r"\s*(null|None)?\s*")

#: What other file tools call each argument. Models that were trained on those send these names.
_SPELLINGS = {
    "path": ("file_path", "filepath", "filePath", "file", "filename", "directory", "dir_path"),
    "content": ("file_text", "contents", "text"),
    "old_text": ("old_string", "old_str", "oldText", "oldString"),
    "new_text": ("new_string", "new_str", "newText", "newString", "insert_text"),
    "replace_all": ("replaceAll",),
    "start_line": ("offset",),
    "max_lines": ("limit",),
    "source": ("src", "old_path", "source_path"),
    "destination": ("dst", "dest", "new_path", "destination_path"),
    "pattern": ("query",),
    "glob": ("include",),
    "ignore_case": ("-i", "case_insensitive"),
    "context_lines": ("-C", "context"),
    "patch": ("input", "diff"),
}
_USUAL_NAMES = {other: name for name, others in _SPELLINGS.items() for other in others}


def parse(action: Action, arguments: object, paths: PathArguments) -> tuple[BaseModel, str | None]:
    """Validate `arguments`. Return the input model, and the cursor if `replies.budget` made it.

    A cursor that the action made itself stays in the input model.
    """
    given = _as_dict(action, arguments)
    cursor = given.pop("cursor", None)
    if (
        cursor not in (None, "")
        and "cursor" in action.input_model.model_fields
        and not str(cursor).startswith(MARK)
    ):
        given["cursor"], cursor = cursor, None
    return _validate(action, given, paths), str(cursor) if cursor else None


def _as_dict(action: Action, arguments: object) -> dict[str, Any]:
    if isinstance(arguments, BaseModel):
        arguments = arguments.model_dump(by_alias=True, exclude_unset=True)
    coerced = _coerce(action.input_schema, arguments, not action.is_from_host)
    if coerced is None:
        return {}
    if type(coerced) is not dict:
        raise ActionError(
            "invalid_arguments", f"The arguments must be a JSON object. {_usage(action)}"
        )
    return coerced


def _coerce(schema: Schema, value: Any, respell: bool) -> Any:
    """Copy `value`, dropping optional `null`s and decoding values that were sent as strings."""
    kind = schema.get("type")
    if kind == "string":
        return value
    if kind is None:
        shapes = [b for b in schema.get("anyOf", ()) if b.get("type") != "null"]
        return _coerce(shapes[0], value, respell) if len(shapes) == 1 else value
    if isinstance(value, str):
        if _NULL_AS_TEXT.fullmatch(value):
            return None
        try:
            # Models often leave real line breaks inside the strings of such JSON.
            value = json.loads(value, strict=False)
        except (ValueError, RecursionError):
            if value.lstrip()[:1] in "[{":
                return value
    if kind == "array" and value is not None:
        items = value if isinstance(value, list | tuple) else [value]
        return [_coerce(schema.get("items", {}), item, respell) for item in items]
    if "properties" not in schema or not (type(value) is dict or isinstance(value, Mapping)):
        return value
    fields, required = schema["properties"], schema.get("required", ())
    if respell and not value.keys() <= fields.keys():
        value = _respelled(fields, value)
    kept = {}
    for name, item in value.items():
        if name in fields:
            item = _coerce(fields[name], item, respell)
        if item is not None or name in required:
            kept[name] = item
    return kept


def _respelled(fields: Schema, given: Mapping[str, Any]) -> dict[str, Any]:
    """Give arguments the names in `fields`. One that is given twice stays, and is reported."""
    spelled = dict(given)
    for name in given:
        usual = _USUAL_NAMES.get(name)
        if name not in fields and usual in fields and spelled.get(usual) is None:
            spelled[usual] = spelled.pop(name)
    # Most tools take a single edit, with its arguments beside the path.
    if "edits" in fields and spelled.get("edits") is None:
        inner = fields["edits"]["items"]["properties"]
        if names := [name for name in spelled if _USUAL_NAMES.get(name, name) in inner]:
            spelled["edits"] = [{name: spelled.pop(name) for name in names}]
    return spelled


def _normalize_str_paths(schema: Schema, value: Any, paths: PathArguments, name: str) -> Any:
    """Treat a host's `path: str` as a `VirtualPath`, unless it has a pattern or fixed choices."""
    if isinstance(value, str):
        is_free_text = schema.get("type") == "string" and schema.keys().isdisjoint(_CONSTRAINTS)
        if name in PATH_NAMES and is_free_text:
            return with_last_slash(paths.take(value), value)
    elif type(value) is list and "items" in schema:
        return [_normalize_str_paths(schema["items"], item, paths, name) for item in value]
    elif type(value) is dict and "properties" in schema:
        return {
            key: _normalize_str_paths(schema["properties"].get(key, {}), item, paths, key)
            for key, item in value.items()
        }
    return value


def _validate(action: Action, arguments: dict[str, Any], paths: PathArguments) -> BaseModel:
    schema = action.input_schema
    fields = schema["properties"]
    if not arguments.keys() <= fields.keys() and not schema.get("additionalProperties"):
        problems = [_unknown(str(name), fields) for name in arguments if name not in fields]
    else:
        if action.is_from_host:
            arguments = _normalize_str_paths(schema, arguments, paths, "")
        try:
            return action.input_model.model_validate(arguments, context=paths)
        except ValidationError as error:
            problems = [_problem(found) for found in error.errors()[:_PROBLEMS_SHOWN]]
    shown = " ".join(problems[:_PROBLEMS_SHOWN])
    raise ActionError("invalid_arguments", f"{shown} {_usage(action)}")


def _unknown(name: str, fields: Schema) -> str:
    meant = nearest(name, fields)
    return f"There is no argument {quoted(name, 60)}" + (f"; use {meant!r}." if meant else ".")


def _problem(found: Mapping[str, Any]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in found["loc"])
    where = quoted("".join(steps).lstrip(".") or "arguments", 60)
    if found["type"] == "missing":
        return f"{where} is required."
    if found["type"] == "extra_forbidden":
        return f"There is no argument {where}."
    if found["type"] == "model_type":
        return f"{where} should be a JSON object."
    message = found["msg"].removeprefix("Value error, ").rstrip(".")
    if message.startswith("Input should"):
        return f"{where} {message.removeprefix('Input ')}."
    return f"{where}: {message}."


def _usage(action: Action) -> str:
    return f"Usage: {action.name}({_signature(action.input_schema)})"


def _signature(schema: Schema) -> str:
    parts = []
    for name, field in schema["properties"].items():
        items = field.get("items", {})
        shape = f": [{{{_signature(items)}}}]" if "properties" in items else ""
        parts.append(name + ("" if name in schema.get("required", ()) else "?") + shape)
    return ", ".join(parts)
