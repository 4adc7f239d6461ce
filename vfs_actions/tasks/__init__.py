"""Requests from a conversation, which the caller may correct or cancel while they run."""

# Imported first, so that without pydantic the error names the extra to install.
from vfs_actions import Toolkit as _Toolkit  # noqa: F401
from vfs_actions.tasks.agent import Agent, AgentContext, RequestInput, stop
from vfs_actions.tasks.backend import AgentBackend, Cancellation, Handle
from vfs_actions.tasks.conversation import (
    ContextChange,
    ContextPolicy,
    Conversation,
    Decision,
    Delegation,
    Snapshot,
    Task,
    Trigger,
    Utterance,
    Verdict,
    no_action,
    request_clarification,
    start_task,
    supersede_task,
)
from vfs_actions.tasks.messages import AgentState, Outcome, Report, Request, Signal

__all__ = [
    "Agent",
    "AgentBackend",
    "AgentContext",
    "AgentState",
    "Cancellation",
    "ContextChange",
    "ContextPolicy",
    "Conversation",
    "Decision",
    "Delegation",
    "Handle",
    "Outcome",
    "Report",
    "Request",
    "RequestInput",
    "Signal",
    "Snapshot",
    "Task",
    "Trigger",
    "Utterance",
    "Verdict",
    "no_action",
    "request_clarification",
    "start_task",
    "stop",
    "supersede_task",
]
