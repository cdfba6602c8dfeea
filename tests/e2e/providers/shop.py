"""A seller who imports descriptions, and a buyer who shows what reaches the mock behind them."""

import email.parser
import email.policy
import re
from dataclasses import dataclass
from email.message import Message

from harness.http import Json, Response
from harness.market import Market
from harness.mcp import Agent
from harness.provider import Received, Reply
from providers import corpus

SECRET = "the-providers-own-secret"


def filled(written: str) -> str:
    """Puts the secret where an import left a variable for it."""
    return re.sub(r"\$\{API_\w+\}", SECRET, written)


def parts(request: Received) -> list[tuple[str, Message]]:
    """The named parts of a multipart body."""
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    message = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + request.body)
    return [(str(part.get_param("name", header="Content-Disposition")), part) for part in message.iter_parts()]


def own_endpoint(agent: Agent, service: str) -> Agent:
    return Agent(agent.url, agent.bearer, f"/mcp/services/{service}")


@dataclass(frozen=True)
class Service:
    market: Market
    id: str
    manifest: Json

    @property
    def tools(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self.manifest["tools"]}

    def sent(self, tool: str, /, **arguments: Json) -> Received:
        """Buys a call, and returns what the provider got."""
        self.market.token.call(self.id, arguments, tool).ok()
        return self.market.provider.requests[-1]


@dataclass(frozen=True)
class Shop:
    market: Market

    def try_import(self, **fields: Json) -> Response:
        return self.market.seller.post("/v1/imports", json={"name": "api", "price": "0.0001", **fields})

    def sell(self, manifest: Json) -> Service:
        """Publishes an imported manifest with every call going to the mock, and any secret filled in."""
        self.market.provider.default = Reply(json={"ok": True})
        tools = [{name: value for name, value in tool.items() if name != "url"} for tool in manifest["tools"]]
        manifest = {**manifest, "url": self.market.provider.url, "tools": tools}
        if auth := manifest.get("auth"):
            manifest["auth"] = {name: filled(value) for name, value in auth.items()}
        return Service(self.market, self.market.seller.publish(manifest), manifest)

    def sell_file(self, file: str, *tools: str) -> Service:
        """A description of the corpus: all of it, or only the named tools."""
        manifest = corpus.imported(file)
        return self.sell(
            manifest | {"tools": [tool for tool in manifest["tools"] if tool["name"] in tools or not tools]}
        )

    def sell_description(self, document: Json) -> Service:
        imported = self.try_import(document=document, url=self.market.provider.url).ok()
        assert imported["skipped"] == []
        return self.sell(imported["manifest"])

    def sell_server(self, url: str, price: str = "0.01") -> Service:
        manifest = self.try_import(source=url, price=price).ok()["manifest"]
        return Service(self.market, self.market.seller.publish(manifest), manifest)
