"""A person at the console, without a browser: cookies and forms over plain HTTP."""

from dataclasses import dataclass, field
from html.parser import HTMLParser
from http.cookies import SimpleCookie
from urllib.parse import urlencode, urlsplit

from harness.accounts import unique_name
from harness.http import Client, PendingResponse, Response

PASSWORD = "correct horse battery"


def new_email() -> str:
    return f"{unique_name('member')}@example.com"


def target_of(url: str) -> str:
    """The path and query, so that a link to the public URL can go to any replica."""
    return urlsplit(url)._replace(scheme="", netloc="").geturl()


@dataclass
class Form:
    target: str
    values: dict[str, str] = field(default_factory=dict)
    actions: list[str] = field(default_factory=list)


class _Forms(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.found: list[Form] = []
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "form":
            self.found.append(Form(given["action"]))
        elif tag == "button" and "name" in given:
            self.found[-1].actions.append(given["value"])
        elif tag == "input" and "name" in given and given.get("type") != "checkbox":
            self.found[-1].values[given["name"]] = given["value"]


class Person:
    def __init__(self, hub: Client, cookies: dict[str, str] | None = None) -> None:
        self.hub = Client(hub.url)
        self.cookies = {} if cookies is None else cookies
        self.email = new_email()

    @classmethod
    def invited_by(cls, inviter: Client, role: str = "owner") -> "Person":
        """A signed-in member of the inviter's account, or an operator if the inviter is one."""
        person = cls(inviter)
        link = inviter.post("/v1/invitations", json={"role": role}).ok()["url"]
        assert person.submit(link, "join", email=person.email, password=PASSWORD).status == 303
        return person

    def via(self, replica: Client) -> "Person":
        return Person(replica, self.cookies)

    @property
    def is_signed_in(self) -> bool:
        return "Sign out" in self.get("/").text

    def get(self, url: str) -> Response:
        return self._keep_cookies(self.hub.get(target_of(url), headers=self._cookie_header()))

    def form(self, url: str, action: str, /, **typed: str) -> Form:
        """The page's first form with a button for `action`, filled in."""
        page = self.get(url)
        forms = [form for form in _Forms(page.text).found if action in form.actions]
        assert forms, f"no form for {action}: {page}"
        forms[0].values |= {"action": action, **typed}
        return forms[0]

    def start_sending(self, form: Form, headers: dict[str, str] | None = None) -> PendingResponse:
        headers = {"Content-Type": "application/x-www-form-urlencoded", **self._cookie_header(), **(headers or {})}
        return self.hub.send("POST", form.target, body=urlencode(form.values), headers=headers)

    def send(self, form: Form, headers: dict[str, str] | None = None) -> Response:
        return self._keep_cookies(self.start_sending(form, headers).wait())

    def submit(self, url: str, action: str, /, **typed: str) -> Response:
        return self.send(self.form(url, action, **typed))

    def _cookie_header(self) -> dict[str, str]:
        return {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}

    def _keep_cookies(self, response: Response) -> Response:
        for line in response.headers.get_all("Set-Cookie", []):
            self.cookies.update({name: morsel.value for name, morsel in SimpleCookie(line).items()})
        return response
