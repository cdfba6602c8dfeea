"""The official MCP clients, given only a URL, against two replicas behind one address."""

import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from console.application import LOGIN_PATH
from console.people import PASSWORD, Person
from harness.market import Market
from harness.mcp import Agent, ToolResult
from harness.paths import E2E, TOOLS
from harness.process import child_environment
from harness.provider import Reply
from harness.waiting import wait_for

CLIENTS = {
    "typescript-1": ["node", E2E / "node/oauth-client.js", "1.x"],
    "typescript-2": ["node", E2E / "node/oauth-client.js", "2.x"],
    "python-1": [TOOLS / "mcp1/bin/python", E2E / "python/oauth_client.py"],
    "python-2": [TOOLS / "mcp2/bin/python", E2E / "python/oauth_client.py"],
}
HOP_HEADERS = ("content-length", "transfer-encoding", "connection")


def spread_over(first, second):
    """Codes are redeemed on the first replica and refreshed on the second. Other requests take turns."""
    turns = itertools.cycle([first, second])

    def forward(request):
        is_refresh = b"grant_type=refresh_token" in request.body
        replica = (second if is_refresh else first) if request.path.startswith("/oauth/") else next(turns)
        answer = replica.request(request.method, request.target, body=request.body, headers=dict(request.headers))
        headers = {name: value for name, value in answer.headers.items() if name.lower() not in HOP_HEADERS}
        return Reply(answer.status, headers=headers, body=answer.body)

    return forward


def consent(market, replica, url):
    """Signs in on one replica and allows 0.03 on the other. Returns where the browser is sent."""
    email, person = Person.invited_by(market.buyer).email, Person(market.hub)
    signed_in = person.submit(person.get(url).headers["Location"], "sign-in", email=email, password=PASSWORD)
    return person.via(replica).submit(signed_in.headers["Location"], "allow", limit="0.03").headers["Location"]


def spend_across_an_expiry(client, market, replica):
    """Two calls, then two more once the access token has expired. Returns what the client said of each."""

    def tell(line):
        print(line, file=client.stdin, flush=True)

    def call():
        tell(json.dumps({"serviceId": market.service, "tool": "echo", "arguments": {}}))
        said = json.loads(client.stdout.readline())
        assert "result" in said, f"asked for consent again: {said}"
        return said

    tell(consent(market, replica, json.loads(client.stdout.readline())["consent"]))
    before = [call(), call()]
    stale = Agent(replica.url, before[1]["accessToken"], LOGIN_PATH)
    wait_for(lambda: stale.send_rpc("ping").wait().status == 401, "the access token to expire")
    return [*before, call(), call()]


@pytest.fixture(scope="module")
def runs(shared_launcher):
    """All clients run at once, so that they wait for their tokens to expire together."""
    front, provider = shared_launcher.provider(), shared_launcher.provider()
    hub = shared_launcher.hub("redis", STALLAGE_PUBLIC_URL=front.url, STALLAGE_OAUTH_ACCESS_SECONDS="8")
    replica = shared_launcher.replica_of(hub)
    front.default = spread_over(hub, replica)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": child_environment(None)}
    with ThreadPoolExecutor(len(CLIENTS)) as pool:
        clients = {name: subprocess.Popen([*line, front.url + LOGIN_PATH], **pipes) for name, line in CLIENTS.items()}
        try:
            markets = {name: Market.open(hub, provider) for name in clients}
            yield {
                name: (market, pool.submit(spend_across_an_expiry, clients[name], market, replica))
                for name, market in markets.items()
            }
        finally:
            for client in clients.values():
                client.kill()
                client.wait()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_with_only_the_url_signs_in_pays_refreshes_and_stops_at_the_budget(runs, client):
    market, run = runs[client]
    said = run.result()

    assert [ToolResult(call["result"]).outcome for call in said] == ["ok", "ok", "ok", "budget_exceeded"]
    assert said[2]["accessToken"] != said[1]["accessToken"]
    (token,) = (token for token in market.buyer.items("/v1/tokens") if token["id"] != market.token.id)
    assert (token["name"].endswith(" agent"), token["spent"], token["limit"]) == (True, "0.030000", "0.030000")
