"""Small API descriptions, for one case each."""

from harness.http import Json


def description(paths: Json, **fields: Json) -> Json:
    return {"openapi": "3.1.0", "info": {"title": "Sample", "version": "1"}, "paths": paths, **fields}


def with_body(schema: Json, media_type: str = "application/json", **fields: Json) -> Json:
    """One operation, `send`."""
    operation = {"operationId": "send", "requestBody": {"content": {media_type: {"schema": schema}}}}
    return description({"/send": {"post": operation}}, **fields)


def with_parameters(*parameters: Json, path: str = "/find", **fields: Json) -> Json:
    """One operation, `find`."""
    return description({path: {"get": {"operationId": "find", "parameters": parameters}}}, **fields)


def in_query(name: str, **fields: Json) -> Json:
    return {"name": name, "in": "query", "schema": {"type": "string"}, **fields}
