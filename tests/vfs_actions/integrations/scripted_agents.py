"""A real agent in each framework, on a model that follows a script, behind one interface.

A script is a list of turns, and a turn a list of calls. Every start and resume builds the agent
and its tools anew from serialised state, as another process would.
"""

import asyncio
import base64
import os
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.vfs_actions.documents import samples

os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}

PNG = samples.PNG


class Call(NamedTuple):
    name: str
    arguments: object
    id: str | None = None


def numbered(script):
    return [
        [call._replace(id=call.id or f"call_{turn}_{n}") for n, call in enumerate(calls)]
        for turn, calls in enumerate(script)
    ]


@dataclass
class Run:
    #: What the model was told of each call: text, or `(media type, bytes)` for an image.
    told: list
    #: What a person is shown of each change that waits.
    shown: list = field(default_factory=list)
    state: object = None


class Host:
    def __init__(self, toolkit, script, **options):
        self.toolkit, self.script, self.options = toolkit, numbered(script), options

    @staticmethod
    def read(path):
        return Call("read_file", {"path": path})

    @staticmethod
    def write(path, content):
        return Call("write_file", {"path": path, "content": content, "overwrite": True})

    @staticmethod
    def edit(path, old, new):
        return Call("edit_file", {"path": path, "edits": [{"old_text": old, "new_text": new}]})


class PydanticAI(Host):
    def agent(self, **options):
        from pydantic_ai import Agent, DeferredToolRequests
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        from vfs_actions.integrations.pydantic_ai import FileToolset

        async def respond(messages, _info):
            turn = sum(isinstance(message, ModelResponse) for message in messages)
            if turn == len(self.script):
                return ModelResponse([TextPart("done")])
            return ModelResponse([ToolCallPart(*call) for call in self.script[turn]])

        options.setdefault("toolsets", [FileToolset(self.toolkit, **self.options)])
        return Agent(FunctionModel(respond), output_type=[str, DeferredToolRequests], **options)

    def start(self, given, **options):
        return self._run(self.running(given, **options))

    def running(self, given, **options):
        return self.agent(**options).run("go", deps=given)

    def resume(self, run, given, answer=True):
        from pydantic_ai import DeferredToolResults, ToolDenied
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        history, waiting = run.state
        answer = ToolDenied(answer) if isinstance(answer, str) else answer
        results = DeferredToolResults(approvals=dict.fromkeys(waiting, answer))
        history = ModelMessagesTypeAdapter.validate_json(history)
        return self._run(
            self.agent().run(message_history=history, deferred_tool_results=results, deps=given)
        )

    def _run(self, running):
        result = asyncio.run(running)
        told = [
            (part.files[0].media_type, part.files[0].data) if part.files else part.content
            for message in result.all_messages()
            for part in message.parts
            if part.part_kind == "tool-return"
        ]
        if result.output == "done":
            return Run(told)
        waiting = result.output.metadata
        shown = [metadata["text"] for metadata in waiting.values()]
        return Run(told, shown, (result.all_messages_json(), list(waiting)))


def chat_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"

        def bind_tools(self, tools, **_options):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **_options):
            turn = sum(isinstance(message, AIMessage) for message in messages)
            calls = script[turn] if turn < len(script) else []
            tool_calls = [{"name": c.name, "args": c.arguments, "id": c.id} for c in calls]
            message = AIMessage("" if calls else "done", tool_calls=tool_calls)
            return ChatResult(generations=[ChatGeneration(message=message)])

    return Scripted()


