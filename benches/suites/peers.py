"""A paid call through the hub, beside nginx and the two programs that one would write in its place."""

import statistics
from dataclasses import replace

from benches import nginx, rivals, usage
from benches.bench import Bench, Sizes
from benches.load import Figures, Load, Wrk
from benches.nginx import Nginx
from benches.stall import JUDGED, PROTOCOLS, REDIS, REDIS_ALWAYS, REDIS_POSTGRES, Stall, Stores, paid_call
from benches.tables import Target, print_figures, print_targets

RIVALS = {"nginx": rivals.plain_proxy, "mcp peer": rivals.mcp_gateway, "proxy peer": rivals.x402_middleware}
CPU_SHARE_MAX = {"mcp": 1 / 3, "proxy": 1 / 2}
CROWD = 256


class Peers:
    def __init__(self, bench: Bench, upstream: Nginx) -> None:
        self.bench, self.upstream = bench, upstream
        self.figures: dict[str, Figures] = {}
        self.lone_ms: dict[str, float] = {}
        self.footprint: list[Target] = []

    def measure(self, name: str, load: Load, sizes: Sizes) -> Wrk:
        wrk = Wrk(self.bench, load)
        self.figures[name] = wrk.measure(sizes)
        if not self.bench.hold_seconds:
            self.lone_ms[name] = wrk.run(seconds=1, connections=1).p50_ms
        return wrk

    def rival(self, name: str) -> None:
        sizes = self.bench.sizes
        with self.bench.row(name), self.bench.launcher() as launcher:
            load = RIVALS[name](launcher, self.upstream, sizes.buyers)
            is_node = load.server.command[0] == "node"
            self.measure(name, load, replace(sizes, warm_up_seconds=sizes.node_warm_up_seconds) if is_node else sizes)

    def hub(self, stores: Stores) -> None:
        bench = self.bench
        calls = {name: protocol for protocol in PROTOCOLS if bench.wants(name := f"{protocol} {stores.name}")}
        at_rest = stores in JUDGED and bench.wants(f"start and idle {stores.name}") and not bench.hold_seconds
        if not calls and not at_rest:
            return
        with bench.row(f"setting up on {stores.name}"), bench.launcher() as launcher:
            stall = Stall(launcher, stores).open()
            service, buyers = stall.sell(self.upstream.url), stall.buyers(bench.sizes.buyers)
            for name, protocol in calls.items():
                with bench.row(name):
                    load = stall.load([paid_call(protocol, service, buyer.token) for buyer in buyers])
                    wrk = self.measure(name, load, bench.sizes)
                    if stores in JUDGED and not bench.hold_seconds:
                        crowded = wrk.run(min(2, bench.sizes.run_seconds), CROWD)
                        self.footprint.append(Target(f"{name}: MB at {CROWD} connections", crowded.peak_mb, 100))
            if at_rest:
                with bench.row(f"start and idle {stores.name}"):
                    self.at_rest(stall, stores)

    def at_rest(self, stall: Stall, stores: Stores) -> None:
        """Both are measured after the load, on the data that it left."""
        sizes = self.bench.sizes
        idle_percent = usage.percent_of_a_core([stall.hub], sizes.idle_seconds)
        self.footprint.append(Target(f"{stores.name}: % of a core when idle", idle_percent, 1))
        starts = [stall.restart_ms() for _ in range(sizes.runs)]
        self.footprint.append(Target(f"{stores.name}: ms to start", statistics.median(starts), 200))

    def report(self) -> None:
        shares: dict[str, float] = {}
        targets: list[Target] = []
        for name, own in self.figures.items():
            protocol, _, stores = name.partition(" ")
            if name in RIVALS or not (peer := self.figures.get(f"{protocol} peer")):
                continue
            shares[name] = own.cpu_us / peer.cpu_us
            if stores in [judged.name for judged in JUDGED]:
                targets.append(Target(f"{name}: CPU / peer's", shares[name], CPU_SHARE_MAX[protocol]))
                targets.append(Target(f"{name}: p99 / peer's", own.p99_ms / peer.p99_ms, 0.5))
            if stores == REDIS.name and {name, "mcp peer"} <= self.lone_ms.keys():
                targets.append(
                    Target(f"{name}: lone call / MCP peer's", self.lone_ms[name] / self.lone_ms["mcp peer"], 1)
                )
        title = f"A paid call, at 64 connections and {self.bench.sizes.buyers:,} buyers"
        print_figures(title, self.figures, lone_call_ms=self.lone_ms, CPU_against_peer=shares)
        print_targets("Targets", targets + self.footprint)


def run(bench: Bench) -> None:
    with bench.launcher() as launcher:
        peers = Peers(bench, nginx.fixed(launcher))
        for name in filter(bench.wants, RIVALS):
            peers.rival(name)
        for stores in (*JUDGED, REDIS_ALWAYS, REDIS_POSTGRES):
            peers.hub(stores)
    peers.report()
