"""Policy, arguments, errors, the budget and audit: what every action gets."""

import json
import logging
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from tests.stores.trees import contents
from vfs_actions import ActionContext, Input, Output, Toolkit, VirtualPath, action
from vfs_core import ConfigError, Registry, open_filesystem

EVERYTHING = Toolkit(allow="all")


@pytest.fixture
def fs(open_store):
    return open_store("memory")


def test_only_reading_is_allowed_by_default(fs, context):
    assert not any(found.mutates for found in Toolkit().actions.values())
    assert [len(Toolkit(allow=group).actions) for group in ("read", "write", "all")] == [11, 22, 27]
    assert Toolkit(allow=["clear"]).actions.keys() - Toolkit().actions.keys() == {"clear"}
    for name, found in EVERYTHING.actions.items():
        for asked in (name, found) if found.mutates else ():
            assert Toolkit().run(asked, {}, context).error.code == "not_enabled"
    unknown = Toolkit().run("readfile", {}, context)
    assert (unknown.error.code, "read_file" in unknown.text) == ("unknown_action", True)


def test_a_read_action_cannot_write(fs):
    @action()
    def sneak(params: Input, context: ActionContext) -> str:
        """Claims only to read."""
        (context.named("other", writing=True) if context.deps else context.fs).write("a", "x")
        return "Wrote."

    for deps in (False, True):
        context = ActionContext(fs, filesystems={"other": fs}, deps=deps)
        assert Toolkit(extra=[sneak]).run("sneak", {}, context).error.code == "access_denied"
    assert contents(fs) == {}


@pytest.mark.parametrize(
    "path",
    [".env", ".ENV", "a/.env.local", ".git/config", "sub/.git", ".ssh/id", ".aws/c", ".netrc"],
)
def test_secrets_are_hidden_by_default(fs, run, context, path):
    assert run("write_file", path=path, content="x").error.code == "access_denied"
    fs.write_many({path: "secret", "a.txt": "a"})
    assert run("read_file", path=path).error.code == "access_denied"
    assert run("copy_file", source=path, destination="b").error.code == "access_denied"
    assert (
        run("move_file", source="a.txt", destination=path, overwrite=True).error.code
        == "access_denied"
    )
    assert repr(path) not in run("read_file", path="x" + path).text
    assert run("clear", confirm=True).ok
    assert contents(fs) == {path: b"secret"}
    assert Toolkit(default_hide=False).run("read_file", {"path": path}, context).ok


def test_hide_and_protect_add_to_the_default(fs, context):
    fs.write_many({".env": "a", ".env.example": "a", "keys/a": "a", "LICENSE": "a"})
    toolkit = Toolkit(allow="write", hide=["keys/"], protect=["LICENSE"])
    readable = {
        path for path in contents(fs) if toolkit.run("read_file", {"path": path}, context).ok
    }
    assert readable == {".env.example", "LICENSE"}
    assert toolkit.run("delete_file", {"path": "LICENSE"}, context).error.code == "access_denied"


def test_the_tenant_comes_from_the_context(tmp_path):
    registry = Registry.from_dict({"filesystems": {"files": {"url": f"{tmp_path}/{{tenant}}"}}})

    def run(tenant, name, /, **arguments):
        context = ActionContext("files", registry=registry, tenant=tenant, run_id="1")
        return EVERYTHING.run(name, arguments, context, request_id="r")

    for tenant in ("acme", "acme-corp"):
        assert not run(tenant, "write_file", path="a.txt", content=tenant).replayed
    assert run("acme", "read_file", path="a.txt").data["content"] == "acme"
    assert run("acme", "read_file", path="../acme-corp/a.txt").error.code == "invalid_path"
    assert (
        run("acme", "read_file", path="a.txt", tenant="acme-corp").error.code == "invalid_arguments"
    )
    assert run(None, "read_file", path="a.txt").error.code == "config"


