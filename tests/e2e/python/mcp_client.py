"""Usage: mcp_client.py URL CALLS_JSON, with an optional PAY_TOKEN in the environment.

Lists the tools and makes the calls with the installed official MCP client, then prints what it returned.
"""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def connect_v1(url, **options):
    import httpx

    async with (
        httpx.AsyncClient(timeout=60, **options) as http,
        streamable_http_client(url, http_client=http) as (reader, writer, _),
        mcp.ClientSession(reader, writer) as session,
    ):
        yield session, (await session.initialize()).protocolVersion


@asynccontextmanager
async def connect_v2(url, **options):
    import httpx2

    async with (
        httpx2.AsyncClient(timeout=60, **options) as http,
        mcp.Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield client, client.protocol_version


connect = connect_v1 if version("mcp").startswith("1.") else connect_v2


def as_wire(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(url, calls):
    token = os.environ.get("PAY_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with connect(url, headers=headers) as (client, protocol_version):
        tools = as_wire(await client.list_tools())["tools"]
        results = [as_wire(await client.call_tool(call["name"], call["arguments"])) for call in json.loads(calls)]
    print(json.dumps({"protocolVersion": protocol_version, "tools": tools, "results": results}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
