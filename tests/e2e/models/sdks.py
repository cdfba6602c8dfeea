"""The official model SDKs and an agent framework, each run as a program of its own."""

import json
from typing import NamedTuple

from harness.http import Client, Json
from harness.paths import E2E, TOOLS
from harness.process import Command, output_of
from providers.node import NODE

_PYTHON = TOOLS / "models/bin/python"
LANGUAGES: dict[str, Command] = {
    "python": [_PYTHON, E2E / "python/model_client.py"],
    "typescript": [NODE, E2E / "node/model-client.js"],
}


class Call(NamedTuple):
    api: str
    request: Json
    token: str | None = None
    timeout_seconds: float | None = None


def _run(command: Command, buyer: Client, *arguments: str) -> list[Json]:
    env = {"PAY_TOKEN": buyer.bearer or "", "OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}
    results: list[Json] = json.loads(output_of([*command, buyer.url, *arguments], env))
    return results


def run_sdk(language: str, buyer: Client, *calls: Call) -> list[Json]:
    """For each call the answer's text, the vectors' lengths or the models' ids; or the error's fields and class."""
    return _run(LANGUAGES[language], buyer, json.dumps(calls))


def run_agent(buyer: Client, model: str, question: str) -> list[Json]:
    """The answers by the Responses API and by chat completions, each whole and then streamed."""
    return _run([_PYTHON, E2E / "python/model_agent.py"], buyer, model, question)