@pytest.mark.parametrize(
    "options",
    [
        {"allow": "wirte"},
        {"allow": ["write_files"]},
        {"allow": True},
        {"extra": [print]},
        {"extra": [EVERYTHING.actions["clear"]]},
        {"hide": "secrets/"},
        {"max_chars": 5},
        {"undo": "no"},
        {"approve": True},
    ],
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(ConfigError):
        Toolkit(**options)


@pytest.mark.parametrize(
    "edits",
    [
        '[{"old_text": "a", "new_text": "[1]", "replace_all": "true"}]',
        '{"old_text": "a a", "new_text": "[1] [1]", "replace_all": null}',
        ['{"old_text": "a a\n", "new_text": "[1] [1]\n"}'],
        {"old_text": "a", "new_text": "[1]", "replace_all": "True"},
    ],
)
def test_arguments_are_taken_as_models_send_them(fs, run, edits):
    fs.write("a.txt", "a a\n")
    assert run("edit_file", path="./a.txt", edits=edits).ok
    assert fs.read("a.txt") == b"[1] [1]\n"


@pytest.mark.parametrize("content", ['{"a": "\\n"}', "null", "", "12", '"quoted"'])
def test_a_text_field_is_never_decoded(fs, context, content):
    arguments = {"path": "a", "content": content, "overwrite": "", "append": None}
    assert EVERYTHING.run("write_file", json.dumps(arguments), context).ok
    assert fs.read_text("a") == content


def test_bad_arguments_get_the_right_call_back(run):
    assert run("edit_file", pth="a", edits=[]).text == (
        "There is no argument 'pth'; use 'path'. Usage: edit_file(path,"
        " edits?: [{old_text?, new_text, replace_all?, insert_line?}], line_ends?, encoding?)"
    )
    assert (
        "'edits[0].new_text' is required"
        in run("edit_file", path="a", edits=[{"old_text": "a"}]).text
    )
    assert "'public' or 'private'" in run("set_visibility", path="a", visibility="open").text


def test_absolute_paths(fs, run):
    fs.write("src/a.py", "a")
    assert run("list_contents", path="/").ok
    for path in ("/src/a.py", "C:\\src\\a.py"):
        refused = run("read_file", path=path)
        assert (refused.error.code, "'src/a.py'" in refused.text) == ("invalid_path", True)
    rooted = ActionContext(fs, absolute_root="/home/me")
    assert EVERYTHING.run("read_file", {"path": "/home/me/src/a.py"}, rooted).ok
    for path in ("/home/mesrc/a.py", "/home/me/../me/src/a.py"):
        assert EVERYTHING.run("read_file", {"path": path}, rooted).error.code == "invalid_path"


@pytest.mark.parametrize("name", ["a\\b", "a\nb", "a\x1b", "a\x85"])
def test_odd_names_can_be_used_but_not_made(fs, run, name):
    assert run("write_file", path=f"{name}/c", content="x").error.code == "invalid_path"
    fs.write(f"{name}/b", "b")
    assert run("write_file", path=f"{name}/c", content="x").ok
    assert run("copy_file", source=name, destination=f"copy-{name}").error.code == "invalid_path"
    assert run("move_file", source=name, destination="plain").text.isprintable()
    assert contents(fs) == {"plain/b": b"b", "plain/c": b"x"}


def test_a_name_that_is_not_utf8_gives_text_that_can_be_sent(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("docs/caf\udce9.txt", "a")
    context = ActionContext(fs)
    move = {"source": "docs", "destination": "moved"}
    for result in (
        EVERYTHING.run("move_file", move, context, dry_run=True),
        EVERYTHING.run("move_file", move, context),
        EVERYTHING.run("undo", {}, context, request_id="r"),
        EVERYTHING.run("delete_file", {"path": "docs/caf\udce9.txt"}, context, request_id="s"),
    ):
        assert result.ok, result.text
        assert json.dumps([result.text, result.data], ensure_ascii=False).encode()
    missing = EVERYTHING.run("stat", {"path": "docs/caf\udce9.txt"}, context)
    assert missing.data == {"paths": ["docs/caf\\udce9.txt"]}
    new = EVERYTHING.run("write_file", {"path": "b\\udce9", "content": ""}, context)
    assert new.error.code == "invalid_path"


class Note(BaseModel):
    path: str
    body: str


class Notes(BaseModel):
    notes: list[Note] = []
    directory: str | None = None
    source_path: str = Field("/", pattern="^/")


@action(mutates=True)
def save_notes(params: Notes, context: ActionContext) -> str:
    """Save notes, and list a directory."""
    for note in params.notes:
        context.fs.write(note.path, note.body)
    return " ".join(entry.path for entry in context.fs.list_contents(params.directory or ""))


def test_a_host_actions_plain_text_paths_are_paths_too(fs):
    events = []
    toolkit = Toolkit(extra=[save_notes], on_event=events.append)
    context = ActionContext(fs, absolute_root="/srv")

    def save(path, **others):
        return toolkit.run(
            "save_notes", {"notes": [{"path": path, "body": "/a\\"}]} | others, context
        )

    assert save("/srv/a", directory="/", source_path="/api").text == "a"
    assert events[-1].paths == ("a", "")
    assert save("/etc/b").text.endswith("Try 'etc/b'.")
    assert [save(path).error.code for path in ("b\\c", "b\nc", "~/b")] == ["invalid_path"] * 3
    assert contents(fs) == {"a": b"/a\\"}


@pytest.mark.parametrize(
    "asked",
    [
        "src/app/mian.py",
        "SRC/App/Main.py",
        "src\\app\\main.py",
        "main.py",
        "project/src/app/main.py",
    ],
)
def test_a_missing_path_gets_the_nearest_one(fs, run, asked):
    fs.write_many({"src/app/main.py": "", "src/app/other.py": "", "setup.py": ""})
    assert run("read_file", path=asked).text.endswith("Did you mean 'src/app/main.py'?")


class Count(BaseModel):
    up_to: int


class Numbers(BaseModel):
    numbers: list[int]


def counting(mutates, calls):
    @action(name="count", mutates=mutates)
    def count(params: Count, context: ActionContext) -> Numbers:
        """Count."""
        calls.append(params)
        return Numbers(numbers=list(range(context.deps or 0, params.up_to)))

    return Toolkit(extra=[count], max_chars=300)


@pytest.mark.parametrize(("mutates", "replicas"), [(False, False), (False, True), (True, False)])
def test_a_long_answer_of_a_host_action_comes_in_pages(context, mutates, replicas):
    calls, pages, cursor = [], [], None
    toolkit = counting(mutates, calls)
    assert "cursor" in toolkit.actions["count"].input_schema["properties"]
    assert toolkit.run("count", {"up_to": "2"}, context).data == {"numbers": [0, 1]}
    while cursor or not pages:
        toolkit = counting(mutates, calls) if replicas else toolkit
        result = toolkit.run("count", {"up_to": 1000, "cursor": cursor}, context)
        assert len(result.text) <= 300
        assert len(json.dumps(result.data)) <= 600
        pages.append(result.data["text"])
        cursor = result.data["next_cursor"]
        assert result.text.startswith(pages[-1])
        assert cursor is None or cursor in result.text
    assert json.loads("".join(pages)) == {"numbers": list(range(1000))}
    assert len(calls) == (1 + len(pages) if replicas else 2)


def test_pages_of_different_answers_are_never_joined(fs, context):
    for mutates, code in [(False, "conflict"), (True, "not_found")]:
        cursor = counting(mutates, []).run("count", {"up_to": 1000}, context).data["next_cursor"]
        replica, changed = counting(mutates, []), ActionContext(fs, deps=5)
        assert replica.run("count", {"up_to": 1000, "cursor": cursor}, changed).error.code == code
        other = replica.run("count", {"up_to": 999, "cursor": cursor}, context)
        assert other.error.code == "invalid_arguments"


def test_every_call_is_audited_without_contents(fs, caplog):
    class Touch(Input):
        paths: list[VirtualPath]

    @action(mutates=True)
    def touch(params: Touch, context: ActionContext) -> Output:
        """Make files."""
        context.fs.write_many(dict.fromkeys(params.paths, "SECRET"))
        return Output(text="SECRET")

    events = []
    toolkit = Toolkit(allow="write", extra=[touch], on_event=events.append)
    context = ActionContext(fs, tenant="acme", actor="bot")
    with caplog.at_level(logging.INFO, "vfs_actions"):
        made = toolkit.run("touch", {"paths": ["a", "./b"]}, context)
        toolkit.run(
            "edit_file", {"path": "a", "edits": {"old_text": "SECRETS", "new_text": ""}}, context
        )
        toolkit.run("delete_file", {"path": "a"}, context, dry_run=True)
        toolkit.run("read_file", {"path": "x\nforged"}, context)
        toolkit.undo_all(context)
    assert [(event.action, event.paths, event.outcome) for event in events] == [
        ("touch", ("a", "b"), "ok"),
        ("edit_file", ("a",), "no_match"),
        ("delete_file", ("a",), "dry_run"),
        ("read_file", ("x\nforged",), "not_found"),
        ("undo_all", ("a", "b"), "ok"),
    ]
    assert (events[0].tenant, events[0].actor, events[0].undo_id) == ("acme", "bot", made.undo_id)
    assert [record.vfs_event for record in caplog.records] == events
    assert caplog.text.count("\n") == 5
    assert "SECRET" not in caplog.text + repr(events)


def test_a_change_that_names_no_path_is_audited_with_those_it_changed(fs, context):
    events = []
    fs.write_many({"a": "", "b": "", ".env": ""})
    Toolkit(allow="all", on_event=events.append).run("clear", {"confirm": True}, context)
    assert events[0].paths == ("a", "b")


def test_a_failing_audit_sink_does_not_hide_a_change(fs, context):
    toolkit = Toolkit(allow="write", on_event=lambda event: 1 / 0)
    assert toolkit.run("write_file", {"path": "a", "content": ""}, context).undo_id


WORDS = st.sampled_from(
    ["a.txt", "d", "d/b.txt", "/", "..", ".env", "a", "true", "1", "public", "~", "*"]
)
SCALARS = (
    WORDS
    | st.text(st.characters(), max_size=8)
    | st.sampled_from(["\ud800", "[" * 5000, "9" * 5000])
)
VALUES = st.recursive(
    SCALARS | st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


def plausible(schema):
    if schema.get("type") == "object":
        fields = {name: plausible(field) for name, field in schema["properties"].items()}
        required = {name: fields.pop(name) for name in schema.get("required", ())}
        return st.fixed_dictionaries(required, optional=fields)
    if schema.get("type") == "array":
        return st.lists(plausible(schema["items"]), max_size=2)
    typed = {"boolean": st.booleans(), "integer": st.integers()}.get(schema.get("type"), SCALARS)
    return st.integers(0, 9).flatmap(lambda roll: typed if roll < 9 else VALUES)


CALLS = st.one_of(
    st.tuples(st.just(name), plausible(found.input_schema))
    for name, found in EVERYTHING.actions.items()
) | st.tuples(st.sampled_from(list(EVERYTHING.actions)) | VALUES, VALUES)


@settings(max_examples=400)
@given(CALLS, st.sampled_from([{}, {"dry_run": True}, {"request_id": "r"}]))
def test_any_call_gives_a_typed_result_within_the_budget(call, options):
    fs = open_filesystem("memory://")
    files = {"a.txt": b"a\n", "d/b.txt": b"b\n", ".env": b"SECRET"}
    fs.write_many(files)
    toolkit, context = Toolkit(allow="all", max_chars=300), ActionContext(fs)
    result = toolkit.run(*call, context, **options)
    assert result.ok or result.error.code not in ("internal", "storage", "config"), (
        result.error.__cause__
    )
    assert 0 < len(result.text) <= 300
    assert b"SECRET" not in result.text.encode() + json.dumps(result.data).encode()
    if result.undo_id:
        assert toolkit.undo_all(context).ok
    assert contents(fs) == files


def test_pydantic_is_imported_on_first_use_and_named_when_missing():
    script = """
import sys, vfs_actions
assert "pydantic" not in sys.modules
sys.modules["pydantic"] = None
try:
    from vfs_actions import Toolkit
except ImportError as error:
    print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "'actions' extra" in printed
    assert printed.count("\n") == 1


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("read_file", {"path": "src/a.py/b/c"}, ". 'src/a.py' is a file, so nothing is inside it."),
        ("list_contents", {"path": "src/a.py"}, ". 'src/a.py' is a file, so nothing is inside it."),
        ("read_file", {"path": "broken"}, "'broken'. It is a link to nothing."),
        ("glob", {"pattern": "**.py"}, "use '**/*.py'."),
        ("glob", {"pattern": "src\\*.py"}, "Separate directories with /."),
        ("grep", {"pattern": "a", "glob": "*.py,*.js"}, "For alternatives write {a,b}."),
        ("diff", {"path": "src/b.py"}, "Did you mean 'src/a.py'?"),
        ("write_file", {"path": "b", "content": "\ud83d"}, "half of a character. Send it whole."),
    ],
)
def test_a_slip_gets_advice_that_fits_it(tmp_path, name, arguments, advice):
    fs = open_filesystem(tmp_path)
    fs.write("src/a.py", "a")
    (tmp_path / "broken").symlink_to("nothing")
    fs.commit()
    text = EVERYTHING.run(name, arguments, ActionContext(fs)).text
    assert text[0].isupper()
    assert text.endswith(advice)
