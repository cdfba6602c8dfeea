"""A chat completion through the hub and through LiteLLM, and what a stream costs in time and memory."""

import http.client
import json
import statistics
import time
from contextlib import closing
from dataclasses import replace
from threading import Event

from benches import litellm, nginx, usage, wire
from benches.bench import Bench
from benches.load import Figures, Wrk
from benches.nginx import REPLY_END, Nginx
from benches.stall import JUDGED, Stall, Stores
from benches.tables import Cell, Target, print_figures, print_table, print_targets
from harness.accounts import Token, unique_name
from harness.http import Json
from harness.ports import LOOPBACK
from harness.provider import MockProvider
from providers.streams import EVENT_STREAM, Stream, event

LITELLM = "litellm"
CHAT = "/v1/chat/completions"
MODEL = {"name": "small", "maxOutputTokens": 2000, "perMillion": {"input": "0.15", "output": "0.60"}}
QUESTION = {"messages": [{"role": "user", "content": "What is the weather in Lisbon?"}], "max_tokens": 200}
HEAD = {"id": "chatcmpl-1", "created": 1_800_000_000, "model": "small"}
USAGE = {"prompt_tokens": 15, "completion_tokens": 100, "total_tokens": 115}
MESSAGE = {"role": "assistant", "content": "Sunny. " * 50 + REPLY_END}
CHOICE = {"index": 0, "message": MESSAGE, "finish_reason": "stop"}
COMPLETION = {**HEAD, "object": "chat.completion", "choices": [CHOICE], "usage": USAGE}
TOKEN = event({**HEAD, "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "Sunny. "}}]})
DONE = b"data: [DONE]\n\n"
ENDING = event({**HEAD, "object": "chat.completion.chunk", "choices": [], "usage": USAGE}) + DONE
STREAM_TOKENS = 100


def sell(stall: Stall, url: str) -> dict[str, Json]:
    """Returns a request for the new model."""
    auth = {"header": "Authorization", "secret": "Bearer the-providers-own-secret"}
    manifest = {"name": unique_name("writer"), "description": "A model", "kind": "llm", "url": f"{url}/v1"}
    service = stall.seller.publish({**manifest, "auth": auth, "models": [MODEL]})
    return {"model": f"{service}/{MODEL['name']}", **QUESTION}


def first_token_ms(provider: MockProvider, connection: http.client.HTTPConnection, request: bytes) -> float:
    """The provider sends no more until the first token has arrived."""
    arrived = Event()
    provider.script(Stream(headers=EVENT_STREAM, pieces=[TOKEN, arrived, ENDING]))
    started = time.perf_counter()
    connection.sock.sendall(request)
    with http.client.HTTPResponse(connection.sock) as reply:
        reply.begin()
        first = reply.read(len(TOKEN))
        elapsed_ms = (time.perf_counter() - started) * 1000
        arrived.set()
        assert first == TOKEN, first
        assert reply.read().endswith(DONE), "the stream was cut short"
    return elapsed_ms


def connected(port: int) -> closing[http.client.HTTPConnection]:
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=30)
    connection.connect()
    return closing(connection)


class Models:
    def __init__(self, bench: Bench, upstream: Nginx) -> None:
        self.bench, self.upstream = bench, upstream
        self.figures: dict[str, Figures] = {}
        self.first_tokens: list[list[Cell]] = []
        self.crowds: list[list[Cell]] = []
        self.targets: list[Target] = []

    def rival(self) -> None:
        sizes = self.bench.sizes
        # It answers about a hundred calls a second, so a run needs longer to average out.
        sizes = replace(sizes, warm_up_seconds=sizes.node_warm_up_seconds, run_seconds=3 * sizes.run_seconds)
        with self.bench.row(LITELLM), self.bench.launcher() as launcher:
            self.figures[LITELLM] = Wrk(self.bench, litellm.load(launcher, self.upstream, QUESTION)).measure(sizes)

    def chat(self, stall: Stall, tokens: list[Token], stores: Stores) -> None:
        request = sell(stall, self.upstream.url)
        load = stall.load([wire.request(f"/llm{CHAT}", request, token.jwt) for token in tokens])
        own = self.figures[f"chat {stores.name}"] = Wrk(self.bench, load).measure(self.bench.sizes)
        if rival := self.figures.get(LITELLM):
            self.targets.append(Target(f"{stores.name}: CPU, % of LiteLLM's", own.cpu_us / rival.cpu_us * 100, 2))

    def first_token(self, stall: Stall, tokens: list[Token], stores: Stores) -> None:
        with self.bench.launcher() as launcher:
            provider = launcher.provider()
            body = sell(stall, provider.url) | {"stream": True}
            direct, paid = wire.request(CHAT, body), wire.request(f"/llm{CHAT}", body, tokens[0].jwt)
            with connected(provider.port) as to_provider, connected(stall.hub.port) as to_hub:
                pairs = [
                    (first_token_ms(provider, to_provider, direct), first_token_ms(provider, to_hub, paid))
                    for _ in range(self.bench.sizes.streams)
                ]
        added = [paid_ms - direct_ms for direct_ms, paid_ms in pairs]
        direct_ms, paid_ms = map(statistics.median, zip(*pairs, strict=True))
        added_ms, worst_ms = statistics.median(added), statistics.quantiles(added, n=100)[-1]
        self.first_tokens.append([stores.name, direct_ms, paid_ms, added_ms, worst_ms])
        self.targets.append(Target(f"{stores.name}: ms added to the first token", added_ms, 1))

    def streams(self, stall: Stall, tokens: list[Token], stores: Stores) -> None:
        count, all_are_open = self.bench.sizes.streams, Event()
        with self.bench.launcher() as launcher:
            provider = launcher.provider()
            launcher.callback(all_are_open.set)
            pieces: list[bytes | Event] = [TOKEN, all_are_open, *[TOKEN] * (STREAM_TOKENS - 1), ENDING]
            provider.default = Stream(headers=EVENT_STREAM, pieces=pieces)
            body = sell(stall, provider.url) | {"stream": True}
            charged_before, before_mb = stall.settle(), usage.reset_peak(stall.hub)
            calls = [tokens[n % len(tokens)].send("POST", f"/llm{CHAT}", json=body) for n in range(count)]
            replies = [launcher.enter_context(call.stream()) for call in calls]
            assert all(reply.read(len(TOKEN)) == TOKEN for reply in replies), "a stream did not start"
            open_mb = usage.peak_mb(stall.hub)
            all_are_open.set()
            assert all(reply.read() == TOKEN * (STREAM_TOKENS - 1) + DONE for reply in replies), "a stream was changed"
            assert stall.settle() - charged_before == count, "a stream was not charged"
        peak_mb = usage.peak_mb(stall.hub)
        self.crowds.append([stores.name, before_mb, open_mb, peak_mb])
        self.targets.append(Target(f"{stores.name}: MB with {count:,} streams", peak_mb, 100))

    def hub(self, stores: Stores) -> None:
        """Each row has a new hub, so that none starts with the memory of another."""
        bench = self.bench
        for row, measure in (("chat", self.chat), ("first token", self.first_token), ("streams", self.streams)):
            if bench.wants(name := f"{row} {stores.name}"):
                with bench.row(name), bench.launcher() as launcher:
                    stall = Stall(launcher, stores, STALLAGE_PROVIDER_CONCURRENCY=str(2 * bench.sizes.streams)).open()
                    measure(stall, [buyer.token for buyer in stall.buyers(bench.sizes.buyers)], stores)

    def report(self) -> None:
        print_figures("A chat completion", self.figures)
        columns = ["", "direct", "through the hub", "added, p50", "added, p99"]
        print_table("Milliseconds to a stream's first token", columns, self.first_tokens)
        columns = ["", "MB before", "with all open", "peak"]
        print_table(f"{self.bench.sizes.streams:,} streams at once", columns, self.crowds)
        print_targets("Targets", self.targets)


def run(bench: Bench) -> None:
    with bench.launcher() as launcher:
        models = Models(bench, nginx.fixed(launcher, json.dumps(COMPLETION)))
        if bench.wants(LITELLM):
            models.rival()
        for stores in JUDGED:
            models.hub(stores)
    models.report()
