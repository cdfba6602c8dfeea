"""Stock clients buy from a real llama.cpp server, and pay for what that server counted."""

from decimal import Decimal

import pytest

from harness.cli import Cli
from harness.official_clients import run_client
from models.llama import VECTOR_LENGTH, Llama, Tap
from models.sdks import Call, run_agent, run_sdk
from models.stall import EMBEDDER, MESSAGES, QUESTION, RATES, WRITER, WRITING_APIS, Stall, Tokens

ANSWER = "The capital of"
ANSWER_TOKENS = 3


@pytest.fixture(scope="module")
def llama(shared_launcher):
    server = shared_launcher.own(Llama(shared_launcher.folder("llama")))
    server.spawn()
    server.wait_until(lambda: server.ready)
    yield server
    server.kill()


@pytest.fixture
def tap(llama, provider):
    provider.default = Tap(llama)
    return provider.default


def short_stall(market):
    """The hub's own limit is all that keeps the answers short."""
    return Stall.open(market, models=[WRITER | {"maxOutputTokens": ANSWER_TOKENS}, EMBEDDER])


def test_the_official_sdks_pay_the_servers_own_count_on_every_api(embedded_market, llama, tap, language):
    stall, written_before = short_stall(embedded_market), llama.tokens_written()
    calls = [Call(api, stall.request(api, stream=stream)) for api in WRITING_APIS for stream in (False, True)]

    *answers, vectors = run_sdk(
        language, embedded_market.token, *calls, Call("embeddings", stall.request("embeddings"))
    )

    assert (answers, vectors) == ([ANSWER] * 6, [VECTOR_LENGTH] * 2)
    assert [tokens.output for tokens in tap.counts] == [ANSWER_TOKENS] * 6 + [0]
    assert llama.tokens_written() - written_before == ANSWER_TOKENS * 6
    assert all(tokens.cached_input for tokens in tap.counts[1:6]), "the server caches a repeated prompt"
    stall.assert_charged(*tap.counts)


def test_an_agent_framework_pays_the_servers_own_count(embedded_market, tap):
    stall = Stall.open(embedded_market)

    assert run_agent(embedded_market.token, f"{stall.service}/small", QUESTION) == [ANSWER] * 4
    assert len(tap.counts) == 4
    stall.assert_charged(*tap.counts)


def test_a_model_is_described_and_bought_over_mcp(embedded_market, tap):
    stall = short_stall(embedded_market)
    described = ("describe_service", {"serviceId": stall.service})
    written = ("call_service", {"serviceId": stall.service, "tool": "small", "arguments": {"messages": MESSAGES}})
    embedded = ("call_service", {"serviceId": stall.service, "tool": "vectors", "arguments": {"input": QUESTION}})

    description, answer, vectors = run_client("typescript-2", stall.market.token, described, written, embedded).results

    assert [tool["model"] for tool in description.ok()["tools"]] == [
        f"{stall.service}/small",
        f"{stall.service}/vectors",
    ]
    assert answer.ok()["response"]["choices"][0]["message"]["content"] == ANSWER
    assert len(vectors.ok()["response"]["data"][0]["embedding"]) == VECTOR_LENGTH
    stall.assert_charged(*tap.counts)


def test_a_buyer_who_leaves_a_stream_pays_the_servers_own_count(embedded_market, tap):
    stall = Stall.open(embedded_market)
    call = stall.send("chat", stream=True, max_tokens=6)
    with call.stream() as reply:
        assert reply.readline().startswith(b"data: ")
    call.reset()

    embedded_market.buyer.settled_funds()

    assert [tokens.output for tokens in tap.counts] == [6]
    stall.assert_charged(*tap.counts)


def test_the_servers_refusal_reaches_the_buyer_and_is_free(embedded_market, tap):
    stall = short_stall(embedded_market)

    refusal = stall.ask("chat", messages=[{"role": "user", "content": "market " * 2000}])

    assert (refusal.status, refusal.headers["x-should-retry"]) == (400, "false")
    assert "context size" in refusal.error["message"]
    stall.assert_charged()


@pytest.mark.parametrize("path", ["", "/v1", "/v1/models"])
def test_one_command_sells_the_servers_models(embedded_market, llama, path):
    market, rates = embedded_market, ",".join(f"{unit}={rate}" for unit, rate in RATES.items())
    cli = Cli(STALLAGE_URL=market.hub.url, STALLAGE_API_KEY=market.seller.api_key)

    cli.output("service", "publish", llama.url + path, "--name", "local", "--per-million", rates)

    [model] = [
        offer for offer in market.token.get("/llm/v1/models").ok()["data"] if offer["owned_by"] == market.seller.name
    ]
    assert model["id"] == f"{market.seller.name}_local/smol"
    assert {rate["unit"]: Decimal(rate["price"]) for rate in model["rates"]} == {
        unit: Decimal(rate) for unit, rate in RATES.items()
    }
    stall = Stall(market, f"{market.seller.name}_local")
    counted = stall.ask("chat", model=model["id"], max_tokens=ANSWER_TOKENS).ok()["timings"]
    stall.assert_charged(Tokens(counted["prompt_n"], counted["cache_n"], output=counted["predicted_n"]))
