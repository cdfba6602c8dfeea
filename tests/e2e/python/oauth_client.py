"""Usage: oauth_client.py URL

The installed official MCP client with no credential. It speaks the same lines as node/oauth-client.js.
"""

import asyncio
import json
import sys
from urllib.parse import parse_qsl, urlsplit

from mcp.client.auth import OAuthClientProvider
from mcp.shared import auth
from mcp_client import as_wire, connect


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def say(**message):
    print(json.dumps(message), flush=True)


async def next_line():
    return (await asyncio.to_thread(sys.stdin.readline)).strip()


async def show_consent(url):
    say(consent=url)


async def read_return():
    returned = dict(parse_qsl(urlsplit(await next_line()).query))
    if hasattr(auth, "AuthorizationCodeResult"):
        return auth.AuthorizationCodeResult(**returned)
    return returned["code"], returned["state"]


async def main(url):
    storage = Storage()
    metadata = auth.OAuthClientMetadata(client_name="Python agent", redirect_uris=["http://127.0.0.1/callback"])
    provider = OAuthClientProvider(url, metadata, storage, show_consent, read_return)
    async with connect(url, auth=provider) as (client, _):
        while line := await next_line():
            result = await client.call_tool("call_service", json.loads(line))
            say(result=as_wire(result), accessToken=storage.tokens.access_token)


asyncio.run(main(sys.argv[1]))
