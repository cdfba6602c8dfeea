"""OAuth on the wire: discovery, clients, codes and refresh tokens."""

import html
import re
from decimal import Decimal
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from console.application import LOGIN_PATH, REDIRECT, Application, refusal, returned
from console.people import Person
from harness.mcp import Agent
from harness.provider import Reply

LOCAL_REDIRECT = "http://127.0.0.1:33418/callback"


@pytest.fixture(scope="module")
def embedded_hub(shared_launcher):
    """A hub of these tests' own, since one address may join and register only so often in a minute."""
    return shared_launcher.hub()


@pytest.fixture(scope="module")
def buyer(embedded_hub):
    return embedded_hub.admin.account("10")


@pytest.fixture(scope="module")
def owner(buyer):
    return Person.invited_by(buyer)


@pytest.fixture(scope="module")
def application(embedded_hub):
    return Application.register(embedded_hub)


def is_accepted(application, tokens):
    """A host offers to sign in again only on a 401."""
    answer = application.agent(tokens).send_rpc("tools/call", {"name": "check_balance"}).wait()
    return {200: True, 401: False}[answer.status]


@pytest.mark.parametrize("path", [LOGIN_PATH, f"{LOGIN_PATH}/", "/mcp", "/mcp/"])
def test_the_401_points_to_metadata_for_the_url_that_was_used(embedded_hub, path):
    hub = embedded_hub
    refused = Agent(hub.url, None if "login" in path else "expired", path).send_rpc("tools/list").wait()

    assert refused.status == 401
    pointer = re.search(r'resource_metadata="([^"]+)"', refused.headers["WWW-Authenticate"])[1]
    assert pointer == f"{hub.url}/.well-known/oauth-protected-resource{path}"
    metadata = hub.get(pointer.removeprefix(hub.url)).ok()
    assert (metadata["resource"], metadata["authorization_servers"]) == (hub.url + path, [hub.url])


def test_a_401_blames_the_token_only_if_one_was_sent(embedded_hub):
    refusals = [Agent(embedded_hub.url, bearer, LOGIN_PATH).send_rpc("ping").wait() for bearer in (None, "expired")]

    assert ['error="invalid_token"' in refused.headers["WWW-Authenticate"] for refused in refusals] == [False, True]


def test_a_revoked_token_is_a_401_only_where_hosts_sign_in(embedded_market):
    market, token = embedded_market, embedded_market.token
    signed_in = Agent(token.url, token.jwt, LOGIN_PATH)
    market.buyer.delete(f"/v1/tokens/{token.id}").ok()

    assert {
        sent.wait().status for sent in (signed_in.send_rpc("tools/list"), signed_in.send_call(market.service).http)
    } == {401}
    assert token.call(market.service).outcome == "token_revoked"


@pytest.mark.parametrize("suffix", ["", "/", "/mcp", LOGIN_PATH])
def test_root_and_suffixed_metadata_are_json_that_any_page_may_read(embedded_hub, suffix):
    resource = embedded_hub.get(f"/.well-known/oauth-protected-resource{suffix}")
    server = embedded_hub.get(f"/.well-known/oauth-authorization-server{suffix}")

    assert resource.ok()["resource"] == embedded_hub.url + suffix
    assert (server.ok()["issuer"], server.json["code_challenge_methods_supported"]) == (embedded_hub.url, ["S256"])
    assert {answer.headers["Access-Control-Allow-Origin"] for answer in (resource, server)} == {"*"}


def test_the_access_token_has_the_limits_that_the_person_chose(embedded_market, application, owner):
    allowed, other = embedded_market.service, embedded_market.publish("other")
    tokens = application.connect(owner, limit="0.50", services=allowed, expiresInSeconds="600")
    agent = application.agent(tokens)

    agent.call(allowed).ok()
    assert agent.call(other).outcome == "service_not_allowed"
    assert agent.remaining() == Decimal("0.49")
    assert 0 < tokens["expires_in"] <= 600
    assert agent.post("/v1/tokens", json={"limit": "0.10"}).status == 403


def test_denying_makes_no_token(application, buyer, owner):
    before = list(buyer.items("/v1/tokens"))

    answer = returned(owner.submit(application.consent_page(), "deny"))

    assert answer == {"error": "access_denied", "state": "a b&c", "iss": application.hub.url}
    assert list(buyer.items("/v1/tokens")) == before


def test_a_finance_member_or_an_operator_is_asked_to_sign_in_as_someone_else(application, buyer):
    for person in (Person.invited_by(buyer, "finance"), Person.invited_by(application.hub.admin)):
        page = person.get(application.consent_page())
        assert (page.status, "Sign in as someone else" in page.text) == (403, True)


def test_a_budget_of_zero_is_refused_on_the_consent_page(application, buyer, owner):
    before = list(buyer.items("/v1/tokens"))

    page = owner.submit(application.consent_page(), "allow", limit="0")

    assert (page.status, "above zero" in page.text) == (400, True)
    assert list(buyer.items("/v1/tokens")) == before


