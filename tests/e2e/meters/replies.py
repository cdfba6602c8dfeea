"""The ways in which a provider can frame, encode, compress and send the same documents."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from threading import Event

from harness.http import Json
from providers.streams import Stream

JSON, EVENTS, LINES = "application/json", "text/event-stream", "application/x-ndjson"


def compact(document: Json) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def pretty(document: Json) -> str:
    return json.dumps(document, ensure_ascii=False, indent=2)


def each(template: str, write: Callable[[Json], str] = compact) -> Callable[[Sequence[Json]], str]:
    return lambda documents: "".join(template.format(write(document)) for document in documents)


def on_data_lines(document: Json) -> str:
    return "\n".join(f"data: {line}" for line in pretty(document).split("\n"))


FRAMINGS: dict[str, tuple[str, Callable[[Sequence[Json]], str]]] = {
    "one-document": (JSON, lambda documents: compact(documents[-1])),
    "pretty": (JSON, lambda documents: pretty(documents[-1])),
    "unindented": (JSON, lambda documents: json.dumps(documents[-1], indent=0)),
    "concatenated": (JSON, each("{}")),
    "concatenated-pretty": (JSON, each("{}\n", pretty)),
    "list": (JSON, compact),
    "list-by-lines": (JSON, lambda documents: "[" + "\r\n,\r\n".join(map(pretty, documents)) + "]"),
    "lines": (LINES, each("{}\n")),
    "lines-crlf": ("application/jsonl", each("{}\r\n")),
    "lines-unended": (LINES, lambda documents: "\n".join(map(compact, documents))),
    "sequence": ("application/json-seq", each("\x1e{}\n")),
    "events": (EVENTS, each("data: {}\n\n")),
    "events-crlf": (EVENTS, each("data:{}\r\n\r\n")),
    "events-cr": (EVENTS, each("data: {}\r\r")),
    "events-unended": (EVENTS, lambda documents: each("data: {}\n\n")(documents).rstrip()),
    "events-then-done": (EVENTS, lambda documents: each("data: {}\n\n")(documents) + "data: [DONE]\n\n"),
    "events-with-fields": (EVENTS, each(': "ping {{\n\nid: 7\nevent: delta\nretry: 10\ndata: {}\n\n')),
    "events-on-many-lines": (EVENTS, each("{}\n\n", on_data_lines)),
}

ENCODINGS: dict[str, tuple[str, Callable[[str], bytes]]] = {
    "utf-8": ("", str.encode),
    "utf-8-with-mark": ("", lambda text: text.encode("utf-8-sig")),
    "utf-16le-with-mark": ("", lambda text: f"\ufeff{text}".encode("utf-16-le")),
    "utf-16be-with-mark": ("", lambda text: f"\ufeff{text}".encode("utf-16-be")),
    "utf-16le": ("; charset=utf-16le", lambda text: text.encode("utf-16-le")),
    "utf-16be": ('; charset="UTF-16BE"', lambda text: text.encode("utf-16-be")),
    "latin-1": ("; charset=iso-8859-1", lambda text: text.encode("latin-1", "replace")),
    "shift-jis": ("; charset=shift_jis", lambda text: text.encode("shift_jis", "replace")),
}


def brotli(body: bytes) -> bytes:
    """One stored block of up to 64 KiB (RFC 7932, section 9.2), which needs no library."""
    return ((len(body) - 1) << 4 | 1 << 20).to_bytes(3, "little") + body + b"\x03"


def zstd(body: bytes) -> bytes:
    """One raw block of up to 128 KiB (RFC 8878, section 3.1.1)."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + (len(body) << 3 | 1).to_bytes(3, "little") + body


COMPRESSIONS: dict[str, Callable[[bytes], bytes]] = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli,
    "zstd": zstd,
}


def streamed(*pieces: bytes | Event, media_type: str = EVENTS, cut_off: bool = False) -> Stream:
    return Stream(headers={"Content-Type": media_type}, pieces=pieces, cut_off=cut_off)


def sent(
    body: bytes, media_type: str = JSON, chunked: bool = False, coding: str = "identity", cuts: Iterable[int] = ()
) -> Stream:
    """`body` is compressed already. It is split at each of `cuts`."""
    headers = {"Content-Type": media_type} if media_type else {}
    headers |= {} if chunked else {"Content-Length": str(len(body))}
    headers |= {} if coding == "identity" else {"Content-Encoding": coding}
    ends = sorted({0, len(body), *(cut % len(body) for cut in cuts)})
    return Stream(headers=headers, pieces=[body[start:end] for start, end in pairwise(ends)])
