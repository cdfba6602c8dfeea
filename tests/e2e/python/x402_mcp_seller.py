"""Usage: x402_mcp_seller.py PORT FACILITATOR_URL PAY_TO

An MCP server on the official package, whose one tool costs 0.003.
"""

import sys

from mcp.server.fastmcp import FastMCP
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.mcp import create_payment_wrapper
from x402.mechanisms.evm.exact import ExactEvmServerScheme

from x402 import ResourceConfig, x402ResourceServer

NETWORK = "eip155:84532"

port, facilitator_url, pay_to = sys.argv[1:]
payments = x402ResourceServer(HTTPFacilitatorClient(FacilitatorConfig(url=facilitator_url)))
payments.register(NETWORK, ExactEvmServerScheme())
payments.initialize()
terms = ResourceConfig(scheme="exact", network=NETWORK, pay_to=pay_to, price="$0.003")
server = FastMCP("seller", host="127.0.0.1", port=int(port))


@server.tool()
@create_payment_wrapper(payments, accepts=payments.build_payment_requirements(terms))
async def shout(text: str) -> str:
    return text.upper()


server.run("streamable-http")