class LangChain(Host):
    def agent(self, saver):
        from langchain.agents import create_agent

        from vfs_actions.integrations.langchain import file_tools

        tools = file_tools(self.toolkit, **self.options)
        return create_agent(chat_model(self.script), tools, checkpointer=saver)

    def invoke(self, agent, *arguments, **options):
        return agent.invoke(*arguments, **options)

    def running(self, given):
        return self.agent(None).ainvoke({"messages": [("user", "go")]}, context=given)

    def start(self, given):
        from langgraph.checkpoint.memory import InMemorySaver

        return self._run(InMemorySaver(), {"messages": [("user", "go")]}, given)

    def resume(self, run, given, answer=True):
        from langgraph.types import Command

        saver, waiting = run.state
        decision = {"type": "approve"} if answer is True else {"type": "reject", "message": answer}
        answers = Command(resume={id: {"decisions": [decision]} for id in waiting})
        return self._run(saver, answers, given)

    def _run(self, saver, given_input, given):
        config = {"configurable": {"thread_id": "thread"}}
        state = self.invoke(self.agent(saver), given_input, config, context=given)
        told = [self._told(m.content) for m in state["messages"] if m.type == "tool"]
        waiting = state.get("__interrupt__", [])
        shown = [i.value["action_requests"][0]["description"] for i in waiting]
        return Run(told, shown, (saver, [i.id for i in waiting]))

    @staticmethod
    def _told(content):
        if isinstance(content, str):
            return content
        return content[-1]["mime_type"], base64.b64decode(content[-1]["base64"])


class AsyncLangChain(LangChain):
    def invoke(self, agent, *arguments, **options):
        return asyncio.run(agent.ainvoke(*arguments, **options))


class DeepAgents(LangChain):
    def agent(self, saver):
        from deepagents import create_deep_agent

        from vfs_actions.integrations.deepagents import file_backend

        backend = file_backend(self.toolkit, **self.options)
        return create_deep_agent(chat_model(self.script), backend=backend, checkpointer=saver)

    @staticmethod
    def read(path):
        return Call("read_file", {"file_path": f"/{path}"})

    @staticmethod
    def write(path, content):
        return Call("write_file", {"file_path": f"/{path}", "content": content})

    @staticmethod
    def edit(path, old, new):
        return Call("edit_file", {"file_path": f"/{path}", "old_string": old, "new_string": new})


class AsyncDeepAgents(DeepAgents, AsyncLangChain):
    pass


class OpenAIAgents(Host):
    def agent(self, first_turn=0):
        from agents import Agent
        from agents.testing import ScriptedModel, assistant_message, function_call

        from vfs_actions.integrations.openai_agents import FileTools

        turns = [
            [function_call(call.name, call.arguments, call_id=call.id) for call in calls]
            for calls in self.script
        ]
        model = ScriptedModel([*turns, [assistant_message("done")]][first_turn:])
        return Agent(name="files", model=model, tools=FileTools(self.toolkit, **self.options))

    def start(self, given):
        return asyncio.run(self.running(given))

    def running(self, given):
        return self._run(self.agent(), "go", given, context=given)

    def resume(self, run, given, answer=True, **approving):
        from agents import RunState

        async def resumed():
            saved, turns_taken = run.state
            agent = self.agent(turns_taken)
            state = await RunState.from_string(agent, saved, context_override=given)
            for item in state.get_interruptions():
                if answer is True:
                    state.approve(item, **approving)
                else:
                    state.reject(item, rejection_message=answer)
            return await self._run(agent, state, given)

        return asyncio.run(resumed())

    async def _run(self, agent, given_input, given, **options):
        from agents import Runner

        result = await Runner.run(agent, given_input, max_turns=30, **options)
        items = result.to_input_list()
        told = [self._told(i["output"]) for i in items if i.get("type") == "function_call_output"]
        if not result.interruptions:
            assert result.final_output == "done"
            return Run(told)
        shown = [await agent.tools.preview(item, given) for item in result.interruptions]
        saved = result.to_state().to_string(context_serializer=lambda _context: {})
        return Run(told, shown, (saved, len(result.raw_responses)))

    @staticmethod
    def _told(output):
        if isinstance(output, str):
            return output
        media_type, _, content = output[-1]["image_url"].removeprefix("data:").partition(";base64,")
        return media_type, base64.b64decode(content)
