"""A mock model server's replies, in the shape of each API."""

from dataclasses import dataclass

from harness.http import Json
from harness.provider import Received, Reply
from models.stall import PATHS, Tokens
from providers.streams import EVENT_STREAM, Stream, event

ANSWER = "Paris"
USED = Tokens(input=11, cached_input=70, cache_write=23, output=5)


def _named(name: str, **fields: Json) -> bytes:
    return f"event: {name}\n".encode() + event({"type": name, **fields})


def _openai_usage(used: Tokens | None, input_name: str, output_name: str) -> Json:
    if used is None:
        return {}
    details = {"cached_tokens": used.cached_input, "cache_write_tokens": used.cache_write}
    usage = {input_name: sum(used) - used.output, f"{input_name}_details": details, output_name: used.output}
    return {"usage": {**usage, "total_tokens": sum(used)}}


def chat(used: Tokens | None) -> tuple[Json, list[bytes]]:
    usage = _openai_usage(used, "prompt_tokens", "completion_tokens")
    message = {"role": "assistant", "content": ANSWER}
    chunks = [{"choices": [{"index": 0, "delta": message}]}, *([{"choices": [], **usage}] if usage else [])]
    return {"choices": [{"index": 0, "message": message}], **usage}, [*map(event, chunks), b"data: [DONE]\n\n"]


def responses(used: Tokens | None) -> tuple[Json, list[bytes]]:
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}]
    whole = {
        "object": "response",
        "error": None,
        "output": output,
        **_openai_usage(used, "input_tokens", "output_tokens"),
    }
    return whole, [
        _named("response.created", response={"object": "response", "error": None, "usage": None}),
        _named("response.output_text.delta", delta=ANSWER),
        _named("response.completed", response=whole),
    ]


def messages(used: Tokens | None) -> tuple[Json, list[bytes]]:
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    usage = dict(zip(names, used or (), strict=False))
    whole = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": ANSWER}], "usage": usage}
    # The first event counts the output so far, and the last one counts all of it.
    first, last = (usage | {"output_tokens": 1}, {"output_tokens": used.output}) if used else ({}, {})
    return whole, [
        _named("message_start", message=whole | {"content": [], "usage": first}),
        _named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        _named("content_block_delta", index=0, delta={"type": "text_delta", "text": ANSWER}),
        _named("content_block_stop", index=0),
        _named("message_delta", delta={"stop_reason": "end_turn"}, usage=last),
        _named("message_stop"),
    ]


def embeddings(used: Tokens | None) -> tuple[Json, list[bytes]]:
    usage = {"usage": {"prompt_tokens": used.input, "total_tokens": used.input}} if used else {}
    return {"object": "list", "data": [{"index": 0, "embedding": [0.5, 0.5]}], **usage}, []


REPLIES = {"chat": chat, "responses": responses, "messages": messages, "embeddings": embeddings}


def api_of(request: Received) -> str:
    return next(api for api, path in PATHS.items() if request.path == f"/v1{path}")


@dataclass(frozen=True)
class ModelServer:
    """A mock provider's step that reports `used`. As real servers do, a chat stream reports it only if asked to."""

    used: Tokens | None = USED

    def __call__(self, request: Received) -> Reply:
        api, fields = api_of(request), request.json
        if not fields.get("stream"):
            return Reply(json=REPLIES[api](self.used)[0])
        reports = api != "chat" or fields.get("stream_options", {}).get("include_usage")
        return Stream(headers=EVENT_STREAM, pieces=REPLIES[api](self.used if reports else None)[1])
