"""JSON Schemas in the shapes that model providers take: flat, and for each one's strict mode."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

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


_SHAPE = ("type", "description", "enum", "const")
_NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
#: What a provider cannot enforce goes in the description. The toolkit validates it either way.
_CONSTRAINTS = (
    *_NUMBER_BOUNDS,
    *("minItems", "maxItems", "uniqueItems", "minLength", "maxLength", "pattern", "format"),
    "default",
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
# Flags, named groups, lookaround, backreferences, anchors, Unicode classes and long repeats.
_BEYOND_ANTHROPIC = re.compile(r"\(\?(?!:)|\\[1-9bBAzZpP]|\{(\d+,)?\d{3}")

_OPENAI_MAX_DEPTH = 10
_OPENAI_MAX_PROPERTIES = 5000
_OPENAI_MAX_ENUM_VALUES = 1000


class _Size(NamedTuple):
    tools: int
    optional: int
    unions: int


#: For all the strict tools of one request together.
_ANTHROPIC_LIMITS = _Size(tools=20, optional=24, unions=16)


def strict_schema(schema: Schema, provider: Provider) -> Schema:
    """Return `schema` with closed objects, and only the keywords that `provider` accepts.

    Anthropic allows optional fields. For the others every field is required, and may be `null`.

    Raises:
        ConfigError: Strict mode cannot describe `schema`.
    """
    strict = _rewrite(schema, provider)
    if provider == "openai":
        parts = list(_parts(strict))
        if (
            _depth(strict) > _OPENAI_MAX_DEPTH
            or sum(len(part.get("properties", ())) for part in parts) > _OPENAI_MAX_PROPERTIES
            or sum(len(part.get("enum", ())) for part in parts) > _OPENAI_MAX_ENUM_VALUES
        ):
            raise ConfigError("the arguments are too deep or too many for OpenAI's strict mode")
    return strict


def fitting_anthropic(schemas: Iterable[Schema]) -> Iterator[bool]:
    """Yield whether each strict schema fits in one request, with the earlier ones that did."""
    left = _ANTHROPIC_LIMITS
    for schema in schemas:
        parts = list(_parts(schema))
        optional = sum(len(p.get("properties", ())) - len(p.get("required", ())) for p in parts)
        unions = sum("anyOf" in part or isinstance(part.get("type"), list) for part in parts)
        after = _Size(left.tools - 1, left.optional - optional, left.unions - unions)
        if fits := min(after) >= 0:
            left = after
        yield fits


def _rewrite(schema: Schema, provider: Provider) -> Schema:
    strict = {key: deepcopy(schema[key]) for key in _SHAPE if key in schema}
    notes = []
    for key in filter(schema.__contains__, _CONSTRAINTS):
        if _accepts(provider, key, schema[key]):
            strict[key] = deepcopy(schema[key])
        else:
            notes.append(f"{key} {schema[key]}")
    if notes:
        strict["description"] = f"{schema.get('description', '')} ({', '.join(notes)})".strip()
    if branches := schema.get("anyOf", schema.get("oneOf")):
        strict["anyOf"] = [_rewrite(branch, provider) for branch in branches]
    elif (
        "type" not in schema
        or (schema["type"] == "object" and "properties" not in schema)
        or (schema["type"] == "array" and "items" not in schema)
    ):
        raise ConfigError("strict mode cannot describe a free-form dict, a tuple or `Any`")
    if "items" in schema:
        strict["items"] = _rewrite(schema["items"], provider)
    if "properties" in schema:
        fields = {name: _rewrite(field, provider) for name, field in schema["properties"].items()}
        required = list(schema.get("required", ()))
        if provider != "anthropic":
            fields = {n: f if n in required else _nullable(f) for n, f in fields.items()}
            required = list(fields)
        strict |= {"properties": fields, "required": required, "additionalProperties": False}
    return strict


def _accepts(provider: Provider, keyword: str, value: object) -> bool:
    if keyword == "format":
        return value in _FORMATS
    if provider == "anthropic":
        if keyword == "pattern":
            return not _BEYOND_ANTHROPIC.search(str(value))
        return keyword == "minItems" and value in (0, 1)
    if keyword == "pattern":
        return not _LOOKAROUND.search(str(value))
    return keyword in (*_NUMBER_BOUNDS, "minItems", "maxItems")


def _nullable(field: Schema) -> Schema:
    if field.get("type") in ("string", "integer", "number", "boolean") and not (
        field.keys() & {"enum", "const"}
    ):
        return field | {"type": [field["type"], "null"]}
    described = {"description": field.pop("description")} if "description" in field else {}
    return described | {"anyOf": [*field.get("anyOf", [field]), {"type": "null"}]}


def _children(schema: Schema) -> list[Schema]:
    items = [schema["items"]] if "items" in schema else []
    return [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items]


def _parts(schema: Schema) -> Iterator[Schema]:
    yield schema
    for child in _children(schema):
        yield from _parts(child)


def _depth(schema: Schema) -> int:
    return ("properties" in schema) + max(map(_depth, _children(schema)), default=0)
