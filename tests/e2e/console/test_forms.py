"""Forms: who may send them, what an error keeps, and acting once."""

from decimal import Decimal

import pytest

from console.people import Person


def token_names(account):
    return [token["name"] for token in account.items("/v1/tokens") if token["name"]]


@pytest.mark.parametrize("forgery", ["no token", "another browser's token", "cross-site", "same-site"])
def test_a_forged_form_does_nothing(embedded_market, owner, forgery):
    form = owner.form("/tokens", "create", name="forged", limit="1")
    if forgery == "no token":
        del form.values["csrf"]
    elif forgery == "another browser's token":
        form.values["csrf"] = Person(owner.hub).form("/sign-in", "sign-in").values["csrf"]

    refused = owner.send(form, {"Sec-Fetch-Site": forgery} if forgery.endswith("-site") else None)

    assert refused.status == 403
    assert token_names(embedded_market.buyer) == []


def test_a_login_cookie_is_no_credential_for_the_api(owner):
    assert owner.get("/v1/account").status == 401


def test_pages_allow_only_their_own_scripts_and_no_frames_or_caches(owner):
    for page in (owner.get("/"), owner.get("/tokens"), owner.get("/tokens/tok_unknown")):
        policy = dict(rule.strip().split(" ", 1) for rule in page.headers["Content-Security-Policy"].split(";"))
        assert {policy[name] for name in ("default-src", "frame-ancestors", "base-uri")} == {"'none'"}
        assert set(policy.values()) == {"'none'", "'self'"}
        assert page.headers["X-Content-Type-Options"] == "nosniff"
        assert "no-store" in page.headers["Cache-Control"]


def test_a_form_with_an_error_keeps_what_was_typed(embedded_market, owner, tab_of):
    tab, typed = tab_of(owner), {"Name": 'a "quoted" <name>', "Budget (USDC)": "five"}
    tab.open("/tokens")
    tab.unfold("New token")
    tab.fill(typed)
    tab.field("Expires in").select_option("1 day")

    tab.press("Make token")

    assert "Budget" in tab.main.get_by_role("alert").inner_text()
    assert {label: tab.field(label).input_value() for label in typed} == typed
    assert tab.field("Expires in").input_value() == "86400"
    assert tab.field("Budget (USDC)").get_attribute("aria-invalid") == "true"
    assert tab.serious_violations() == []
    assert "status of 400" in tab.errors.pop()
    tab.fill({"Budget (USDC)": "5"})
    tab.press("Make token")
    assert token_names(embedded_market.buyer) == [typed["Name"]]


def test_a_form_sent_many_times_to_two_replicas_acts_once(market, replica):
    operator = Person.invited_by(market.hub.admin)
    form = operator.form(f"/accounts/{market.buyer.name}", "credit", amount="5")

    pending = [sender.start_sending(form) for sender in (operator, operator.via(replica)) * 3]
    answers = [*(sent.wait() for sent in pending), operator.send(form)]

    assert {(answer.status, answer.headers["Location"]) for answer in answers} == {
        (303, answers[0].headers["Location"])
    }
    assert market.buyer.funds().balance == 15


def test_a_second_click_on_a_slow_playground_call_pays_once(embedded_market, owner, provider):
    form = owner.form(f"/catalog/{embedded_market.service}", "call")
    with provider.stalled():
        first = owner.start_sending(form)
        provider.wait_for_requests(1)
        first.reset()
        second = owner.start_sending(form)

    assert "Paid 0.01 USDC" in owner.get(second.wait().headers["Location"]).text
    assert (len(provider.requests), embedded_market.buyer.settled_funds().balance) == (1, Decimal("9.99"))


def test_a_form_that_is_changed_after_going_back_is_a_new_request(embedded_market, owner):
    form = owner.form("/tokens", "create", name="first", limit="1")
    owner.send(form)
    form.values["name"] = "second"
    owner.send(form)

    assert sorted(token_names(embedded_market.buyer)) == ["first", "second"]


def test_importing_an_mcp_server_under_a_name_in_use_warns_before_it_replaces(embedded_market):
    seller = Person.invited_by(embedded_market.seller)

    imported = seller.submit("/publish", "import", name="mock", source=f"{embedded_market.hub.url}/mcp")

    page = seller.get(imported.headers["Location"]).text
    assert "sell.list_services" in page
    assert f"{embedded_market.service} exists" in page


def test_a_new_secret_is_shown_only_to_the_browser_that_asked(embedded_market, owner):
    outcome = owner.submit("/tokens", "create", limit="1").headers["Location"]

    assert "Bearer ey" in owner.get(outcome).text
    assert "Bearer ey" not in Person.invited_by(embedded_market.buyer).get(outcome).text
