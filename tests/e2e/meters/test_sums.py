"""The sum is exact, and a buyer can redo it from any record of the charge."""

import csv
import io
import json
from decimal import Decimal
from fractions import Fraction

import pytest

from books.actions import cli_of, refund, statement
from harness import jws
from harness.cli import Cli
from harness.http import decode_header
from harness.provider import Reply
from meters.replies import sent, streamed
from meters.stall import METER, METERED, WITHHELD, counted, sold
from providers.streams import event

PAGES = {"header": "X-Pages", "price": "1.00"}
ODD_UNIT = '=pages, "größe"'
TWO_METERS = {"meters": [METER | {"unit": "tokens", "per": 7}, PAGES | {"unit": ODD_UNIT}], "ceiling": "1.00"}
USAGE = [
    {"count": "1", "per": 1, "price": "0.010000", "unit": "call"},
    {"count": "500", "per": 7, "price": "0.001000", "unit": "tokens"},
    {"count": "0.0126", "per": 1, "price": "1.000000", "unit": ODD_UNIT},
]
DUE = "0.094028"
USED = Reply(json={"usage": {"n": 500}}, headers={"X-Pages": "0.0126"})


def redone(usage):
    exact = sum(Fraction(term["count"]) * Fraction(term["price"]) / term["per"] for term in usage)
    return Decimal(int(exact * 10**6)) / 10**6


@pytest.mark.parametrize(
    ("count", "price"),
    [
        ("0.0005", "0.0005"),
        ("0.0004", "0.0004"),
        ("0.0126", "0.0126"),
        ("0.29", "0.29"),
        ("0.9999999999999999999999", "0.999999"),
        ("1.26E-2", "0.0126"),
        ("0.0000019", "0.000001"),
        ("1e-40", "0.000001"),
        ("0", "0"),
        ("0.0", "0"),
        ("1e999", "1.00"),
    ],
)
def test_a_fractional_count_is_exact_in_a_header_a_number_and_a_text(stall, count, price):
    stall.sell(price="0", meters=[PAGES | {"also": ["/pages"]}], ceiling="1.00")
    replies = [Reply(json={}, headers={"X-Pages": count}), sent(b'{"pages":%b}' % count.encode())]
    replies.append(Reply(json={"pages": count}))
    assert [stall.buy_reply("proxy", reply) for reply in replies] == [sold(price)] * 3
    assert stall.call() == sold(price)


def test_a_five_token_call_with_no_base_is_not_free(stall, route):
    stall.sell(price="0", meters=[METER | {"price": "0.15", "per": 10**6}], ceiling="1.00")
    assert stall.buy_reply(route, counted(5)) == sold("0.000001")


def test_the_sum_is_rounded_down_once_and_not_for_each_meter(stall, route):
    thirds = [{"pointer": f"/{name}", "price": "0.000002", "per": 3} for name in "abc"]
    stall.sell(meters=thirds, ceiling="1.00")
    assert stall.buy_reply(route, Reply(json={"a": 1, "b": 1, "c": 1})) == sold("0.010002")
    assert stall.buy_reply(route, Reply(json={"a": 1, "b": 1, "c": 2})) == sold("0.010002")


def test_the_largest_figures_on_every_meter_cost_the_ceiling(stall):
    meters = [{"pointer": f"/{place}", "price": "999999", "per": 2**32 - 1 - place} for place in range(8)]
    stall.sell(meters=meters, ceiling="1.00")
    assert stall.buy_reply("proxy", Reply(json=[10**40] * 8)) == sold("1.00")


@pytest.mark.parametrize("count", [-5, "many", "", None, True, [500], {"n": 500}, "NaN", "0x10", "1,000"], ids=repr)
def test_what_is_no_number_from_zero_up_is_no_count(stall, count):
    stall.sell(**METERED)
    assert stall.buy_reply("proxy", counted(count)) == WITHHELD


