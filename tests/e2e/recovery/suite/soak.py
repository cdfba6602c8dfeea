"""Steady load for a long time: does memory level off, and does a quiet tenant notice its neighbours?"""

import itertools
import statistics
import time
from collections import defaultdict

from harness.launcher import Launcher, Store
from harness.process import Process
from recovery.redis_servers import DURABLE
from recovery.resources import memory_mb
from recovery.suite.load import Load, Plan, Provider, Route
from recovery.suite.tenants import PLENTY

# The neighbours take turns in short phases, so that whatever else the machine does falls on all of them alike.
PHASE_SECONDS = 5
STALL_TIMEOUT_MS = 3000
STEADY_BUYERS = 5
STALLING_BUYERS = 5
MEMORY_ROWS = 10
GROWTH_MAX = 1.1
SLOWDOWN_MAX = 2


def run_soak(launcher: Launcher, store: Store, seconds: int) -> bool:
    """Prints its measurements, and says whether they are within bounds."""
    watched: dict[str, Process] = {}
    settings = {"STALLAGE_RATE_LIMIT": "200", "STALLAGE_LOG": "warn"}
    if store == "redis":
        watched["Redis"] = redis = launcher.redis(*DURABLE)
        settings["STALLAGE_REDIS_URL"] = redis.url
    watched["hub"] = hub = launcher.hub(store, **settings)
    provider = Provider(launcher, logged=False)
    sound, stalling = (provider.sell(hub.admin.account(), STALL_TIMEOUT_MS) for _ in range(2))

    def plan(buyers: int, service: str, tool: str, lanes: int, pause_ms: int, log: str | None = None) -> Plan:
        routes = [Route.of(hub.admin.account(PLENTY).token(PLENTY), service, tool) for _ in range(buyers)]
        return Plan([hub.port], routes, lanes, 2 * seconds + 60, pause_ms=pause_ms, log=log)

    neighbours = {
        "alone": None,
        "beside a stalled provider": plan(STALLING_BUYERS, stalling, "stall", lanes=500, pause_ms=1000),
        "beside a flooding tenant": plan(1, sound, "work", lanes=32, pause_ms=0),
    }
    steady = Load(launcher, plan(STEADY_BUYERS, sound, "work", lanes=16, pause_ms=20))
    quiet = Load(launcher, plan(1, sound, "work", 2, 10, str(launcher.folder("quiet") / "attempts.log")))
    phases: list[tuple[str, float, float]] = []
    memory: list[dict[str, float]] = []
    sent = dict.fromkeys(neighbours, 0)
    for name, neighbour in itertools.islice(itertools.cycle(neighbours.items()), max(seconds // PHASE_SECONDS, 3)):
        load = Load(launcher, neighbour) if neighbour else None
        # The first second is left out: it has the generator's own start, and the phase before's last calls.
        time.sleep(1)
        from_ms = time.time() * 1000
        time.sleep(PHASE_SECONDS - 1)
        phases.append((name, from_ms, time.time() * 1000))
        memory.append({label: memory_mb(process) for label, process in watched.items()})
        if load:
            sent[name] += load.ask().calls
            load.abort()
    served = steady.ask("finish").served + quiet.ask("finish").served
    print(f"{served} calls were served to the steady and quiet tenants in {len(phases) * PHASE_SECONDS} s\n")
    return all([_report_memory(memory), _report_latency(quiet, phases, sent)])


def _report_memory(samples: list[dict[str, float]]) -> bool:
    step = max(len(samples) // MEMORY_ROWS, 1)
    print("seconds  " + "".join(f"{label + ', MB':>12}" for label in samples[0]))
    for end in range(step, len(samples) + 1, step):
        peaks = (max(sample[label] for sample in samples[end - step : end]) for label in samples[0])
        print(f"{end * PHASE_SECONDS:>7}  " + "".join(f"{peak:>12.1f}" for peak in peaks))
    third, is_level = len(samples) // 3, True
    for label in samples[0]:
        middle, last = (max(sample[label] for sample in part) for part in (samples[third:-third], samples[-third:]))
        print(f"{label}: the last third's peak is {last / middle:.2f} times the middle third's")
        is_level &= last <= GROWTH_MAX * middle
    return is_level


def _report_latency(quiet: Load, phases: list[tuple[str, float, float]], sent: dict[str, int]) -> bool:
    attempts, times_ms = list(quiet.attempts()), defaultdict[str, list[float]](list)
    for name, from_ms, to_ms in phases:
        times_ms[name] += [each.answered_ms - each.sent_ms for each in attempts if from_ms <= each.sent_ms < to_ms]
    print(f"\n{'the quiet tenant':<28}{'calls':>8}{'p50, ms':>10}{'p99, ms':>10}{'neighbour calls':>17}")
    p99 = {name: statistics.quantiles(times, n=100)[-1] for name, times in times_ms.items()}
    for name, times in times_ms.items():
        print(f"{name:<28}{len(times):>8}{statistics.median(times):>10.2f}{p99[name]:>10.2f}{sent[name]:>17}")
    failed = sum(attempt.outcome != "ok" for attempt in attempts)
    print(f"{failed} of its calls failed")
    return not failed and max(p99.values()) < SLOWDOWN_MAX * p99["alone"]
