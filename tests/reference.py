"""Write docs/api.md from the docstrings: `python -m tests.reference`."""

import ast
import dataclasses
import inspect
import re
import textwrap
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTEGRATIONS = (
    "mcp",
    "pydantic_ai",
    "langchain",
    "deepagents",
    "openai_agents",
    "openai",
    "anthropic",
)
#: The public modules. `None` stands for the module's `__all__`.
MODULES = {
    "vfs_core": None,
    "vfs_core.adapter": ["chunks_of", "require_replaceable"],
    "vfs_core.aio": None,
    "vfs_core.django": None,
    "vfs_core.testing": None,
    "vfs_actions": None,
    "vfs_actions.tasks": None,
    **{f"vfs_actions.integrations.{name}": None for name in INTEGRATIONS},
}
HEADING = """# API reference

Generated from the docstrings by `python -m tests.reference`. In the examples, `fs` is an empty
`memory://` filesystem, `toolkit` is `Toolkit(allow="write")` and `context` is `ActionContext(fs)`.
"""
_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Example):\n((?:    .*\n|\n)+)", re.M
)


class Item(NamedTuple):
    """A public class, function, method or property."""

    name: str
    #: Empty if it has none of its own.
    doc: str
    signature: str
    #: The arguments or fields that the docstring should name.
    parameters: list[str]
    #: Whether an editor shows the docstring of the method that it overrides or wraps.
    inherits: bool = False


def definition_of(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def signature_of(name, node):
    """From the source, so that it reads as it was written on every version of Python."""
    for listed in (node.args.posonlyargs, node.args.args):
        listed[:] = [each for each in listed if each.arg not in ("self", "cls")]
    names = [a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg) and a.arg[0] != "_"]
    returns = f" -> {ast.unparse(node.returns)}" if node.name != "__init__" else ""
    prefix = "async " * isinstance(node, ast.AsyncFunctionDef)
    return f"{prefix}{name}({ast.unparse(node.args)}){returns}", names


def function_item(name, function):
    node = definition_of(function)
    return Item(name, ast.get_docstring(node) or "", *signature_of(name.split(".")[-1], node))


def class_items(name, kind):
    node = definition_of(kind)
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    doc = ast.get_docstring(node) or ""
    if "__init__" in methods and name not in MADE_BY_THE_LIBRARY:
        signature, parameters = signature_of(name, methods["__init__"])
    elif (
        dataclasses.is_dataclass(kind) or hasattr(kind, "_fields") or hasattr(kind, "model_fields")
    ):
        if hasattr(kind, "_fields") and "_fields" not in vars(kind):
            node = definition_of(kind.__base__)
        fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        fields = [each for each in fields if not each.target.id.startswith("_")]
        parameters = [each.target.id for each in fields]
        signature = f"{name}({', '.join(map(ast.unparse, fields))})"
    else:
        bases = ", ".join(map(ast.unparse, node.bases))
        signature, parameters = f"class {name}" + f"({bases})" * bool(bases), []
    yield Item(name, doc, signature, parameters)
    for member_name, member in list(vars(kind).items()):
        function = unwrapped(member)
        if member_name.startswith("_") or not inspect.isfunction(function):
            continue
        is_own = function.__qualname__ == f"{kind.__name__}.{member_name}"
        item = function_item(f"{name}.{member_name}", function) if is_own else None
        if item and isinstance(member, property | cached_property):
            item = item._replace(signature=item.signature.replace("() ->", ":"))
        if not (item and item.doc):
            inherits = bool(inspect.getdoc(getattr(kind, member_name)))
            item = Item(f"{name}.{member_name}", "", "", [], inherits)
        yield item


#: Users never call these constructors, so the reference leaves them out.
MADE_BY_THE_LIBRARY = {
    "Capture",
    "Checkout",
    "AsyncCheckout",
    "Call",
    "RunningContext",
    "AgentContext",
    "Handle",
    "AsyncEditor",
    "AsyncReader",
    "AsyncWriter",
}


def unwrapped(member):
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, cached_property) else inspect.unwrap(member)


def items_of(module_name):
    module = import_module(module_name)
    for name in MODULES[module_name] or module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value):
            yield from class_items(name, value)
        elif inspect.isfunction(value):
            yield function_item(name, value)


def aliases_of(module_name):
    """The other public names: types and constants."""
    module = import_module(module_name)
    values = {name: getattr(module, name) for name in MODULES[module_name] or module.__all__}
    return [n for n, v in values.items() if not (inspect.isclass(v) or inspect.isfunction(v))]


def as_markdown(doc):
    def section(match):
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        if title in ("Returns", "Yields"):
            return f"**{title}:** {body}\n\n"
        listed = re.sub(r"^([\w*, ]+): ", r"- `\1`: ", body.replace("\n    ", " "), flags=re.M)
        return f"**{title}:**\n\n{listed}\n\n"

    return _SECTION.sub(section, doc + "\n").strip()


def page():
    parts = [HEADING.strip()]
    for module_name in MODULES:
        parts.append(f"## {module_name}")
        if aliases := aliases_of(module_name):
            parts.append("Types and constants: " + ", ".join(f"`{n}`" for n in aliases) + ".")
        for item in items_of(module_name):
            if item.doc:
                level = "####" if "." in item.name else "###"
                parts += f"{level} {item.name}", f"`{item.signature}`", as_markdown(item.doc)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
