"""A hub on one choice of stores, with a seller, and the loads that buyers put on it."""

import subprocess
import time
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from benches import wire
from benches.load import Load
from benches.nginx import ARGUMENTS, REPLY_END
from harness.accounts import Account, Token, unique_name
from harness.http import Json
from harness.hub import base_settings
from harness.launcher import Launcher
from harness.paths import BINARY
from harness.postgres import postgres_cluster
from harness.process import Command, Process, child_environment
from harness.waiting import wait_for

Protocol = Literal["mcp", "proxy"]
PROTOCOLS: tuple[Protocol, ...] = ("mcp", "proxy")
BUDGET = "100000"
PATIENCE_SECONDS = 600

# The same arguments as the MCP peer's tool.
SEARCH_TOOL = {
    "name": "search",
    "description": "Search the web",
    "method": "POST",
    "path": "/api",
    "input": {
        "type": "object",
        "properties": {
            "query": {"type": "string", "minLength": 1, "maxLength": 200},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100},
        },
        "required": ["query"],
    },
}


class Stores(NamedTuple):
    name: str
    redis_fsync: str | None = None
    postgres: bool = False


EMBEDDED = Stores("embedded")
REDIS = Stores("redis", "everysec")
REDIS_ALWAYS = Stores("redis always", "always")
REDIS_POSTGRES = Stores("redis postgres", "everysec", postgres=True)
# The targets hold on these two; the others are only reported.
JUDGED = (EMBEDDED, REDIS)


class Buyer(NamedTuple):
    account: Account
    token: Token


def manifest(name: str, url: str, **fields: Json) -> Json:
    auth = {"header": "X-Api-Key", "secret": "the-providers-own-secret"}
    basics = {"description": "Web search", "price": "0.001", "auth": auth, "tools": [SEARCH_TOOL]}
    return {"name": name, "url": url, **basics, **fields}


class Stall:
    """Apart from its stores, the rate limit and loopback providers, the hub has its default settings."""

    def __init__(self, launcher: Launcher, stores: Stores, **env: str) -> None:
        self.stores: list[Process] = []
        settings = base_settings() | env
        if stores.postgres:
            postgres = launcher.enter_context(postgres_cluster(durable=True))
            settings["STALLAGE_DATABASE_URL"] = postgres.create_database()
            self.stores.append(postgres)
        if stores.redis_fsync:
            redis = launcher.redis("--appendfsync", stores.redis_fsync)
            settings["STALLAGE_REDIS_URL"] = redis.url
            self.stores.append(redis)
        self.hub = launcher.unstarted_hub(settings)

    def open(self) -> "Stall":
        self.hub.start()
        self.seller = self.hub.admin.account()
        return self

    def moved_to(self, launcher: Launcher, stores: Stores) -> "Stall":
        """Stops this hub, and starts one with its data and keys on other stores."""
        self.hub.stop()
        moved = Stall(launcher, stores, **self.hub.replica_settings())
        command: Command = [BINARY, "restore", self.hub.data_dir]
        env = child_environment(moved.hub.env)
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, done.stderr
        moved.restart_ms()
        moved.seller = self.seller.via(moved.hub)
        return moved

    def restart_ms(self) -> float:
        """From the start of a new process to its first answer that it is ready."""
        hub = self.hub
        if hub.running:
            hub.stop()
        started = time.monotonic()
        hub.spawn()
        while not hub.ready:
            assert hub.running, hub.log[-1000:]
            assert time.monotonic() - started < PATIENCE_SECONDS, "the hub did not start"
            time.sleep(0.002)
        return (time.monotonic() - started) * 1000

    def sell(self, url: str, **fields: Json) -> str:
        return self.seller.publish(manifest(unique_name("search"), url, **fields))

    def buyers(self, count: int, **token_fields: Json) -> list[Buyer]:
        """Funded accounts, each with one token."""
        hub, admin_key = self.hub, self.hub.admin.bearer
        names = [unique_name("buyer") for _ in range(count)]
        made = wire.send_all(hub.port, [wire.request("/v1/accounts", {"name": name}, admin_key) for name in names])
        accounts = [Account(hub.url, account["name"], account["apiKey"]) for account in made]
        credits = [
            wire.request(f"/v1/accounts/{name}/credits", {"amount": BUDGET}, admin_key, {"Idempotency-Key": name})
            for name in names
        ]
        wire.send_all(hub.port, credits)
        return list(map(Buyer, accounts, self.tokens([account.api_key for account in accounts], **token_fields)))

    def tokens(self, parents: Sequence[str], **fields: Json) -> list[Token]:
        """One token for each API key or delegating token."""
        requests = [wire.request("/v1/tokens", {"limit": BUDGET, **fields}, parent) for parent in parents]
        return [Token(self.hub.url, made["id"], made["token"]) for made in wire.send_all(self.hub.port, requests)]

    def settle(self, outcome: str = "charged") -> int:
        """Waits until every call has ended and is archived, and returns how many had this outcome."""
        wait_for(lambda: self.hub.metric("stallage_calls_in_flight") == 0, "the calls to end")
        # A credit is acknowledged only once the journal is archived up to it.
        self.hub.admin.credit(self.seller.name, "0.01").ok()
        return self.calls(outcome)

    def calls(self, outcome: str) -> int:
        return int(self.hub.metric(f'stallage_calls_total{{outcome="{outcome}"}}'))

    def load(self, requests: Sequence[bytes], reply_holds: str = REPLY_END, outcome: str = "charged") -> Load:
        settle, retries = partial(self.settle, outcome), partial(self.calls, "repeated")
        return Load(self.hub, self.hub.port, requests, reply_holds, self.stores, settle, retries=retries)


def search_on(service: str) -> dict[str, Json]:
    """The arguments of `call_service`."""
    return {"serviceId": service, "tool": SEARCH_TOOL["name"], "arguments": ARGUMENTS}


def paid_call(protocol: Protocol, service: str, token: Token, key: str | None = None) -> bytes:
    if protocol == "proxy":
        return wire.request(f"/proxy/{service}/api", ARGUMENTS, token.jwt, {"Idempotency-Key": key} if key else {})
    return wire.tool_call("call_service", search_on(service) | ({"idempotencyKey": key} if key else {}), token.jwt)
