"""An agent's view of a hub: MCP on the wire, and the proxy route."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Unpack

from harness.http import Client, Json, PendingResponse, RequestOptions, Response

PROTOCOL_VERSION = "2025-11-25"


@dataclass(frozen=True)
class ToolResult:
    raw: Json

    @property
    def is_error(self) -> bool:
        return bool(self.raw.get("isError"))

    @property
    def data(self) -> Json:
        return self.raw["structuredContent"]

    @property
    def error(self) -> Json:
        assert self.is_error, f"expected a refusal: {self.raw}"
        return self.data["error"]

    @property
    def outcome(self) -> str:
        """The error code, or "ok"."""
        return str(self.error["code"]) if self.is_error else "ok"

    @property
    def settlement(self) -> Json:
        return self.raw["_meta"]["x402/payment-response"]

    def ok(self) -> Json:
        """Demands success, and returns the structured content."""
        assert not self.is_error, f"expected success: {self.raw}"
        return self.data


def rpc_result(response: Response) -> Json:
    """A slow call is answered with an event stream, which ends with the result."""
    if response.headers.get_content_type() == "text/event-stream":
        *_, last = (line for line in response.text.split("\n") if line.startswith("data:"))
        message = json.loads(last.removeprefix("data:"))
    else:
        message = response.ok()
    assert "result" in message, f"expected a JSON-RPC result: {message}"
    return message["result"]


@dataclass(frozen=True)
class PendingCall:
    http: PendingResponse

    def wait(self) -> ToolResult:
        return ToolResult(rpc_result(self.http.wait()))


class Agent(Client):
    """Holds a pay token, or none. `headers` go with every MCP request."""

    def __init__(
        self, url: str, bearer: str | None = None, path: str = "/mcp", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(url, bearer)
        self.path = path
        self.headers = {
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": PROTOCOL_VERSION,
            **(headers or {}),
        }

    def send_rpc(self, method: str, params: Json = None) -> PendingResponse:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        return self.send("POST", self.path, json=message, headers=self.headers)

    def rpc(self, method: str, params: Json = None) -> Json:
        return rpc_result(self.send_rpc(method, params).wait())

    def initialize(self) -> Json:
        client = {"name": "e2e", "version": "1"}
        return self.rpc("initialize", {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client})

    def tools(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self.rpc("tools/list")["tools"]}

    def send_tool(self, name: str, /, **arguments: Json) -> PendingCall:
        return PendingCall(self.send_rpc("tools/call", {"name": name, "arguments": arguments}))

    def tool(self, name: str, /, **arguments: Json) -> ToolResult:
        return self.send_tool(name, **arguments).wait()

    def send_call(self, service: str, arguments: Json = None, tool: str = "echo", **options: Json) -> PendingCall:
        """Starts `call_service`. Options keep their wire names, such as `idempotencyKey`."""
        return self.send_tool("call_service", serviceId=service, tool=tool, arguments=arguments or {}, **options)

    def call(self, service: str, arguments: Json = None, tool: str = "echo", **options: Json) -> ToolResult:
        return self.send_call(service, arguments, tool, **options).wait()

    def send_proxy(
        self, service: str, path: str = "/echo", method: str = "POST", **options: Unpack[RequestOptions]
    ) -> PendingResponse:
        return self.send(method, f"/proxy/{service}{path}", **options)

    def proxy(
        self, service: str, path: str = "/echo", method: str = "POST", **options: Unpack[RequestOptions]
    ) -> Response:
        return self.send_proxy(service, path, method, **options).wait()

    def remaining(self) -> Decimal:
        return Decimal(self.tool("check_balance").ok()["remainingUsdc"])


def outcomes(calls: Iterable[PendingCall]) -> Counter[str]:
    """Sends every call before it waits for any, then counts "ok" and each error code."""
    return Counter(call.wait().outcome for call in list(calls))
