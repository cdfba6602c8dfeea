"""Stands between a hub and its facilitator or node, so that a test can script their faults."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.http import Client, Json
from harness.provider import MockProvider, Received, Reply, Step

LOST = Reply(cut_off=True)


def refusal(reason: str, status: int = 200, **fields: Json) -> Reply:
    return Reply(status, {"success": False, "errorReason": reason, "transaction": "", **fields})


class Relay(MockProvider):
    """Requests are picked by words in their path or body, such as "/settle" and a payer's address."""

    def __init__(self, target: Client) -> None:
        super().__init__()
        self._target = target
        self._rules: list[tuple[tuple[str, ...], Step]] = []
        self.default = self._route

    def forward(self, request: Received) -> Reply:
        headers = {"Content-Type": "application/json"}
        answer = self._target.request(request.method, request.path, body=request.body, headers=headers)
        return Reply(answer.status, body=answer.body, headers=headers)

    def forward_then(self, reply: Reply) -> Callable[[Received], Reply]:
        """The request takes effect, but the hub is told something else."""

        def step(request: Received) -> Reply:
            self.forward(request)
            return reply

        return step

    def seen(self, *words: str) -> list[Received]:
        return [request for request in self.requests if _mentions(request, words)]

    @contextmanager
    def answering(self, *words: str, by: Step) -> Iterator[None]:
        """The innermost block wins."""
        self._rules.append((words, by))
        try:
            yield
        finally:
            self._rules.pop()

    def _route(self, request: Received) -> Reply:
        step = next((step for words, step in self._rules[::-1] if _mentions(request, words)), self.forward)
        return step if isinstance(step, Reply) else step(request)


def _mentions(request: Received, words: tuple[str, ...]) -> bool:
    text = f"{request.path} {request.body.decode()}".lower()
    return all(word.lower() in text for word in words)
