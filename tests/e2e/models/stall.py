"""A seller of models and a buyer, and what tokens should cost."""

from dataclasses import dataclass
from decimal import ROUND_DOWN, Decimal
from typing import NamedTuple

from harness.accounts import Token
from harness.http import Json, PendingResponse, Response
from harness.market import Market

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages", "embeddings": "/embeddings"}
WRITING_APIS = ("chat", "responses", "messages")
RATES = {"input": "3.10", "cachedInput": "0.70", "cacheWrite": "3.90", "output": "150.30"}
MAX_OUTPUT_TOKENS = 2000
WRITER = {"name": "small", "upstreamName": "small-v1", "maxOutputTokens": MAX_OUTPUT_TOKENS, "perMillion": RATES}
EMBEDDER = {"name": "vectors", "perMillion": {"input": RATES["input"]}}
QUESTION = "What is the capital of France?"
MESSAGES = [{"role": "user", "content": QUESTION}]


class Tokens(NamedTuple):
    """Each token is in one field alone. The fields are in the order of `RATES`."""

    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0

    def cost(self, rates: dict[str, str] = RATES) -> Decimal:
        micros = sum(count * Decimal(rates[unit]) for unit, count in zip(RATES, self, strict=True))
        return Decimal(micros).to_integral(ROUND_DOWN) / 10**6


def tokens_on(charge: Json) -> Tokens:
    counts = {line["unit"]: int(line["count"]) for line in charge["usage"]}
    return Tokens(*(counts.get(unit, 0) for unit in RATES))


@dataclass(frozen=True)
class Stall:
    market: Market
    service: str

    @classmethod
    def open(cls, market: Market, name: str = "writer", models: Json = (WRITER, EMBEDDER), **fields: Json) -> "Stall":
        manifest = {"name": name, "description": "Models", "kind": "llm", "url": f"{market.provider.url}/v1"}
        return cls(market, market.seller.publish({**manifest, "models": models, **fields}))

    def request(self, api: str, /, **fields: Json) -> dict[str, Json]:
        """The least that the API takes. Fields add to it or replace its own."""
        if api == "embeddings":
            return {"model": f"{self.service}/vectors", "input": [QUESTION, "Paris"], **fields}
        question = {"input": QUESTION} if api == "responses" else {"messages": MESSAGES}
        return {
            "model": f"{self.service}/small",
            **question,
            **({"max_tokens": 100} if api == "messages" else {}),
            **fields,
        }

    def send(
        self, api: str, token: Token | None = None, headers: dict[str, str] | None = None, **fields: Json
    ) -> PendingResponse:
        buyer = token or self.market.token
        return buyer.send("POST", f"/llm/v1{PATHS[api]}", json=self.request(api, **fields), headers=headers or {})

    def ask(
        self, api: str, token: Token | None = None, headers: dict[str, str] | None = None, **fields: Json
    ) -> Response:
        return self.send(api, token, headers, **fields).wait()

    def assert_charged(self, *calls: Tokens) -> None:
        """There is one charge for each call, and it shows these tokens and costs what they do."""
        self.market.assert_spent(str(sum(tokens.cost() for tokens in calls)))
        charged = [(tokens_on(charge), Decimal(charge["amount"])) for charge in self.market.buyer.charges(len(calls))]
        assert sorted(charged) == sorted((tokens, tokens.cost()) for tokens in calls)
