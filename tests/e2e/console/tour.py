"""A hub with open sign-up, and every page of its console, first empty and then full."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from console.application import Application
from console.people import Person
from harness.accounts import Account
from harness.http import Json
from harness.hub import Hub
from harness.provider import ECHO_TOOL, MockProvider, Reply
from harness.waiting import wait_for

OPEN_HUB = {
    "STALLAGE_SIGNUP": "open",
    "STALLAGE_FEE_BPS": "250",
    "STALLAGE_PAYOUT_DELAY_SECONDS": "0",
    "STALLAGE_PAYOUT_MINIMUM": "0.01",
}


class Stop(NamedTuple):
    name: str
    person: Person
    url: str


def openapi(url: str, summary: str = "The forecast for a city") -> str:
    city = {"name": "city", "in": "query", "required": True, "schema": {"type": "string"}}
    answer = {"responses": {"200": {"description": "OK"}}}
    paths = {
        "/forecast": {"get": {"operationId": "forecast", "summary": summary, "parameters": [city], **answer}},
        "/cache": {"delete": {"operationId": "purge", "summary": "Empties the cache", **answer}},
    }
    info = {"title": "Weather", "version": "1", "description": summary}
    return json.dumps({"openapi": "3.0.3", "info": info, "servers": [{"url": url}], "paths": paths})


def publish_approved(hub: Hub, seller: Account, manifest: Json) -> str:
    service = seller.publish(manifest)
    hub.admin.post(f"/v1/reviews/{service}/approve", json={"version": 1}).ok()
    return service


def _stops(label: str, person: Person, paths: str) -> Iterator[Stop]:
    return (Stop(f"{label}-{path[1:] or 'catalog'}", person, path) for path in paths.split())


class Tour:
    """`text` goes wherever a provider, a buyer or an OAuth client chooses the words."""

    def __init__(self, hub: Hub, provider: MockProvider, text: str) -> None:
        self.hub, self.provider, self.text = hub, provider, text
        self.account = hub.admin.account()
        self.visitor = Person(hub)
        self.member = Person.invited_by(self.account)
        self.operator = Person.invited_by(hub.admin)

    def lists(self, state: str) -> Iterator[Stop]:
        yield from _stops(f"{state}-visitor", self.visitor, "/")
        yield from _stops(f"{state}-buyer", self.member, "/account /tokens /charges /approvals /statements /changes")
        yield from _stops(f"{state}-seller", self.member, "/services /sales /payouts /team")
        yield from _stops(f"{state}-operator", self.operator, "/hub /accounts /reviews /payouts /statements /team")

    def fill(self) -> None:
        account, provider, text = self.account, self.provider, self.text
        self.hub.admin.credit(account.name, "25").ok()
        tools = [{**ECHO_TOOL, "description": text}]
        self.service = publish_approved(self.hub, account, provider.manifest(description=text, tools=tools))
        account.publish(provider.manifest(name="waiting", description=text, tools=tools))
        self.token = account.token("0.10", name=text, perDay="0.05", delegate=True)
        provider.script(Reply(500))
        for agent in (self.token, self.token, self.token, self.token.child("0.02", name="summariser")):
            agent.call(self.service)
        account.token(name="cautious", perCall="0.001").call(self.service, {"text": text})
        self.charge = account.charges(at_least=3)[0]["id"]
        account.post("/v1/webhooks", json={"url": f"{provider.url}/hook"}).ok()
        wait_for(lambda: self.member.submit("/payouts", "request", destination=text).status == 303, "a payout")
        provider.script(Reply(body=openapi(provider.url, text).encode()))
        assert self.member.submit("/publish", "import", source=f"{provider.url}/openapi", name="weather").status == 303

    def details(self) -> Iterator[Stop]:
        invitation = self.account.post("/v1/invitations", json={}).ok()["url"]
        yield from _stops("entry", self.visitor, "/sign-in /sign-up")
        yield Stop("entry-password", self.member, "/password")
        yield Stop("entry-join", self.visitor, invitation)
        yield Stop("entry-consent", self.member, Application.register(self.hub, self.text).consent_page())
        yield Stop("one-offer", self.visitor, f"/catalog/{self.service}")
        yield Stop("one-token", self.member, f"/tokens/{self.token.id}")
        yield Stop("one-charge", self.member, f"/charges/{self.charge}")
        yield Stop("one-service", self.member, f"/services/{self.service}")
        yield Stop("one-account", self.operator, f"/accounts/{self.account.name}")
        yield from _stops("books", self.operator, "/services /charges /changes")
        yield Stop("publish-source", self.member, "/publish")
        yield Stop("publish-tools", self.member, "/publish/tools")

    def everything(self) -> Iterator[Stop]:
        yield from self.lists("empty")
        self.fill()
        yield from self.lists("full")
        yield from self.details()