def test_the_result_the_receipt_and_both_sides_charges_carry_the_usage(each_stall):
    stall = each_stall
    stall.sell(**TWO_METERS)
    stall.provider.default = USED
    keys = stall.hub.get("/.well-known/jwks.json").ok()

    called = stall.token.call(stall.service, idempotencyKey="key")
    repeated = stall.token.call(stall.service, idempotencyKey="key")
    proxied = decode_header(stall.token.proxy(stall.service, json={}).headers["PAYMENT-RESPONSE"])

    assert Decimal(called.ok()["amountUsdc"]) == redone(USAGE) == Decimal(DUE)
    assert called.data["x402Receipt"]["usage"] == repeated.data["x402Receipt"]["usage"] == USAGE
    for settlement in [called.settlement, repeated.settlement, proxied]:
        assert jws.verified_claims(jws.receipt_of(settlement), keys)["usage"] == USAGE
    assert [(charge["amount"], charge["usage"]) for charge in stall.buyer.charges(2)] == [(DUE, USAGE)] * 2
    for party in [stall.buyer, stall.seller]:
        assert party.get(f"/v1/charges/{called.data['chargeId']}").ok()["usage"] == USAGE


def test_a_streams_charge_carries_the_usage(each_stall):
    stall = each_stall
    stall.sell(**METERED)
    assert stall.buy_reply("proxy", streamed(event({"usage": {"n": 2.5}}))) == sold("0.0125")
    [charge] = stall.buyer.charges(1)
    assert [(term["unit"], term["count"]) for term in charge["usage"]] == [("call", "1"), ("n", "2.5")]


def test_a_flat_price_has_no_usage(stall):
    stall.sell()
    paid = stall.token.call(stall.service)
    for record in [paid.ok()["x402Receipt"], jws.claims(jws.receipt_of(paid.settlement))]:
        assert "usage" not in record


def test_a_receipt_with_other_usage_does_not_verify(stall, tmp_path):
    stall.sell(**TWO_METERS)
    stall.provider.default = USED
    receipt = jws.receipt_of(stall.token.call(stall.service).settlement)
    keys = tmp_path / "keys.json"
    keys.write_bytes(stall.hub.get("/.well-known/jwks.json").body)

    assert Cli().run("receipt", "verify", "-", "--key", keys, stdin=receipt).returncode == 0
    Cli().failure("receipt", "verify", "-", "--key", keys, stdin=jws.with_claims(receipt, usage=USAGE[:1]))


@pytest.fixture
def traded(each_stall):
    """A metered charge, part of which was refunded, and a flat one."""
    stall = each_stall
    stall.sell(**TWO_METERS)
    stall.sell(name="flat")
    stall.provider.default = USED
    refund(stall.seller, stall.token.call(stall.service).ok()["chargeId"], amount="0.01").ok()
    stall.token.call(f"{stall.seller.name}_flat").ok()
    return stall


def test_exports_carry_the_usage_of_metered_charges_alone(traded):
    for client, party in [(traded.buyer, "buyer"), (traded.seller, "provider")]:
        table = csv.DictReader(io.StringIO(statement(client, "/export", party=party).text, newline=""))
        lines = statement(client, "/export", party=party, format="jsonl").body.splitlines()

        assert table.fieldnames[-1] == "usage"
        assert [(row["kind"], json.loads(row["usage"])) for row in table if row["usage"]] == [("charge", USAGE)]
        assert [json.loads(row["usage"]) for row in map(json.loads, lines) if "usage" in row] == [USAGE]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_export_verifies_until_a_count_is_changed(traded, tmp_path, suffix):
    signed, rows, keys = tmp_path / "signed.json", tmp_path / f"rows.{suffix}", tmp_path / "keys.json"
    keys.write_bytes(traded.hub.get("/.well-known/jwks.json").body)
    cli_of(traded.buyer).output("statement", "--export", rows, "--signed", signed)
    verify = ["receipt", "verify", signed, "--key", keys, "--export", rows]

    assert Cli().json(*verify)["rowsChecked"] == 4
    rows.write_bytes(rows.read_bytes().replace(b"0.0126", b"0.0127"))
    Cli().failure(*verify)
