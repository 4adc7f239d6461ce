import pytest
from pydantic import BaseModel

from tests.stores.meddling import Meddling
from tests.stores.trees import contents
from tests.vfs_actions.integrations.scripted_agents import Call, OpenAIAgents
from vfs_actions import ActionContext, Toolkit, action
from vfs_actions.integrations.openai_agents import FileTools
from vfs_core import Filesystem, open_filesystem

WRITE = Toolkit(allow="write")


@pytest.fixture
def context():
    return ActionContext(open_filesystem("memory://"), run_id="run")


def test_schemas_are_strict_wherever_they_can_be():
    class Labels(BaseModel):
        labels: dict[str, str]

    @action()
    def label(params: Labels, context: ActionContext) -> str:
        """Take a free-form dict."""
        return "Labelled."

    tools = FileTools(Toolkit(allow="all", extra=[label]))
    assert [tool.name for tool in tools if not tool.strict_json_schema] == ["label"]
    assert [tool.params_json_schema for tool in tools[:-1]] == [
        schema["function"]["parameters"]
        for schema in Toolkit(allow="all").schemas("openai", strict=True)
    ]


def test_strict_nulls_are_defaults_and_broken_json_is_a_result(context):
    strict = {"path": "a", "content": "1", "overwrite": None, "append": None, "if_version": None}
    script = [[Call("write_file", '{"path": ')], [Call("write_file", strict)]]
    run = OpenAIAgents(WRITE, script).start(context)
    assert run.told[0].startswith("Error: The arguments must be a JSON object.")
    assert contents(context.fs) == {"a": b"1"}


def test_json_that_only_the_toolkit_can_read_is_previewed_too(context):
    """The SDK interrupts for it without consulting the tool."""
    call = Call("write_file", '{"path": "a", "content": "real\nbreak"}')
    agent = OpenAIAgents(WRITE, [[call]], approval=True)
    paused = agent.start(context)
    assert "+real\n+break" in paused.shown[0]
    agent.resume(paused, context)
    assert contents(context.fs) == {"a": b"real\nbreak"}


def test_always_approve_covers_later_calls(context):
    script = [[OpenAIAgents.write("a", "1")], [OpenAIAgents.write("b", "2")]]
    agent = OpenAIAgents(WRITE, script, approval=True)
    assert not agent.resume(agent.start(context), context, always_approve=True).shown
    assert contents(context.fs) == {"a": b"1", "b": b"2"}


def test_a_call_that_stored_no_question_deletes_none():
    store, deletes = Meddling(), []
    context = ActionContext(Filesystem(store), run_id="run")
    script = [[OpenAIAgents.write("a", "1")], [OpenAIAgents.write("b", "2")]]
    for _ in script:
        store.before("delete", ".vfs/private", lambda: deletes.append(1))
    agent = OpenAIAgents(WRITE, script, approval=True)
    agent.resume(agent.start(context), context, always_approve=True)
    assert context.fs.exists("b") and len(deletes) == 1


def test_a_call_that_failed_its_preview_does_not_land_unasked(context):
    toolkit = Toolkit(allow="write", on_event=lambda _event: context.fs.write("a", "now there"))
    run = OpenAIAgents(toolkit, [[OpenAIAgents.edit("a", "now", "not")]], approval=True).start(
        context
    )
    assert not run.shown and run.told[0].startswith("Error: No such file")
    assert contents(context.fs) == {"a": b"now there"}
