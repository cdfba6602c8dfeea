"""A large made-up catalog, the same on every run."""

import itertools
import random

from benches import wire
from benches.stall import Stall, manifest
from harness.http import Json

TOOLS_PER_SERVICE = 100
VERBS = ["get", "list", "create", "update", "delete", "search", "convert", "check"]
_SYLLABLES = [consonant + vowel for consonant in "bdklmnprt" for vowel in "aou"]
# As in real text, a word's frequency falls with its rank.
WORDS = ["".join(parts) for parts in itertools.product(_SYLLABLES, repeat=3)]
random.Random(0).shuffle(WORDS)
_CUMULATIVE_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))

QUERIES = {
    "a rare word": WORDS[1000],
    "the commonest word": WORDS[0],
    "a sentence": " ".join(["get", *(WORDS[rank] for rank in (0, 1, 3, 10, 40, 300, 2000))]),
}


def service(number: int, url: str) -> Json:
    chance = random.Random(number)

    def words(count: int) -> list[str]:
        return chance.choices(WORDS, cum_weights=_CUMULATIVE_WEIGHTS, k=count)

    def tool(index: int) -> Json:
        verb, (noun, *arguments) = chance.choice(VERBS), words(4)
        properties = {name: {"type": "string", "description": " ".join(words(5))} for name in arguments}
        return {
            "name": f"{verb}_{noun}_{index}",
            "description": " ".join([verb, *words(15)]),
            "method": "POST",
            "path": f"/{noun}/{index}",
            "input": {"type": "object", "properties": properties},
        }

    tools = [tool(index) for index in range(TOOLS_PER_SERVICE)]
    return manifest(f"api-{number}", url, description=" ".join(words(20)), tools=tools)


def publish(stall: Stall, url: str, from_tools: int, to_tools: int) -> None:
    """Grows the seller's made-up catalog from one number of tools to another."""
    manifests = (service(n, url) for n in range(from_tools // TOOLS_PER_SERVICE, to_tools // TOOLS_PER_SERVICE))
    requests = [wire.request(f"/v1/services/{m['name']}", m, stall.seller.api_key, method="PUT") for m in manifests]
    wire.send_all(stall.hub.port, requests, connections=4)
