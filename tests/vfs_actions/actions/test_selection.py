"""Leaving out, renaming and replacing built-in actions."""

import ast
import json
import re
from pathlib import Path

import pytest

import vfs_actions
from vfs_actions import ActionContext, Input, RunningContext, Toolkit, VirtualPath, action
from vfs_actions.actions import BUILT_IN
from vfs_core import ConfigError, Filesystem, MemoryAdapter, open_filesystem

#: The names that cannot be taken for a plain word.
NAMES = "|".join(name for name in BUILT_IN if "_" in name)


@pytest.fixture
def context():
    fs = open_filesystem("memory://")
    fs.write_many({"d/a": "use read_file\r\n", "bin": b"\0\1\2"})
    return ActionContext(fs)


class OnePath(Input):
    path: VirtualPath


@action(mutates=True)
def trash(params: OnePath, context: RunningContext) -> str:
    """Move a file to the trash."""
    context.fs.move(params.path, f"trash/{params.path}")
    return "Trashed."


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("delete_file", {"path": "d"}, "delete_directory"),
        ("delete_directory", {"path": "bin"}, "delete_file"),
        ("write_file", {"path": "bin", "content": ""}, "edit_file"),
        ("write_file", {"path": "d/a", "content": "", "overwrite": True}, "undo"),
        ("edit_file", {"path": "d/a", "old_text": "", "new_text": "x"}, "write_file"),
        ("read_file", {"path": "d"}, "list_contents"),
        ("read_file", {"path": "bin"}, "read_stream"),
        ("read_file", {"path": "nothing"}, "glob"),
        ("read_revision", {"path": "bin", "revision": "abcdef"}, "list_revisions"),
        ("diff", {}, "commit"),
    ],
)
def test_advice_names_only_what_the_model_can_call(context, name, arguments, named):
    def told(**options):
        with context.fs.draft() as draft:
            toolkit = Toolkit(allow="all", **options)
            asked = options.get("rename", {}).get(name, name)
            return toolkit.run(asked, arguments, context.over(draft)).text

    assert named in (usual := told())
    assert told(rename={named: "other"}) == usual.replace(named, "other")
    assert named not in told(exclude=[named])


def test_a_users_own_text_is_never_renamed(context):
    toolkit = Toolkit(allow="write", rename={"read_file": "cat"})
    edit = {"path": "d/a", "old_text": "use  read_file", "new_text": ""}
    assert toolkit.run("edit_file", edit, context).text.endswith(":\nuse read_file")


def test_descriptions_name_only_what_the_model_can_call():
    renamed = Toolkit(allow="all", rename={name: f"my{n}" for n, name in enumerate(BUILT_IN)})
    assert not re.findall(NAMES, json.dumps(renamed.schemas("mcp")))
    for name in NAMES.split("|"):
        assert name not in json.dumps(Toolkit(allow="all", exclude=name).schemas("mcp"))
    assert (
        "Restore all files"
        in Toolkit(allow="all", exclude="list_revisions").actions["rollback"].description
    )


def test_no_message_names_an_action_except_through_advice():
    package, found = Path(vfs_actions.__file__).parent, []
    for folder in ("actions", "documents", "replies", "search", "text"):
        for file in (package / folder).rglob("*.py"):
            tree = ast.parse(file.read_text())
            docstrings = {n.value for n in ast.walk(tree) if isinstance(n, ast.Expr)}
            for node in set(ast.walk(tree)) - docstrings:
                text = node.value if isinstance(node, ast.Constant) else None
                if isinstance(text, str) and re.search(rf" ({NAMES})\b|({NAMES}) ", text):
                    found.append((file.name, text))
    assert not found


def test_a_renamed_action_is_listed_approved_and_audited_by_its_new_name(context):
    seen = []
    toolkit = Toolkit(
        allow=["delete_file"],
        rename={"delete_file": "rm"},
        approve=lambda preview: not seen.append(preview.action),
        on_event=lambda event: seen.append(event.action),
    )
    assert "rm" in toolkit.actions and "delete_file" not in toolkit.actions
    assert toolkit.run("rm", {"path": "bin"}, context).ok
    old = toolkit.run("delete_file", {"path": "d/a"}, context)
    assert old.text == "delete_file is called rm here." and context.fs.exists("d/a")
    assert "Usage: rm(path)" in toolkit.run("rm", {}, context).text
    assert seen == ["rm", "rm", "delete_file", "rm"]


def test_what_is_excluded_or_replaced_cannot_be_reached(context):
    for options in ({"exclude": ["delete_file"]}, {"replace": {"delete_file": trash}}):
        result = Toolkit(allow="write", **options).run(
            BUILT_IN["delete_file"], {"path": "bin"}, context
        )
        assert result.error.code == "not_enabled"
    assert Toolkit(exclude="stat").run("stat", {"path": ""}, context).error.code == "not_enabled"


def test_a_replacement_takes_the_name_and_the_group(context):
    assert "delete_file" not in Toolkit(replace={"delete_file": trash}).actions
    toolkit = Toolkit(allow="write", replace={"delete_file": trash})
    assert list(toolkit.actions) == list(Toolkit(allow="write").actions)
    assert toolkit.run("delete_file", {"path": "bin"}, context).text == "Trashed."


def test_what_the_store_cannot_do_is_left_out(context):
    def lacking(fs):
        return BUILT_IN.keys() - Toolkit(allow="all", undo=False, supported_by=fs).actions.keys()

    assert lacking(context.fs) == {"undo"}
    assert lacking(context.fs.read_only()) >= {"write_file", "apply_patch", "commit"}
    assert "read_revision" not in lacking(context.fs.read_only())
    plain = Filesystem(MemoryAdapter(), history=False)
    assert lacking(plain) >= {"diff", "list_revisions", "rollback"} and "grep" not in lacking(plain)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"exclude": ["red_file"]}, "did you mean 'read_file'"),
        ({"rename": {"grep": "glob"}}, "two actions are named 'glob'"),
        ({"rename": {"grep": "no spaces"}}, "letters"),
        ({"rename": ["grep"]}, "mapping"),
        ({"replace": {"stat": trash}}, "only reads"),
        ({"replace": {"stat": len}}, "@action"),
        ({"supported_by": "memory://"}, "Filesystem"),
    ],
)
def test_a_bad_choice_is_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        Toolkit(**options)
