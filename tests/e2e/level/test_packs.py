"""Old charges are packed small, and read as they did when they were rows."""

import itertools
from datetime import timedelta
from decimal import Decimal

import pytest

from books.actions import ask_payout, refund, statement
from books.test_exports import Closed
from harness import jws
from harness.launcher import STORES
from harness.waiting import wait_for
from level.stage import DAY, HOUR, MINUTE, NOON, Stage, buy_all

CHARGE_MAX_BYTES = 200
MIDNIGHT = NOON + 12 * HOUR
CALLS_A_SPELL = 550
PERIODS = {
    "whole days": (MIDNIGHT - DAY, MIDNIGHT + DAY),
    "within a pack": (MIDNIGHT - 15 * MINUTE, MIDNIGHT - 5 * MINUTE),
    "over midnight": (MIDNIGHT - 15 * MINUTE, MIDNIGHT + 5 * MINUTE),
    "most of a day": (MIDNIGHT + 5 * MINUTE, MIDNIGHT + DAY),
    "around all packs": (NOON, MIDNIGHT + HOUR),
}


def period(name):
    return dict(zip(("from", "to"), (time.isoformat() for time in PERIODS[name]), strict=True))


class Scene:
    """Four spells of keyed calls, ten minutes apart: two by one buyer, and after midnight two by sixty."""

    def __init__(self, stage):
        self.stage, self.admin = stage, stage.hub.admin
        self.market = market = stage.market(price="0.001")
        self.services = [market.service, market.publish("other", price="0.0007")]
        self.team = [market.buyer.token(labels={"team": team}) for team in "ab"]
        self.others = [self.admin.account("1") for _ in range(60)]
        crowd = [self.team[0], *(account.token() for account in self.others)]
        self.spells = []
        for spell, tokens in enumerate([self.team, self.team, crowd, crowd]):
            turns = zip(range(CALLS_A_SPELL), itertools.cycle(itertools.product(tokens, self.services)))
            calls = (token.send_call(sold, idempotencyKey=f"{spell} {n}") for n, (token, sold) in turns)
            self.spells.append(buy_all(calls))
            refund(market.seller, self.spells[-1][0], amount="0.0002").ok()
            stage.advance(MIDNIGHT + (spell - 1) * 10 * MINUTE + timedelta(seconds=5) - stage.clock.now())
        self.charges = [charge for spell in self.spells for charge in spell]
        self.as_rows = self.readings()
        assert stage.count("packs") == 0

        stage.advance(HOUR)
        wait_for(lambda: stage.count("packs") == 2, "two full packs")
        assert 0 < stage.count("journal WHERE kind = 'charge'") < 1000
        self.partly_packed = self.readings()

        stage.advance(DAY)
        wait_for(lambda: stage.count("journal WHERE kind = 'charge'") == 0, "the rest to be packed")
        self.packed = self.readings()

    def readings(self):
        market, readings = self.market, {}
        parties = {
            "buyer": (market.buyer, "buyer"),
            "one of many": (self.others[7], "buyer"),
            "seller": (market.seller, "provider"),
            "operator": (self.admin, "operator"),
        }
        for (who, (client, party)), when in itertools.product(parties.items(), PERIODS):
            for grouping in ["day", "service", "token", "label"][: 2 if party == "provider" else 4]:
                answer = statement(client, party=party, groupBy=grouping, **period(when))
                readings["statement", who, when, grouping] = answer.ok()
        for who, (client, party) in parties.items():
            readings["export", who] = statement(client, "/export", party=party, **period("over midnight")).text
        lists = {
            "all": (self.admin, {"limit": 1000}),
            "account": (self.admin, {"account": self.others[3].name, "limit": 7}),
            "service": (market.buyer, {"serviceId": self.services[1], "limit": 333}),
            "token": (market.buyer, {"tokenId": self.team[1].id, "limit": 333}),
            "own token": (self.team[0], {"serviceId": self.services[0], "limit": 200}),
            "sales": (market.seller, {"party": "provider", "limit": 400, **period("within a pack")}),
        }
        for name, (client, query) in lists.items():
            readings["list", name] = listed = list(client.items("/v1/charges", **query))
            assert listed, name
        for charge in self.charges[::275]:
            readings["charge", charge] = self.admin.get(f"/v1/charges/{charge}").ok()
        readings["available",] = market.seller.get("/v1/payouts/available").ok()
        return readings


@pytest.fixture(scope="module", params=STORES)
def scene(request, module_launcher, postgres):
    settings = {"STALLAGE_FEE_BPS": "250", "STALLAGE_PAYOUT_MINIMUM": "0.01"}
    stage = Stage(module_launcher, postgres, request.param, at=MIDNIGHT - 25 * MINUTE, **settings)
    yield Scene(stage.open())
    stage.hub.kill()


@pytest.mark.parametrize("kind", ["statement", "export", "list", "charge", "available"])
def test_packing_changes_no_answer(scene, kind):
    for key in (key for key in scene.as_rows if key[0] == kind):
        assert scene.partly_packed[key] == scene.as_rows[key], key
        assert scene.packed[key] == scene.as_rows[key], key


def test_each_charge_is_listed_once(scene):
    assert sorted(charge["id"] for charge in scene.packed["list", "all"]) == sorted(scene.charges)
    assert scene.packed["statement", "operator", "within a pack", "day"]["calls"] == CALLS_A_SPELL


def test_a_packed_charge_takes_at_most_200_bytes(scene):
    each = scene.stage.table_bytes("packs", "pack_ids", "journal") / len(scene.charges)
    assert each <= CHARGE_MAX_BYTES


def test_a_packed_charge_has_its_receipt_and_is_in_a_statement_that_verifies(scene, tmp_path):
    buyer = scene.market.buyer
    settlement = buyer.get(f"/v1/charges/{scene.charges[1]}").ok()["settlement"]

    assert jws.verified_claims(jws.receipt_of(settlement), buyer.get("/.well-known/jwks.json").ok())
    assert scene.others[0].get(f"/v1/charges/{scene.charges[1]}").status == 404
    assert Closed(buyer, tmp_path, "csv").rows_checked() > 2 * CALLS_A_SPELL


def test_a_packed_charge_is_refunded_no_further_than_its_price(scene):
    seller, charge = scene.market.seller, scene.spells[1][0]

    assert refund(seller, charge, amount="0.0009").status in (400, 409)
    assert refund(seller, charge).ok()["amount"] == "0.000800"

    assert scene.admin.get(f"/v1/charges/{charge}").ok()["refunded"] == "0.001000"
    scene.stage.assert_both_audits_balance()


def test_earnings_become_available_from_the_middle_of_a_pack(scene):
    stage, seller = scene.stage, scene.market.seller
    first_spell = statement(seller, party="provider", to=(MIDNIGHT - 15 * MINUTE).isoformat(), **{"from": NOON.date()})
    earned = Decimal(first_spell.ok()["closing"])

    stage.advance(MIDNIGHT - 15 * MINUTE + 7 * DAY - stage.clock.now())
    stage.rebuild()

    assert Decimal(seller.get("/v1/payouts/available").ok()["earned"]) == earned > 0
    assert ask_payout(seller, amount=str(earned + Decimal("0.000001"))).status >= 400
    assert Decimal(ask_payout(seller).ok()["amount"]) == earned
    stage.assert_both_audits_balance()