def test_a_mistyped_service_is_refused_on_the_consent_page(application, owner):
    page = owner.submit(application.consent_page(), "allow", services="no_such")

    assert (page.status, 'value="no_such"' in page.text) == (400, True)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://elsewhere.example/mcp"}, "invalid_target"),
    ],
)
def test_a_request_without_pkce_or_for_another_resource_is_sent_back(application, owner, changes, error):
    form = owner.form(application.consent_page(), "allow")
    form.target = application.consent_page(**changes)

    # Anyone can register a site, so the hub offers a link to it and does not go there by itself.
    [link] = re.findall(r'href="(https://app.example/[^"]+)"', owner.get(form.target).text)
    for answer in (dict(parse_qsl(urlsplit(html.unescape(link)).query)), returned(owner.send(form))):
        assert (answer["error"], answer["state"], "code" in answer) == (error, "a b&c", False)


def test_a_faulty_request_goes_back_by_itself_only_to_loopback(embedded_hub, application, owner):
    native = Application.register(embedded_hub, redirect=LOCAL_REDIRECT)

    assert owner.get(application.consent_page(response_type=None)).headers["Location"] is None
    assert "error" in returned(owner.get(native.consent_page(response_type=None, redirect_uri=LOCAL_REDIRECT)))


def test_an_empty_parameter_is_an_absent_one(application, owner):
    code = returned(owner.submit(application.consent_page(resource="", redirect_uri=""), "allow"))["code"]

    assert refusal(application.redeem("")) == "invalid_request"
    assert is_accepted(application, application.redeem(code, resource="", redirect_uri="").ok())


def test_a_resource_may_be_in_capitals_or_repeated_if_each_is_the_hubs(embedded_hub, application, owner):
    def is_offered(*resources):
        query = urlencode({"resource": resources}, doseq=True)
        return 'value="allow"' in owner.get(f"{application.consent_page(resource=None)}&{query}").text

    own, foreign = embedded_hub.url + LOGIN_PATH, "https://elsewhere.example/mcp"
    assert is_offered(embedded_hub.url.upper() + LOGIN_PATH)
    assert [is_offered(own, embedded_hub.url), is_offered(own, foreign), is_offered(foreign, own)] == [
        True,
        False,
        False,
    ]


def test_a_redirect_must_match_exactly(application, owner):
    near_misses = [REDIRECT + ending for ending in ("/", "/../other", "?next=1", "#fragment", "x")]
    near_misses += [REDIRECT.replace(*swap) for swap in [("https", "http"), ("app.", "x.app."), ("e/", "e:8443/")]]

    for redirect in near_misses:
        answer = owner.get(application.consent_page(redirect_uri=redirect))
        assert (answer.status, answer.headers["Location"]) == (400, None), redirect


@pytest.mark.parametrize("registered", ["http://127.0.0.1/callback", LOCAL_REDIRECT])
def test_a_loopback_redirect_takes_any_port_and_nothing_else(embedded_hub, owner, registered):
    native = Application.register(embedded_hub, redirect=registered)
    asked = ["http://127.0.0.1:50123/callback", "http://127.0.0.1:50123/other", "http://localhost:50123/callback"]

    assert [owner.get(native.consent_page(redirect_uri=uri)).status for uri in asked] == [200, 400, 400]


def test_a_loopback_redirect_with_no_path_takes_any_port(embedded_hub, owner):
    native = Application.register(embedded_hub, redirect="http://127.0.0.1")
    asked = ["http://127.0.0.1:5000", "http://127.0.0.1:5000/", "http://127.0.0.1:5000/a/.."]

    assert [owner.get(native.consent_page(redirect_uri=uri)).status for uri in asked] == [200, 200, 400]


def test_an_unsafe_redirect_cannot_be_registered(embedded_hub):
    for uris in ([], ["http://app.example/"], ["javascript:alert(1)"], [f"{REDIRECT}#part"], ["/callback"]):
        assert refusal(embedded_hub.post("/oauth/register", json={"redirect_uris": uris})) == "invalid_redirect_uri"


def test_a_code_needs_its_verifier_client_redirect_and_resource(embedded_hub, application, owner):
    code = application.code(owner)
    wrong = {
        "code_verifier": "v" * 43,
        "client_id": Application.register(embedded_hub).client_id,
        "redirect_uri": "x:y",
    }

    for name, value in [*wrong.items(), ("code_verifier", "")]:
        assert refusal(application.redeem(code, **{name: value})) == "invalid_grant", name
    assert refusal(application.refresh({"refresh_token": code})) == "invalid_grant"
    assert refusal(application.redeem(code, resource=f"{embedded_hub.url}.example/mcp")) == "invalid_target"
    redeemed = application.redeem(code, resource=embedded_hub.url + LOGIN_PATH)
    assert is_accepted(application, redeemed.ok())
    assert "no-store" in redeemed.headers["Cache-Control"]


