"""A paid call with one thing changed at a time, to show that cost grows no faster than the work."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from benches import nginx, usage, wire
from benches.bench import Bench
from benches.load import UNIQUE, Figures, Load, Wrk
from benches.rivals import wallet_payment
from benches.stall import JUDGED, SEARCH_TOOL, Buyer, Protocol, Stall, Stores, paid_call, search_on
from benches.tables import Cell, Target, print_figures, print_table, print_targets
from harness.accounts import Token
from harness.launcher import Launcher
from harness.provider import Reply

DEPTH = 4
DEEP = f"token {DEPTH} levels deep"


class Variations:
    """One hub, and the loads that differ from a plain MCP call in one respect."""

    def __init__(self, launcher: Launcher, stores: Stores, buyers: int) -> None:
        self.launcher, self.buyer_count = launcher, buyers
        self.https, certificate = nginx.https(launcher)
        self.stall = Stall(
            launcher,
            stores,
            SSL_CERT_FILE=str(certificate),
            STALLAGE_X402_FACILITATOR_URL=nginx.facilitator(launcher).url,
            STALLAGE_X402_NETWORK="base-sepolia",
            STALLAGE_X402_PAY_TO="0x" + "22" * 20,
        ).open()
        self.service = self.replying(300)

    @cached_property
    def buyers(self) -> list[Buyer]:
        return self.stall.buyers(self.buyer_count, delegate=True)

    @property
    def roots(self) -> list[Token]:
        return [buyer.token for buyer in self.buyers]

    def replying(self, size_bytes: int) -> str:
        return self.stall.sell(nginx.fixed(self.launcher, nginx.reply(size_bytes)).url)

    def calls(
        self, service: str = "", protocol: Protocol = "mcp", tokens: Sequence[Token] = (), key: str | None = None
    ) -> Load:
        requests = [paid_call(protocol, service or self.service, token, key) for token in tokens or self.roots]
        return self.stall.load(requests)

    def large_replies(self, protocol: Protocol) -> Load:
        return replace(self.calls(self.replying(5_000_000), protocol, self.roots[:4]), connections=4)

    def deep_tokens(self) -> Load:
        tokens = self.roots
        for _ in range(DEPTH):
            tokens = self.stall.tokens([token.jwt for token in tokens], delegate=True)
        return self.calls(tokens=tokens)

    def mcp_upstream(self) -> Load:
        tool = {name: value for name, value in SEARCH_TOOL.items() if name not in ("method", "path")}
        return self.calls(self.stall.sell(nginx.mcp_server(self.launcher).url, kind="mcp", tools=[tool]))

    def wallet_payments(self) -> Load:
        call = search_on(self.service)
        challenge = self.stall.hub.anonymous.tool("call_service", **call).data
        payments = (wallet_payment(challenge, n, UNIQUE + secrets.token_hex(16)) for n in range(self.buyer_count))
        return self.stall.load(
            [wire.tool_call("call_service", call, None, _meta={"x402/payment": p}) for p in payments]
        )

    def refusals(self) -> Load:
        tokens = self.stall.tokens([buyer.account.api_key for buyer in self.buyers], limit="0.0001")
        return self.stall.load(self.calls(tokens=tokens).requests, "budget_exceeded", outcome="budget_exceeded")


# A process keeps some of the memory that it has used, so the rows that need most come last.
VARIATIONS: dict[str, Callable[[Variations], Load]] = {
    "plain": Variations.calls,
    DEEP: Variations.deep_tokens,
    "one buyer": lambda hub: hub.calls(tokens=hub.roots[:1]),
    "refused call": Variations.refusals,
    "MCP upstream": Variations.mcp_upstream,
    "HTTPS upstream": lambda hub: hub.calls(hub.stall.sell(hub.https.url)),
    "/proxy": lambda hub: hub.calls(protocol="proxy"),
    "16 kB reply": lambda hub: hub.calls(hub.replying(16_000)),
    "16 kB reply on /proxy": lambda hub: hub.calls(hub.replying(16_000), "proxy"),
    "idempotency keys": lambda hub: hub.calls(key=UNIQUE),
    "wallet payment": Variations.wallet_payments,
    "5 MB reply on /proxy, 4 connections": lambda hub: hub.large_replies("proxy"),
    "5 MB reply, 4 connections": lambda hub: hub.large_replies("mcp"),
}


class Wide:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        # One short run for each row, because there are many rows.
        self.sizes = replace(bench.sizes, runs=1, run_seconds=min(2, bench.sizes.run_seconds))
        self.figures: dict[Stores, dict[str, Figures]] = {stores: {} for stores in JUDGED}
        self.waiting: list[list[Cell]] = []

    def variations(self, stores: Stores) -> None:
        bench = self.bench
        if not (names := [name for name in VARIATIONS if bench.wants(f"{name}, {stores.name}")]):
            return
        with bench.row(f"setting up on {stores.name}"), bench.launcher() as launcher:
            hub = Variations(launcher, stores, self.sizes.buyers)
            for name in names:
                with bench.row(f"{name}, {stores.name}"):
                    self.figures[stores][name] = Wrk(bench, VARIATIONS[name](hub)).measure(self.sizes)

    def slow_provider(self, stores: Stores) -> None:
        bench, count = self.bench, self.sizes.waiting_calls
        if not bench.wants(name := f"slow provider, {stores.name}"):
            return
        with bench.row(name), bench.launcher() as launcher:
            stall = Stall(launcher, stores, STALLAGE_PROVIDER_CONCURRENCY=str(2 * count)).open()
            provider = launcher.provider()
            provider.default = Reply(json=json.loads(nginx.reply(300)))
            slow, prompt = stall.sell(provider.url, timeoutMs=120_000), stall.sell(nginx.fixed(launcher).url)
            tokens = [buyer.token for buyer in stall.buyers(self.sizes.buyers)]
            other_calls = Wrk(bench, replace(stall.load([paid_call("mcp", prompt, tokens[0])]), settle=None))
            alone_ms = other_calls.run(1, connections=1, check_replies=True).p50_ms

            processes = [stall.hub, *stall.stores]
            before_mb, before_seconds = usage.reset_peak(stall.hub), usage.cpu_seconds(processes)
            with provider.stalled():
                calls = [tokens[n % len(tokens)].send_tool("call_service", **search_on(slow)) for n in range(count)]
                provider.wait_for_requests(count)
                peak_mb, arrival_seconds = usage.peak_mb(stall.hub), usage.cpu_seconds(processes) - before_seconds
                percent = usage.percent_of_a_core(processes, 1)
                beside_ms = other_calls.run(1, connections=1, check_replies=True).p50_ms
                before_seconds = usage.cpu_seconds(processes)
            for call in calls:
                call.wait().ok()
            stall.settle()
            cpu_us = (arrival_seconds + usage.cpu_seconds(processes) - before_seconds) / count * 1e6
            each_kb = (peak_mb - before_mb) / count * 1000
            self.waiting.append([stores.name, cpu_us, peak_mb, each_kb, percent, alone_ms, beside_ms])

    def report(self) -> None:
        targets = []
        for stores, rows in self.figures.items():
            ratios = {name: row.cpu_us / rows["plain"].cpu_us for name, row in rows.items() if "plain" in rows}
            print_figures(f"A paid MCP call with one change: {stores.name}", rows, CPU_against_plain=ratios)
            if DEEP in ratios:
                targets.append(Target(f"{DEEP}, {stores.name}: CPU / root token's", ratios[DEEP], 1.25))
        columns = ["", "CPU µs a call", "peak MB", "kB a call", "% of a core", "lone call ms, before", "and meanwhile"]
        print_table(f"{self.sizes.waiting_calls:,} calls waiting on a slow provider", columns, self.waiting)
        print_targets("Targets", targets)


def run(bench: Bench) -> None:
    wide = Wide(bench)
    for stores in JUDGED:
        wide.variations(stores)
        wide.slow_provider(stores)
    wide.report()
