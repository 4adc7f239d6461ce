from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_tests.integration_tests.tools import ToolsIntegrationTests
from langchain_tests.unit_tests.tools import ToolsUnitTests
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from tests.stores.trees import contents
from tests.vfs_actions.integrations.scripted_agents import PNG
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.langchain import file_tools
from vfs_core import open_filesystem

WRITE = Toolkit(allow="write")
THREAD = {"configurable": {"thread_id": "thread"}}
APPEND = {"path": "log", "content": "x", "append": True}
EXAMPLES = {
    "read_file": {"path": "chart.png"},
    "grep": {"pattern": "one"},
    "edit_file": {"path": "a.txt", "edits": [{"old_text": "one", "new_text": "two"}]},
}


def tool_named(name, fs, toolkit=WRITE, **options):
    tools = file_tools(toolkit, context=ActionContext(fs, run_id="run"), **options)
    return next(tool for tool in tools if tool.name == name)


class EachExample:
    pytestmark = pytest.mark.anyio

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture(autouse=True, params=EXAMPLES)
    def example(self, request):
        self.name = request.param

    @property
    def tool_constructor(self):
        fs = open_filesystem("memory://")
        fs.write_many({"a.txt": "one", "chart.png": PNG})
        return tool_named(self.name, fs)

    @property
    def tool_invoke_params_example(self):
        return EXAMPLES[self.name]


class TestStandardUnit(EachExample, ToolsUnitTests):
    pass


class TestStandardIntegration(EachExample, ToolsIntegrationTests):
    pass


@pytest.fixture
def files():
    return open_filesystem("memory://")


class State(TypedDict):
    answer: object


def graph_of(node, state=State, **options):
    graph = StateGraph(state).add_node("node", node).add_edge(START, "node")
    return graph.compile(**{"checkpointer": InMemorySaver()} | options)


def test_a_provider_is_sent_the_toolkits_schemas():
    toolkit = Toolkit(allow="all")
    assert list(map(convert_to_openai_tool, file_tools(toolkit))) == toolkit.schemas("openai")


def test_a_message_carries_the_status_and_the_undo_id(files):
    tool = tool_named("write_file", files)
    call = {"type": "tool_call", "name": "write_file", "id": "1"}
    assert tool.invoke(call | {"args": {}}).status == "error"
    message = tool.invoke(call | {"args": APPEND})
    assert message.status == "success"
    files.undo(message.artifact["undo_id"])
    assert contents(files) == {}


def test_a_node_that_is_executed_again_does_not_repeat_its_changes(files):
    def node(_state):
        tool.invoke(APPEND)
        tool.invoke(APPEND)
        return {"answer": interrupt("Go on?")}

    tool = tool_named("write_file", files)
    graph = graph_of(node)
    graph.invoke({}, THREAD)
    assert files.read("log") == b"xx"
    assert graph.invoke(Command(resume="yes"), THREAD) == {"answer": "yes"}
    assert files.read("log") == b"xx"
    graph.invoke({"answer": None}, THREAD)
    assert files.read("log") == b"xxxx"


def test_runs_without_a_checkpointer_are_not_taken_for_each_other(files):
    tool = tool_named("write_file", files)
    graph = graph_of(lambda _state: {"answer": tool.invoke(APPEND)}, checkpointer=None)
    graph.invoke({})
    graph.invoke({})
    assert files.read("log") == b"xx"


@pytest.mark.parametrize("undo", [True, False])
def test_an_approval_is_not_taken_for_the_answer_to_a_later_interrupt(undo):
    def node(_state):
        tool.invoke(APPEND)
        return {"answer": interrupt("Go on?")}

    files = open_filesystem("memory://", **({} if undo else {"history": False}))
    tool = tool_named("write_file", files, Toolkit(allow="write", undo=undo), approval=True)
    graph = graph_of(node)
    graph.invoke({}, THREAD)
    assert graph.invoke(Command(resume=True), THREAD)["__interrupt__"][0].value == "Go on?"
    assert graph.invoke(Command(resume="yes"), THREAD) == {"answer": "yes"}
    assert files.read("log") == b"x"


@pytest.mark.parametrize(
    "answer", ["yes", 1, {"decisions": []}, {"decisions": [{"type": "edit"}]}, {"type": "reject"}]
)
def test_nothing_but_an_approval_approves(files, answer):
    tool = tool_named("write_file", files, approval=True)
    graph = graph_of(lambda _state: {"answer": tool.invoke(APPEND)})
    graph.invoke({}, THREAD)
    assert "Not approved" in graph.invoke(Command(resume=answer), THREAD)["answer"]
    assert contents(files) == {}


def test_one_answer_lands_only_the_change_shown_when_calls_share_a_task(files):
    graph = graph_of(ToolNode([tool_named("write_file", files, approval=True)]), MessagesState)
    calls = [{"name": "write_file", "args": {"path": p, "content": p}, "id": p} for p in "abcd"]
    paused = graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD)
    (waiting,) = paused["__interrupt__"]
    shown = waiting.value["action_requests"][0]["args"]["path"]
    messages = graph.invoke(Command(resume=True), THREAD)["messages"]
    assert list(contents(files)) == [shown]
    assert sum("Repeat this call" in message.content for message in messages) == 3


def test_approval_outside_a_graph_is_refused(files):
    assert "Not approved" in tool_named("write_file", files, approval=True).invoke(APPEND)
    assert contents(files) == {}
