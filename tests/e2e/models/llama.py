"""A real llama.cpp server, and a tap that records what it says it used."""

import json
from pathlib import Path

from harness.http import Client, Json
from harness.paths import TOOLS
from harness.ports import LOOPBACK, reserve_port
from harness.process import Command, Process
from harness.provider import Received, Reply
from models.stall import Tokens
from providers.streams import Stream

VECTOR_LENGTH = 576


class Llama(Process, Client):
    """One small model, which both writes and embeds."""

    def __init__(self, folder: Path) -> None:
        port = reserve_port()
        address = f"--host {LOOPBACK} --port {port} --offline --metrics"
        options = f"{address} --threads 1 --ctx-size 1024 --parallel 1 --temp 0 --embeddings --pooling mean"
        command: Command = [TOOLS / "llama/bin/llama-server", "--model", TOOLS / "smol.gguf", *options.split()]
        Process.__init__(self, command, folder / "llama.log")
        Client.__init__(self, f"http://{LOOPBACK}:{port}")

    @property
    def ready(self) -> bool:
        try:
            return self.get("/health").status == 200
        except ConnectionError:
            return False

    def tokens_written(self) -> int:
        """By its metrics, which no reply feeds."""
        lines = self.get("/metrics").text.splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("llamacpp:tokens_predicted_total "))


def _reported(body: str) -> Tokens:
    documents = [line.removeprefix("data: ") for line in body.splitlines() if line.startswith(("{", "data: {"))]
    usage: Json = {}
    for document in map(json.loads, documents):
        usage |= (document.get("response") or document.get("message") or document).get("usage") or {}
    output = usage.get("completion_tokens", usage.get("output_tokens", 0))
    if "cache_read_input_tokens" in usage:
        return Tokens(usage["input_tokens"], usage["cache_read_input_tokens"], output=output)
    name = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
    cached = usage.get(f"{name}_details", {}).get("cached_tokens", 0)
    return Tokens(usage[name] - cached, cached, output=output)


class Tap:
    """A mock provider's step that passes each request to the server, and its reply back as it arrives."""

    def __init__(self, llama: Llama) -> None:
        self._llama = llama
        self._bodies: list[bytearray] = []

    def __call__(self, request: Received) -> Reply:
        reply = self._llama.send(request.method, request.target, body=request.body).stream()
        body = bytearray()
        self._bodies.append(body)

        def read() -> bytes:
            piece = reply.read1()
            body.extend(piece)
            return piece

        return Stream(reply.status, headers={"Content-Type": reply.headers["Content-Type"]}, pieces=iter(read, b""))

    @property
    def counts(self) -> list[Tokens]:
        return [_reported(body.decode()) for body in self._bodies]
