"""The tools that models are trained on, run by each SDK's own runner on a scripted model."""

import asyncio
import json

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit
from vfs_core import ConfigError, open_filesystem

WRITE = Toolkit(allow="write")


@pytest.fixture
def context():
    fs = open_filesystem("memory://")
    fs.write_many({"src/app.py": "a = 1\r\nb = 2\r\n", ".env": "KEY=1\n"})
    return ActionContext(fs, run_id="run")


def claude(tool, *commands):
    """Send each command through the SDK's tool runner. Return what the model was told."""
    import anthropic
    import httpx2
    from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool

    requests = []

    def respond(request):
        requests.append(json.loads(request.content))
        blocks = [
            {"type": "tool_use", "id": f"t{len(requests)}", "name": tool.name, "input": command}
            for command in commands[len(requests) - 1 : len(requests)]
        ]
        message = {"id": "m", "type": "message", "role": "assistant", "model": "scripted"}
        message |= {"content": blocks, "stop_reason": "tool_use" if blocks else "end_turn"}
        return httpx2.Response(
            200, json=message | {"usage": {"input_tokens": 1, "output_tokens": 1}}
        )

    is_async = isinstance(tool, BetaAsyncBuiltinFunctionTool)
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(
        transport=httpx2.MockTransport(respond)
    )
    client = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
        api_key="dummy", base_url="http://127.0.0.1:9", http_client=http
    )
    done = client.beta.messages.tool_runner(
        model="scripted", max_tokens=9, messages=[{"role": "user", "content": "go"}], tools=[tool]
    ).until_done()
    if is_async:
        asyncio.run(done)
    assert requests[0]["tools"] == [tool.to_dict()]
    results = [request["messages"][-1]["content"][0] for request in requests[1:]]
    assert len(results) == len(commands), requests
    return ["Error: " + r["content"] if r.get("is_error") else r["content"] for r in results]


def tool_class(name):
    from vfs_actions.integrations import anthropic

    return getattr(anthropic, name)


@pytest.mark.parametrize("name", ["TextEditorTool", "AsyncTextEditorTool"])
def test_the_text_editor_is_hidden_from_approved_audited_and_undone(context, name):
    before, events = contents(context.fs), []

    def approve(preview):
        return "Not that one." if "refused" in preview.diff else True

    toolkit = Toolkit(allow="write", approve=approve, on_event=events.append)
    app = {"path": "/src/app.py"}
    told = claude(
        tool_class(name)(toolkit, context),
        {"command": "view", "path": "."},
        {"command": "view", "view_range": [2, -1]} | app,
        {"command": "str_replace", "old_str": "a = 1", "new_str": "a = 3"} | app,
        {"command": "insert", "insert_line": 0, "insert_text": "import os\n"} | app,
        {"command": "str_replace", "old_str": " = "} | app,
        {"command": "create", "path": "new.txt", "file_text": "hi"},
        {"command": "create", "path": "no.txt", "file_text": "refused"},
        {"command": "view", "path": ".env"},
        {"command": "view", "path": "nothing/like/it"},
    )
    assert told[:2] == ["src/\nsrc/app.py\t14", "2\tb = 2"]
    assert told[4] == "Error: old_str matches at lines 2, 3. Add nearby text to make it unique."
    assert told[6].endswith("Not that one.") and "KEY" not in told[7]
    assert told[8].endswith("Find it with view.")
    changed = {"src/app.py": b"import os\r\na = 3\r\nb = 2\r\n", "new.txt": b"hi"}
    assert contents(context.fs) == before | changed
    assert [event.outcome for event in events][-4:-1] == ["ok", "not_approved", "access_denied"]
    assert toolkit.undo_all(context).ok and contents(context.fs) == before


