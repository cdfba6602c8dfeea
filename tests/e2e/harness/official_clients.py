"""The official MCP clients, each run as a program of its own."""

import json
from dataclasses import dataclass

from harness.http import Json
from harness.mcp import Agent, ToolResult
from harness.paths import E2E, TOOLS
from harness.process import Command, output_of

_NODE_SCRIPT = E2E / "node/mcp-client.js"
_PYTHON_SCRIPT = E2E / "python/mcp_client.py"

CLIENTS: dict[str, Command] = {
    "typescript-1": ["node", _NODE_SCRIPT, "1.x"],
    "typescript-2": ["node", _NODE_SCRIPT, "2.x"],
    "typescript-2-auto": ["node", _NODE_SCRIPT, "2.x-auto"],
    "python-1": [TOOLS / "mcp1/bin/python", _PYTHON_SCRIPT],
    "python-2": [TOOLS / "mcp2/bin/python", _PYTHON_SCRIPT],
}


@dataclass(frozen=True)
class Transcript:
    protocol_version: str
    tools: dict[str, Json]
    results: list[ToolResult]


def run_client(client: str, agent: Agent, *calls: tuple[str, Json]) -> Transcript:
    """Connects as `agent` would, lists the tools, then makes each (tool, arguments) call."""
    plan = json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
    seen = json.loads(output_of([*CLIENTS[client], agent.url + agent.path, plan], {"PAY_TOKEN": agent.bearer or ""}))
    tools = {tool["name"]: tool for tool in seen["tools"]}
    return Transcript(seen["protocolVersion"], tools, [ToolResult(result) for result in seen["results"]])
