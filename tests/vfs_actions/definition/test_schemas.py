import json
import re
from enum import Enum
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, create_model

from vfs_actions import ActionContext, Toolkit, action
from vfs_core import ConfigError


class Colour(Enum):
    RED = "red"


class Label(BaseModel):
    title: str
    colour: Colour = Colour.RED


class Tag(BaseModel):
    label: Label | None = None
    labels: list[Label] = []
    size: Literal[1, 2] | None = None


@action()
def tag(params: Tag, context: ActionContext) -> Tag:
    """Echo."""
    return params


TOOLKIT = Toolkit(allow="all", extra=[tag])


def objects_in(schema):
    if isinstance(schema, dict) and schema.get("type") == "object":
        yield schema
    for inner in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(inner, dict | list):
            yield from objects_in(inner)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "mcp"])
def test_schemas_are_small(provider):
    def size(**options):
        return len(json.dumps(Toolkit(**options).schemas(provider)).encode())

    assert size(allow="read") < 5000
    for_single_files = size(allow="write", exclude=["apply_patch", "replace_text"])
    assert for_single_files < 9000
    assert size(allow="write") - for_single_files < 1100


def test_schemas_are_flat_and_valid():
    for tool in TOOLKIT.schemas("anthropic"):
        jsonschema.Draft202012Validator.check_schema(tool["input_schema"])
        assert tool["input_schema"]["type"] == "object"
        assert "$ref" not in json.dumps(tool)
    assert "title" in tag.input_schema["properties"]["label"]["properties"]


def test_strict_schemas_are_closed_and_take_null_for_a_default(open_store):
    tools = {t["function"]["name"]: t["function"] for t in TOOLKIT.schemas("openai", strict=True)}
    for name, tool in tools.items():
        schema = tool["parameters"]
        assert tool["strict"] is True
        assert '"default":' not in json.dumps(schema)
        for inner in objects_in(schema):
            assert inner["additionalProperties"] is False
            assert inner["required"] == list(inner["properties"])
        required = TOOLKIT.actions[name].input_schema.get("required", [])
        for field, shape in schema["properties"].items():
            assert jsonschema.Draft202012Validator(shape).is_valid(None) == (field not in required)
    sent = {"label": {"title": "a", "colour": None}, "labels": None, "size": None, "cursor": None}
    jsonschema.validate(sent, tools["tag"]["parameters"])
    result = TOOLKIT.run("tag", sent, ActionContext(open_store("memory")))
    assert result.data == {"label": {"title": "a", "colour": "red"}, "labels": [], "size": None}


class Picky(BaseModel):
    size: int = Field(ge=1, le=9)
    names: list[str] = Field(min_length=2, max_length=5)
    word: str = Field(pattern=re.compile(r"^(?!x)\w+$"))
    code: str = Field(pattern=r"^[a-z]{2}$", max_length=2)
    either: int | str


def taking(model, name="taking"):
    @action(name=name, mutates=True, paged=False)
    def function(params: model, context: ActionContext) -> str:
        """Take the model."""

    return function


@pytest.mark.parametrize("extra", [0, 1, 20])
@pytest.mark.parametrize("allow", ["read", "write", "all"])
def test_strict_tools_stay_within_what_anthropic_takes_in_one_request(allow, extra):
    toolkit = Toolkit(allow=allow, extra=[taking(Picky, f"picky{n}") for n in range(extra)])
    tools = toolkit.schemas("anthropic", strict=True)
    strict = {tool["name"]: tool["input_schema"] for tool in tools if tool.get("strict")}
    objects = list(objects_in(list(strict.values())))
    fields = [field for each in objects for field in each["properties"].values()]
    assert [tool["name"] for tool in tools] == list(toolkit.actions)
    assert 8 <= len(strict) <= 20
    assert sum(len(each["properties"]) - len(each["required"]) for each in objects) <= 24
    assert sum("anyOf" in field or isinstance(field["type"], list) for field in fields) <= 16
    assert all(each["additionalProperties"] is False for each in objects)
    assert not re.search(r'"(m..imum|m..Length|maxItems|oneOf)":', json.dumps(strict))
    if allow == "write" and not extra:
        assert {name for name, each in toolkit.actions.items() if each.mutates} <= strict.keys()


def test_what_a_provider_cannot_enforce_is_described():
    anthropic = taking(Picky).tool_definition("anthropic", True)["input_schema"]["properties"]
    openai = taking(Picky).tool_definition("openai", True)["function"]["parameters"]["properties"]
    assert anthropic["size"] == {"type": "integer", "description": "(minimum 1, maximum 9)"}
    assert anthropic["names"]["description"] == "(minItems 2, maxItems 5)"
    assert openai["size"] == {"type": "integer", "minimum": 1, "maximum": 9}
    for fields in (anthropic, openai):
        assert "pattern" not in fields["word"] and "(?!x)" in fields["word"]["description"]
        assert fields["code"]["pattern"] and fields["code"]["description"] == "(maxLength 2)"


def test_arguments_that_are_too_deep_for_openai_are_refused():
    model = Label
    for level in range(10):
        taking(model).tool_definition("openai", True)
        model = create_model(f"Level{level}", inner=(model, ...))
    with pytest.raises(ConfigError, match="too deep"):
        taking(model).tool_definition("openai", True)


def test_strict_mode_names_the_action_that_it_cannot_describe():
    class Free(BaseModel):
        values: dict[str, int]

    @action()
    def free(params: Free, context: ActionContext) -> str:
        """Take anything."""
        return ""

    with pytest.raises(ConfigError, match="free: "):
        Toolkit(extra=[free]).schemas("openai", strict=True)


def test_mcp_definitions_carry_hints():
    tools = {tool["name"]: tool for tool in TOOLKIT.schemas("mcp")}
    assert tools["read_file"]["annotations"] == {"readOnlyHint": True}
    assert tools["delete_file"]["annotations"]["destructiveHint"] is True
    assert tools["create_directory"]["annotations"]["destructiveHint"] is False
    assert "not git" in tools["commit"]["description"]


def test_annotations_may_be_strings_and_a_bad_definition_is_refused():
    class Local(BaseModel):
        size: int

    @action()
    def measure(params: "Local", context: "OnlyForTypeCheckers") -> str:  # noqa: F821
        """Measure."""

    async def awaited(params: Local, context):
        """Is async."""

    def untyped(params, context):
        """Has no model."""

    def undescribed(params: Local, context): ...

    assert measure.input_model is Local
    for function in (awaited, untyped, undescribed):
        with pytest.raises(ConfigError, match=function.__name__):
            action()(function)
