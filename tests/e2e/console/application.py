"""An OAuth client, on the wire."""

import base64
import hashlib
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

from console.people import Person
from harness.http import Client, Json, PendingResponse, Response
from harness.hub import Hub
from harness.mcp import Agent

LOGIN_PATH = "/mcp/login"
# Nothing is ever sent there: tests read the redirect and do not follow it.
REDIRECT = "https://app.example/callback"


def returned(response: Response) -> dict[str, str]:
    """What a redirect back to the application carries."""
    assert response.status == 303, response
    return dict(parse_qsl(urlsplit(response.headers["Location"]).query))


def refusal(response: Response) -> str:
    assert response.status == 400, response
    return str(response.json["error"])


class Application:
    def __init__(self, hub: Hub, client_id: str) -> None:
        self.hub = hub
        self.client_id = client_id
        self.verifier = secrets.token_urlsafe(48)

    @classmethod
    def register(cls, hub: Hub, name: str = "Research assistant", redirect: str = REDIRECT) -> "Application":
        metadata = {"client_name": name, "redirect_uris": [redirect]}
        return cls(hub, hub.post("/oauth/register", json=metadata).ok()["client_id"])

    def consent_page(self, **changes: str | None) -> str:
        """A change to None leaves that parameter out."""
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": REDIRECT,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
            "resource": self.hub.public_url + LOGIN_PATH,
            "state": "a b&c",
            **changes,
        }
        return "/oauth/authorize?" + urlencode({name: value for name, value in query.items() if value is not None})

    def code(self, person: Person, **limits: str) -> str:
        return returned(person.submit(self.consent_page(), "allow", **limits))["code"]

    def send(self, path: str, at: Client | None = None, **form: str) -> PendingResponse:
        body = urlencode({"client_id": self.client_id, **form})
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return (at or self.hub).send("POST", path, body=body, headers=headers)

    def redeem(self, code: str, **changes: str) -> Response:
        form = {"grant_type": "authorization_code", "code_verifier": self.verifier, "redirect_uri": REDIRECT, **changes}
        return self.send("/oauth/token", None, code=code, **form).wait()

    def send_refresh(self, tokens: Json, at: Client | None = None) -> PendingResponse:
        return self.send("/oauth/token", at, grant_type="refresh_token", refresh_token=tokens["refresh_token"])

    def refresh(self, tokens: Json, at: Client | None = None) -> Response:
        return self.send_refresh(tokens, at).wait()

    def connect(self, person: Person, **limits: str) -> Json:
        return self.redeem(self.code(person, **limits)).ok()

    def agent(self, tokens: Json) -> Agent:
        return Agent(self.hub.url, tokens["access_token"], LOGIN_PATH)
