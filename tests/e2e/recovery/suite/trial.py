"""One round: load on a new deployment, faults in a seeded order, then the checker."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from harness.launcher import Launcher
from harness.waiting import wait_for
from recovery.suite.checker import Evidence, Funds, Strike, Verdict, check
from recovery.suite.faults import Fault, S, Scene
from recovery.suite.load import PRICE, Load, Plan, Provider
from recovery.suite.stack import FEE_BPS, Stack
from recovery.suite.tenants import Tenants, micros


@dataclass(frozen=True)
class Size:
    calls: int
    faults: int
    lanes: int
    seconds_max: int
    """After this, the remaining faults follow each other at once, and the calls may fall short."""


def schedule(kinds: list[Fault[S]], count: int, chance: random.Random) -> list[Fault[S]]:
    """Every kind comes once before any comes again."""
    decks = (chance.sample(kinds, len(kinds)) for _ in range(count // len(kinds) + 1))
    return [fault for deck in decks for fault in deck][:count]


def _now_ms() -> float:
    return time.time() * 1000


def run_trial(
    launcher: Launcher, stack: S, kinds: list[Fault[S]], size: Size, seed: int
) -> tuple[Verdict, list[Strike]]:
    provider = Provider(launcher, logged=True)
    tenants = Tenants(stack.hubs, provider, size.calls, size.faults)
    ports, log = [hub.port for hub in stack.hubs], str(launcher.folder("load") / "attempts.log")
    plan = Plan(ports, tenants.routes, size.lanes, size.seconds_max + 120 * size.faults, True, seed=seed, log=log)
    scene = Scene(stack, Load(launcher, plan), random.Random(seed))
    started, strikes = time.monotonic(), []

    def await_share(share: float) -> None:
        while scene.load.ask().calls < share * size.calls and time.monotonic() - started < share * size.seconds_max:
            time.sleep(0.02)

    scene.await_service()
    for number, fault in enumerate(schedule(kinds, size.faults, scene.chance)):
        await_share((number + 1) / (size.faults + 1))
        strike = _strike(scene, fault, tenants, number)
        strikes.append(strike)
        print(f"{scene.load.ask().calls:>9} calls  {fault.name}: {(strike.healed_ms - strike.began_ms) / 1000:.1f} s")
    await_share(1)
    scene.load.ask("finish")

    verdict = check(_gather(stack, scene.load, provider, tenants, strikes))
    audit = stack.hubs[0].admin.get("/v1/audit").ok()
    verdict.require(audit["balanced"] and not audit["openHolds"], "the hub's own audit fails", audit)
    verdict.require(not tenants.revived, "a revoked token revived", tenants.revived)
    harmless = {fault.name for fault in kinds if not fault.interrupts_calls}
    for strike in strikes:
        verdict.require(strike.name not in harmless or not strike.interrupted_calls, "a restart failed a call", strike)
    return verdict, strikes


def _strike(scene: Scene[S], fault: Fault[S], tenants: Tenants, number: int) -> Strike:
    fault.prepare(scene)
    archived_until_ms = scene.stack.archived_until_ms()
    scene.load.ask("mark")
    began_ms = _now_ms()
    with ThreadPoolExecutor(1) as clerk:
        # An errand hurries the archive, so it starts late enough to leave the loss its usual size.
        errand = clerk.submit(_after, scene.chance.uniform(0, 0.2), lambda: tenants.move_money_and_revoke(number))
        fault.strike(scene)
        scene.await_service()
        healed_ms = _now_ms()
        errand.result()
    tenants.try_revoked_tokens()
    interrupted = scene.load.ask().interrupted
    return Strike(fault.name, fault.destroys_data, archived_until_ms, began_ms, healed_ms, interrupted)


def _after(seconds: float, work: Callable[[], None]) -> None:
    time.sleep(seconds)
    work()


def _gather(stack: Stack, load: Load, provider: Provider, tenants: Tenants, strikes: list[Strike]) -> Evidence:
    # A hold that outlasts this wait is for the checker to report.
    with suppress(AssertionError):
        wait_for(lambda: all(account.funds().held == 0 for account in tenants.accounts), "the holds to close")
    # This waits for the archive.
    tenants.seller.get("/v1/payouts/available").ok()
    shown = {token: owner.get(f"/v1/tokens/{token}").ok()["spent"] for token, (owner, _) in tenants.limits.items()}
    return Evidence(
        attempts=load.attempts(),
        visits=provider.visits(),
        journal=stack.journal(),
        strikes=strikes,
        price=micros(PRICE),
        fee=micros(PRICE) * FEE_BPS // 10_000,
        deposited=tenants.deposited,
        paid_out=tenants.paid_out,
        limits={token: limit for token, (_, limit) in tenants.limits.items()},
        shown_funds={account.name: Funds(*map(micros, account.funds())) for account in tenants.accounts},
        shown_spent={token: micros(spent) for token, spent in shown.items()},
    )
