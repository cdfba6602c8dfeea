"""Statements that add up, for any party, period and grouping."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from books.actions import amounts, ask_payout, buy, cli_of, decide_payout, decimals, refund, statement
from harness.waiting import wait_for

BUYERS_FIGURES = ("opening", "deposits", "charges", "refunds", "closing")
PROVIDERS_FIGURES = ("opening", "earnings", "refunds", "payouts", "closing")


def instant_between_entries():
    """A time after every entry so far, and before every later one."""
    instant = datetime.now(UTC) + timedelta(milliseconds=2)
    wait_for(lambda: datetime.now(UTC) > instant + timedelta(milliseconds=2), "the clock")
    return instant.isoformat(timespec="milliseconds")


def groups(client, **query):
    return {group["key"]: group for group in statement(client, **query).ok()["groups"]}


def test_adjacent_periods_add_up_for_each_party(shop):
    start = instant_between_entries()
    first_charge = buy(shop)
    buy(shop)
    middle = instant_between_entries()
    refund(shop.seller, first_charge, amount="0.04").ok()
    shop.hub.admin.credit(shop.buyer.name, "0.000001").ok()
    buy(shop)
    decide_payout(shop, ask_payout(shop.seller, amount="0.30").ok(), "paid").ok()
    ask_payout(shop.buyer, source="balance", amount="2").ok()

    def figures(client, party, names):
        periods = [{"to": middle}, {"from": middle}, {}]
        return [amounts(statement(client, party=party, **period).ok(), *names) for period in periods]

    assert figures(shop.buyer, "buyer", BUYERS_FIGURES) == [
        decimals("0 10 0.40 0 9.60"),
        decimals("9.60 -1.999999 0.20 0.04 7.440001"),
        decimals("0 8.000001 0.60 0.04 7.440001"),
    ]
    assert figures(shop.seller, "provider", PROVIDERS_FIGURES) == [
        decimals("0 0.39 0 0 0.39"),
        decimals("0.39 0.195 0.039 0.30 0.246"),
        decimals("0 0.585 0.039 0.30 0.246"),
    ]
    assert (shop.buyer.funds().balance, shop.seller.funds().earned) == (Decimal("7.440001"), Decimal("0.246"))
    assert statement(shop.hub.admin, account=shop.buyer.name).ok() == statement(shop.buyer).ok()

    whole_hub = cli_of(shop.hub.admin).json("statement", "--from", start)
    opening, deposits, charges, refunds, closing = amounts(whole_hub, *BUYERS_FIGURES)
    assert amounts(whole_hub, "charges", "refunds", "fees", "payouts") == decimals("0.60 0.04 0.014 0.30")
    assert opening + deposits - charges + refunds == closing
    assert closing == sum(Decimal(account["balance"]) for account in shop.hub.admin.items("/v1/accounts"))


def test_a_later_month_opens_with_the_closing_balance(market):
    buy(market)

    assert amounts(statement(market.buyer, month="2099-12").ok(), *BUYERS_FIGURES) == decimals("9.99 0 0 0 9.99")
    assert amounts(statement(market.buyer, month="2001-02").ok(), *BUYERS_FIGURES) == decimals("0 0 0 0 0")


def test_charges_group_by_token_tree_label_service_and_day(market):
    root = market.buyer.token(name="lead", delegate=True, labels={"centre": "research"})
    child = root.child("1.00", delegate=True, labels={"centre": "someone else", "job": "7"})
    grandchild, dear = child.child("1.00"), market.publish("dear", price="0.05")
    buy(market, child)
    refund(market.seller, buy(market, grandchild, dear), amount="0.02").ok()
    buy(market)
    market.buyer.patch(f"/v1/tokens/{root.id}", json={"labels": {"centre": "too late"}}).ok()
    market.buyer.delete(f"/v1/tokens/{root.id}").ok()

    def charges(**query):
        return {key: amounts(group, "charges", "refunds") for key, group in groups(market.buyer, **query).items()}

    tree = groups(market.buyer, groupBy="token")
    assert {
        key: (group.get("parentId"), *amounts(group, "charges", "branchCharges")) for key, group in tree.items()
    } == {
        root.id: (None, *decimals("0 0.06")),
        child.id: (root.id, *decimals("0.01 0.06")),
        grandchild.id: (child.id, *decimals("0.05 0.05")),
        market.token.id: (None, *decimals("0.01 0.01")),
    }
    assert charges(groupBy="label", label="centre") == {"research": decimals("0.06 0.02"), "": decimals("0.01 0")}
    assert charges(groupBy="label").keys() == {"centre=research, job=7", ""}
    assert charges(groupBy="service") == {market.service: decimals("0.02 0"), dear: decimals("0.05 0.02")}
    assert charges(groupBy="day") == {datetime.now(UTC).date().isoformat(): decimals("0.07 0.02")}
    assert groups(market.seller, party="provider", groupBy="service").keys() == {market.service, dear}
    assert "lead" in cli_of(market.buyer).output("statement", "--group-by=token")


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"month": "2027-13"}, "`month`"),
        ({"month": "2027-01", "from": "2027-01-02"}, "either"),
        ({"from": "2027-01-02", "to": "2027-01-01"}, "after"),
        ({"to": "yesterday"}, "`to`"),
        ({"party": "provider", "groupBy": "label"}, "`groupBy`"),
    ],
)
def test_a_wrong_query_is_named(embedded_market, query, said):
    assert said in statement(embedded_market.buyer, **query).error["message"]


def test_a_mistyped_account_gets_no_statement_of_zeros(embedded_hub):
    assert statement(embedded_hub.admin, account="no-such-account").error["code"] == "not_found"
