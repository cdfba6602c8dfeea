"""A paid MCP call spread over very many buyers. A suite of its own, because making their accounts takes minutes."""

from benches import nginx
from benches.bench import Bench
from benches.load import Figures, Wrk
from benches.stall import EMBEDDED, JUDGED, Stall, paid_call
from benches.tables import print_figures


def run(bench: Bench) -> None:
    sizes = bench.sizes
    if not (wanted := [stores for stores in JUDGED if bench.wants(f"buyers, {stores.name}")]):
        return
    rows: dict[str, Figures] = {}
    with bench.row(f"making {sizes.many_buyers:,} buyers"), bench.launcher() as launcher:
        stall = Stall(launcher, EMBEDDED).open()
        service = stall.sell(nginx.fixed(launcher).url)
        requests = [paid_call("mcp", service, buyer.token) for buyer in stall.buyers(sizes.many_buyers)]
        for stores in wanted:
            with bench.row(f"buyers, {stores.name}"):
                if stores == EMBEDDED:
                    stall.restart_ms()
                else:
                    stall = stall.moved_to(launcher, stores)
                few, many = Wrk(bench, stall.load(requests[: sizes.buyers])), Wrk(bench, stall.load(requests))
                if not bench.hold_seconds:
                    rows[f"{sizes.buyers:,} buyers, {stores.name}"] = few.measure(sizes)
                name = f"{sizes.many_buyers:,} buyers, {stores.name}"
                rows[f"{name}, first second"] = many.run(1, check_replies=True)
                rows[name] = many.measure(sizes)
    print_figures("A paid MCP call over many buyers", rows)
