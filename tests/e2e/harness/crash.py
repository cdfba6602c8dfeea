"""Hubs that were struck with calls in flight."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.hub import Hub
from harness.market import Market
from harness.mcp import PendingCall

CALLS_IN_FLIGHT = 5


@dataclass(frozen=True)
class Crash:
    """One call with the key "done" was paid for before; those with "cut-0" to "cut-4" were at the provider."""

    market: Market
    victim: Hub
    paid_charge_id: str
    cut_calls: list[PendingCall]

    @classmethod
    def stage(cls, market: Market, victim: Hub, strike: Callable[[Hub], None]) -> "Crash":
        token = market.token.via(victim)
        paid = token.call(market.service, idempotencyKey="done").ok()
        # Leaves the victim nothing to archive, and so no database lock to hold while it is frozen.
        market.buyer.charges(at_least=1)
        with market.provider.stalled():
            calls = [token.send_call(market.service, idempotencyKey=f"cut-{n}") for n in range(CALLS_IN_FLIGHT)]
            market.provider.wait_for_requests(1 + CALLS_IN_FLIGHT)
            strike(victim)
        return cls(market, victim, paid["chargeId"], calls)
