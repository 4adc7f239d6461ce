"""The toolkit in pydantic-ai: a toolset, and a workspace for tools of your own."""

from vfs_core._support.lazy import needing

with needing("pydantic-ai", __name__):
    from vfs_actions.integrations.pydantic_ai.toolset import FileToolset
    from vfs_actions.integrations.pydantic_ai.workspace import FileWorkspace, FileWorkspaceBackend

__all__ = ["FileToolset", "FileWorkspace", "FileWorkspaceBackend"]
