"""An account that has one of everything, and makes more on demand."""

import re
from urllib.parse import urlencode, urlsplit

from books.actions import ask_payout, want_approval
from harness.accounts import unique_name
from harness.http import Client, Json
from harness.hub import Hub
from harness.provider import MockProvider

DESCRIPTION = {"openapi": "3.1.0", "paths": {"/echo": {"get": {"responses": {"200": {"description": "An echo"}}}}}}
"""The least that can be imported."""


class Tenant:
    """Needs a hub with open sign-up. Each `new_` method returns an id."""

    def __init__(self, hub: Hub, provider: MockProvider) -> None:
        self.hub, self.provider = hub, provider
        self.owner = hub.admin.account("100")
        self.token, self.parent = self.owner.token(), self.owner.token(delegate=True)
        self.service = self.new_service()
        self.ids = {
            "accounts": self.owner.name,
            "approvals": self.new_approval(),
            "charges": self.new_charge(),
            "keys": self.new_key(),
            "members": self.new_member(),
            "payouts": self.new_payout(),
            "reviews": self.new_review(),
            "services": self.new_service(),
            "tokens": self.new_child(),
            "webhooks": self.new_webhook(),
        }

    def manifest(self, name: str) -> Json:
        return self.provider.manifest(name=name, auth={"bearer": "upstream secret"})

    def new_review(self) -> str:
        return self.owner.publish(self.manifest(unique_name("s")))

    def new_service(self) -> str:
        service = self.new_review()
        self.hub.admin.post(f"/v1/reviews/{service}/approve", json={"version": 1}).ok()
        return service

    def new_child(self) -> str:
        return self.parent.child("0.10").id

    def new_paused_child(self) -> str:
        return str(self.parent.post(f"/v1/tokens/{self.new_child()}/pause").ok()["id"])

    def new_charge(self) -> str:
        return str(self.token.call(self.service).ok()["chargeId"])

    def new_kept_result(self) -> str:
        return str(self.token.call(self.service, idempotencyKey=unique_name("call")).ok()["chargeId"])

    def new_approval(self) -> str:
        return want_approval(self.owner, self.owner.token(perCall="0.001"), self.service)

    def new_key(self) -> str:
        return str(self.owner.post("/v1/keys").ok()["id"])

    def new_webhook(self) -> str:
        return str(self.owner.post("/v1/webhooks", json={"url": self.provider.url}).ok()["id"])

    def new_payout(self) -> str:
        return str(ask_payout(self.owner, source="balance", amount="1").ok()["id"])

    def new_member(self) -> str:
        path, browser = urlsplit(self.owner.post("/v1/invitations").ok()["url"]).path, Client(self.hub.url)
        page, email = browser.get(path), f"{unique_name('member')}@example.com"
        form = dict(re.findall(r'name="(csrf|key|action)" value="([^"]*)"', page.text))
        headers = {
            "Cookie": page.headers["Set-Cookie"].partition(";")[0],
            "Content-Type": "application/x-www-form-urlencoded",
        }
        browser.post(path, body=urlencode(form | {"email": email, "password": "a long password"}), headers=headers)
        (member,) = (member for member in self.owner.items("/v1/members") if member["email"] == email)
        return str(member["id"])

    def state(self) -> Json:
        """Differs after any change to the account."""
        return [self.owner.get(path).ok() for path in ("/v1/account", "/v1/changes?limit=1")]