def test_only_a_refresh_may_leave_out_the_client_id(embedded_hub, application, owner):
    def nameless(**form):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return embedded_hub.post("/oauth/token", body=urlencode(form), headers=headers)

    code = application.code(owner)
    redemption = {"code": code, "code_verifier": application.verifier, "redirect_uri": REDIRECT}
    assert refusal(nameless(grant_type="authorization_code", **redemption)) == "invalid_grant"

    tokens = application.redeem(code).ok()
    assert is_accepted(application, nameless(grant_type="refresh_token", refresh_token=tokens["refresh_token"]).ok())


def test_a_client_that_the_hub_has_forgotten_is_told_so(embedded_hub, application):
    lost = {"refresh_token": "from a database that is gone"}

    assert refusal(Application(embedded_hub, "cli_forgotten").refresh(lost)) == "invalid_client"
    assert refusal(application.refresh(lost)) == "invalid_grant"


def test_a_code_used_twice_revokes_its_token(application, owner):
    code = application.code(owner)
    tokens = application.redeem(code).ok()

    assert refusal(application.redeem(code)) == "invalid_grant"
    assert not is_accepted(application, tokens)


def test_an_old_refresh_token_revokes_the_pay_token(application, owner):
    first = application.connect(owner)
    third = application.refresh(application.refresh(first).ok()).ok()
    assert is_accepted(application, third)

    assert refusal(application.refresh(first)) == "invalid_grant"

    assert not is_accepted(application, third)
    assert refusal(application.refresh(third)) == "invalid_grant"


def test_one_of_several_refreshes_at_once_wins_and_stays_good(redis_hub, redis_replica):
    application = Application.register(redis_hub)
    tokens = application.connect(Person.invited_by(redis_hub.admin.account()))

    pending = [application.send_refresh(tokens, at) for at in (redis_hub, redis_replica) * 3]
    winner, *losers = sorted((sent.wait() for sent in pending), key=lambda answer: answer.status)

    assert {refusal(loser) for loser in losers} == {"invalid_grant"}
    assert is_accepted(application, application.refresh(winner.ok(), redis_replica).ok())


def test_a_client_can_give_up_its_token(application, owner):
    tokens = application.connect(owner)

    assert refusal(application.send("/oauth/revoke", token=tokens["access_token"]).wait()) == "unsupported_token_type"
    application.send("/oauth/revoke", token=tokens["refresh_token"]).wait().ok()

    assert not is_accepted(application, tokens)


def test_a_client_cannot_give_up_anothers_token(embedded_hub, application, owner):
    tokens, other = application.connect(owner), Application.register(embedded_hub)

    assert refusal(other.send("/oauth/revoke", token=tokens["refresh_token"]).wait()) == "invalid_grant"
    assert is_accepted(application, tokens)


def described_by(hub, host, **changes):
    """A client whose id is the URL of its metadata document, which `host` serves."""
    client_id = f"{host.url}/client.json"
    document = {"client_id": client_id, "client_name": "Documented agent", "redirect_uris": [REDIRECT], **changes}
    host.default = Reply(json=document)
    return Application(hub, client_id)


def test_a_metadata_document_stands_in_for_registration(embedded_hub, owner, provider):
    application = described_by(embedded_hub, provider)

    page = owner.get(application.consent_page()).text

    assert "Documented agent" in page
    assert provider.url.removeprefix("http://") in page.partition("<dl")[2].partition("</dl>")[0]
    assert is_accepted(application, application.refresh(application.connect(owner)).ok())


@pytest.mark.parametrize(
    "changes",
    [{"client_id": "https://app.example/client.json"}, {"redirect_uris": [f"{REDIRECT}/2"]}, {"logo": "x" * 20_000}],
    ids=["another id", "another redirect", "too large"],
)
def test_a_metadata_document_that_does_not_fit_is_refused(embedded_hub, owner, provider, changes):
    answer = owner.get(described_by(embedded_hub, provider, **changes).consent_page())

    assert (answer.status, answer.headers["Location"]) == (400, None)


def test_a_metadata_document_is_fetched_only_for_a_member_and_through_the_address_guard(
    launcher, embedded_hub, provider
):
    guarded = launcher.hub(STALLAGE_UPSTREAM_ALLOW="")

    anonymous = Person(embedded_hub).get(described_by(embedded_hub, provider).consent_page())
    blocked = Person.invited_by(guarded.admin.account()).get(described_by(guarded, provider).consent_page())

    assert (anonymous.status, blocked.status, provider.connection_count) == (303, 400, 0)


def test_a_document_that_names_a_key_for_its_client_is_served_as_a_public_client(embedded_hub, owner, provider):
    application = described_by(embedded_hub, provider, token_endpoint_auth_method="private_key_jwt")

    assert is_accepted(application, application.connect(owner))


def test_a_published_name_comes_with_a_warning_if_it_returns_to_loopback(embedded_hub, owner, provider):
    application = described_by(embedded_hub, provider, redirect_uris=[REDIRECT, LOCAL_REDIRECT])

    pages = [owner.get(application.consent_page(redirect_uri=uri)).text for uri in (REDIRECT, LOCAL_REDIRECT)]

    assert ["Published by" in page for page in pages] == [True, True]
    assert ["any program on your computer" in page for page in pages] == [False, True]
