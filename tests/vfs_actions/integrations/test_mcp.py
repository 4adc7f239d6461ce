"""The official client against the server, in this process and over stdio."""

import asyncio
import base64
import json
import signal
import subprocess
import sys

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from tests.stores.trees import contents
from tests.vfs_actions.documents.samples import PNG
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.mcp import create_server
from vfs_core import open_filesystem

VFS = [sys.executable, "-m", "vfs_actions.cli"]
MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}
EDIT = {"path": "a.txt", "edits": [{"old_text": "milk", "new_text": "tea"}]}

both_protocols = pytest.mark.parametrize("protocol", MODES)


class Person:
    """Answers each question with the next of `answers`."""

    def __init__(self, *answers, meanwhile=lambda: None):
        self.answers, self.meanwhile, self.questions = list(answers), meanwhile, []

    async def __call__(self, context, params):
        self.questions.append(params.message)
        self.meanwhile()
        return types.ElicitResult(action=self.answers.pop(0))


def code(result):
    assert result.is_error
    assert result.content[0].text == result.structured_content["error"]["message"]
    return result.structured_content["error"]["code"]


def talk(server, protocol, conversation, person=None):
    async def connected():
        async with Client(server, mode=MODES[protocol], elicitation_callback=person) as client:
            assert client.protocol_version == protocol
            return await conversation(client)

    return asyncio.run(connected())


def calls(server, protocol, *requests, person=None):
    async def each(client):
        return [await client.call_tool(*request) for request in requests]

    return talk(server, protocol, each, person)


