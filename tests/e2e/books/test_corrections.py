"""The operator takes back money that was credited by mistake."""

import json

import pytest

from books.actions import actions, amounts, ask_payout, buy, cli_of, correct, decimals, once, statement
from console.people import Person
from harness.accounts import funds
from harness.market import Market
from recovery.steps import lose_ledger_store


def test_a_correction_takes_money_back_and_shows_in_the_books_with_its_reason(market, tmp_path):
    buyer, operator = market.buyer, market.hub.admin
    operator.credit(buyer.name, "2500").ok()

    cli_of(operator).output("account", "correct", buyer.name, "2475", "--reason", "25.00 was meant")

    assert buyer.funds() == funds("35")
    assert amounts(statement(buyer).ok(), "deposits", "corrections", "closing") == decimals("35 2475 35")
    *_, row = map(json.loads, statement(buyer, "/export", format="jsonl").body.splitlines())
    assert (row["kind"], row["amount"], row["reference"]) == ("correction", "2475.000000", "25.00 was meant")
    (change,) = (change for change in buyer.items("/v1/changes") if change["action"] == "account.corrected")
    assert "operator" in change["actor"]
    assert "2475.000000" in change["subject"]
    operator.assert_books_balance()

    signed, rows, keys = (tmp_path / name for name in ("signed.json", "rows.csv", "keys.json"))
    keys.write_bytes(market.hub.get("/.well-known/jwks.json").body)
    cli_of(buyer).output("statement", "--export", rows, "--signed", signed)
    assert cli_of(buyer).json("receipt", "verify", signed, "--key", keys, "--export", rows)["rowsChecked"] == 3


def test_one_key_makes_one_correction(market, replica):
    path = f"/v1/accounts/{market.buyer.name}/corrections"
    options = {"json": {"amount": "1", "reason": "a typo"}, "headers": once(market.buyer.name)}

    sent = [hub.admin.send("POST", path, **options) for hub in (market.hub, replica) * 3]

    assert len({(answer.status, answer.body) for answer in (one.wait() for one in sent)}) == 1
    assert correct(market.hub.admin, market.buyer, "1", key=market.buyer.name).status == 201
    assert correct(market.hub.admin, market.buyer, "2", key=market.buyer.name).error["code"] == "idempotency_conflict"
    assert (market.buyer.funds(), actions(market.buyer)["account.corrected"]) == (funds("9"), 1)


def test_a_correction_of_spent_money_is_a_debt_that_outlives_a_rebuild(launcher, store, provider):
    market = Market.open(launcher.hub(store), provider)
    buy(market)

    correct(market.hub.admin, market.buyer, "10").ok()
    lose_ledger_store(market.hub)

    assert market.buyer.funds() == funds("-0.01")
    assert market.token.call(market.service).outcome == "insufficient_balance"
    assert "debt of 0.010000" in ask_payout(market.buyer, source="balance").error["message"]
    market.hub.admin.credit(market.buyer.name, "0.02").ok()
    buy(market)
    market.hub.admin.assert_books_balance()


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"amount": "1"}, "reason"),
        ({"amount": "1", "reason": " "}, "reason"),
        ({"amount": "0", "reason": "a typo"}, "amount"),
        ({"amount": "-1", "reason": "a typo"}, "amount"),
    ],
)
def test_a_correction_needs_a_reason_and_an_amount_above_zero(embedded_market, body, named):
    buyer = embedded_market.buyer

    refused = embedded_market.hub.admin.post(f"/v1/accounts/{buyer.name}/corrections", json=body)

    assert (refused.error["code"], named in refused.error["message"]) == ("invalid_arguments", True)
    assert buyer.funds() == funds("10")


def test_a_mistyped_account_is_not_corrected(embedded_hub):
    refused = embedded_hub.admin.post("/v1/accounts/nobody/corrections", json={"amount": "1", "reason": "a typo"})

    assert refused.error["code"] == "not_found"


def test_the_operators_form_corrects_once_though_it_is_sent_twice(embedded_market):
    buyer, operator = embedded_market.buyer, Person.invited_by(embedded_market.hub.admin)
    form = operator.form(f"/accounts/{buyer.name}", "correct", amount="4", reason="a typo")

    assert [operator.send(form).status for _ in range(2)] == [303, 303]
    assert buyer.funds() == funds("6")
