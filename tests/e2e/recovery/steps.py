"""Steps that many recovery tests take."""

from collections.abc import Callable
from dataclasses import replace

from harness.accounts import Token
from harness.http import Json
from harness.hub import Hub
from harness.market import Market
from harness.mcp import ToolResult
from harness.process import output_of
from harness.waiting import wait_for

UNREAD_BYTES = 8_000_000
"""More than a connection buffers, so the hub cannot finish writing to a buyer who does not read."""


def final_result(call: Callable[[], ToolResult]) -> ToolResult:
    """Calls again for as long as the refusal is retryable, as a buyer would."""

    def unless_retryable() -> ToolResult | None:
        result = call()
        return None if result.is_error and result.error["retryable"] else result

    return wait_for(unless_retryable, "an answer that is not retryable")


def buy(market: Market, key: str, token: Token | None = None, **options: Json) -> ToolResult:
    return final_result(lambda: (token or market.token).call(market.service, idempotencyKey=key, **options))


def seen_through(market: Market, hub: Hub) -> Market:
    """The same accounts and token, on another process."""
    seller, buyer, token = market.seller.via(hub), market.buyer.via(hub), market.token.via(hub)
    return replace(market, hub=hub, seller=seller, buyer=buyer, token=token)


def revoked_token(market: Market) -> Token:
    token = market.buyer.token()
    market.buyer.delete(f"/v1/tokens/{token.id}").ok()
    return token


def archived_ids(market: Market) -> set[str]:
    """The buyer's charges. An audit waits for the archive, so none is missing."""
    wait_for(lambda: market.hub.admin.get("/v1/audit").status == 200, "the archive")
    return {charge["id"] for charge in market.buyer.items("/v1/charges", limit=1000)}


def lose_ledger_store(hub: Hub) -> None:
    """Stops the hub in good order, and starts it with nothing but its database."""
    assert hub.stop() == 0, hub.log
    for file in hub.data_dir.glob("ledger.db*"):
        file.unlink()
    if url := hub.env.get("STALLAGE_REDIS_URL"):
        output_of(["redis-cli", "-u", url, "FLUSHALL"])
    hub.start()
