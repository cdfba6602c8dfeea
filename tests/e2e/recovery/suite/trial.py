"""One round: load on a new deployment, faults in a seeded order, then the checker."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from harness.accounts import Admin
from harness.launcher import Launcher
from harness.waiting import wait_for
from recovery.suite.checker import check
from recovery.suite.evidence import Evidence, Funds, Strike, Terms, Verdict
from recovery.suite.faults import Fault, S, Scene
from recovery.suite.load import PRICE, Load, Plan, Provider, Refunds
from recovery.suite.stack import FEE_BPS, Stack
from recovery.suite.tenants import REFUND, REFUND_REASON, Tenants, micros

# Wallet payments, refunds and abandoned calls all write to the database at once, and so keep the archive from lagging.
# Before half of the losses of data they pause for this long, so that there is the most to lose.
HUSH_SECONDS = 0.8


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
    folder = launcher.folder("load")
    refund_log = str(folder / "refunds.log")
    plan = Plan(
        ports=[hub.port for hub in stack.hubs],
        routes=tenants.routes,
        lanes=size.lanes,
        seconds_max=size.seconds_max + 120 * size.faults,
        keyed=True,
        seed=seed,
        log=str(folder / "attempts.log"),
        refunds=Refunds(bearer=tenants.seller.api_key, amount=REFUND, reason=REFUND_REASON, log=refund_log),
    )
    scene = Scene(stack=stack, load=Load(launcher, plan), chance=random.Random(seed))
    started = time.monotonic()
    strikes: list[Strike] = []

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
    if fault.destroys_data:
        scene.outlast_kill()
    handed_in_before = scene.stack.entries_handed_in()
    if fault.destroys_data and scene.chance.random() < 0.5:
        scene.load.ask(f"hush {HUSH_SECONDS * 1000}")
        time.sleep(HUSH_SECONDS)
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
    # What one replica or Redis alone still has must be archived before the next fault, or the two would be one.
    tenants.await_archive()
    handed_in = scene.stack.entries_handed_in()
    return Strike(
        name=fault.name,
        destroys_data=fault.destroys_data,
        sheds_replies=fault.sheds_replies,
        began_ms=began_ms,
        healed_ms=healed_ms,
        interrupted_calls=scene.load.ask().interrupted,
        entries_handed_in=sum(count - handed_in_before.get(process, 0) for process, count in handed_in.items()),
    )


def _after(seconds: float, work: Callable[[], None]) -> None:
    time.sleep(seconds)
    work()


def _gather(stack: Stack, load: Load, provider: Provider, tenants: Tenants, strikes: list[Strike]) -> Evidence:
    admin = stack.hubs[0].admin
    # A hold that outlasts this wait is for the checker to report.
    with suppress(AssertionError):
        wait_for(lambda: not any(funds.held for funds in _shown_funds(admin).values()), "the holds to close")
    tenants.await_archive()
    shown = {token: owner.get(f"/v1/tokens/{token}").ok()["spent"] for token, (owner, _) in tenants.limits.items()}
    price = micros(PRICE)
    return Evidence(
        attempts=load.attempts(),
        refund_attempts=load.refund_attempts(),
        visits=provider.visits(),
        transfers=stack.chain.transfers(),
        journal=stack.journal(),
        strikes=strikes,
        terms=Terms(price=price, fee=price * FEE_BPS // 10_000, refund=micros(REFUND), refund_reason=REFUND_REASON),
        deposited=tenants.deposited,
        paid_out=tenants.paid_out,
        limits={token: limit for token, (_, limit) in tenants.limits.items()},
        shown_funds=_shown_funds(admin),
        shown_spent={token: micros(spent) for token, spent in shown.items()},
        shown_fees=micros(admin.get("/v1/hub").ok()["fees"]),
    )


def _shown_funds(admin: Admin) -> dict[str, Funds]:
    return {
        each["name"]: Funds(balance=micros(each["balance"]), held=micros(each["held"]), earned=micros(each["earned"]))
        for each in admin.items("/v1/accounts")
    }
