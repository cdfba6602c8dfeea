"""Exports, and the signed statement that vouches for them."""

import csv
import io
import json
from decimal import Decimal

import pytest

from books.actions import ask_payout, buy, cli_of, refund, statement
from harness import jws
from harness.cli import Cli
from harness.mcp import outcomes

ROWS_PER_PAGE = 1000
NOTES = ["=1+1", "+1", "-1", "@sum", "\t=1", "'quoted", 'comma, "quote"\r\nand line', "blåbær 市場"]


def csv_rows(client, **query):
    return list(csv.DictReader(io.StringIO(statement(client, "/export", **query).text, newline="")))


def json_rows(client, **query):
    return [json.loads(line) for line in statement(client, "/export", format="jsonl", **query).body.splitlines()]


class Closed:
    """A statement, its rows and the hub's keys, saved as files."""

    def __init__(self, client, folder, suffix, *query):
        self.signed, self.rows, self.keys = folder / "signed.json", folder / f"rows.{suffix}", folder / "keys.json"
        self.keys.write_bytes(client.get("/.well-known/jwks.json").body)
        cli_of(client).output("statement", "--export", self.rows, "--signed", self.signed, *query)
        self.verify = ["receipt", "verify", self.signed, "--key", self.keys, "--export", self.rows]

    def rows_checked(self):
        return Cli().json(*self.verify)["rowsChecked"]


def test_text_stays_text_in_a_spreadsheet_and_still_verifies(market, tmp_path):
    for note in NOTES:
        market.hub.admin.post(f"/v1/accounts/{market.buyer.name}/credits", json={"amount": "1", "note": note}).ok()

    assert [row["reference"] for row in json_rows(market.buyer)[1:]] == NOTES
    assert [row["reference"] for row in csv_rows(market.buyer)[1:]] == [f"'{note}" for note in NOTES[:6]] + NOTES[6:]
    assert Closed(market.buyer, tmp_path, "csv").rows_checked() == 1 + len(NOTES)


def test_an_export_runs_past_a_page_with_each_charge_once(market, tmp_path):
    token, cheap, calls = market.buyer.token(), market.publish("cheap", price="0.000007"), ROWS_PER_PAGE + 50
    for _ in range(calls // 50):
        assert outcomes(token.send_call(cheap) for _ in range(50)) == {"ok": 50}

    charges = [row for row in csv_rows(market.buyer) if row["kind"] == "charge"]

    assert len({row["id"] for row in charges}) == len(charges) == calls
    assert sum(Decimal(row["amount"]) for row in charges) == Decimal(statement(market.buyer).ok()["charges"])
    assert statement(market.buyer, "/export").headers["Transfer-Encoding"] == "chunked"
    assert Closed(market.buyer, tmp_path, "jsonl").rows_checked() == calls + 1


def test_a_providers_export_does_not_name_the_buyer(market):
    token = market.buyer.token(labels={"project": "unannounced"})
    refund(market.seller, buy(market, token)).ok()

    rows = json_rows(market.seller, party="provider")

    assert [row["kind"] for row in rows] == ["charge", "refund"]
    assert not any(private in str(rows) for private in (market.buyer.name, token.id, "unannounced"))


def test_the_signed_figures_are_the_statements_and_later_rows_stay_out(shop, tmp_path):
    refund(shop.seller, buy(shop), amount="0.05").ok()
    ask_payout(shop.seller).ok()
    ask_payout(shop.buyer, source="balance", amount="1").ok()
    keys = shop.hub.get("/.well-known/jwks.json").ok()

    for client, party in [(shop.buyer, "buyer"), (shop.seller, "provider"), (shop.hub.admin, "operator")]:
        signed, plain = statement(client, "/signed", party=party).ok(), statement(client, party=party).ok()
        assert jws.verified_claims(signed.pop("signature"), keys) == signed
        assert plain.items() <= signed.items()
        assert signed["from"] <= signed["signedAt"] < signed["to"]
        assert Closed(client, tmp_path, "csv", "--party", party).rows_checked() == signed["rows"]
        buy(shop)
        assert len(json_rows(client, party=party, throughSeq=signed["throughSeq"])) == signed["rows"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_added_changed_or_missing_row_shows(market, tmp_path, suffix):
    for _ in range(3):
        buy(market)
    closed = Closed(market.buyer, tmp_path, suffix)
    *earlier, before_last, last = closed.rows.read_bytes().splitlines(keepends=True)
    assert closed.rows_checked() == 4

    for ending, said in [
        ([before_last, last, last], "added"),
        ([before_last], "missing"),
        ([before_last, last.replace(b"0.010000", b"0.010001")], "changed"),
        ([before_last, before_last], "replaced"),
        ([last, before_last], "moved"),
    ]:
        closed.rows.write_bytes(b"".join(earlier + ending))
        assert said in Cli().failure(*closed.verify)


def test_a_changed_statement_or_another_hubs_key_shows(embedded_market, redis_hub, tmp_path):
    closed = Closed(embedded_market.buyer, tmp_path, "csv")
    signed, change = json.loads(closed.signed.read_text()), {"closing": "11.000000"}

    without_refunds = {name: value for name, value in signed.items() if name != "refunds"}
    for edited in (signed | change, signed | {"due": "5"}, without_refunds):
        closed.signed.write_text(json.dumps(edited))
        assert "was changed" in Cli().failure(*closed.verify)

    closed.signed.write_text(
        json.dumps(signed | change | {"signature": jws.with_claims(signed["signature"], **change)})
    )
    assert "payment_invalid" in Cli().failure(*closed.verify)

    closed.signed.write_text(json.dumps(signed))
    closed.keys.write_bytes(redis_hub.get("/.well-known/jwks.json").body)
    assert "payment_invalid" in Cli().failure(*closed.verify)


def test_the_hub_signs_no_statement_that_leaves_rows_out(embedded_market):
    before_the_charge = statement(embedded_market.buyer, "/signed").ok()["throughSeq"]
    buy(embedded_market)

    assert statement(embedded_market.buyer, "/signed", throughSeq=before_the_charge).status == 400


def test_an_empty_period_verifies(embedded_market, tmp_path):
    for suffix in ("csv", "jsonl"):
        assert Closed(embedded_market.buyer, tmp_path, suffix, "--month=2001-01").rows_checked() == 0
