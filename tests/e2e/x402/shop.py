"""A hub that is connected to the chain, and a service on it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from decimal import Decimal

from harness.accounts import Account
from harness.http import Client, Json, PendingResponse, Response, decode_header, encode_header
from harness.hub import Hub
from harness.launcher import Launcher, Store
from harness.mcp import PROTOCOL_VERSION, Agent, PendingCall, ToolResult
from harness.provider import MockProvider, Received, Reply, Step
from harness.waiting import wait_for
from x402.chain import AUTHORIZATION_STATE, Chain, Wallet
from x402.relay import Relay

PRICE = Decimal("0.01")
TOP_UP = "/x402/top-up?amount=0.25"
SIGN_IN = "/x402/sign-in"


def challenge_in(response: Response) -> Json:
    assert response.status == 402, response
    return decode_header(response.headers["PAYMENT-REQUIRED"])


def settlement_in(response: Response) -> Json:
    return decode_header(response.headers["PAYMENT-RESPONSE"])


def paying(payment: Json) -> dict[str, str]:
    return {"X-PAYMENT" if payment["x402Version"] == 1 else "PAYMENT-SIGNATURE": encode_header(payment)}


def as_v1(payment: Json) -> Json:
    return {"x402Version": 1, "scheme": "exact", "network": "base-sepolia", "payload": payment["payload"]}


def signed_in(proof: str) -> dict[str, str]:
    return {"SIGN-IN-WITH-X": proof}


def keyed(key: str) -> dict[str, str]:
    return {"Idempotency-Key": key}


def assert_unknown(answer: Response) -> None:
    assert answer.status != 402, answer
    assert (answer.error["code"], answer.error["retryable"]) == ("outcome_unknown", True)
    assert "PAYMENT-REQUIRED" not in answer.headers


def rpc_reply(request: Json, outcome: Json) -> Reply:
    return Reply(json={"jsonrpc": "2.0", "id": request["id"], **outcome})


class Site:
    """A hub with wallets of its own, which reaches the facilitator and the node through relays.

    It takes a fee and a markup of 10% each, and reads the chain at its tip. A setting given as "" is left out.
    """

    def __init__(self, launcher: Launcher, chain: Chain, store: Store = "embedded", **env: str) -> None:
        self.till, self.hot_wallet = chain.wallet(), chain.wallet("100")
        self.facilitator, self.node = Relay(chain.peers), Relay(chain.node)
        launcher.callback(self.facilitator.close)
        launcher.callback(self.node.close)
        settings = {
            "STALLAGE_X402_NETWORK": "base-sepolia",
            "STALLAGE_X402_FACILITATOR_URL": f"{self.facilitator.url}/facilitator",
            "STALLAGE_X402_RPC_URL": self.node.url,
            "STALLAGE_X402_CONFIRMATIONS": "0",
            "STALLAGE_X402_PAY_TO": self.till.address,
            "STALLAGE_X402_WALLET_KEY": self.hot_wallet.key,
            "STALLAGE_FEE_BPS": "1000",
            "STALLAGE_AUTO_PAY_MARKUP_BPS": "1000",
            "STALLAGE_PAYOUT_DELAY_SECONDS": "0",
            "STALLAGE_PAYOUT_MINIMUM": "0.001",
        } | env
        self.hub = launcher.hub(store, **{name: value for name, value in settings.items() if value})
        self.replica = launcher.replica_of(self.hub) if store == "redis" else self.hub

    def proof_of(self, wallet: Wallet) -> str:
        return wallet.prove(challenge_in(self.hub.post(SIGN_IN)))

    def sign_in(self, wallet: Wallet) -> Response:
        return self.hub.post(SIGN_IN, headers=signed_in(self.proof_of(wallet)))

    def assert_undecided(self, payer: Wallet, is_open: Callable[[], object]) -> None:
        """A transfer is still open after the hub has had one whole look at the chain as it is now."""
        words = [AUTHORIZATION_STATE, payer.address[2:]]
        before = len(self.node.seen(*words))
        wait_for(lambda: not is_open() or len(self.node.seen(*words)) >= before + 2, "the hub to ask the chain twice")
        assert is_open()


@dataclass(frozen=True)
class Shop:
    """A new seller with one service at 0.01, and a new wallet with 1.00."""

    site: Site
    provider: MockProvider
    seller: Account
    service: str
    wallet: Wallet

    @classmethod
    def open(cls, site: Site, provider: MockProvider, **manifest_fields: Json) -> "Shop":
        seller = site.hub.admin.account()
        service = seller.publish(provider.manifest(**manifest_fields))
        return cls(site, provider, seller, service, site.till.chain.wallet("1"))

    @classmethod
    def open_on_mcp(cls, site: Site, provider: MockProvider, on_call: Callable[[Json], Reply]) -> "Shop":
        """The provider is an MCP server, which gives each `tools/call` message to `on_call`."""

        def answer(request: Received) -> Reply:
            match request.json:
                case {"method": "tools/call"}:
                    return on_call(request.json)
                case {"method": "initialize"}:
                    return rpc_reply(request.json, {"result": {"protocolVersion": PROTOCOL_VERSION}})
                case {"id": _}:
                    return rpc_reply(request.json, {"error": {"code": -32601, "message": "unknown method"}})
            return Reply(202)

        provider.default = answer
        return cls.open(site, provider, kind="mcp", tools=[{"name": "echo"}])

    @property
    def hub(self) -> Hub:
        return self.site.hub

    @property
    def path(self) -> str:
        return f"/proxy/{self.service}/echo"

    @property
    def url(self) -> str:
        return self.hub.url + self.path

    def challenge(self) -> Json:
        return challenge_in(self.hub.post(self.path, json={}))

    def payment(self, identifier: str | None = None) -> Json:
        return self.wallet.pay(self.challenge(), identifier)

    def send(self, payment: Json, text: str = "hi", via: Client | None = None, headers: Json = None) -> PendingResponse:
        return (via or self.hub).send("POST", self.path, json={"text": text}, headers=paying(payment) | (headers or {}))

    def buy(self, payment: Json, text: str = "hi", via: Client | None = None, headers: Json = None) -> Response:
        return self.send(payment, text, via, headers).wait()

    def top_up_payment(self) -> Json:
        return self.wallet.pay(challenge_in(self.hub.post(TOP_UP)))

    def top_up(self, payment: Json, headers: Json = None) -> Response:
        return self.hub.post(TOP_UP, headers=paying(payment) | (headers or {}))

    def send_call(self, meta: Json = None, agent: Agent | None = None, text: str = "hi") -> PendingResponse:
        """Over MCP, with this `_meta`."""
        arguments = {"serviceId": self.service, "tool": "echo", "arguments": {"text": text}}
        params = {"name": "call_service", "arguments": arguments, "_meta": meta or {}}
        return (agent or self.hub.anonymous).send_rpc("tools/call", params)

    def call(self, meta: Json = None, text: str = "hi") -> ToolResult:
        return PendingCall(self.send_call(meta, text=text)).wait()

    def settling(self, by: Step) -> AbstractContextManager[None]:
        return self.site.facilitator.answering("/settle", self.wallet.address, by=by)

    def unknown(self) -> list[str]:
        """The ids of the wallet's settlements whose outcome is unknown."""
        listed = self.hub.admin.items("/v1/settlements")
        return [item["id"] for item in listed if item["authorization"]["from"] == self.wallet.address]

    def wait_until_decided(self) -> None:
        wait_for(lambda: not self.unknown(), "the reconciliation")

    def sales(self, at_least: int) -> list[Json]:
        """The seller's archived charges, once there are this many."""

        def listed() -> list[Json] | None:
            found = list(self.seller.items("/v1/charges", party="provider"))
            return found if len(found) >= at_least else None

        return wait_for(listed, f"{at_least} sales")

    def assert_sold(self, count: int) -> None:
        """The chain and the books agree on this many sales."""
        assert list(self.wallet.transfers.values()) == [PRICE] * count
        assert self.seller.funds().earned == count * PRICE * Decimal("0.9")
        self.hub.admin.assert_books_balance()
