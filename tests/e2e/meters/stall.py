"""A seller with a metered service, and a buyer who sees what each call takes from its balance."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, Unpack

from harness.accounts import Account, Token
from harness.http import Json, RequestOptions, Response
from harness.hub import Hub
from harness.mcp import ToolResult
from harness.provider import ECHO_TOOL, MockProvider, Reply
from providers.mcp_server import Generation, Handler, McpServer
from providers.shop import own_endpoint

Route = Literal["proxy", "mcp"]
ROUTES: tuple[Route, ...] = ("proxy", "mcp")

METER = {"pointer": "/usage/n", "price": "0.001"}
METERED: dict[str, Json] = {"meters": [METER], "ceiling": "1.00"}
"""With the mock's base of 0.01, a count of 500 costs 0.51."""


def counted(count: Json) -> Reply:
    return Reply(json={"text": "the goods", "usage": {"n": count}})


def takes(**properties: Json) -> Json:
    return {"type": "object", "properties": properties}


@dataclass(frozen=True)
class Bought:
    """Compares by its outcome and its cost alone."""

    outcome: str
    cost: Decimal
    seen: bytes = field(default=b"", compare=False)

    def __repr__(self) -> str:
        return f"{self.outcome} for {self.cost}: {self.seen[:400]!r}"


def sold(price: str | Decimal) -> Bought:
    return Bought("ok", Decimal(price))


def free(outcome: str) -> Bought:
    return Bought(outcome, Decimal(0))


WITHHELD = free("upstream_error")
REFUSED = free("invalid_arguments")


def new_customer(hub: Hub) -> tuple[Account, Token]:
    buyer = hub.admin.account("1000")
    return buyer, buyer.token("1000")


class Stall:
    def __init__(self, hub: Hub, provider: MockProvider, customer: tuple[Account, Token]) -> None:
        self.hub, self.provider = hub, provider
        self.seller = hub.admin.account()
        self.buyer, self.token = customer
        self.service = f"{self.seller.name}_mock"

    def sell(self, **fields: Json) -> Json:
        """Publishes the service, or a new version of it."""
        return self.seller.put_service(self.provider.manifest(**fields)).ok()

    def sell_tool(self, **fields: Json) -> Json:
        """Fields replace those of the tool `echo`."""
        return self.sell(tools=[ECHO_TOOL | fields])

    def sell_mcp_tool(self, handler: Handler, generation: Generation = "2025-11-25", **fields: Json) -> McpServer:
        server = McpServer(self.provider, generation)
        server.add("echo", handler)
        tool = {"name": "echo", "description": "A tool of an MCP server", "input": {"type": "object"}}
        self.sell(kind="mcp", url=server.url, tools=[tool | fields])
        return server

    def cost_of(self, call: Callable[[], Response | ToolResult]) -> Bought:
        before = self.buyer.settled_funds().balance
        answer = call()
        cost = before - self.buyer.settled_funds().balance
        if isinstance(answer, ToolResult):
            return Bought(answer.outcome, cost, json.dumps(answer.raw).encode())
        outcome = "ok" if answer.status < 300 else answer.headers["X-Stallage-Error"] or answer.error["code"]
        return Bought(outcome, cost, answer.body)

    def proxy(self, path: str = "/echo", method: str = "POST", **options: Unpack[RequestOptions]) -> Bought:
        return self.cost_of(lambda: self.token.proxy(self.service, path, method, **options))

    def call(self, arguments: Json = None, tool: str = "echo") -> Bought:
        return self.cost_of(lambda: self.token.call(self.service, arguments, tool))

    def call_own_endpoint(self, **arguments: Json) -> Bought:
        return self.cost_of(lambda: own_endpoint(self.token, self.service).tool("echo", **arguments))

    def buy(self, route: Route, /, **arguments: Json) -> Bought:
        return self.proxy(json=arguments) if route == "proxy" else self.call(arguments)

    def buy_reply(self, route: Route, reply: Reply, /, **arguments: Json) -> Bought:
        self.provider.default = reply
        return self.buy(route, **arguments)

    def detail(self) -> Json:
        return self.seller.get("/v1/services/mock").ok()