def test_the_text_editor_pages_by_view_range_and_reports_bad_commands(context):
    context.fs.write("long", "".join(f"line {n}\n" for n in range(1, 501)))
    told = claude(
        tool_class("TextEditorTool")(Toolkit(max_chars=400), context),
        {"command": "view", "path": "long"},
        {"command": "view", "path": "long", "view_range": [9, 2]},
        {"command": "create", "path": "a", "file_text": ""},
        {"command": "insert", "path": "long"},
        {"command": "undo_edit", "path": "long"},
    )
    last = int(told[0].split("\n[")[0].rpartition(" ")[2])
    assert told[0].endswith(f"view_range=[{last + 1}, -1]]")
    assert [text[:24] for text in told[1:]] == [
        "Error: view_range must b",
        "Error: This command is n",
        "Error: The insert comman",
        "Error: command must be o",
    ]


MEMORY_COMMANDS = [
    {"command": "view", "path": "/memories"},
    {"command": "create", "path": "/memories/a.md", "file_text": "one\ntwo\n"},
    {"command": "create", "path": "/memories/a.md", "file_text": "lost"},
    {"command": "str_replace", "path": "/memories/a.md", "old_str": "two", "new_str": "2"},
    {"command": "str_replace", "path": "/memories/a.md", "old_str": "two", "new_str": "2"},
    {"command": "insert", "path": "/memories/a.md", "insert_line": 1, "insert_text": "1.5"},
    {"command": "insert", "path": "/memories/a.md", "insert_line": 9, "insert_text": "far"},
    {"command": "create", "path": "/memories/d/b.md", "file_text": "b"},
    {"command": "rename", "old_path": "/memories/a.md", "new_path": "/memories/d/b.md"},
    {"command": "rename", "old_path": "/memories/a.md", "new_path": "/memories/e/a.md"},
    {"command": "view", "path": "/memories/e/a.md", "view_range": [1, 2]},
    {"command": "delete", "path": "/memories/d"},
    {"command": "delete", "path": "/memories/d"},
    {"command": "delete", "path": "/memories"},
    {"command": "create", "path": "/memories/../out", "file_text": ""},
    {"command": "view", "path": "/src/app.py"},
]


@pytest.mark.parametrize("name", ["MemoryTool", "AsyncMemoryTool"])
def test_memory_does_what_the_sdks_own_tool_does(context, tmp_path, name):
    from anthropic.tools.memory import BetaLocalFilesystemMemoryTool
    from anthropic.types.beta import BetaMemoryTool20250818Command
    from pydantic import TypeAdapter

    TypeAdapter(list[BetaMemoryTool20250818Command]).validate_python(MEMORY_COMMANDS)
    before = contents(context.fs)
    tools = BetaLocalFilesystemMemoryTool(str(tmp_path)), tool_class(name)(WRITE, context)
    theirs, ours = (claude(tool, *MEMORY_COMMANDS) for tool in tools)
    assert tools[0].to_dict() == tools[1].to_dict()
    assert [t.startswith("Error") for t in ours] == [t.startswith("Error") for t in theirs]
    assert contents(context.fs) == before | contents(open_filesystem(tmp_path)) != before
    assert WRITE.undo_all(context).ok and contents(context.fs) == before


def test_no_link_or_hint_leads_out_of_memories(tmp_path):
    (tmp_path / "memories").mkdir()
    (tmp_path / "plans.txt").write_text("private")
    (tmp_path / "memories/link").symlink_to("../plans.txt")
    told = claude(
        tool_class("MemoryTool")(WRITE, ActionContext(open_filesystem(tmp_path))),
        {"command": "view", "path": "/memories/link"},
        {"command": "view", "path": "/memories/plans.txt"},
    )
    assert all(text.startswith("Error") for text in told) and "'plans.txt'" not in told[1]


def patch_call(number, kind, path, diff=None):
    from openai.types.responses import ResponseApplyPatchToolCall

    operation = {"type": kind, "path": path} | ({"diff": diff} if diff else {})
    item = {"id": f"i{number}", "call_id": f"c{number}", "type": "apply_patch_call"}
    return ResponseApplyPatchToolCall(**item, status="completed", operation=operation)


OPERATIONS = [
    ("update_file", "src/app.py", "@@\n a = 1\n-b = 2\n+b = 3\n"),
    ("update_file", ".env", "@@\n-KEY=1\n"),
    ("create_file", "new.txt", "+hi\n+\n"),
    ("create_file", "gone.txt", "+x\n"),
    ("delete_file", "gone.txt"),
]
PATCHED = {"src/app.py": b"a = 1\r\nb = 3\r\n", ".env": b"KEY=1\n", "new.txt": b"hi\n"}
STATUSES = ["completed", "failed", "completed", "completed", "completed"]


