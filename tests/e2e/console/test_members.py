"""Joining, signing in and out, and what each role may do."""

import re
from http.cookies import SimpleCookie
from urllib.parse import quote

import pytest

from console.people import PASSWORD, Person
from harness.waiting import wait_for


def sign_in(person, email, password=PASSWORD, url="/sign-in"):
    return person.submit(url, "sign-in", email=email, password=password)


def test_a_first_start_prints_a_link_that_makes_one_operator(launcher):
    hub = launcher.hub()
    hub.restart()
    links = wait_for(lambda: len(found := re.findall(r"http\S+/join/\w+", hub.log)) == 2 and found, "two links")
    operator = Person(hub)

    joined = operator.submit(links[1], "join", email=operator.email, password=PASSWORD)

    assert "Audit the books" in operator.get(joined.headers["Location"]).text
    assert [Person(hub).get(link).status for link in links] == [404, 404]
    hub.restart()
    wait_for(lambda: hub.log.count("Stallage is serving") == 3, "the third greeting")
    assert hub.log.count("/join/") == 2
    assert operator.is_signed_in


def test_a_short_password_leaves_the_invitation_usable_and_is_not_sent_back(embedded_market):
    link = embedded_market.buyer.post("/v1/invitations", json={}).ok()["url"]
    person = Person(embedded_market.hub)

    refused = person.submit(link, "join", email=person.email, password="too-short")

    assert (refused.status, person.email in refused.text, "too-short" in refused.text) == (400, True, False)
    assert person.submit(link, "join", email=person.email, password=PASSWORD).status == 303


def test_sign_up_is_closed_unless_the_operator_opens_it(embedded_hub):
    person = Person(embedded_hub)
    form = person.form("/sign-in", "sign-in", name="uninvited", email=person.email, password=PASSWORD)
    form.values["action"] = "sign-up"

    assert (person.get("/sign-up").status, person.send(form).status) == (403, 403)
    assert embedded_hub.admin.get("/v1/accounts/uninvited").status == 404


def test_cookies_are_closed_to_scripts_and_secure_behind_https(launcher):
    hub = launcher.hub(STALLAGE_PUBLIC_URL="https://hub.example")
    email, person = Person.invited_by(hub.admin).email, Person(hub)

    lines = [answer.headers["Set-Cookie"] for answer in (person.get("/"), sign_in(person, email))]

    for (name, cookie), *_ in (SimpleCookie(line).items() for line in lines):
        assert name.startswith("__Host-")
        assert (cookie["secure"], cookie["httponly"], cookie["samesite"], cookie["path"]) == (True, True, "Lax", "/")


def test_signing_out_or_being_removed_ends_a_login_on_every_replica(market, replica):
    leaver, removed = Person.invited_by(market.buyer), Person.invited_by(market.buyer)
    copies = [Person(replica, dict(person.cookies)) for person in (leaver, removed)]
    assert [copy.is_signed_in for copy in copies] == [True, True]

    leaver.submit("/", "sign-out")
    (member,) = (member for member in market.buyer.items("/v1/members") if member["email"] == removed.email)
    market.buyer.delete(f"/v1/members/{member['id']}").ok()

    assert [copy.is_signed_in for copy in copies] == [False, False]


def test_a_new_password_needs_the_old_one_and_signs_other_browsers_out(owner):
    other, change = Person(owner.hub), {"email": owner.email, "password": "a new long password"}
    assert owner.submit("/password", "password", current="a wrong guess", **change).status == 403
    assert sign_in(other, owner.email).status == 303

    owner.submit("/password", "password", current=PASSWORD, **change)

    assert (owner.is_signed_in, other.is_signed_in) == (True, False)
    assert [sign_in(other, owner.email, password).status for password in (PASSWORD, change["password"])] == [403, 303]


def test_guessing_a_password_is_throttled_and_tells_no_one_who_is_a_member(launcher):
    hub = launcher.hub()
    email, guesser = Person.invited_by(hub.admin).email, Person(hub)
    for address in (email, "nobody@example.com"):
        refused = sign_in(guesser, address, "a wrong guess")
        assert (refused.status, "do not match" in refused.text) == (403, True)

    forms = [guesser.form("/sign-in", "sign-in", email=email.upper(), password=f"guess {n}") for n in range(25)]
    statuses = [sent.wait().status for sent in [guesser.start_sending(form) for form in forms]]

    assert set(statuses) == {403, 429}


def test_signing_in_never_leads_to_another_site(owner):
    for elsewhere in ("https://elsewhere.example", "//elsewhere.example", "/\\elsewhere.example", "/\t/x.example"):
        answer = sign_in(Person(owner.hub), owner.email, url=f"/sign-in?next={quote(elsewhere, safe='')}")
        assert answer.headers["Location"] == "/account"


def test_only_the_demo_signs_in_by_link(owner):
    visitor = Person(owner.hub)
    visitor.get(f"/sandbox/{owner.cookies['stallage_login']}")

    assert not visitor.is_signed_in


@pytest.mark.parametrize(
    ("role", "allowed"),
    [("owner", {"create", "request", "invite"}), ("developer", {"create"}), ("finance", {"request"})],
)
def test_a_member_has_the_rights_of_a_key_with_that_role(embedded_market, role, allowed):
    person = Person.invited_by(embedded_market.buyer, role)
    typed = {"limit": "1", "amount": "1", "source": "balance", "destination": "IBAN 123", "role": "owner"}
    pages = {"create": "/tokens", "request": "/payouts", "invite": "/team", "stop-hub": "/hub"}
    statuses = {}

    for action, page in pages.items():
        # A form that the page does not offer is made by hand.
        form = person.form("/", "sign-out", **typed)
        form.target, form.values["action"] = page, action
        statuses[action] = person.send(form).status

    assert statuses == {action: 303 if action in allowed else 403 for action in pages}


def test_another_accounts_records_and_the_operators_pages_are_closed(embedded_market):
    market = embedded_market
    market.token.call(market.service).ok()
    (charge,) = market.buyer.charges(at_least=1)
    stranger = Person.invited_by(market.hub.admin.account())
    records = [f"/tokens/{market.token.id}", f"/charges/{charge['id']}", f"/services/{market.service}"]
    operators = ["/hub", "/accounts", f"/accounts/{market.buyer.name}", "/reviews"]

    assert [stranger.get(page).status for page in records + operators] == [404] * 3 + [403] * 4
    for page in [*records, *operators, "/statements", "/statements/export"]:
        assert Person(market.hub).get(page).headers["Location"] == f"/sign-in?next={quote(page, safe='')}"
