"""Steers generated requests: to real records, and never to an upstream other than the test's mock."""

import json
import os
import re
import zlib

import schemathesis

SCENE = json.loads(os.environ["FUZZ_SCENE"])
URL_FIELDS = {"url", "source"}


def pinned(value):
    if isinstance(value, bytes):
        # A malformed body has no fields to pin.
        return re.sub(rb"(?i)http", b"none", value)
    if isinstance(value, list):
        return [pinned(item) for item in value]
    if isinstance(value, dict):
        return {
            name: SCENE["mock"] if name in URL_FIELDS and isinstance(item, str) else pinned(item)
            for name, item in value.items()
        }
    return value


@schemathesis.hook
def before_call(context, case, **options):
    collection = case.path.split("/")[2]
    # A payout's `source` is a keyword.
    if collection != "payouts":
        case.body = pinned(case.body)
    for name, generated in (case.path_parameters or {}).items():
        if case.path.endswith("/test"):
            # The one route that calls a service gets one whose manifest was not generated.
            case.path_parameters[name] = SCENE["service"]
        elif case.operation.label == "PUT /v1/services/{name}":
            case.path_parameters[name] = "fuzzed"
        elif collection == "keys":
            # Ids are also taken from earlier responses, and the run must not revoke its own key.
            case.path_parameters[name] = SCENE["ids"]["keys"]
        elif collection in SCENE["ids"] and zlib.crc32(repr((generated, case.body)).encode()) % 4:
            case.path_parameters[name] = SCENE["ids"][collection]