def test_patch_calls_of_the_responses_api(context):
    from openai.types.responses.response_input_item import ApplyPatchCallOutput

    from vfs_actions.integrations.openai import arun_patch_call, run_patch_call

    *items, last = (patch_call(n, *each) for n, each in enumerate(OPERATIONS))
    outputs = [run_patch_call(WRITE, item, context) for item in items]
    outputs.append(asyncio.run(arun_patch_call(WRITE, last.model_dump(), context)))
    assert [ApplyPatchCallOutput(**output).status for output in outputs] == STATUSES
    assert contents(context.fs) == PATCHED
    assert run_patch_call(Toolkit(), items[3], context)["status"] == "failed"


def run_agent(context, operations, approval, meanwhile=lambda: None):
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message

    from vfs_actions.integrations.openai_agents import FileTools

    turns = [[patch_call(n, *each)] for n, each in enumerate(operations)]
    tools = FileTools(WRITE, approval=approval, native_patch=True)
    agent = Agent("a", model=ScriptedModel([*turns, [assistant_message("done")]]), tools=tools)
    shown, config = [], RunConfig(tracing_disabled=True)

    async def run():
        result = await Runner.run(agent, "go", context=context, run_config=config)
        while result.interruptions:
            state = result.to_state()
            for item in state.get_interruptions():
                shown.append(await tools.preview(item, context))
                state.approve(item)
            meanwhile()
            result = await Runner.run(agent, state, context=context, run_config=config)
        return [i for i in result.to_input_list() if i.get("type") == "apply_patch_call_output"]

    return asyncio.run(run()), shown


@pytest.mark.parametrize("approval", [False, True])
def test_the_agents_sdks_own_patch_tool(context, approval):
    before = contents(context.fs)
    outputs, shown = run_agent(context, OPERATIONS, approval)
    assert [output["status"] for output in outputs] == STATUSES
    assert contents(context.fs) == PATCHED
    assert len(shown) == 4 * approval and all("would change" in text for text in shown)
    assert WRITE.undo_all(context).ok and contents(context.fs) == before


def test_an_approved_patch_lands_only_as_it_was_shown(context):
    theirs = "a = 1\nb = 2\nc = 3\n"
    outputs, _ = run_agent(
        context, OPERATIONS[:1], True, lambda: context.fs.write("src/app.py", theirs)
    )
    assert outputs[0]["status"] == "failed" and context.fs.read_text("src/app.py") == theirs


def test_the_native_patch_tool_needs_the_action():
    from vfs_actions.integrations.openai_agents import FileTools

    with pytest.raises(ConfigError, match="allows apply_patch"):
        FileTools(Toolkit(), native_patch=True)


def test_a_native_call_does_no_more_than_it_says():
    from anthropic.lib.tools import ToolError

    from vfs_actions.integrations.openai import run_patch_call

    (fs := open_filesystem("memory://")).write_many({"a": "1\n2\n", "b": "3\n", "memories/m": ""})
    before, toolkit, context = contents(fs), Toolkit(allow="write"), ActionContext(fs)
    for operation in (
        {"type": "update_file", "path": "a", "diff": "-1\n+2\n*** Delete File: b\n"},
        {"type": "delete_file", "path": " b"},
    ):
        assert run_patch_call(toolkit, {"operation": operation}, context)["status"] == "failed"
    editor, memory = (
        tool_class(name)(toolkit, context) for name in ("TextEditorTool", "MemoryTool")
    )
    with pytest.raises(ToolError, match="takes new_str"):
        editor.call({"command": "str_replace", "path": "/a", "old_str": "1", "new_string": "x"})
    with pytest.raises(ToolError, match="directory"):
        memory.call({"command": "create", "path": "/memories/notes/", "file_text": "x"})
    assert contents(fs) == before
    assert editor.call({"command": "view", "path": "/a", "view_range": [-1, -1]}) == "2\t2"
