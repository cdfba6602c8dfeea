"""The accounts under load, and the deposits, payouts and revocations that are made in the middle of each fault."""

from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from http.client import HTTPException
from itertools import cycle

from harness.accounts import Account, Token
from harness.http import Client, Json, Response
from harness.hub import Hub
from harness.waiting import wait_for
from recovery.suite.load import PRICE, Provider, Route

BUYERS = 8
TIMEOUT_MS = 3000
PLENTY = "100000"
DEPOSIT = "3"
PAYOUT = "2"
# Less than half of the price, or the hub would refuse a doubled refund for its size alone.
REFUND = "0.0004"
REFUND_REASON = "goodwill"


def micros(amount: str | Decimal) -> int:
    return int(Decimal(amount) * 1_000_000)


class Tenants:
    """Remembers what the hub acknowledged, so that the checker can hold it to that."""

    def __init__(self, hubs: list[Hub], provider: Provider, calls: int, faults: int) -> None:
        self._hubs = cycle(hubs)
        self._admin = hubs[0].admin
        self.deposited: Counter[str] = Counter()
        self.paid_out: Counter[str] = Counter()
        self.limits: dict[str, tuple[Account, int]] = {}
        self.revived: list[str] = []
        self.seller = self._account()
        self._saver = self._account(PLENTY)
        self._service = provider.sell(self.seller, TIMEOUT_MS)
        self._to_revoke = [self._saver.token() for _ in range(faults)]
        self._revoked: list[Token] = []

        # Each of these three limits is reached about halfway through the calls.
        scarce = f"{Decimal(PRICE) * max(calls // 200, 1):f}"
        buyers = [self._account(PLENTY) for _ in range(BUYERS)]
        poor = self._account(scarce)
        parent = self._token(buyers[0], scarce, delegate=True)
        bounded = [self._token(poor, PLENTY), self._token(buyers[1], scarce), parent.child(scarce), parent]
        ample = [self._token(buyer, PLENTY) for buyer in buyers]
        self.routes = [
            *(Route.of(token, self._service) for token in [*ample * 11, *bounded]),
            *(Route.of(token, self._service, "stream", kind="stream") for token in [*ample[:2], parent]),
            *(Route.of_wallet(self._service) for _ in range(3)),
            Route.of(ample[0], self._service, "slow", kind="abandoned"),
            Route.of(ample[0], self._service, "fail"),
        ]

    def move_money_and_revoke(self, number: int) -> None:
        name = self._saver.name
        key = {"Idempotency-Key": f"errand-{number}"}
        doomed = self._to_revoke[number]
        self._insist(self._saver, lambda saver: saver.delete(f"/v1/tokens/{doomed.id}")).ok()
        self._revoked.append(doomed)
        # The errand before is sent again: with a fault in between, it must still count once.
        for keys in [key, {"Idempotency-Key": f"errand-{max(number - 1, 0)}"}]:
            self._post(self._admin, f"/v1/accounts/{name}/credits", {"amount": DEPOSIT}, keys)
            payout = self._post(self._saver, "/v1/payouts", {"amount": PAYOUT, "source": "balance"}, keys)
            self._post(self._admin, f"/v1/payouts/{payout['id']}/paid", {"reference": "by hand"}, {})
        self.deposited[name] += micros(DEPOSIT)
        self.paid_out[name] += micros(PAYOUT)

    def try_revoked_tokens(self) -> None:
        for token in self._revoked:
            answer = self._insist(token, lambda agent: agent.get(f"/proxy/{self._service}/fail/0"))
            if b"token_revoked" not in answer.body:
                self.revived.append(token.id)

    def await_archive(self) -> None:
        """Returns once the database has every entry that was made before."""
        self._insist(self.seller, lambda seller: seller.get("/v1/payouts/available")).ok()

    def _post(self, client: Client, path: str, body: Json, headers: dict[str, str]) -> Json:
        return self._insist(client, lambda replica: replica.post(path, json=body, headers=headers)).ok()

    def _insist(self, client: Client, send: Callable[[Client], Response]) -> Response:
        def final_answer() -> Response | None:
            try:
                answer = send(Client(next(self._hubs).url, client.bearer))
            except (OSError, HTTPException):
                return None
            return None if answer.status == 503 else answer

        return wait_for(final_answer, "an answer that is not retryable")

    def _account(self, balance: str | None = None) -> Account:
        account = self._admin.account(balance)
        self.deposited[account.name] = micros(balance or "0")
        return account

    def _token(self, account: Account, limit: str, **fields: Json) -> Token:
        token = account.token(limit, **fields)
        self.limits[token.id] = (account, micros(limit))
        return token