@pytest.fixture
def fs(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many({"a.txt": "buy milk\n", "logo.png": PNG, ".env": "SECRET=1"})
    return fs


def writable(fs, toolkit=None, **options):
    return create_server(toolkit or Toolkit(allow="write"), ActionContext(fs), **options)


def over_stdio(*arguments):
    return StdioServerParameters(command=VFS[0], args=[*VFS[1:], "mcp", *map(str, arguments)])


@both_protocols
def test_stdio_reads_confirms_changes_and_undoes(fs, tmp_path, protocol):
    async def conversation(client):
        tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        assert tools["grep"].read_only_hint and tools["grep"].open_world_hint is False
        assert tools["delete_file"].destructive_hint and not tools["delete_file"].read_only_hint
        assert "clear" not in tools

        read = await client.call_tool("read_file", {"path": str(tmp_path / "a.txt")})
        assert read.structured_content["content"] == "buy milk\n"
        assert "buy milk" in read.content[0].text
        image = await client.call_tool("read_file", {"path": "logo.png"})
        shown = image.content[1]
        assert (base64.b64decode(shown.data), shown.mime_type) == (PNG, "image/png")
        assert image.structured_content is None
        beside = await client.call_tool("read_file", {"path": f"{tmp_path}-other/a.txt"})
        assert code(beside) == "invalid_path"

        assert code(await client.call_tool("edit_file", EDIT)) == "not_approved"
        assert fs.read_text("a.txt") == "buy milk\n"
        edited = await client.call_tool("edit_file", EDIT)
        (record,) = fs.list_undo_records()
        assert (record.id, record.actor) == (edited.structured_content["undo_id"], "mcp")
        assert fs.read_text("a.txt") == "buy tea\n"
        assert not (await client.call_tool("undo")).is_error

    person = Person("decline", "accept", "accept")
    talk(over_stdio(tmp_path, "--allow", "write", "--confirm"), protocol, conversation, person)
    assert "-buy milk\n+buy tea" in person.questions[0]
    assert fs.read_text("a.txt") == "buy milk\n"


def test_stdio_is_read_only_by_default_and_ends_on_ctrl_c(fs, tmp_path):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*VFS, "mcp", tmp_path], text=True, **pipes) as server:

        def ask(method, params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(message), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"]

        ask("initialize", hello)
        tools = ask("tools/list", {})["tools"]
        assert tools and all(tool["annotations"]["readOnlyHint"] for tool in tools)
        refused = ask("tools/call", {"name": "edit_file", "arguments": EDIT})
        assert refused["structuredContent"]["error"]["code"] == "not_enabled"
        server.send_signal(signal.SIGINT)
        assert (server.wait(), server.stderr.read()) == (130, "")
    assert not (tmp_path / ".vfs").exists()


NOISY_HOST = """
import asyncio, os
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.mcp import create_server, serve_stdio
from vfs_core import open_filesystem

toolkit = Toolkit(allow="write", on_event=lambda event: os.write(1, b"stray"))
asyncio.run(serve_stdio(create_server(toolkit, ActionContext(open_filesystem(".")))))
"""


def test_stdio_carries_large_messages_and_no_stray_output(fs, tmp_path):
    content, image = "é\u2028" * 200_000, PNG + bytes(2_000_000)
    fs.write("big.png", image)
    host = StdioServerParameters(command=sys.executable, args=["-c", NOISY_HOST], cwd=tmp_path)
    write = "write_file", {"path": "big", "content": content}
    _, read = calls(host, "2026-07-28", write, ("read_file", {"path": "big.png"}))
    assert (fs.read_text("big"), base64.b64decode(read.content[1].data)) == (content, image)


def test_a_server_goes_on_with_the_run_that_it_is_given(fs, tmp_path):
    assert Toolkit(allow="write").run("edit_file", EDIT, ActionContext(fs, run_id="night")).ok
    server = over_stdio(tmp_path, "--allow", "write", "--run", "night")
    diff, _ = calls(server, "2026-07-28", ("diff", {}), ("undo", {}))
    assert "-buy milk" in diff.content[0].text and fs.read_text("a.txt") == "buy milk\n"


@both_protocols
def test_failures_are_results(fs, protocol):
    results = calls(
        writable(fs),
        protocol,
        ("read_file", {"path": "a.text"}),
        ("read_file", {"path": ".env"}),
        ("read_file", None),
        ("read_fiel", {}),
        ("clear", {"confirm": True}),
    )
    assert list(map(code, results)) == [
        *("not_found", "access_denied", "invalid_arguments", "unknown_action", "not_enabled")
    ]


def test_structured_content_is_enough_alone_and_can_be_left_out(fs):
    fs.write_many({"long.txt": "line\n" * 500, "blob": b"\0\1"})
    reads = [("read_file", {"path": path}) for path in ("long.txt", "blob")]
    long, binary = calls(writable(fs), "2026-07-28", *reads)
    assert long.structured_content["content"] == "line\n" * 500
    assert "text" not in long.structured_content
    assert "read_stream gives its bytes" in binary.structured_content["text"]
    plain, _ = calls(writable(fs, text_only=True), "2026-07-28", *reads)
    assert (plain.content, plain.structured_content) == (long.content, None)


def test_names_that_are_not_utf8_do_not_break_a_reply(fs):
    fs.write("caf\udce9.txt", "milk\n")
    requests = ("list_contents", {}), ("glob", {"pattern": "*"}), ("grep", {"pattern": "milk"})
    for result in calls(writable(fs), "2025-11-25", *requests):
        assert "caf" in json.dumps(json.loads(result.model_dump_json())["structured_content"])


@both_protocols
def test_the_same_call_on_a_new_connection_acts_again(fs, protocol):
    server = writable(fs)
    for _ in range(2):
        calls(server, protocol, ("write_file", {"path": "log", "content": "x", "append": True}))
    assert fs.read("log") == b"xx"


def test_a_run_remembers_what_it_read_and_undoes_only_its_own(fs):
    mine, theirs, protocol = writable(fs), writable(fs), "2026-07-28"
    calls(mine, protocol, ("read_file", {"path": "a.txt"}))
    (edited,) = calls(theirs, protocol, ("edit_file", EDIT))
    refused = calls(
        mine,
        protocol,
        ("write_file", {"path": "a.txt", "content": "", "overwrite": True}),
        ("undo", {"undo_id": edited.structured_content["undo_id"]}),
    )
    assert (list(map(code, refused)), fs.read("a.txt")) == (["conflict", "not_found"], b"buy tea\n")


@both_protocols
def test_nothing_lands_without_a_yes_to_exactly_that_change(fs, protocol):
    server, edit = writable(fs, confirm=True), ("edit_file", EDIT)
    unasked, read = calls(server, protocol, edit, ("stat", {"path": "a.txt"}))
    assert code(unasked) == "not_approved" and "elicitation" in unasked.content[0].text
    assert not read.is_error
    assert code(*calls(server, protocol, edit, person=Person("cancel"))) == "not_approved"

    vetoing = writable(fs, Toolkit(allow="write", approve=lambda preview: False), confirm=True)
    assert code(*calls(vetoing, protocol, edit, person=Person("accept"))) == "not_approved"

    slow = Person("accept", meanwhile=lambda: fs.append("a.txt", "and bread\n"))
    assert code(*calls(server, protocol, edit, person=slow)) == "conflict"
    assert fs.read_text("a.txt") == "buy milk\nand bread\n"


def test_an_answer_is_good_for_its_own_call_and_acts_once(fs):
    append = {"path": "log", "content": "x", "append": True}
    yes = {"confirm": types.ElicitResult(action="accept")}

    async def conversation(client):
        async def call(*request, **answer):
            return await client.session.call_tool(*request, allow_input_required=True, **answer)

        asked = await call("write_file", append, input_responses=yes)
        assert isinstance(asked, types.InputRequiredResult)
        answer = {"input_responses": yes, "request_state": asked.request_state}
        assert code(await call("delete_file", {"path": "a.txt"}, **answer)) == "conflict"
        first, again = [await call("write_file", append, **answer) for _ in range(2)]
        assert not first.is_error and first.structured_content == again.structured_content

    before = contents(fs)
    talk(writable(fs, confirm=True), "2026-07-28", conversation, Person())
    assert contents(fs) == before | {"log": b"x"}


def test_a_question_that_is_cut_says_so_first(fs):
    person, write = Person("decline"), ("write_file", {"path": "b", "content": "line\n" * 30_000})
    calls(writable(fs, confirm=True), "2026-07-28", write, person=person)
    assert "too long to show whole" in person.questions[0][:100]
    assert len(person.questions[0]) < 101_000


def test_a_served_draft_keeps_the_changes_out_of_the_folder(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a.txt", "milk\n")
    options = ["mcp", str(tmp_path), "--allow", "write", "--confirm", "--draft", "night"]
    server = StdioServerParameters(command=VFS[0], args=[*VFS[1:], *options])
    requests = [("edit_file", EDIT), ("write_file", {"path": "b", "content": "1"}), ("undo", {})]
    results = calls(server, "2026-07-28", *requests, person=Person(*["accept"] * 3))
    assert not any(result.is_error for result in results)
    assert contents(fs) == {"a.txt": b"milk\n"}
    fs.draft("night").apply()
    assert contents(fs) == {"a.txt": b"tea\n"}
