"""An MCP server on the official SDK whose one tool does nothing: the floor for any other."""

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server

TOOL = types.Tool(name="read_file", input_schema={"type": "object"})


async def list_tools(context, parameters):
    return types.ListToolsResult(tools=[TOOL])


async def call_tool(context, parameters):
    return types.CallToolResult(content=[types.TextContent(text="hello")])


async def main():
    server = Server("idle", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
