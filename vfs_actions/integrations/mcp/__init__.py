"""A toolkit as an MCP server, over stdio or HTTP."""

from vfs_core._support.lazy import needing

with needing("mcp", "the MCP server"):
    from vfs_actions.integrations.mcp.http import LOOPBACK_HOSTS, StaticTokens, create_app
    from vfs_actions.integrations.mcp.server import create_server
    from vfs_actions.integrations.mcp.stdio import serve_stdio

__all__ = ["LOOPBACK_HOSTS", "StaticTokens", "create_app", "create_server", "serve_stdio"]
