"""JSON Schemas in the shapes that model providers take."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from vfs_core import ConfigError

if TYPE_CHECKING:
    from pydantic import BaseModel

Schema: TypeAlias = dict[str, Any]
Provider: TypeAlias = Literal["openai", "anthropic", "mcp"]

_BRANCHES = ("anyOf", "oneOf", "allOf", "prefixItems")


def flat_schema(model: type[BaseModel]) -> Schema:
    """Return the schema of `model` with `$ref`s inlined, and without keys that waste tokens."""
    schema = model.model_json_schema()
    flat = _flatten(schema, schema.pop("$defs", {}), ())
    flat.pop("description", None)
    flat.setdefault("properties", {})
    return flat


def _flatten(schema: Schema, definitions: Schema, inside: tuple[str, ...]) -> Schema:
    flat = {key: value for key, value in schema.items() if key not in ("title", "discriminator")}
    if reference := flat.pop("$ref", None):
        name = reference.rpartition("/")[2]
        if name in inside:
            raise ConfigError(f"the model {name} holds itself, which a flat schema cannot say")
        return _flatten(definitions[name] | flat, definitions, (*inside, name))
    for key in ("items", "additionalProperties"):
        if isinstance(flat.get(key), dict):
            flat[key] = _flatten(flat[key], definitions, inside)
    for key in _BRANCHES:
        if key in flat:
            flat[key] = [_flatten(branch, definitions, inside) for branch in flat[key]]
    if "properties" in flat:
        required = flat.get("required", ())
        fields = {n: _flatten(s, definitions, inside) for n, s in flat["properties"].items()}
        flat["properties"] = {n: s if n in required else _optional(s) for n, s in fields.items()}
        if flat.get("additionalProperties") is False:
            del flat["additionalProperties"]
    return flat


def _optional(field: Schema) -> Schema:
    """Drop an optional field's `null` branch and falsy default, which omitting it implies."""
    if "default" in field and not field["default"]:
        del field["default"]
    branches = [branch for branch in field.pop("anyOf", ()) if branch != {"type": "null"}]
    if len(branches) > 1:
        return field | {"anyOf": branches}
    return branches[0] | field if branches else field
