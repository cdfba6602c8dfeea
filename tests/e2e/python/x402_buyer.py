"""Usage: x402_buyer.py PROXY_URL MCP_URL SERVICE SIGN_IN_URL, with WALLET_KEY in the environment.

Buys `echo` over HTTP and over MCP, then signs in, all with the official package, and prints what it returned.
"""

import asyncio
import json
import os
import sys

from eth_account import Account
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from x402.extensions.sign_in_with_x import CreateSIWxClientExtensionOptions, create_siwx_client_extension
from x402.http import x402HTTPClient
from x402.http.clients import x402HttpxClient
from x402.mcp import x402MCPSession
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact import ExactEvmScheme

from x402 import x402Client


async def main(proxy_url, mcp_url, service, sign_in_url):
    account = Account.from_key(os.environ["WALLET_KEY"])
    payer = x402Client()
    payer.register("eip155:84532", ExactEvmScheme(EthAccountSigner(account)))
    payer.register_extension(create_siwx_client_extension(CreateSIWxClientExtensionOptions(signers=[account])))
    payments = []
    payer.on_after_payment_creation(lambda created: payments.append(created.payment_payload))

    async with x402HttpxClient(payer, timeout=60) as http:
        bought = await http.post(proxy_url, json={"text": "http"})
        signed_in = await http.post(sign_in_url)
    async with streamable_http_client(mcp_url) as (reader, writer, _), ClientSession(reader, writer) as session:
        paying = x402MCPSession(session, payer)
        await paying.initialize()
        arguments = {"serviceId": service, "tool": "echo", "arguments": {"text": "mcp"}}
        called = await paying.call_tool("call_service", arguments)

    settlements = [x402HTTPClient(payer).get_payment_settle_response(bought.headers.get), called.payment_response]
    seen = {
        "replies": [bought.json(), json.loads(called.content[0].text)["response"]],
        "payments": [payment.model_dump(by_alias=True, exclude_none=True) for payment in payments],
        "settlements": [settlement.model_dump(by_alias=True) for settlement in settlements],
        "signedIn": signed_in.json(),
    }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
